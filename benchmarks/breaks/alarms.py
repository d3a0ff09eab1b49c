"""What operators would see: whole models, trained and replayed through the command line."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from benchmarks.breaks.plants import Condition, Plant, frame, machine_table, save
from benchmarks.pages import tocsin


def _scores(model: Path, *words: object) -> dict[str, Any]:
    return json.loads(tocsin("replay", model, *words, "--json"))["models"][0]


def breaks(data: Path, folder: Path) -> pl.DataFrame:
    rows = frame(machine_table(data))
    first = save(folder / "first.parquet", rows.head(len(rows) // 2))
    second = save(folder / "second.parquet", rows.tail(-(len(rows) // 2)))
    tocsin("train", first, "--out", folder / "breaks.onnx")
    scores = _scores(folder / "breaks.onnx", second, "--early", "10m")
    line = {
        "breaks": str(len(scores["events"])),
        "hits": str(len(scores["events"]) - scores["missed"]),
        "false alarms": str(scores["false_alarms"]),
        "a week": f"{scores['false_per_week']:.2f}",
        **{name: f"{rate or 0:.3f}" for name, rate in scores["detection"].items()},
    }
    return pl.DataFrame([line])


def federation(plant: Plant, folder: Path) -> pl.DataFrame:
    lines = []

    def add(where: str, way: str, tested: Sequence[Condition], *words: object) -> Path:
        model = folder / f"{len(lines)}.onnx"
        tocsin(*words, "--out", model)
        scores = [_scores(model, each.test) for each in tested]
        faults = [fault for each in scores for fault in each["faults"].values()]
        events = sum(fault["events"] for fault in faults)
        wrong = events - sum(fault["named"] for fault in faults)
        lines.append(
            {
                "tested at": where,
                "model": way,
                "runs named wrong": f"{wrong} of {events}",
                "faulty time named wrong, %": 1 - fmean(f["rows"]["recall"] for f in faults),
                "false alarms a week": f"{fmean(each['false_per_week'] for each in scores):.2f}",
            }
        )
        return model

    where, sites = "the three sites", [each.training for each in plant.large]
    add(where, "pooled, `train --method mlp`", plant.large, "train", *sites, "--method", "mlp")
    shared = add(where, "`federate`", plant.large, "federate", *sites)
    compressed = "federate", *sites, "--compression", 0.1
    add(where, "`federate --compression 0.1`", plant.large, *compressed)

    few, small = pl.read_parquet(plant.small.few), [plant.small]
    faults = sorted({*few["label"]} - {"normal"})
    for known in (faults, faults[::4]):
        where = f"a small site with {len(known)} faults labelled"
        rows = save(folder / "few.parquet", few.filter(pl.col("label").is_in(["normal", *known])))
        add(where, "alone, `train`", small, "train", rows)
        add(where, "alone, `train --method mlp`", small, "train", rows, "--method", "mlp")
        add(where, "`adapt` the federated model", small, "adapt", shared, rows)
    rows = save(folder / "few.parquet", few.filter(label="normal"))
    add("a small site with none", "`adapt` the federated model", small, "adapt", shared, rows)
    return pl.DataFrame(lines)
