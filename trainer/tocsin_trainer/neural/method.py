"""The neural methods: three networks to train, and three ways to carry one to a new condition."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.methods import UNLABELLED, Examples, Parent
from tocsin_trainer.neural.descent import Epoch, balanced, descend, epochs_of, falling_rates
from tocsin_trainer.neural.mmd import MANY_KERNELS, ONE_KERNEL
from tocsin_trainer.neural.network import (
    CENTRES,
    SPREADS,
    Network,
    Weights,
    encode,
    initial_weights,
    inputs_of,
)

EPOCHS = 30
HEAD_EPOCHS, HEAD_PULL = 15, 0.01
MMD_STAGES, MMD_EPOCHS = 3, 6
CONFIDENT = 0.5
STAND_INS = 100


def _fit(kind: str, examples: Examples, parent: Parent | None, seed: int) -> Network:
    """Trains from nothing. When adapting, that is on the parent's memory and the new rows."""
    examples = examples.labelled
    inputs = inputs_of(examples.features)
    weights = initial_weights(kind, examples.tags, len(examples.classes), seed)
    epochs = epochs_of(inputs, examples.labels, np.random.default_rng(seed))
    return Network(descend(weights, epochs, falling_rates(EPOCHS))[0])


fit_mlp, fit_cnn, fit_autoencoder = (partial(_fit, kind) for kind in ("mlp", "cnn", "autoencoder"))


def fit_parameter(examples: Examples, parent: Parent | None, seed: int) -> Network:
    """Parameter transfer: the feature layers are frozen, and the head is fitted again."""
    weights = _inherited(parent, len(examples.classes))
    examples = examples.labelled
    if not examples.labels[examples.fresh].any():
        return Network(weights)
    random = np.random.default_rng(seed)
    features = encode(np, weights, inputs_of(examples.features))
    labels = examples.labels
    if CENTRES in weights:
        # A federated model comes with no examples, and a head fitted without a fault forgets it.
        drawn = np.arange(len(weights[CENTRES])).repeat(STAND_INS)
        stand_ins = random.normal(weights[CENTRES][drawn], 1.5 * weights[SPREADS][drawn])
        features = np.vstack([features, np.maximum(stand_ins, 0)], dtype=np.float32)
        labels = np.r_[labels, drawn]
    epochs = epochs_of(features, labels, random)
    head = {name: weights[name] for name in ("head", "head.bias")}
    head, _ = descend(head, epochs, falling_rates(HEAD_EPOCHS), proximal=HEAD_PULL)
    return Network(weights | head)


def _fit_features(
    widths: tuple[float, ...], examples: Examples, parent: Parent | None, seed: int
) -> Network:
    """Feature transfer: cross-entropy, plus the MMD between old and new conditions' features."""
    weights = _inherited(parent, len(examples.classes))
    random = np.random.default_rng(seed)
    for rates in falling_rates(MMD_STAGES * MMD_EPOCHS).reshape(MMD_STAGES, -1) / 2:
        epochs = _matched(examples, _guess_labels(Network(weights), examples), random)
        weights, _ = descend(weights, epochs, rates, widths=widths)
    return Network(weights)


fit_mmd, fit_mk_mmd = partial(_fit_features, ONE_KERNEL), partial(_fit_features, MANY_KERNELS)


def _guess_labels(network: Network, examples: Examples) -> NDArray[np.intp]:
    """The labels, with the network's confident guesses for the examples that have none."""
    chances = softmax(network.scores(examples.features), axis=1)
    guesses = np.where(chances.max(axis=1) > CONFIDENT, chances.argmax(axis=1), UNLABELLED)
    return np.where(examples.labels == UNLABELLED, guesses, examples.labels)


def _matched(
    examples: Examples, guesses: NDArray[np.intp], random: np.random.Generator
) -> Iterator[Epoch]:
    """Epochs that pair each new example with an old one of its class.

    A new condition brings mostly normal rows and the old are full of faults, so matching the two
    as wholes would drag the faults onto normal.
    """
    inputs, known = inputs_of(examples.features), examples.labels != UNLABELLED
    source = np.flatnonzero(known & ~examples.fresh)
    source = source[np.argsort(guesses[source], kind="stable")]
    target = np.flatnonzero(examples.fresh & np.isin(guesses, guesses[source]))
    for epoch in epochs_of(inputs[known], examples.labels[known], random):
        if len(target):
            new = target[balanced(guesses[target], random)]
            first, end = (np.searchsorted(guesses[source], guesses[new] + n) for n in (0, 1))
            old = source[random.integers(first, end)]
            epoch = epoch._replace(pairs=inputs[np.hstack([old, new])])
        yield epoch


def _inherited(parent: Parent | None, classes: int) -> Weights:
    """The parent's weights, with a blank column in the head for each new class."""
    if parent is None or "head" not in parent.arrays:
        raise TocsinError(
            "this method carries a neural network over, and the model has none; "
            "train one with --method mlp, cnn or autoencoder, or adapt without --method"
        )
    weights = dict(parent.arrays)
    new = classes - len(weights["head.bias"])
    weights["head"] = np.pad(weights["head"], [(0, 0), (0, new)])
    weights["head.bias"] = np.pad(weights["head.bias"], (0, new))
    return weights
