"""Whether a fault is like the known one that it was named after.

Each fault has an envelope: the range that each feature took in its examples. Novelty is the share
of a window's departure from normal that lies outside the envelope, over what that fault is allowed.
"""

from collections.abc import Sequence

import numpy as np
import spox.opset.ai.onnx.v21 as op
from msgspec import Struct
from spox import Var

from tocsin_trainer.methods import Examples
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    compress,
    compressed,
    excess,
    floats,
    length,
)

THRESHOLD = 1.0

_SLACK = 0.25
_LEAST, _SEEN_ONCE, _SEEN_ELSEWHERE = 0.12, 0.4, 0.6


class Envelopes(Struct, frozen=True):
    low: Floats
    """`[classes, features]`, compressed; so is `high`."""
    high: Floats
    allowed: Floats
    """`[conditions, classes]`"""

    def novelty(self, features: Floats, named: Indices, conditions: Indices) -> Floats:
        outside = _outside(compressed(features), self.low[named], self.high[named])
        return np.asarray(outside / self.allowed[conditions, named])


def fit_envelopes(examples: Examples, occurrences: Indices, conditions: int) -> Envelopes:
    """A fault is allowed what its own occurrences need when each is left out in turn."""
    sizes = compressed(examples.features)
    low, high = np.zeros((2, len(examples.classes), sizes.shape[1]), np.float32)
    allowed = np.full((conditions, len(examples.classes)), _SEEN_ELSEWHERE, np.float32)
    for fault in np.unique(examples.labels[examples.labels > 0]):
        own = examples.labels == fault
        low[fault], high[fault] = _bounds(sizes[own])
        for condition in np.unique(examples.conditions[own]):
            here = own & (examples.conditions == condition)
            seen = np.unique(occurrences[here])
            if len(seen) < 2:
                allowed[condition, fault] = _SEEN_ONCE
                continue
            folds = [
                here & np.isin(occurrences, each)
                for each in np.array_split(seen, min(len(seen), 5))
            ]
            needs = [_outside(sizes[fold], *_bounds(sizes[own & ~fold])) for fold in folds]
            allowed[condition, fault] = np.clip(
                np.quantile(np.concatenate(needs), 0.9), _LEAST, _SEEN_ELSEWHERE
            )
    return Envelopes(low, high, allowed)


def merge_envelopes(
    sites: Sequence[tuple[Sequence[str], Envelopes]], classes: Sequence[str]
) -> Envelopes:
    """From sites with classes and conditions of their own."""
    low, high = np.zeros((2, len(classes), sites[0][1].low.shape[1]), np.float32)
    allowed = []
    for names, each in sites:
        own = [classes.index(name) for name in names]
        low[own], high[own] = np.minimum(low[own], each.low), np.maximum(high[own], each.high)
        allowed.append(np.full((len(each.allowed), len(classes)), _SEEN_ELSEWHERE, np.float32))
        allowed[-1][:, own] = each.allowed
    return Envelopes(low, high, np.vstack(allowed))


def widened(envelopes: Envelopes, earlier: Envelopes) -> Envelopes:
    """Takes in a parent's, which may rest on examples that are no longer at hand."""
    low, high = envelopes.low.copy(), envelopes.high.copy()
    known = slice(len(earlier.low))
    low[known], high[known] = (
        np.minimum(low[known], earlier.low),
        np.maximum(high[known], earlier.high),
    )
    return Envelopes(low, high, envelopes.allowed)


def _bounds(sizes: Floats) -> tuple[Floats, Floats]:
    low, high = np.quantile(sizes, [0.02, 0.98], axis=0)
    return np.minimum(low, 0), np.maximum(high, 0)


def _outside(sizes: Floats, low: Floats, high: Floats) -> Floats:
    beyond = np.maximum(np.maximum(sizes - high, low - sizes) - _SLACK, 0)
    departure = np.linalg.norm(np.maximum(np.abs(sizes) - _SLACK, 0), axis=1)
    return np.asarray(np.linalg.norm(beyond, axis=1) / (departure + 1))


def novelty_graph(features: Var, envelopes: Envelopes, named: Var, condition: Var) -> Var:
    sizes = compress(features)
    low, high = (op.gather(floats(each), named) for each in (envelopes.low, envelopes.high))
    beyond = excess(op.max([op.sub(sizes, high), op.sub(low, sizes)]), _SLACK)
    departure = op.add(length(excess(op.abs(sizes), _SLACK), 1), floats(1))
    place = op.concat([op.unsqueeze(each, op.const([1])) for each in (condition, named)], axis=1)
    return op.div(
        op.div(length(beyond, 1), departure), op.gather_nd(floats(envelopes.allowed), place)
    )
