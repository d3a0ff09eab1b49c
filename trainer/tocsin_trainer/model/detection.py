"""Whether a window is abnormal. Every limit comes from normal rows that the fit did not see.

Three kinds of detector watch the features, and abnormality is the highest of them over its limit:
the largest feature, the sum of all large features, and for each known fault a matched filter,
which hears that fault when it is too faint for the other two.
"""

import math
from collections.abc import Sequence

import numpy as np
import spox.opset.ai.onnx.v21 as op
from msgspec import Struct
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtr, ndtri, stdtrit
from spox import Var

from tocsin_schemas.card import Delays
from tocsin_trainer.model.features import MEAN_COUNT, STATISTICS, statistic_spans
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.tensors import (
    Flags,
    Floats,
    Indices,
    by_condition,
    excess,
    floats,
    ints,
    largest,
    part,
    total,
)

THRESHOLD, CLEAR = 1.0, 0.75
BUDGET_SHARE = 1 / 3
"""A model that met the budget on average would break it half the time."""
MARGIN = 1.1
"""How far above the highest peak of normal running a limit lies."""

_TAPS, _WEAKEST_TAP = 24, 0.3
_LOUDEST_TAP = 100.0
"""So that one wild feature with a small weight cannot pass for the whole pattern."""
_LARGE = 2.0
_GENERAL_MARGIN, _MATCHED_MARGIN = 1.25, 1.15
_SURE = 4.0
_SUM_LIMIT = 1.8
_PARTS, _RESTLESS, _RESTLESS_MARGIN = 6, 2.0, 3.0
_HOPELESS = 100.0
"""A plant that needs so high a limit has upsets of any size, and only known faults can alarm."""
_DOUBT = 3.0
_BRIEF_ROWS = 8
_LOGGED_PER_MISSED = 6
_SATURATION = 6.0
_AUDIBLE, _AUDIBLE_ALONE = 2.5, 1.8
_AFFORDABLE, _MOST_CAUTION = 0.6, 2.0


class Detectors(Struct, frozen=True):
    """One condition's. All are scaled so that 1 is the limit."""

    gain: Floats
    """`[statistics, tags]`: discounts features with heavy tails or few samples."""
    limits: Floats
    """Of the largest feature, and of the sum of the large ones."""
    taps: Indices
    """`[filters, _TAPS]`, into `_with_sizes(features)`; `weights` has the same shape."""
    weights: Floats
    offsets: Floats

    def scores(self, features: Floats) -> Floats:
        """`[windows, 2 + filters]`"""
        tapped = _with_sizes(features)[:, self.taps]
        matched = np.einsum("nft,ft->nf", tapped, self.weights) - self.offsets
        return np.hstack([_general_scores(features, self.gain) / self.limits, matched])

    def abnormality(self, features: Floats) -> Floats:
        return np.asarray(self.scores(features).max(axis=1))

    @property
    def known_faults_only(self) -> bool:
        return bool(np.isinf(self.limits[0]))

    def raised(self, factor: float) -> "Detectors":
        """The same with every limit that much higher."""
        limits, weights, offsets = (
            self.limits * factor,
            self.weights / factor,
            self.offsets / factor,
        )
        return Detectors(self.gain, limits, self.taps, weights, offsets)


class KnownFault(Struct, frozen=True):
    name: str
    duration: float
    """The usual number of rows."""
    occurrences: int
    signature: Floats


def delays(duration: float) -> Delays:
    """For a fault that lasts this many rows. A long one may fade and return within one alarm."""
    rows = 1 if duration < _BRIEF_ROWS else 2
    return Delays(on_delay=rows, off_delay=int(np.clip(duration // 8, 1, 12)), rename_delay=rows)


def on_delay(faults: Sequence[KnownFault]) -> int:
    """The fewest abnormal rows that can raise an alarm."""
    return min((delays(each.duration).on_delay for each in faults), default=2)


def lasting(scores: Floats, rows: int) -> Floats:
    """The level that the scores have held for so many rows."""
    return scores if rows == 1 else np.minimum(scores, np.roll(scores, 1, axis=0))


def signature(features: Floats, duration: float, window: int) -> Floats:
    """What a fault's examples have in common, in the spans that it lasts long enough to fill."""
    fitting = statistic_spans(window) <= max(1, 2 * duration)
    clipped = _SATURATION * np.tanh(features * fitting[:, None] / _SATURATION)
    return np.asarray(_with_sizes(clipped).mean(axis=0))


def fit_detectors(
    normal: Normal, held_out: Floats, faults: Sequence[KnownFault], rows_per_alarm: float
) -> Detectors:
    """`held_out` are the features of consecutive normal rows; the budget is `rows_per_alarm`."""
    odds = BUDGET_SHARE / max(rows_per_alarm, 10)
    trust = _trust(normal, held_out)
    worst = np.abs(held_out * trust).max(axis=(1, 2))
    if on_delay(faults) > 1:  # a glitch is gone by the next row, and raises no alarm
        held_out = held_out[kept := worst < np.maximum(2 * np.roll(worst, -1), 2 * _SURE)]
        worst = worst[kept]
    # The budget pays for the worst few upsets, so they need not set the limits.
    held_out = held_out[~_around_peaks(worst, int(len(worst) * odds), normal.window)]
    gain, limits = _general(held_out, trust, odds)
    if faults and limits[0] > _HOPELESS:
        limits[:] = np.inf

    sure = _MATCHED_MARGIN * -ndtri(odds / max(len(faults), 10))
    sized, trusts = _with_sizes(held_out), _with_sizes(trust[None])[0]
    centre = sized.mean(axis=0)
    taps = np.zeros((max(len(faults), 1), _TAPS), np.intp)
    weights = np.zeros(taps.shape, np.float32)
    for index, fault in enumerate(faults):
        pattern = _pattern(fault, centre, normal)
        taps[index] = chosen = np.argsort(-np.abs(pattern) * trusts**2, kind="stable")[:_TAPS]
        tapped = sized[:, chosen] - centre[chosen]
        weights[index] = _matched(pattern[chosen], tapped, trusts[chosen], sure, fault)
    return Detectors(gain, limits, taps, weights, (centre[taps] * weights).sum(axis=1))


def _pattern(fault: KnownFault, centre: Floats, normal: Normal) -> Floats:
    """The fault's signature, less what may be the error of a short normal.

    New normal rows would share that error, and a filter that listened for it would ring for ever.
    """
    shift = np.where(fault.signature != 0, fault.signature - centre, 0)
    rows = statistic_spans(normal.window)[:, None] * np.ones_like(normal.moving)
    error = np.sqrt(_with_sizes(rows[None] / 1.5)[0] / normal.rows)
    return np.asarray(np.sign(shift) * np.maximum(np.abs(shift) - _DOUBT * error, 0))


def _general(held_out: Floats, trust: Floats, odds: float) -> tuple[Floats, Floats]:
    """The gain and the limits of the two detectors that know no fault."""
    parts = np.array_split(held_out, _PARTS)
    moments = np.stack([_eighth_moment(each) for each in parts])

    def discounted(moments: Floats) -> Floats:
        return np.asarray(trust / np.maximum(moments.mean(axis=0) ** (1 / 8), 1), np.float32)

    gain = discounted(moments)
    gaussian = _GENERAL_MARGIN * -ndtri(odds / (2 * gain.size)) * np.array([1, _SUM_LIMIT])
    seen = MARGIN * _general_scores(held_out, gain).max(axis=0)
    # Some plants keep doing what they never did before. If more than one part of the history
    # would have surprised the rest, the future will too, and by more.
    surprises = [
        _general_scores(each, discounted(np.delete(moments, index, axis=0))).max(axis=0)
        for index, each in enumerate(parts)
    ]
    second, first = np.sort(surprises, axis=0)[-2:]
    restless = second[0] > _RESTLESS * gaussian[0]
    feared = _RESTLESS_MARGIN * first if restless else second
    return gain, np.max([gaussian, seen, feared], axis=0).astype(np.float32)


def _general_scores(features: Floats, gain: Floats) -> Floats:
    sizes = np.abs(features * gain).reshape(len(features), -1)
    return np.c_[sizes.max(axis=1), np.linalg.norm(np.maximum(sizes - _LARGE, 0), axis=1)]


def peaks(score: Floats, count: int, reach: int) -> Indices:
    """The rows of the highest peaks that lie at least `reach` apart, highest first."""
    tops = np.flatnonzero(score == maximum_filter1d(score, 2 * reach + 1))
    tops = tops[np.diff(tops, prepend=-reach - 1) > reach]
    return tops[np.argsort(-score[tops], kind="stable")][:count]


def _around_peaks(score: Floats, count: int, reach: int) -> Flags:
    marked = np.zeros(len(score), np.bool_)
    marked[peaks(score, min(count, len(score) // (8 * reach)), reach)] = True
    return np.asarray(maximum_filter1d(marked, 2 * reach + 1))


def _with_sizes(features: Floats) -> Floats:
    """The features, then the size of each mean: some faults swing both ways."""
    both = np.concatenate([features, np.abs(features[:, :MEAN_COUNT])], axis=1)
    return np.clip(both, -_LOUDEST_TAP, _LOUDEST_TAP).reshape(len(features), -1)


def _eighth_moment(values: Floats) -> Floats:
    """1 for a Gaussian of unit deviation. Its eighth root is a deviation that minds the tails."""
    fourth = np.square(np.square(np.clip(values, -1e4, 1e4)))
    return np.asarray(np.einsum("i...,i...->...", fourth, fourth) / len(values) / 105)


def _trust(normal: Normal, held_out: Floats) -> Floats:
    """Shrinks a feature whose deviation rests on few independent samples, as Student's t does.

    A tag that wanders or drifts gives few, so its level is trusted little.
    """
    rows = statistic_spans(normal.window)
    lag = np.minimum(np.maximum(rows, normal.window // 2), len(held_out) // 3)
    columns = zip(held_out.swapaxes(0, 1), lag, strict=True)
    products = np.stack([(x[k:] * x[:-k]).mean(axis=0) for x, k in columns])
    memory = np.clip(products / (np.square(held_out).mean(axis=0) + 1e-9), 1e-6, 0.999)
    lag_time = np.where(memory > 0.3, -2 * lag[:, None] / np.log(memory), 0)
    # These energies hold the residual's mean too, so they drift when it does.
    uncentred = [name in ("residual energy", "swell energy") for name, _ in STATISTICS]
    lag_time[uncentred] = np.maximum(lag_time[uncentred], lag_time[MEAN_COUNT - 1])
    samples = normal.rows / np.maximum(rows[:, None] / 1.5, lag_time) + 2
    trust = _SURE / -stdtrit(samples, ndtr(-_SURE))
    return np.where(normal.moving, trust, 1).astype(np.float32)


def _matched(
    pattern: Floats, normal: Floats, trust: Floats, limit: float, fault: KnownFault
) -> Floats:
    """Weights that best tell a pattern from these normal rows, scaled to reach 1 at the limit."""
    sizes = np.abs(pattern) * trust**2
    strong = np.sign(pattern) * np.maximum(sizes - _WEAKEST_TAP * sizes.max(), 0)
    used = strong != 0
    if not used.any():
        return np.zeros_like(pattern)
    covariance = normal.T @ normal / len(normal) * np.outer(used, used)
    weights = np.linalg.solve(covariance + 0.5 * np.eye(len(used)), strong)
    usual = ~_lookalikes(normal @ weights, fault)
    normal = normal[usual]
    output = normal @ weights
    deviation = max(
        float(output.std()),
        float(2 * _eighth_moment(np.maximum(output, 0))) ** (1 / 8),
        0.8 * float(np.linalg.norm(weights * np.maximum(normal.std(axis=0), 0.5))),
    )
    deviation /= np.average(trust, weights=np.abs(weights))
    # Only a faint fault needs the lowest limit. A loud one, or one too faint to hear, would
    # spend the budget for nothing.
    strength = pattern @ weights / deviation
    audible = strength > _AUDIBLE or np.abs(pattern).max() > _AUDIBLE_ALONE
    wanted = _AFFORDABLE * strength if audible else np.inf
    limit = float(np.clip(wanted, limit, _MOST_CAUTION * limit))
    return np.asarray(weights / max(deviation * limit, MARGIN * output.max()))


def _lookalikes(output: Floats, fault: KnownFault) -> Flags:
    """Rows labelled normal that stand far out, just as a brief and frequent fault does.

    Whoever logs dozens of events misses a few, and one missed would put the limit above the rest.
    Training lists them, for the user to check.
    """
    most = fault.occurrences // _LOGGED_PER_MISSED if fault.duration < _BRIEF_ROWS else 0
    reach = math.ceil(fault.duration) + 1
    tops = output[peaks(output, most + 1, reach)]
    return _around_peaks(output, int((tops > 2 * abs(tops[-1])).sum()), reach)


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
    tapped = op.clip(
        op.gather(sized, ints(taps), axis=1), floats(-_LOUDEST_TAP), floats(_LOUDEST_TAP)
    )
    outputs = total(op.mul(tapped, floats(weights)), 3)
    matched = largest(op.sub(outputs, floats(offsets)), 2)
    own = op.gather_elements(matched, op.unsqueeze(condition, ints([1])), axis=1)
    scores = op.concat([op.div(op.concat(general, axis=1), limits), own], axis=1)
    blame = op.add(blame, floats(1e-6))
    return largest(scores, 1), op.div(blame, total(blame, 1, keep=True))
