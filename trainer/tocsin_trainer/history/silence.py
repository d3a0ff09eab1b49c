"""Tags that stop reporting while the others go on."""

import numpy as np

from tocsin_agent.core.history import Series, Times
from tocsin_schemas.times import iso
from tocsin_trainer.history.sheet import listed
from tocsin_trainer.history.spacing import distinct_times, is_even

_LIVELY_SAMPLES = 20
_NEVER = np.iinfo(np.int64).max


def end_silent_tags(tags: dict[str, Series], max_gap: int, notes: list[str]) -> None:
    """Held for ever, the last value of a lively tag would be learned as a frozen normal."""
    clocks = [times for times in distinct_times(tags.values()) if len(times)]
    if len(clocks) < 2:
        return
    silences = {id(own): _silences(own, clocks, max_gap) for own in clocks}
    since = {}
    for name, tag in tags.items():
        last, moments = silences.get(id(tag.times), (tag.times, tag.times))
        lost = ~np.isnan(tag.values[last]) & ~_rests(tag.values, last)
        if lost.any():
            after = last[lost] + 1
            since[name] = int(tag.times[after[0] - 1])
            tags[name] = Series(
                np.insert(tag.times, after, moments[lost]), np.insert(tag.values, after, np.nan)
            )
    if since:
        notes.append(
            f"{listed(list(since))} stopped reporting, first after {iso(min(since.values()))}, "
            "and counted as bad while silent; if the value only held, give a longer --max-gap"
        )


def _silences(times: Times, clocks: list[Times], max_gap: int) -> tuple[Times, Times]:
    """The index of the last sample before each silence, and when the tag turns bad."""
    steps = np.diff(times)
    moving = steps[steps > 0]
    if len(moving) < _LIVELY_SAMPLES:
        return times[:0], times[:0]
    sample = moving[:: 1 + len(moving) // 20_000]
    usual = int(np.quantile(sample, 0.99, method="lower"))
    if not is_even(sample):
        # A compressed tag has calm spells, and a silence that it keeps often is one of them.
        usual = max(usual, int(np.partition(moving, -3)[-3]))
    limit = max(10 * usual, max_gap)
    last = np.r_[np.flatnonzero(steps > limit), len(times) - 1]
    resumed = np.r_[times[last[:-1] + 1], _NEVER]
    last = last[_next_sample(clocks, times[last] + limit) < resumed - 2 * usual]
    # At another tag's sample, so that no run gets longer.
    return last, _next_sample(clocks, times[last] + 2 * usual)


def _next_sample(clocks: list[Times], moments: Times) -> Times:
    first = np.full(len(moments), _NEVER)
    for times in clocks:
        following = times.take(times.searchsorted(moments), mode="clip")
        first = np.where(following >= moments, np.minimum(first, following), first)
    return first


def _rests(values: np.ndarray, last: Times) -> np.ndarray:
    """A tag that is logged on change is rightly silent at zero, or at a stop that it knows."""
    if not len(last) or np.mean(values[1:] == values[:-1]) > 0.5:
        return np.zeros(len(last), bool)
    ends = (np.fmin.reduce(values), np.fmax.reduce(values))
    stops = [0, *(end for end in ends if np.count_nonzero(values == end) > len(values) / 4)]
    return np.isin(values[last], stops)
