"""What the core needs of a model."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tocsin_schemas.card import Card

Floats = NDArray[np.float32]
RECOGNISE = -1
"""As a `condition`: let the model find it."""


class Outputs(NamedTuple):
    probabilities: Floats
    abnormality: Floats
    novelty: Floats
    expected: Floats
    contribution: Floats
    recognised: NDArray[np.int64]


class Judge(Protocol):
    spent: float
    """The CPU seconds of all its runs."""
    seconds: float
    """The CPU seconds that one window takes."""

    @property
    def card(self) -> Card: ...

    @property
    def id(self) -> str: ...

    def run(self, windows: Floats, conditions: NDArray[np.int64]) -> Outputs: ...
