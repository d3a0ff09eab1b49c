"""A made-up plant that each site runs at its own operating point, and the command line on it."""

import numpy as np
import polars as pl
from click.testing import CliRunner

from tocsin_trainer.cli import main

TAGS = ("feed", "flow", "level", "power", "pressure")
SHIFTS = {
    "leak": (0, -8, -8, 0, 0),
    "jam": (-8, 0, 0, 8, 0),
    "surge": (8, 0, 0, 0, 8),
    "wear": (0, 0, 8, -8, 0),
}


def site_rows(point, faults, seed=0, normal=600):
    """Normal running, then each fault for 60 rows with normal after it."""
    labels = ["normal"] * normal
    for fault in faults:
        labels += [fault] * 60 + ["normal"] * 150
    noise = np.random.default_rng([point, seed]).normal(size=(len(labels), len(TAGS)))
    shifts = np.array([SHIFTS.get(label, [0] * len(TAGS)) for label in labels])
    values = 100 * point + (noise + shifts) * (1 + point / 4)
    minutes = 30_000_000 + 100_000 * seed + np.arange(len(labels))
    time = pl.Series(minutes * 60_000).cast(pl.Datetime("ms", "UTC"))
    return pl.DataFrame(values, TAGS).with_columns(time=time, label=pl.Series(labels))


def saved(folder, rows):
    folder.mkdir(exist_ok=True)
    rows.write_parquet(folder / "history.parquet")
    return folder


def tocsin(*words, fails=False):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def alarm_names(model, point, faults):
    """The name that each alarm shows longest, when the model meets these faults in a new run."""
    rows = saved(model.parent / "replayed", site_rows(point, faults, seed=9, normal=150))
    tocsin("replay", model, rows, "--out", model.parent / "states.csv")
    states = pl.read_csv(model.parent / "states.csv", infer_schema=False)
    alarms = states.filter(state="alarm").group_by("alarm_id", maintain_order=True)
    return alarms.agg(pl.col("fault").mode().first())["fault"].to_list()
