"""A small trend of one tag around an alarm."""

from typing import NamedTuple

import numpy as np

from tocsin_schemas.messages import Evidence
from tocsin_trainer.history import Table
from tocsin_trainer.scoring.records import Alarm

WIDTH, HEIGHT = 200, 36
_ROWS_BEFORE, _ROWS_AFTER = 60, 40


class Trend(NamedTuple):
    path: str
    normal: float | None
    """The height of the tag's normal value."""
    alarm: tuple[float, float]
    """Where the alarm starts, and its width."""


def trend(table: Table, alarm: Alarm, evidence: Evidence) -> Trend:
    rows = table.rows
    first, last = rows.times.searchsorted([alarm.start, alarm.end]).tolist()
    run = int(rows.starts.searchsorted(first, "right"))
    run_end = int(rows.starts[run]) if run < len(rows.starts) else len(rows.times)
    start = max(int(rows.starts[run - 1]), first - _ROWS_BEFORE)
    stop = min(run_end, first + _ROWS_AFTER)
    values = rows.values[start:stop, table.tags.index(evidence.tag)].astype(float)
    everything = np.append(values, np.nan if evidence.normal is None else evidence.normal)
    low = np.fmin.reduce(everything)
    heights = (
        HEIGHT - 3 - (everything - low) / (np.fmax.reduce(everything) - low or 1) * (HEIGHT - 6)
    )
    step = WIDTH / (_ROWS_BEFORE + _ROWS_AFTER)
    left = (start - first + _ROWS_BEFORE) * step
    good = ~np.isnan(values)
    path = "".join(
        f"{' ' if row and good[row - 1] else 'M'}{left + row * step:.0f} {heights[row]:.0f}"
        for row in np.flatnonzero(good)
    )
    normal = None if evidence.normal is None else round(float(heights[-1]), 1)
    return Trend(path, normal, (_ROWS_BEFORE * step - 1, (min(last + 1, stop) - first) * step))
