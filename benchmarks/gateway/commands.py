"""Whole commands and model calls, beside the least that each could cost."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.gateway import models, receivers
from benchmarks.gateway.loads import Load
from tests.support.brokers import Mosquitto
from tocsin_agent.models.model import load_model, open_session

BIN = Path(sys.executable).parent
BARE_REPLAY = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime, polars as pl
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
_, rows, tags = session.get_inputs()[0].shape
values = pl.read_parquet(sys.argv[2]).drop("time").to_numpy().astype(np.float32)
windows = np.lib.stride_tricks.sliding_window_view(values, (rows, tags))[:, 0]
for start in range(0, len(windows), 32):
    batch = np.ascontiguousarray(windows[start : start + 32])
    session.run(None, {"window": batch, "condition": np.full(len(batch), -1)})
"""


def best_of(repeats: int, *jobs) -> list[float]:
    """The least time of each job. They take turns, so that a busy spell hurts all alike."""
    times = np.empty((repeats, len(jobs)))
    for turn in np.ndindex(times.shape):
        started = time.perf_counter()
        jobs[turn[1]]()
        times[turn] = time.perf_counter() - started
    return times.min(axis=0).tolist()


def command(*words):
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)


def _line(title: str, ours: float, least: float) -> str:
    return f"| {title} | {1000 * ours:.4g} | {1000 * least:.4g} | {ours / least:.2f} |"


def overheads(load: Load, model: Path, data: Path) -> Iterator[str]:
    yield "| | Tocsin, ms | Bare, ms | Ratio |"
    yield "| --- " * 4 + "|"
    ours, bare = load_model(model), open_session(model.read_bytes())
    for size in (1, 16):
        rows = load.rows[: ours.card.window].astype(np.float32)
        feed = {"window": np.tile(rows, (size, 1, 1)), "condition": np.full(size, -1)}
        jobs = (lambda f=feed: ours.run(*f.values())), (lambda f=feed: bare.run(None, f))
        yield _line(f"A model call, batch of {size}", *best_of(500, *jobs))
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name, "broker")) as broker:
        folder, test = Path(name), models.tennessee(data, 1)[1].drop("label")
        for copies in (1, 10):
            _repeated(test, copies).write_parquet(rows := folder / "rows.parquet")
            replay = command(BIN / "tocsin", "replay", model, rows, "--out", folder / "states.csv")
            times = best_of(2, replay, command(sys.executable, "-c", BARE_REPLAY, model, rows))
            yield _line(f"`replay` of {copies * len(test):,} rows", *times)
        with closing(receivers.Tocsin(load, model, broker.url, broker.url, folder)):
            least, *times = best_of(
                15,
                command(sys.executable, "-c", "import click"),
                command(BIN / "tocsin", "--help"),
                command(BIN / "tocsin-agent", "--help"),
                command(BIN / "tocsin-agent", "status", "--config", folder / "agent.toml"),
            )
    titles = "`tocsin --help`", "`tocsin-agent --help`", "`status` of 100 units"
    yield from (_line(title, ours, least) for title, ours in zip(titles, times, strict=True))


def others(data: Path) -> Iterator[str]:
    """On another mode of the plant, and on ten times as much of it."""
    training = models.tennessee(data, 4)[0]
    yield f"| Command | {len(training):,} rows, s | Ten times as many | Ratio |"
    yield "| --- " * 4 + "|"
    fault = training["label"].filter(training["label"] != "normal")[0]
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as name:
        rows, model, out = (Path(name, each) for each in ("rows.csv", "m.onnx", "out"))
        for copies in (1, 10):
            _repeated(training, copies).write_csv(rows)
            hours = copies * len(training) // 120
            for title, words in {
                "inspect": ["inspect", rows],
                "train": ["train", rows, "--out", model],
                "adapt": ["adapt", model, rows, "--out", out.with_suffix(".onnx")],
                "replay --report": ["replay", model, rows, "--report", out.with_suffix(".html")],
                "discover": [
                    "discover",
                    rows,
                    "--events",
                    fault,
                    "--out",
                    out.with_suffix(f".{copies}.csv"),
                ],
                "simulate": ["simulate", "--repeats", 0, "--hours", hours, "--out", rows],
            }.items():
                times.setdefault(title, []).extend(best_of(1, command(BIN / "tocsin", *words)))
    for title, (small, large) in times.items():
        yield f"| `{title}` | {small:.1f} | {large:.1f} | {large / small:.1f} |"


def _repeated(table: pl.DataFrame, copies: int) -> pl.DataFrame:
    span = table["time"].max() - table["time"].min()
    later = (table.with_columns(pl.col("time") + 2 * copy * span) for copy in range(copies))
    return pl.concat(later)
