import numpy as np
import pytest

from tests.history.exports import lines
from tocsin_schemas.errors import TocsinError

MINUTE = 60_000


def export(steps):
    times = 1_710_000_000_000 + np.cumsum([0, *steps])
    return lines("timestamp,flow", *(f"{time},1" for time in times))


def test_a_jittery_clock_gives_a_round_period(read):
    table = read(export(np.random.default_rng(0).integers(9_900, 10_100, 200))).grid()
    assert (table.period, table.max_gap, len(table.rows.starts)) == (10_000, 50_000, 1)


def test_lost_samples_are_bridged(read):
    table = read(export(([MINUTE] * 30 + [2 * MINUTE] + [MINUTE] * 30 + [3 * MINUTE]) * 5)).grid()
    assert len(table.rows.starts) == 1


def test_where_holes_are_stops_the_short_ones_end_a_run_too(read):
    stops = (3, 4, 5, 20, 30, 45, 60, 90)
    steps = [step * MINUTE for stop in stops for step in (*[1] * 30, stop)]
    assert len(read(export(steps)).grid().rows.starts) == len(stops) + 1


def test_the_silences_of_a_compressed_export_are_not_gaps(read):
    steps = np.random.default_rng(0).exponential(MINUTE, 500).astype(int)
    assert len(read(export([*steps, 2000 * MINUTE, *steps])).grid().rows.starts) == 2


def test_a_period_too_fine_for_memory_is_refused(read):
    history = read(export([60 * MINUTE] * 100), period=1)
    with pytest.raises(TocsinError, match="give a longer --period"):
        history.grid()
