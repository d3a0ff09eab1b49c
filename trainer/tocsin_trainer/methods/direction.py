"""The default method: a kernel LS-SVM on the direction in which the features have moved.

A fault's direction changes little with its size, so a larger or smaller one than any example
still gets its name.
"""

from dataclasses import dataclass

import numpy as np
import spox.opset.ai.onnx.v21 as op
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.extmath import randomized_svd
from spox import Var

from tocsin_trainer import methods
from tocsin_trainer.methods import Examples, Parent
from tocsin_trainer.methods.lssvm import LSSVM
from tocsin_trainer.model.features import MEAN_COUNT, ROW, STATISTICS, WHOLE, loudest_level
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    compress,
    compressed,
    excess,
    floats,
    length,
    part,
    square,
    total,
)

_COST, _GAMMA, _COMPONENTS = 10.0, 1.5, 112
_NOISE = 0.3
_FEW_EXAMPLES = 90
_LOUD, _ONE_SIDED, _SEVERAL = 3.0, 0.8, 3
_SIZE_WEIGHT = 0.15
_SHARPNESS = 3.0
"""Turns scores of about ±1 into log odds."""


def _weights(width: int) -> tuple[Floats, int]:
    """Each feature's weight, and how many of the first features are means."""
    tags = width // len(STATISTICS)
    weights = [0.5 if span in (ROW, WHOLE) else 1.0 for _, span in STATISTICS]
    return np.repeat(weights, tags).astype(np.float32), MEAN_COUNT * tags


def directions(features: Floats) -> Floats:
    """Unit vectors of the features that stand out of the noise, and a little of their size."""
    weights, means = _weights(features.shape[1])
    sizes = np.maximum(np.abs(compressed(features)) * weights - _NOISE, 0)
    # A mean counts half by its sign and half by its size, for faults that swing both ways.
    signed = np.sign(features) * sizes
    signed[:, :means] *= 0.5**0.5
    moved = np.hstack([signed, sizes[:, :means] * 0.5**0.5])
    size = np.linalg.norm(moved, axis=1, keepdims=True)
    return np.hstack([moved / (size + 0.1), _SIZE_WEIGHT * np.log1p(size)])


def directions_graph(features: Var) -> Var:
    shape = features.unwrap_tensor().shape
    assert shape is not None and isinstance(shape[1], int)
    weights, means = _weights(shape[1])
    sizes = excess(op.mul(op.abs(compress(features)), floats(weights)), _NOISE)
    halves = floats(np.where(np.arange(len(weights)) < means, 0.5**0.5, 1))
    shared = op.mul(sizes, halves)
    moved = op.concat([op.mul(op.sign(features), shared), part(shared, 0, means)], axis=1)
    size = length(moved, 1, keep=True)
    log_size = op.mul(op.log(op.add(size, floats(1))), floats(_SIZE_WEIGHT))
    return op.concat([op.div(moved, op.add(size, floats(0.1))), log_size], axis=1)


def rbf_graph(
    x: Var, support: ArrayLike, gamma: float, dual: ArrayLike, intercept: ArrayLike
) -> Var:
    """exp(-gamma ‖x - support‖²) @ dual + intercept"""
    points = np.asarray(support)
    near = op.gemm(x, floats(2 * gamma * points.T), floats(-gamma * (points**2).sum(axis=1)))
    kernel = op.exp(op.sub(near, op.mul(total(square(x), 1, keep=True), floats(gamma))))
    return op.gemm(kernel, floats(dual), floats(intercept))


@dataclass(frozen=True)
class DirectionNamer:
    components: Floats
    machine: LSSVM
    columns: Floats
    """`[classes with examples, classes]`"""
    groups: Indices

    def _widen(self, scores: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.asarray(_SHARPNESS * (scores + 3) @ self.columns)

    def scores(self, features: Floats) -> NDArray[np.floating]:
        return self._widen(self.machine.class_scores(directions(features) @ self.components))

    def held_out(self, examples: Examples) -> NDArray[np.floating]:
        return self._widen(
            self.machine.held_out_scores(self.groups)[: len(examples.labelled.labels)]
        )

    def graph(self, features: Var) -> Var:
        reduced = op.matmul(directions_graph(features), floats(self.components))
        dual = _SHARPNESS * self.machine.dual_coef_ @ self.columns
        intercept = self._widen(self.machine.intercept_)
        return rbf_graph(reduced, self.machine.support_vectors_, _GAMMA, dual, intercept)

    def arrays(self) -> "methods.Arrays":
        return {}  # the remembered examples are all that a later fit needs


def fit(examples: Examples, parent: Parent | None, seed: int) -> DirectionNamer:
    return fit_as_given(with_mirrors(examples.labelled), seed)


def with_mirrors(examples: Examples) -> Examples:
    """Teaches both signs of a fault whose sign is chance, or was seen too briefly to tell."""
    count = len(examples.labels)
    rare = np.bincount(examples.labels)[examples.labels] < _FEW_EXAMPLES
    swinging = [each for each in np.unique(examples.labels) if _swings(examples, each)]
    turned = np.flatnonzero(np.isin(examples.labels, swinging) & ~rare)[::2]
    extended = examples[np.r_[np.arange(count), np.flatnonzero(rare)[::2]]]
    mirrored = np.r_[turned, count : len(extended.labels)]
    extended.features[mirrored, : MEAN_COUNT * examples.tags] *= -1
    return extended


def _swings(examples: Examples, label: int) -> bool:
    """Whether, over several occurrences, its loudest level has gone well to both sides."""
    own = examples.labels == label
    levels = loudest_level(examples.features[own])
    loud = np.sqrt(np.square(levels).mean()) > _LOUD
    both_ways = abs(levels.sum()) < _ONE_SIDED * np.abs(levels).sum()
    return bool(loud and both_ways and len(np.unique(examples.groups[own])) >= _SEVERAL)


def _telling(moved: Floats, labels: Indices) -> Floats:
    """Somewhat more weight for a column that differs more between classes than within them."""
    classes, codes = np.unique(labels, return_inverse=True)
    means = np.stack([moved[labels == each].mean(axis=0) for each in classes])
    within = np.square(moved - means[codes]).mean(axis=0)
    weights = ((means.var(axis=0) + 1e-5) / (within + 1e-5)) ** 0.3
    spread = moved.var(axis=0) + 1e-12
    return np.asarray(weights / np.sqrt(np.average(weights**2, weights=spread)), np.float32)


def fit_as_given(examples: Examples, seed: int) -> DirectionNamer:
    moved = directions(examples.features)
    count = min(_COMPONENTS, *moved.shape)
    telling = _telling(moved, examples.labels)
    axes = randomized_svd(moved * telling, count, n_iter=2, random_state=seed)[2]
    components = (axes * telling).T
    machine = LSSVM(_COST, gamma=_GAMMA).fit(moved @ components, examples.labels)
    columns = np.eye(len(examples.classes), dtype=np.float32)[machine.classes_]
    return DirectionNamer(components, machine, columns, examples.groups)
