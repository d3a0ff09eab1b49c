"""A model that several sites share. Each describes its own normal, and only statistics leave it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tocsin_schemas.card import Card
from tocsin_trainer import methods
from tocsin_trainer.history import Table
from tocsin_trainer.model.export import export
from tocsin_trainer.model.faults import KnownFault
from tocsin_trainer.model.features import LONGEST_WINDOW
from tocsin_trainer.model.memory import from_arrays, to_arrays
from tocsin_trainer.model.novelty import merge_envelopes
from tocsin_trainer.training.settings import Settings
from tocsin_trainer.training.study import merge_stretches, study


class Site:
    def __init__(self, table: Table, name: str) -> None:
        settings = Settings(condition=name, origin=name)
        found = study(table, settings, window=LONGEST_WINDOW)
        self.examples = found.examples
        self._memory = found.memory

    def summary(self) -> dict[str, NDArray[Any]]:
        """Its normal, limits and tag ranges, and each fault's mean and range of features."""
        conditions = tuple(replace(each, kept=each.kept[:0]) for each in self._memory.conditions)
        return to_arrays(replace(self._memory, conditions=conditions, examples=None))


def write_shared(
    out: Path,
    summaries: Sequence["methods.Arrays"],
    namer: methods.Namer | None,
    *,
    method: str,
    classes: Sequence[str],
    validation: dict[str, Any],
) -> Card:
    """Writes a model with a condition for each site. `adapt` needs no file beside it."""
    sites = [from_arrays(each) for each in summaries]
    faults = [fault for site in sites for fault in site.faults]
    memory = replace(
        sites[0],
        method=method,
        max_gap=max(site.max_gap for site in sites),
        trained_on=merge_stretches([each for site in sites for each in site.trained_on]),
        conditions=tuple(each for site in sites for each in site.conditions),
        faults=tuple(_merge([f for f in faults if f.name == name]) for name in classes[1:]),
        envelopes=merge_envelopes([(site.classes, site.envelopes) for site in sites], classes),
        namer=dict(namer.arrays()) if namer else {},
    )
    return export(out, memory, [namer] if namer else [], validation=validation)


def _merge(faults: Sequence[KnownFault]) -> KnownFault:
    signature = np.mean([each.signature for each in faults], axis=0)
    return replace(max(faults, key=lambda each: each.duration), signature=signature)
