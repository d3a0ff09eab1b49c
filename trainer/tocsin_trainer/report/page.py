"""The replay report: one HTML file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from tocsin_agent.files import write_atomically
from tocsin_schemas.card import NORMAL, UNKNOWN
from tocsin_trainer.history import History
from tocsin_trainer.replay import Replay
from tocsin_trainer.report import timeline, trends, wording
from tocsin_trainer.report.summary import all_cautions, headlines
from tocsin_trainer.scoring.matching import right_name
from tocsin_trainer.scoring.records import NOT_JUDGED, Alarm, FaultEvent, Score

_LISTED_EVENTS, _LISTED_ALARMS, _TRENDED_ALARMS, _LISTED_MISTAKES = 500, 300, 100, 8
_WORST_FIRST = ("false", "misnamed", "unlabelled", "named")


class Confusion(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[tuple[int, float, str]]]]
    """For each label and column: the rows, their share of the label's, and the cell's kind."""


def write_report(
    path: Path, history: History, replays: Sequence[Replay], scores: Sequence[Score]
) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("counted", "duration", "figure", "moment", "percent"):
        templates.filters[name] = getattr(wording, name)
    alarms = [_alarms_to_list(score) for score in scores]
    page = templates.get_template("report.html").render(
        version=version("tocsin"),
        history=history,
        files=[Path(origin).name for origin in history.layouts],
        replays=replays,
        scores=scores,
        cautions=all_cautions(scores),
        headlines=headlines(scores),
        timeline=timeline,
        strips=timeline.timeline(replays, scores),
        faults=sorted({fault for score in scores for fault in score.faults}),
        any_new=not all(fault.known for score in scores for fault in score.faults.values()),
        confusions=[_confusion(score) for score in scores],
        mistakes=[_mistakes(score) for score in scores],
        events=_events_to_list(scores),
        alarms=alarms,
        listed={f"{number}-{a.id}" for number, own in enumerate(alarms) for a in own},
        trends=trends,
        trended=_TRENDED_ALARMS,
    )
    write_atomically(path, page.encode(errors="replace"))


def _alarms_to_list(score: Score) -> list[Alarm]:
    return sorted(score.alarms, key=lambda each: _WORST_FIRST.index(each.verdict))[:_LISTED_ALARMS]


def _events_to_list(scores: Sequence[Score]) -> list[list[FaultEvent | None]]:
    """The first model's events, each beside the same for the other, whose grid may differ."""

    def same(event: FaultEvent, score: Score) -> FaultEvent | None:
        alike = (each for each in score.events if each.fault == event.fault)
        near = min(alike, key=lambda each: abs(each.start - event.start), default=None)
        slack = (event.end - event.start) / 2 + 1000 * (score.early or 0)
        return near if near and abs(near.start - event.start) <= slack else None

    events = sorted(scores[0].events, key=lambda event: event.result == "named")[:_LISTED_EVENTS]
    events.sort(key=lambda event: event.start)
    return [[event, *(same(event, score) for score in scores[1:])] for event in events]


def _mistakes(score: Score) -> list[tuple[tuple[str, str | None], int]]:
    pairs = Counter((e.fault, e.shown) for e in score.events if e.result == "misnamed")
    return pairs.most_common(_LISTED_MISTAKES)


def _confusion(score: Score) -> Confusion:
    def order(name: str) -> tuple[int, str]:
        return {NORMAL: 0, UNKNOWN: 2, NOT_JUDGED: 3}.get(name, 1), name

    def kind(label: str, shown: str) -> str:
        right = right_name(label, shown, label not in score.faults or score.faults[label].known)
        return "unjudged" if shown == NOT_JUDGED else "right" if shown == right else "wrong"

    columns = sorted({name for row in score.confusion.values() for name in row}, key=order)
    rows = []
    for label in sorted(score.confusion, key=order):
        counts = [score.confusion[label].get(shown, 0) for shown in columns]
        shares = [count / sum(counts) for count in counts]
        kinds = [kind(label, shown) for shown in columns]
        rows.append((label, list(zip(counts, shares, kinds, strict=True))))
    return Confusion(columns, rows)
