"""Two plants, each cut by time into conditions to learn from and rows to test on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tocsin_trainer.discover import find_conditions, find_types
from tocsin_trainer.history import ReadOptions, Table, read_history

TRAINING_RUNS, TEST_RUNS = (1, 2, 3), (4, 5, 6)
_ROWS_PER_HOUR, _LEAD_IN_HOURS = 20, 3
_TRAINING_SHARE, _BREAK_TYPES = 0.7, 4


@dataclass(frozen=True)
class Condition:
    """Each is a file of labelled rows."""

    name: str
    training: Path
    few: Path
    """The little that a new site has: part of `training`, or all of it."""
    test: Path


@dataclass(frozen=True)
class Plant:
    name: str
    large: list[Condition]
    small: Condition
    """It takes no part in a federation, and has only its `few` rows."""


def save(path: Path, rows: pl.DataFrame) -> Path:
    rows.write_parquet(path)
    return path


def _condition(folder: Path, name: str, *parts: pl.DataFrame) -> Condition:
    names = (name, f"{name}-few", f"{name}-test")
    files = (
        save(folder / f"{each}.parquet", rows) for each, rows in zip(names, parts, strict=True)
    )
    return Condition(name, *files)


def tennessee_eastman(data: Path, folder: Path) -> Plant:
    def mode(number: int) -> Condition:
        rows = pl.read_parquet(data / f"tep_modes/mode{number}.parquet")
        # The modes share one calendar, and pooled training needs them apart.
        rows = rows.with_columns(pl.col("time") + pl.duration(days=1000 * number))
        hours = pl.col("row") / _ROWS_PER_HOUR

        def part(normal: pl.Expr, runs: tuple[int, ...], fault_hours: int = 8) -> pl.DataFrame:
            faulty = pl.col("episode").is_in(runs) & (hours < _LEAD_IN_HOURS + fault_hours)
            chosen = rows.filter(pl.when(fault=0).then(normal).otherwise(faulty))
            return chosen.drop("run", "fault", "episode", "row")

        training, few = part(hours < 120, TRAINING_RUNS), part(hours < 24, TRAINING_RUNS[:1], 3)
        return _condition(folder, f"mode{number}", training, few, part(hours >= 120, TEST_RUNS))

    return Plant("eastman", [mode(1), mode(2), mode(3)], mode(4))


def machine_table(data: Path) -> Table:
    """x61 gives the label away."""
    options = ReadOptions(label_column="y", ignore=("x61",), date_order="mdy")
    return read_history([data / "paper_machine/data.zip"], options).grid()


def frame(table: Table) -> pl.DataFrame:
    return pl.DataFrame(table.rows.values, table.tags, orient="row").with_columns(
        time=pl.Series(table.rows.times).cast(pl.Datetime("ms", "UTC")), label=table.label_names()
    )


def paper_machine(data: Path, folder: Path) -> Plant:
    """The four most used grades. Breaks get their types from the training rows alone."""
    table = machine_table(data)
    grades = find_conditions(table, ["x28"]).assign(table)
    rows = frame(table).with_columns(grade=grades)
    early = rows.select(
        pl.int_range(pl.len()).over("grade") < _TRAINING_SHARE * pl.len().over("grade")
    ).to_series()
    training = read_history([save(folder / "early.parquet", frame(table).filter(early))]).grid()
    rows = frame(find_types(training, count=_BREAK_TYPES).label(table))

    def grade(number: int) -> Condition:
        own = pl.Series(grades == number)
        name = "grade-" + "-".join(f"{each:g}" for each in np.unique(rows["x28"].filter(own)))
        first, last = (rows.drop("x28").filter(each & own) for each in (early, ~early))
        return _condition(folder, name, first, first, last)

    return Plant("machine", [grade(0), grade(1), grade(2)], grade(3))
