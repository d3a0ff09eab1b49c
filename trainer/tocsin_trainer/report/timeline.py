"""The geometry of the timeline. Its size depends on its width, not on the number of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tocsin_trainer.history import UNLABELLED, Table
from tocsin_trainer.replay import Replay
from tocsin_trainer.report.wording import moment
from tocsin_trainer.scoring.records import Score

WIDTH, TRACE_HEIGHT = 1000, 26
_MOST_STRIPS, _EVENTS_PER_STRIP, _TICKS = 6, 16, 5
_THINNEST, _LETTER = 2.0, 5.6
_ON_TOP = ("unjudged", "unlabelled", "label", "named", "misnamed", "missed", "false")


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    name: str
    link: str = ""


class Bar(NamedTuple):
    x: float
    width: float
    kind: str
    text: str
    title: str
    link: str


class Lane(NamedTuple):
    title: str
    bars: list[Bar]
    trace: str = ""
    """The path of the abnormality, whose threshold lies at half height."""


class Strip(NamedTuple):
    lanes: list[Lane]
    ticks: list[tuple[float, str]]
    gaps: str


@dataclass(frozen=True)
class _Axis:
    """Rows stand side by side, so that a month between two runs takes no room."""

    table: Table
    strips: int

    def place(self, times: np.ndarray | Sequence[int]) -> np.ndarray:
        rows = self.table.rows.times
        return rows.searchsorted(times) * (self.strips * WIDTH / len(rows))

    def bars(self, spans: Sequence[Span]) -> list[list[Bar]]:
        lefts = self.place([span.start for span in spans]).tolist()
        rights = self.place([span.end + 1 for span in spans]).tolist()
        strips: list[dict[tuple[str, int], Bar]] = [{} for _ in range(self.strips)]
        for span, left, right in zip(spans, lefts, rights, strict=True):
            for strip in range(int(left // WIDTH), min(self.strips, int(right // WIDTH) + 1)):
                x = max(left - strip * WIDTH, 0)
                width = min(right - strip * WIDTH, WIDTH) - x
                if width <= 0 and left < right:
                    continue
                text = _fitted(span.name, width)
                title = f"{span.name or 'not judged'}, {moment(span.start)} to {moment(span.end)}"
                x, width = min(x, WIDTH - _THINNEST), max(width, _THINNEST)
                bar = Bar(round(x, 1), round(width, 1), span.kind, text, title, span.link)
                # Of those that start on the same spot, only the last can be the widest.
                strips[strip][span.kind, int(x / _THINNEST)] = bar
        return [sorted(each.values(), key=lambda bar: _ON_TOP.index(bar.kind)) for each in strips]

    def traces(self, replay: Replay) -> Iterator[str]:
        abnormality = replay.states.drop_nulls("row")["abnormality"].to_numpy()
        threshold = replay.card.thresholds.abnormality
        calm = abnormality[abnormality <= threshold]
        scale = threshold - float(np.median(calm)) if len(calm) else 0
        height = np.arctan((abnormality - threshold) / (scale or abs(threshold) or 1) * 2) / np.pi
        columns = np.minimum(self.place(replay.table.rows.times), self.strips * WIDTH - 1)
        peaks = np.full(self.strips * WIDTH, np.nan)
        np.fmax.at(peaks, columns.astype(int), np.nan_to_num(height, nan=-0.5))
        for strip in peaks.reshape(-1, WIDTH):
            drawn = np.flatnonzero(~np.isnan(strip))
            points = (f"{x} {TRACE_HEIGHT * (0.5 - strip[x]):.0f}" for x in drawn)
            yield f"M0 {TRACE_HEIGHT} {' '.join(points)}H{WIDTH}V{TRACE_HEIGHT}"

    def ticks(self, strip: int) -> list[tuple[float, str]]:
        times = self.table.rows.times
        length = 16 if self.table.period >= 10_000 else 19
        places = np.arange(_TICKS) / _TICKS
        rows = ((strip + places) / self.strips * len(times)).astype(int)
        return [(WIDTH * n / _TICKS, moment(int(t))[:length]) for n, t in enumerate(times[rows])]

    def gaps(self, strip: int) -> Iterable[int]:
        rows = self.table.rows
        places = np.unique(self.place(rows.times[rows.starts[1:]]).astype(int)) - strip * WIDTH
        return list(places[(places >= 0) & (places < WIDTH)])


def timeline(replays: Sequence[Replay], scores: Sequence[Score]) -> list[Strip]:
    busiest = max(max(len(score.events), len(score.alarms)) for score in scores)
    axis = _Axis(replays[0].table, min(_MOST_STRIPS, 1 + busiest // _EVENTS_PER_STRIP))
    lanes = []
    if scores[0].labelled:
        lanes.append([Lane("Labels", bars) for bars in axis.bars(_label_spans(scores[0], axis))])
    for number, (replay, score) in enumerate(zip(replays, scores, strict=True)):
        bars = axis.bars(_alarm_spans(number, replay, score))
        lanes.append(
            [Lane(score.model, *each) for each in zip(bars, axis.traces(replay), strict=True)]
        )
    return [
        Strip(list(own), axis.ticks(strip), "".join(f"M{x} 0v5" for x in axis.gaps(strip)))
        for strip, own in enumerate(zip(*lanes, strict=True))
    ]


def _fitted(name: str, width: float) -> str:
    room = int((width - 2) / _LETTER)
    return name if len(name) <= room else f"{name[: room - 1]}…" if room > 4 else ""


def _label_spans(score: Score, axis: _Axis) -> list[Span]:
    spans = [Span(event.start, event.end, "label", event.fault) for event in score.events]
    blank = _stretches(axis.table.labels == UNLABELLED, axis.table)
    return spans + [Span(start, end, "unjudged", "unlabelled") for start, end in blank]


def _alarm_spans(number: int, replay: Replay, score: Score) -> list[Span]:
    states = replay.states.drop_nulls("row")["state"]
    unjudged = _stretches(~states.is_in(["normal", "alarm"]).to_numpy(), replay.table)
    # The few rows of warming after each gap would only be clutter.
    visible = len(states) * replay.table.period / WIDTH / 4
    return [
        *(Span(start, end, "unjudged", "") for start, end in unjudged if end - start > visible),
        *(Span(e.start, e.end, "missed", e.fault) for e in score.events if e.result == "missed"),
        *(Span(a.start, a.end, a.verdict, a.fault, f"{number}-{a.id}") for a in score.alarms),
    ]


def _stretches(marked: np.ndarray, table: Table) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    return list(table.rows.times[edges - np.arange(2)].tolist())
