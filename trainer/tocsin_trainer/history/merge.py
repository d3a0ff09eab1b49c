"""The samples of many sheets as one series for each tag, in time order."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from tocsin_agent.core.history import Series, Times
from tocsin_trainer.history.dates import DAY
from tocsin_trainer.history.labels import Marks
from tocsin_trainer.history.samples import Piece
from tocsin_trainer.history.sheet import clean, listed
from tocsin_trainer.history.spacing import span


def line_up(pieces: list[Piece]) -> None:
    """Files with no dates that repeat a tag are successive runs: each starts on a later day."""
    ends: dict[str, int] = {}
    for piece in pieces:
        earlier = [ends[name] for name, _ in piece.tags if name in ends]
        shift = (max(earlier) // DAY + 2) * DAY if earlier else 0
        piece.retime(partial(np.add, shift))
        ends |= {name: int(series.times.max(initial=0)) for name, series in piece.tags}


def merge_tags(pieces: list[Piece], notes: list[str]) -> dict[str, Series]:
    parts: dict[str, list[Series]] = defaultdict(list)
    spelling: dict[str, str] = {}
    for piece in pieces:
        # Two columns of one table are two tags, however alike their names are.
        columns = {name for name, _ in piece.tags} if piece.layout == "wide" else set()
        for place, (name, series) in enumerate(piece.tags):
            first = spelling.setdefault(name.casefold(), name)
            name = name if first in columns or name in parts else first
            piece.tags[place] = name, series
            parts[name].append(series)
    for name, moment in _dropped_columns(pieces, notes):
        parts[name].append(Series(moment, np.array([np.nan])))
    orders: dict[tuple[int, ...], tuple[Times, Times | None]] = {}
    tags = {}
    for name, own in parts.items():
        clocks = tuple(id(each.times) for each in own)
        if clocks not in orders:
            orders[clocks] = _in_order([each.times for each in own])
        times, order = orders[clocks]
        values = np.concatenate([each.values for each in own]) if own[1:] else own[0].values
        tags[name] = Series(times, values if order is None else values[order])
    repeats = {id(times): np.count_nonzero(np.diff(times) == 0) for times, _ in orders.values()}
    if repeating := [name for name, series in tags.items() if repeats[id(series.times)]]:
        most = max(repeats.values())
        notes.append(
            f"times repeat, up to {most:,} in a tag, in {listed(repeating, 3)}; "
            "a row takes the last value given for its time"
        )
    return tags


def _in_order(clocks: list[Times]) -> tuple[Times, Times | None]:
    """The sorted times, and the order that sorts them. The later of two equal times stays later."""
    times = np.concatenate(clocks) if clocks[1:] else clocks[0]
    if (times[1:] >= times[:-1]).all():
        return times, None
    order, start = np.arange(len(times)), 0
    for each in clocks:
        if (each[1:] <= each[:-1]).all() and (each[:1] > each[-1:]).any():  # newest first
            order[start : start + len(each)] = order[start : start + len(each)][::-1]
        start += len(each)
    order = order[np.argsort(times[order], kind="stable")]
    return times[order], order


def _dropped_columns(pieces: list[Piece], notes: list[str]) -> Iterator[tuple[str, Times]]:
    """A column that the next export lacks turns bad there, and is not held for ever."""
    wide = [piece for piece in pieces if piece.layout == "wide" and piece.tags]
    spans = {id(piece): span(series for _, series in piece.tags) for piece in wide}
    heard: dict[str, int] = {}
    before: set[str] = set()
    for piece in sorted(wide, key=lambda piece: spans[id(piece)]):
        start, end = spans[id(piece)]
        names = {name for name, _ in piece.tags}
        lost = sorted(name for name in before - names if heard[name] < start and before & names)
        if lost:
            notes.append(f"{piece.origin}: lacks {listed(lost)}, taken as bad there")
            moment = np.array([start])
            yield from ((name, moment) for name in lost)
        before = names
        heard |= {name: max(end, heard.get(name, end)) for name in names}


def merge_labels(pieces: list[Piece]) -> Marks | None:
    parts = [part for piece in pieces for part in piece.labels]
    if not parts:
        return None
    # A file without labels must not inherit the last label of the file before it.
    labelled = [(int(times.min()), int(times.max())) for times, _ in parts]
    for piece in pieces:
        if piece.tags and not piece.labels:
            start, _ = span(series for _, series in piece.tags)
            if not any(first <= start <= last for first, last in labelled):
                parts.append((np.array([start]), pl.Series([""])))
    frame = pl.DataFrame(
        {
            "time": np.concatenate([times for times, _ in parts]),
            "label": pl.concat([labels for _, labels in parts]).fill_null(""),
        }
    )
    if not frame["time"].is_sorted() or frame["time"].n_unique() < len(frame):
        frame = frame.sort("time", pl.col("label") != "", maintain_order=True)
        frame = frame.unique("time", keep="last", maintain_order=True)
    written = frame["label"].unique(maintain_order=True)
    names = list(dict.fromkeys(map(clean, written)))
    index = {name: code for code, name in enumerate(names)}
    codes = frame["label"].replace_strict({each: index[clean(each)] for each in written})
    return Marks(frame["time"].to_numpy(), codes.to_numpy().astype(np.int32), tuple(names))
