"""What is known about each moment: normal, a named fault, abnormal, or nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_agent.core.history import Times
from tocsin_schemas.card import NORMAL, UNKNOWN

UNLABELLED = -1
UNNAMED = -2
"""Labelled `unknown`: abnormal, but neither normal nor a class."""

Codes = NDArray[np.int32]


class Event(NamedTuple):
    """A line of a labels file. Both ends belong to it; an empty name leaves it unlabelled."""

    start: int
    end: int
    fault: str


class Marks(NamedTuple):
    """A label column: `names[codes[i]]` holds from `times[i]`."""

    times: Times
    codes: Codes
    names: tuple[str, ...]


def label_rows(
    times: Times, period: int, marks: Marks | None, events: Sequence[Event] | None
) -> tuple[tuple[str, ...], Codes]:
    """The classes that occur in these rows, `normal` first, and each row's index into them."""
    given = {*(marks.names if marks else ()), *(event.fault for event in events or ())}
    names = [NORMAL, *sorted(given - {NORMAL, UNKNOWN, ""})]
    code = {"": UNLABELLED, UNKNOWN: UNNAMED} | {name: i for i, name in enumerate(names)}
    labels = np.full(len(times), UNLABELLED if events is None else 0, np.int32)
    if marks:
        codes = np.array([code[name] for name in marks.names], np.int32)[marks.codes]
        labels = _hold(marks.times, codes, times, period)
    # Where events overlap, a fault beats `normal`, and the one that began later beats the other.
    for event in sorted(events or (), key=lambda e: (e.fault != NORMAL, e.start, -e.end)):
        labels[event_rows(event, times, period)] = code[event.fault]
    used = np.union1d([0], labels[labels > 0])
    labels = np.where(labels > 0, np.searchsorted(used, labels), labels).astype(np.int32)
    return tuple(names[index] for index in used), labels


def event_rows(event: Event, times: Times, period: int) -> slice:
    """An event that falls between two rows belongs to the later, which holds its samples."""
    end = max(event.end, event.start + period - 1)
    return slice(int(times.searchsorted(event.start)), int(times.searchsorted(end, "right")))


def _hold(marked: Times, codes: Codes, times: Times, period: int) -> Codes:
    latest = marked.searchsorted(times, "right") - 1
    following = np.minimum(latest + 1, len(marked) - 1)
    known = latest >= 0
    if len(marked) > 1 and np.median(np.diff(marked)) < 1.5 * period:
        # Every logged row has its own label, so nobody knows when it changed inside a hole.
        known &= (times - marked[latest] < period) | (codes[latest] == codes[following])
    return np.where(known, codes[latest], UNLABELLED).astype(np.int32)
