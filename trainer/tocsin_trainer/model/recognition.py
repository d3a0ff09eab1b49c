"""Which condition a window is in, and where in it the last changeover ended."""

from collections.abc import Sequence

import numpy as np
import spox.opset.ai.onnx.v21 as op
from spox import Var

from tocsin_trainer.model.features import LAGS
from tocsin_trainer.model.memory import KnownCondition
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    as_float,
    by_condition,
    floats,
    ints,
    largest,
    part,
    smallest,
    square,
    total,
)

_RECENT_ROWS = 4
_MUCH_WIDER, _LEAD_GIVEN_UP = 0.5, 0.7
_UNDER_WAY = 4.0
"""Deviations towards another condition at which a changeover has begun."""
_NOISE, _OUT_OF_STEP = 4.5, 0.8
"""A tag may be off the straight path by its noise, and by this share of how far it has come."""
_SETTLING_ROWS = 4
_FAR = 0.3
_STALL_ROWS, _LEAST_ADVANCE, _LEAST_OVERALL = 24, 0.04, 0.25


def _scales(normals: Sequence[Normal]) -> tuple[Floats, Floats, Floats]:
    """Means and gains `[conditions, tags]`, and the cost of a wide normal, which fits anything."""
    means = np.vstack([each.signals.mean for each in normals])
    gains = np.vstack([each.signals.gain for each in normals])
    shared = (gains > 0).all(axis=0)
    return means, gains * shared, -np.log(np.where(shared, gains, 1))


def _costs(rows: Floats, normals: Sequence[Normal]) -> Floats:
    """`[conditions, rows]`. Heavy tails keep a few faulty tags from deciding."""
    levels = (
        (np.minimum(np.abs((rows - m) * g), 1e6), w)
        for m, g, w in zip(*_scales(normals), strict=True)
    )
    return np.stack([np.nansum(2 * np.log1p(x**2 / 3) + width, axis=1) for x, width in levels])


def recognise(rows: Floats, normals: Sequence[Normal]) -> Indices:
    """The likeliest condition of each row."""
    return np.asarray(_costs(rows, normals).argmin(axis=0))


def _handicaps(conditions: Sequence[KnownCondition]) -> Floats:
    """A much wider condition would take in the others' faults and call them normal.

    So it gives up part of the lead that it has on its own normal rows.
    """
    normals = [each.normal for each in conditions]
    widths = _scales(normals)[2].mean(axis=1)
    handicaps = np.zeros(len(normals), np.float32)
    for index in np.flatnonzero(widths > widths.min() + _MUCH_WIDER).tolist():
        if len(kept := conditions[index].kept):
            costs = _costs(kept[~np.isnan(kept).all(axis=1)], normals)
            lead = np.delete(costs, index, axis=0).min(axis=0) - costs[index]
            handicaps[index] = max(0, _LEAD_GIVEN_UP * np.quantile(lead, 0.001))
    return handicaps


def recognition_graph(window: Var, conditions: Sequence[KnownCondition]) -> Var:
    """As `recognise`, over the last few rows. If they fit nothing, it leans to the earlier ones."""
    normals = [each.normal for each in conditions]
    means, gains, widths = _scales(normals)
    ages = [normals[0].window * eighths // 8 for eighths in (8, 5, 3, 2)]
    rows = op.gather(window, ints([-age for age in (*ages, *range(_RECENT_ROWS, 0, -1))]), axis=1)
    rows = op.unsqueeze(rows, ints([2]))
    level = op.min([op.abs(op.mul(op.sub(rows, floats(means)), floats(gains))), floats(1e6)])
    surprise = op.mul(op.log(op.add(op.div(square(level), floats(3)), floats(1))), floats(2))
    surprise = total(op.where(op.isnan(rows), floats(0), surprise), 3)
    cost = op.add(surprise, total(op.where(op.isnan(rows), floats(0), floats(widths)), 3))
    cost = op.add(cost, floats(_handicaps(conditions)))
    earlier, recent, misfit = (
        op.reduce_mean(each, ints([1]), keepdims=False)
        for each in (part(cost, 0, len(ages)), part(cost, len(ages)), part(surprise, len(ages)))
    )
    chance = 4 * means.shape[1] ** 0.5 + 4
    lost = op.greater(smallest(misfit, 1, keep=True), floats(means.shape[1] / 2 + chance / 2))
    leaning = op.min([op.sub(earlier, smallest(earlier, 1, keep=True)), floats(chance)])
    return op.arg_min(op.add(recent, op.mul(leaning, as_float(lost))), axis=1, keepdims=False)


def changeover_graph(
    level: Var, present: Var, conditions: Sequence[KnownCondition], condition: Var
) -> Var:
    """The first row `[batch, 1, 1]` after those that lie on the way to another condition."""
    normals = [each.normal for each in conditions]
    means, gains, _ = _scales(normals)
    ceilings = np.vstack([each.signals.ceiling for each in normals])[:, None]
    paths = np.clip((means[None] - means[:, None]) * gains[:, None], -ceilings, ceilings)
    own = [len(each.kept) > 0 for each in conditions]  # no unit changes over to another site's
    paths *= np.outer(own, own)[:, :, None]
    # Each tag that differs has a like say in how far the changeover has come.
    says = paths / (paths**2 + 100)
    gauges = says / ((says * paths).sum(axis=2, keepdims=True) + 1e-9)
    unit_gauges = np.zeros_like(gauges)
    for index in np.flatnonzero(own).tolist():
        usual = np.clip(
            np.nan_to_num((conditions[index].kept - means[index]) * gains[index]), -6, 6
        )
        noise = np.maximum(
            (usual @ gauges[index].T).std(axis=0), np.linalg.norm(gauges[index], axis=1)
        )
        unit_gauges[index] = gauges[index] / (noise[:, None] + 1e-9)
    path, gauge = by_condition(list(paths), condition), by_condition(list(gauges), condition)
    towards = op.matmul(level, by_condition(list(unit_gauges.swapaxes(1, 2)), condition))
    heading = op.arg_max(largest(towards, 1), axis=1, keepdims=True)
    path, gauge = (op.gather_nd(each, heading, batch_dims=1) for each in (path, gauge))
    progress = op.matmul(level, op.unsqueeze(gauge, ints([2])))
    expected = op.mul(op.mul(progress, op.unsqueeze(path, ints([1]))), present)
    astray = op.sub(op.abs(op.sub(level, expected)), op.mul(op.abs(expected), floats(_OUT_OF_STEP)))
    on_path = op.less(largest(astray, 2, keep=True), floats(_NOISE))
    moved = op.greater(largest(towards, 2, keep=True), floats(_UNDER_WAY))
    under_way = as_float(op.and_(on_path, moved))
    # A changeover goes on until it arrives. What stops part of the way is a fault.
    half = _STALL_ROWS // 2
    earlier = total(part(progress, -2 * half, -half), 1, keep=True)
    later = total(part(progress, -half), 1, keep=True)
    advancing = op.greater(op.abs(op.sub(later, earlier)), op.mul(later, floats(_LEAST_ADVANCE)))
    # Against all of its rows too, or noise would now and then pass for progress.
    rows = total(under_way, 1, keep=True)
    overall = op.div(total(op.mul(under_way, progress), 1, keep=True), op.add(rows, floats(1e-6)))
    now = op.div(later, floats(half))
    moved_on = op.greater(
        op.abs(op.sub(now, overall)),
        op.mul(op.min([now, op.abs(op.sub(floats(1.1), now))]), floats(_LEAST_OVERALL)),
    )
    advancing = op.and_(advancing, op.or_(moved_on, op.less(rows, floats(_STALL_ROWS))))
    arrived = op.less(total(part(under_way, -half), 1, keep=True), floats(half / 2))
    came_far = op.greater(largest(op.mul(under_way, progress), 1, keep=True), floats(_FAR))
    began_before = op.greater(part(under_way, 0, 1), floats(0))
    arrived = op.and_(arrived, op.or_(came_far, began_before))
    after = floats(np.arange(-LAGS, normals[0].window)[:, None] + 1 + _SETTLING_ROWS)
    last = largest(op.mul(under_way, after), 1, keep=True)
    return op.mul(last, as_float(op.or_(advancing, arrived)))
