"""Whether a window is abnormal: the highest of these detectors, each over its own limit.

largest feature          a fault on few tags
sum of large features    a fault on many tags
matched filters          each known fault, when it is too faint for the first two
forest                   brief and frequent faults, if there are any
"""

from collections.abc import Sequence

import numpy as np
import spox.opset.ai.onnx.v21 as op
from msgspec import Struct
from spox import Var

from tocsin_trainer.model.features import MEAN_COUNT
from tocsin_trainer.model.forest import Forest
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    as_float,
    by_condition,
    excess,
    floats,
    ints,
    largest,
    part,
    total,
)

THRESHOLD, CLEAR = 1.0, 0.7

_LARGE = 2.0
_LOUDEST_TAP = 100.0
"""So that one wild feature with a small weight cannot pass for the whole pattern."""


class Detectors(Struct, frozen=True):
    """One condition's. All are scaled so that 1 is the limit."""

    gain: Floats
    """`[statistics, tags]`: discounts features with heavy tails or few samples."""
    limits: Floats
    """Of the largest feature, and of the sum of the large ones."""
    taps: Indices
    """`[filters, taps]`, into `with_sizes(features)`; `weights` has the same shape."""
    weights: Floats
    offsets: Floats
    forest: Forest | None = None

    def scores(self, features: Floats) -> Floats:
        """`[windows, 2 + filters]`"""
        tapped = with_sizes(features)[:, self.taps]
        matched = np.einsum("nft,ft->nf", tapped, self.weights) - self.offsets
        return np.hstack([general_scores(features, self.gain) / self.limits, matched])

    def abnormality(self, features: Floats) -> Floats:
        highest = self.scores(features).max(axis=1)
        return np.asarray(np.maximum(highest, self.forest.score(features) if self.forest else 0))

    @property
    def known_faults_only(self) -> bool:
        return bool(np.isinf(self.limits[0]))

    def raised(self, factor: float) -> "Detectors":
        """The same with every limit that much higher."""
        weights, offsets = self.weights / factor, self.offsets / factor
        forest = self.forest and self.forest.over(factor)
        return Detectors(self.gain, self.limits * factor, self.taps, weights, offsets, forest)


def general_scores(features: Floats, gain: Floats) -> Floats:
    sizes = np.abs(features * gain).reshape(len(features), -1)
    large = np.linalg.norm(np.maximum(sizes - _LARGE, 0), axis=1)
    return np.stack([sizes.max(axis=1), large], axis=1)


def with_sizes(features: Floats) -> Floats:
    """The features, then the size of each mean: some faults swing both ways."""
    both = np.concatenate([features, np.abs(features[:, :MEAN_COUNT])], axis=1)
    return np.asarray(np.clip(both, -_LOUDEST_TAP, _LOUDEST_TAP).reshape(len(features), -1))


def detection_graph(
    features: Var, detectors: Sequence[Detectors], condition: Var
) -> tuple[Var, Var]:
    """Abnormality `[batch]`, and each tag's share of the blame `[batch, tags]`."""
    sizes = op.abs(op.mul(features, by_condition([d.gain for d in detectors], condition)))
    blame = total(op.mul(large := excess(sizes, _LARGE), large), 1)
    general = [largest(op.flatten(sizes), 1, keep=True), op.sqrt(total(blame, 1, keep=True))]
    limits = by_condition([d.limits for d in detectors], condition)
    sized = op.flatten(op.concat([features, op.abs(part(features, 0, MEAN_COUNT))], axis=1))
    # Every condition's filters are run, which is cheaper than choosing their taps for each window.
    count = max(len(d.taps) for d in detectors)
    taps, weights, offsets = (
        [each[np.arange(count) % len(each)] for each in parts]
        for parts in zip(*((d.taps, d.weights, d.offsets) for d in detectors), strict=True)
    )
    # Picking whole rows of the transpose is quicker than picking columns.
    tapped = op.transpose(op.gather(op.transpose(sized), ints(taps)), perm=[3, 0, 1, 2])
    tapped = op.clip(tapped, floats(-_LOUDEST_TAP), floats(_LOUDEST_TAP))
    outputs = total(op.mul(tapped, floats(weights)), 3)
    matched = largest(op.sub(outputs, floats(offsets)), 2)
    column = op.unsqueeze(condition, ints([1]))
    own = op.gather_elements(matched, column, axis=1)
    forests = [
        op.mul(d.forest.graph(features), as_float(op.equal(column, ints(index))))
        for index, d in enumerate(detectors)
        if d.forest
    ]
    scores = op.concat([op.div(op.concat(general, axis=1), limits), own, *forests], axis=1)
    blame = op.add(blame, floats(1e-6))
    return largest(scores, 1), op.div(blame, total(blame, 1, keep=True))
