"""From files to a `History`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tocsin_agent.core.history import Series
from tocsin_trainer.history.labels import Event, Marks
from tocsin_trainer.history.options import ReadOptions
from tocsin_trainer.history.spacing import infer_period
from tocsin_trainer.history.table import History


def read_history(paths: Sequence[Path], options: ReadOptions | None = None) -> History:
    options = options or ReadOptions()
    frame = pl.concat(map(_frame, paths), how="diagonal_relaxed").sort("time")
    times = frame["time"].dt.epoch("ms").to_numpy()
    label = options.label_column or "label"
    tags = {
        column.name: Series(times, column.cast(pl.Float64).to_numpy())
        for column in frame.drop(label, *options.ignore, strict=False)
        if column.dtype.is_numeric() and column.name in (options.tags or frame.columns)
    }
    marks = events = None
    if label in frame.columns:
        text = frame[label].cast(pl.String).fill_null("").replace({"0": "normal", "1": "fault"})
        names, codes = np.unique(text.to_numpy().astype(str), return_inverse=True)
        marks = Marks(times, codes.astype(np.int32), tuple(names.tolist()))
    if options.labels:
        lines = _frame(options.labels).select(pl.col("start", "end").dt.epoch("ms"), "fault")
        events = tuple(Event(*line) for line in lines.iter_rows())
    return History(
        origin=", ".join(map(str, paths)),
        tags=tags,
        period=options.period or infer_period(tags.values()),
        max_gap=options.max_gap,
        marks=marks,
        events=events,
    )


def _frame(path: Path) -> pl.DataFrame:
    if Path(path).suffix == ".parquet":
        return pl.read_parquet(path)
    return pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
