"""From a window of raw values to features. It exists only as ONNX, which training runs too.

Each tag gives four signals: its *level* in standard deviations, its *step* from the row before,
its *residual* (what the other tags and the last two rows do not explain), and the residual's mean
over a few rows, its *swell*. A feature is a mean or an energy of one signal over one span of rows.

A row that is missing, or older than the run, counts as perfectly normal. So a part-filled window
or a lost tag can only make a unit look calmer, and never raises an alarm.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import spox.opset.ai.onnx.v21 as op
from spox import Var

from tocsin_trainer.model.groups import Groups, Order, blocks, grouped, ungrouped
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    as_float,
    floats,
    ints,
    largest,
    part,
    smallest,
    square,
    total,
)

LAGS = 2
LONGEST_WINDOW, SHORTEST_WINDOW = 128, 32
BLOCK = 16
"""Every window is a whole number of these rows."""
ROW, BRIEF, SHORT, LONG, WHOLE = range(5)
MEANS = {
    "step": (ROW,),
    "level": (BRIEF, SHORT, LONG),
    "residual": (ROW, BRIEF, SHORT, LONG, WHOLE),
}
ENERGIES = {
    "level spread": (SHORT, LONG),
    "residual spread": (SHORT, LONG),
    "step energy": (SHORT, LONG, WHOLE),
    "residual energy": (LONG, WHOLE),
    "swell energy": (LONG, WHOLE),
}
STATISTICS = [(name, span) for name, spans in (MEANS | ENERGIES).items() for span in spans]
MEAN_COUNT = sum(map(len, MEANS.values()))

_SWELL_STRIDE = 4
_SWELL_ROWS = 2 * _SWELL_STRIDE
_CALM, _LOUD, _CALM_SWELLS = 1.3, 3.5, 3
_GLITCH, _MOST_GLITCHES = 5.0, 3
_ENERGY_FLOOR = 0.3

T = TypeVar("T")


class Signals(NamedTuple, Generic[T]):
    """What turns values into signals, in one condition."""

    mean: T
    """`[1, tags]`, as are `gain` (1 / deviation) and `ceiling` (the largest level)."""
    gain: T
    ceiling: T
    weights: T
    """`[(LAGS + 1) × tags, tags]`: from this row's and earlier levels to residuals."""
    reliance: T
    """`[tags, tags]`: above 1 where a residual means nothing without that tag."""
    loudness: T
    """`[2, tags]`: 1 / the usual peak of a squared swell, and of the residual's energy in one."""


def in_blocks(signals: Signals[Floats], order: Order) -> Signals[Floats]:
    """As a graph with groups takes them."""
    weights, reliance = blocks(signals.weights, order), blocks(signals.reliance, order)
    return signals._replace(weights=weights, reliance=reliance)


class Scaling(NamedTuple, Generic[T]):
    """What turns sums into features of unit deviation, in one condition."""

    typical: T
    """`[energies, tags]`"""
    gain: T
    """`[statistics, tags]`"""


class Sums(NamedTuple, Generic[T]):
    sums: T
    """`[batch, statistics, tags]`"""
    fills: T
    """The share of each span that had values."""
    latest_swell: T
    """`[batch, 2, tags]`: what `Signals.loudness` scales."""


def spans(window: int) -> Indices:
    """The rows in ROW, BRIEF, SHORT, LONG and WHOLE."""
    return np.array([1, max(2, window // 32), window // 8, window * 3 // 8, window])


def statistic_spans(window: int) -> Indices:
    return spans(window)[[span for _, span in STATISTICS]]


def loudest_level(features: Floats) -> Floats:
    """From flattened features, the brief level of the tag that is furthest from normal overall."""
    by_statistic = features.reshape(len(features), len(STATISTICS), -1)
    levels = by_statistic[:, STATISTICS.index(("level", BRIEF))]
    return levels[:, np.square(levels).sum(axis=0).argmax()]


def sums_graph(
    window: Var,
    signals: Signals[Var],
    rows: int,
    groups: Groups[Var] | None,
    since: Callable[[Var, Var], Var] | None = None,
) -> tuple[Sums[Var], Var]:
    """The sums, and the row before which `since`, from levels and presence, left all out.

    `window` has LAGS rows before the `rows` that count. Most batches have no missing or wild
    value, and then half the work, which only looks for and masks those, is skipped.
    """
    raw = op.mul(op.sub(window, signals.mean), signals.gain)
    size = op.abs(raw)
    margin = op.sub(op.min([signals.ceiling, floats(_GLITCH)]), largest(size, 1, keep=True))
    whole = op.not_(op.isnan(total(size, 0, 1, 2)))  # a maximum may pass over NaN
    tame = op.greater_or_equal(smallest(margin, 0, 1, 2), floats(0))

    def branch(level: Var, present: Var | None) -> list[Var]:
        first = since(level, floats(1) if present is None else present) if since else None
        sums = _sums(level, present, signals, rows, groups, first)
        return [*sums, op.identity(floats(0)) if first is None else first]

    sums, fills, latest_swell, first = op.if_(
        op.and_(whole, tame),
        then_branch=lambda: branch(raw, None),
        else_branch=lambda: branch(*_cleaned(raw, signals)),
    )
    return Sums(sums, fills, latest_swell), first


def _cleaned(level: Var, signals: Signals[Var]) -> tuple[Var, Var]:
    """Levels, 0 where a value is missing, and 1 where it is present.

    A lone wild reading between two usual ones is a glitch, and counts as missing.
    """
    present = op.equal(level, level)
    level = op.where(present, level, floats(0))
    level = op.max([op.min([level, signals.ceiling]), op.neg(signals.ceiling)])
    size = op.abs(level)
    # The newest row has no next one yet, so it is never a glitch.
    padded = op.pad(size, ints([0, 1, 0, 0, 1, 0]), mode="edge")
    around = op.max([part(padded, 0, -2), part(padded, 2)])
    lone = as_float(op.greater(size, op.add(op.mul(around, floats(3)), floats(_GLITCH))))
    rare = as_float(op.less_or_equal(total(lone, 1, keep=True), floats(_MOST_GLITCHES)))
    kept = op.sub(as_float(present), op.mul(lone, rare))
    return op.mul(level, kept), kept


def _sums(
    level: Var,
    present: Var | None,
    signals: Signals[Var],
    rows: int,
    groups: Groups[Var] | None,
    since: Var | None,
) -> Sums[Var]:
    """With no `present`, every value is."""

    def lagged(x: Var) -> list[Var]:
        return [part(x, LAGS - lag, LAGS - lag + rows, axis=-2) for lag in range(LAGS + 1)]

    levels = lagged(level)
    step = op.sub(levels[0], levels[1])
    weights = op.split(signals.weights, axis=-2, num_outputs=LAGS + 1)
    predictors = lagged(grouped(level, groups)) if groups else levels
    residual = ungrouped(op.sum(list(map(op.matmul, predictors, weights))), groups)
    if present is not None:
        seen = lagged(present)
        has_step = op.mul(seen[0], seen[1])
        lacking = op.sub(floats(1), op.mul(has_step, seen[2]))
        lacked = ungrouped(op.matmul(grouped(lacking, groups), signals.reliance), groups)
        has_residual = as_float(op.less(lacked, floats(1)))
        step, residual = op.mul(step, has_step), op.mul(residual, has_residual)
    residual_energy = square(residual)

    firsts = np.arange(0, rows - _SWELL_ROWS + 1, _SWELL_STRIDE)
    swell_energy, local_energy = square(_smoothed(residual, rows)), _smoothed(residual_energy, rows)
    start = _after_recovery(swell_energy, local_energy, signals.loudness, firsts)
    if since is not None:
        start = op.max([start, since])

    def averager(at: Indices) -> Var:
        """`[batch, spans, len(at)]`"""
        inside = at >= rows - spans(rows)[:, None]
        weights = inside / np.maximum(inside.sum(axis=1, keepdims=True), 1)
        return op.mul(floats(weights), as_float(op.greater_or_equal(floats(at), start)))

    over_rows, over_swells = averager(np.arange(rows)), averager(firsts)
    level_mean, level_energy, residual_mean, energy = (
        op.matmul(over_rows, each)
        for each in (levels[0], square(levels[0]), residual, residual_energy)
    )
    if present is None:
        full = op.expand(total(over_rows, 2, keep=True), op.shape(level_mean))
        level_fill = residual_fill = step_fill = full
    else:
        level_fill, residual_fill, step_fill = (
            op.matmul(over_rows, each) for each in (seen[0], has_residual, has_step)
        )
    averages = {
        "step": (op.mul(part(step, -1), step_fill), step_fill),
        "level": (level_mean, level_fill),
        "residual": (residual_mean, residual_fill),
        "level spread": (_spread(level_mean, level_energy, level_fill), level_fill),
        "residual spread": (_spread(residual_mean, energy, residual_fill), residual_fill),
        "step energy": (op.matmul(over_rows, square(step)), step_fill),
        "residual energy": (energy, residual_fill),
        "swell energy": (op.matmul(over_swells, swell_energy), residual_fill),
    }
    chosen = ints([list(averages).index(name) * (WHOLE + 1) + span for name, span in STATISTICS])
    sums, fills = (
        op.gather(op.concat(side, axis=1), chosen, axis=1)
        for side in zip(*averages.values(), strict=True)
    )
    return Sums(sums, fills, op.concat([part(swell_energy, -1), part(local_energy, -1)], axis=1))


def _smoothed(x: Var, rows: int) -> Var:
    """The mean over each swell. Summing strides a block at a time spares multiplying by zeros."""
    adder = floats(np.kron(np.eye(BLOCK // _SWELL_STRIDE), np.ones(_SWELL_STRIDE)) / _SWELL_ROWS)
    by_block = op.matmul(adder, op.reshape(x, ints([0, rows // BLOCK, BLOCK, -1])))
    strides = op.reshape(by_block, ints([0, rows // _SWELL_STRIDE, -1]))
    return op.add(part(strides, 0, -1), part(strides, 1))


def _spread(mean: Var, energy: Var, fill: Var) -> Var:
    # Keeping a trace of the squared mean drowns what float32 loses in the subtraction.
    offset = op.div(op.mul(square(mean), floats(1 - 1e-4)), op.add(fill, floats(1e-9)))
    return op.relu(op.sub(energy, offset))


def _after_recovery(swell_energy: Var, local_energy: Var, loudness: Var, firsts: Indices) -> Var:
    """The row `[batch, 1, 1]` at which the plant was calm again after its last upset, or 0.

    Without this, a fault would keep its alarm up until it had left the longest span.
    """
    swells = op.mul(swell_energy, part(loudness, 0, 1))
    noise = largest(op.max([swells, op.mul(local_energy, part(loudness, 1))]), 2, keep=True)
    ahead = np.arange(len(firsts)) - np.arange(len(firsts))[:, None]
    following = floats((ahead >= 0) & (ahead < _CALM_SWELLS))
    quiet = op.matmul(following, as_float(op.less(noise, floats(_CALM))))
    calm = op.greater(quiet, floats(_CALM_SWELLS - 0.5))
    at, never = floats(firsts[:, None]), floats(-1)
    last_calm = largest(op.where(calm, at, never), 1, keep=True)
    upset = op.and_(op.greater(noise, floats(_LOUD)), op.less(at, last_calm))
    last_upset = largest(op.where(upset, at, never), 1, keep=True)
    recovered = op.where(op.and_(calm, op.greater(at, last_upset)), at, last_calm)
    first_calm = smallest(recovered, 1, keep=True)
    return op.where(op.less(last_upset, floats(0)), floats(0), first_calm)


def features_graph(sums: Var, fills: Var, scaling: Scaling[Var]) -> Var:
    """`[batch, statistics, tags]`"""
    energy = op.div(part(sums, MEAN_COUNT), scaling.typical)
    unseen = op.sub(floats(1 + _ENERGY_FLOOR), part(fills, MEAN_COUNT))
    logs = op.log(op.div(op.add(energy, unseen), floats(1 + _ENERGY_FLOOR)))
    raw = op.concat([part(sums, 0, MEAN_COUNT), logs], axis=1)
    return op.mul(raw, scaling.gain)
