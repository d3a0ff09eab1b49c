"""Whether a fault is like the known one that it was named after.

A window's pattern is its features as shares of the loudest one, so it does not depend on how large
the fault is. Each fault has an envelope: the range of its examples' patterns. Novelty is the part
of a pattern that lies outside the envelope, over what that fault is allowed.
"""

from collections.abc import Sequence

import numpy as np
import spox.opset.ai.onnx.v21 as op
from msgspec import Struct
from spox import Var

from tocsin_trainer.methods import Examples
from tocsin_trainer.model.features import STATISTICS, loudest_level
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.tensors import Floats, Indices, floats, largest, length

THRESHOLD = 1.0

_NOISE = 3.0
_LEAST, _SEEN_ONCE, _MOST = 0.27, 0.55, 0.75
_PER_UNLIKENESS = 5.5
_FOLDS = 5
_COVERED = 0.85
_STEADY, _SIGN_SETTLED_BY = 0.3, 5


class Envelopes(Struct, frozen=True):
    low: Floats
    """`[classes, features]`, patterns; so is `high`."""
    high: Floats
    allowed: Floats
    """`[conditions, classes]`"""

    def novelty(self, features: Floats, named: Indices, conditions: Indices) -> Floats:
        outside = _outside(_pattern(features), self.low[named], self.high[named])
        return np.asarray(outside / self.allowed[conditions, named])


def fit_envelopes(examples: Examples, occurrences: Indices, normals: Sequence[Normal]) -> Envelopes:
    """A fault is allowed what its own occurrences need when each is left out in turn."""
    patterns = _pattern(examples.features)
    low, high = np.zeros((2, len(examples.classes), patterns.shape[1]), np.float32)
    allowed = np.full((len(normals), len(examples.classes)), _MOST, np.float32)
    carried = np.array([[_carried(a, b) for b in normals] for a in normals])
    for fault in np.unique(examples.labels[examples.labels > 0]):
        own = examples.labels == fault
        few = len(np.unique(occurrences[own])) < _SIGN_SETTLED_BY
        swings = few and _swings(examples.features[own])
        low[fault], high[fault] = _bounds(patterns[own], swings)
        needs = {}
        for condition in np.unique(examples.conditions[own]):
            seen = np.unique(occurrences[own & (examples.conditions == condition)])
            folds = [np.isin(occurrences, seen[n::_FOLDS]) for n in range(min(len(seen), _FOLDS))]
            left_out = [
                _outside(patterns[fold], *_bounds(patterns[own & ~fold], swings))
                for fold in folds
                if len(seen) > 1
            ]
            need = np.quantile(np.concatenate(left_out), _COVERED) if left_out else _SEEN_ONCE
            needs[condition] = np.clip(need, _LEAST, _MOST)
        allowed[:, fault] = np.maximum(carried[:, list(needs)], list(needs.values())).min(axis=1)
        allowed[list(needs), fault] = list(needs.values())
    return Envelopes(low, high, allowed)


def _carried(one: Normal, other: Normal) -> float:
    """What a fault is allowed in a condition that has not seen it.

    Patterns are in deviations, so they change as much as the tags' noise does.
    """
    both = one.moving & other.moving
    if not both.any():
        return _MOST
    ratios = np.log(one.noise[both] / other.noise[both])
    unlike = np.quantile(np.abs(ratios - np.median(ratios)), 0.9)
    return float(np.clip(_PER_UNLIKENESS * unlike, _LEAST, _MOST))


def merge_envelopes(
    sites: Sequence[tuple[Sequence[str], Envelopes]], classes: Sequence[str]
) -> Envelopes:
    """From sites with classes and conditions of their own."""
    low, high = np.zeros((2, len(classes), sites[0][1].low.shape[1]), np.float32)
    allowed = []
    for names, each in sites:
        own = [classes.index(name) for name in names]
        low[own], high[own] = np.minimum(low[own], each.low), np.maximum(high[own], each.high)
        allowed.append(np.full((len(each.allowed), len(classes)), _MOST, np.float32))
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


def _emphasis(width: int) -> Floats:
    """Levels count most: a residual spreads one tag's fault over all that correlate with it."""
    weights = [3 if name == "level" else 1 for name, _ in STATISTICS]
    return np.repeat(weights, width // len(STATISTICS)).astype(np.float32)


def _pattern(features: Floats) -> Floats:
    loud = (features - np.clip(features, -_NOISE, _NOISE)) * _emphasis(features.shape[1])
    return np.asarray(loud / (np.abs(loud).max(axis=1, keepdims=True) + _NOISE))


def _swings(features: Floats) -> bool:
    """Whether the loudest level wanders, so that its sign so far may have been chance."""
    loudest = loudest_level(features[len(features) // 3 :])
    return bool(loudest.std() > _STEADY * abs(loudest.mean()))


def _bounds(patterns: Floats, swings: bool) -> tuple[Floats, Floats]:
    low, high = np.quantile(patterns, [0.02, 0.98], axis=0)
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    return (np.minimum(low, -high), np.maximum(high, -low)) if swings else (low, high)


def _outside(patterns: Floats, low: Floats, high: Floats) -> Floats:
    beyond = np.linalg.norm(patterns - np.clip(patterns, low, high), axis=1)
    return np.asarray(beyond / (np.linalg.norm(patterns, axis=1) + 0.5))


def novelty_graph(features: Var, envelopes: Envelopes, named: Var, condition: Var) -> Var:
    emphasis = floats(_emphasis(envelopes.low.shape[1]))
    loud = op.mul(op.shrink(features, lambd=_NOISE, bias=_NOISE), emphasis)
    pattern = op.div(loud, op.add(largest(op.abs(loud), 1, keep=True), floats(_NOISE)))
    low, high = (op.gather(floats(each), named) for each in (envelopes.low, envelopes.high))
    beyond = op.sub(pattern, op.min([op.max([pattern, low]), high]))
    departure = op.add(length(pattern, 1), floats(0.5))
    place = op.concat([op.unsqueeze(each, op.const([1])) for each in (condition, named)], axis=1)
    return op.div(
        op.div(length(beyond, 1), departure), op.gather_nd(floats(envelopes.allowed), place)
    )
