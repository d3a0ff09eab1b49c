"""A model over recorded history, through the code that the live agent runs."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin_agent.core.backtest import backtest
from tocsin_agent.models.model import Model
from tocsin_schemas.card import Card
from tocsin_schemas.config import Rules, load_config
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Evidence
from tocsin_schemas.times import epoch_ms
from tocsin_trainer.cores import on_every_core
from tocsin_trainer.history import History, Table
from tocsin_trainer.history.sheet import listed

_CHUNK = 8192
_STEP = {
    "time": pl.Int64,
    "state": pl.String,
    "alarm": pl.Boolean,
    "alarm_id": pl.String,
    "fault": pl.String,
    "confidence": pl.Float32,
    "abnormality": pl.Float32,
}


@dataclass(frozen=True)
class Replay:
    name: str
    model_id: str
    card: Card
    table: Table
    states: pl.DataFrame
    """A line for each row and for each gap. `row` is its place in `table`, or null for a gap."""
    evidence: dict[tuple[str, str], tuple[Evidence, ...]]
    """The tags behind each alarm id, when it first took each of its names."""
    trained: NDArray[np.bool_]
    """Whether each row lies in a stretch of time that the model was trained on."""

    def states_file(self) -> pl.DataFrame:
        """What `states.csv` holds."""
        behind = pl.DataFrame(
            [(*key, ", ".join(each.tag for each in tags)) for key, tags in self.evidence.items()],
            schema=dict.fromkeys(("alarm_id", "fault", "top_tags"), pl.String),
            orient="row",
        )
        states = self.states.join(behind, ["alarm_id", "fault"], "left", maintain_order="left")
        if self.table.labelled:
            states = states.with_columns(self.table.label_names().gather(states["row"]))
        return states.drop("row").cast({"time": pl.Datetime("ms", "UTC")})


def unit_rules(config: Path | None, unit: str | None) -> Rules:
    if config is None:
        if unit:
            raise TocsinError("--unit names a unit of the agent's config; give --config too")
        return Rules()
    units = load_config(config).units
    if unit is None and len(units) == 1:
        return next(iter(units.values()))
    if unit is None or unit not in units:
        raise TocsinError(f"{config}: give --unit as one of {listed(list(units), 10)}")
    return units[unit]


def replay_history(name: str, model: Model, history: History, rules: Rules) -> Replay:
    card = model.card
    tags = (*card.tags, rules.suppress.tag) if rules.suppress else card.tags
    classes = [each.name for each in card.classes]
    table = history.grid(tags, card.period_ms, history.max_gap or card.max_gap_ms, classes)
    plant_state = table.rows.values[:, -1] if rules.suppress else None
    rows = table.rows._replace(values=table.rows.values[:, : len(card.tags)])
    steps = backtest(model, rows, rules, plant_state=plant_state, spread=on_every_core)
    evidence: dict[tuple[str, str], tuple[Evidence, ...]] = {}
    frames = []
    while chunk := list(islice(steps, _CHUNK)):
        *columns, events = zip(*chunk, strict=True)
        frames.append(pl.DataFrame(map(pl.Series, _STEP, columns, _STEP.values())))
        for event in chain.from_iterable(events):
            if event.evidence:
                evidence.setdefault((event.alarm_id, event.fault), event.evidence)
    is_row = np.insert(np.ones(len(rows.times), bool), rows.starts[1:], False)
    states = pl.concat(frames, rechunk=True).with_columns(
        pl.col("alarm_id", "fault").replace("", None),
        pl.when("alarm").then("confidence"),
        pl.col("abnormality").fill_nan(None),
        row=pl.when(pl.Series(is_row)).then(pl.Series(np.cumsum(is_row) - 1)),
    )
    trained = np.zeros(len(rows.times), bool)
    for stretch in card.trained_on if history.timed else ():
        first, last = (epoch_ms(datetime.fromisoformat(each)) for each in stretch)
        trained[rows.times.searchsorted(first) : rows.times.searchsorted(last, "right")] = True
    table = replace(table, tags=card.tags, rows=rows)
    return Replay(name, model.id, card, table, states, evidence, trained)
