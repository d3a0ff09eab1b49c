"""Recorded rows through the same watch that the live agent uses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tocsin_agent.core.batch import Batch, Spread
from tocsin_agent.core.framer import Frame
from tocsin_agent.core.history import Rows
from tocsin_agent.core.inference import Floats, Judge, Outputs
from tocsin_agent.core.watch import Watch
from tocsin_schemas.config import Rules
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Event, UnitState

_CHUNK, _CALLS = 2048, 16
_MODELS_OWN = Rules()


class Step(NamedTuple):
    time: int
    state: UnitState
    alarm: bool
    alarm_id: str
    fault: str
    confidence: float
    abnormality: float
    """NaN where the row was not judged."""
    events: tuple[Event, ...]


def backtest(
    model: Judge,
    rows: Rows,
    rules: Rules = _MODELS_OWN,
    *,
    plant_state: Floats | None = None,
    unit: str = "replay",
    spread: Spread = map,
) -> Iterator[Step]:
    """A step for each row, and one for each gap between runs."""
    watch, batch = Watch(unit, model, rules), Batch(model, _CALLS, spread)
    annunciator, memory = watch.annunciator, watch.annunciator.memory
    steps: list[Step] = []

    def note(frame: Frame, outputs: Outputs | None, index: int) -> None:
        shown, events = memory.shown, tuple(annunciator.events)
        alarm = (True, shown.id, shown.fault, memory.confidence) if shown else (False, "", "", 0.0)
        steps.append(Step(frame.time, annunciator.state, *alarm, watch.abnormality, events))
        annunciator.events.clear()

    for run in rows.runs:
        if run.start:
            gap = int(rows.times[run.start - 1]) + model.card.period_ms
            batch.add(watch, watch.framer.frame(gap, None), note)
        for start in range(run.start, run.stop, _CHUNK):
            chunk = slice(start, min(start + _CHUNK, run.stop))
            values = rows.values[chunk]
            if plant_state is not None:
                values = np.column_stack([values, plant_state[chunk]])
            for time, row in zip(rows.times[chunk].tolist(), values.tolist(), strict=True):
                batch.add(watch, watch.framer.frame(time, row), note)
            yield from steps
            steps.clear()
    batch.run()
    if batch.failure:
        raise TocsinError(batch.failure)
    yield from steps
