"""How a replay's alarms compare with the labels. docs/replay.md defines each figure."""

from collections import Counter
from statistics import fmean, median
from typing import Literal

import numpy as np
import polars as pl
from msgspec import Struct

from tocsin_schemas.card import NORMAL, UNKNOWN
from tocsin_schemas.messages import Evidence
from tocsin_trainer.history.labels import FLAGGED
from tocsin_trainer.replay import Replay

EARLY_ROWS = 5
WEEK = 7 * 86_400
NOT_JUDGED = ""

Result = Literal["named", "misnamed", "missed"]
Verdict = Literal["named", "misnamed", "false", "unlabelled"]


class FaultEvent(Struct):
    """One stretch of a fault's label. Times are epoch milliseconds, and durations seconds."""

    fault: str
    start: int
    end: int
    result: Result
    shown: str | None
    """The name that the alarm showed most."""
    alarm_delay: float | None
    name_delay: float | None
    judged: bool


class Alarm(Struct):
    id: str
    start: int
    end: int
    fault: str
    """The name that it showed most."""
    verdict: Verdict
    label: str | None
    evidence: tuple[Evidence, ...]


class Rates(Struct):
    precision: float | None
    recall: float | None
    f1: float | None

    @classmethod
    def of(cls, right: int, said: int, true: int) -> "Rates":
        return cls(_share(right, said), _share(right, true), _share(2 * right, said + true))


class FaultScore(Struct):
    known: bool
    """False if the model has no such class, so that its right name is `unknown`."""
    events: int
    named: int
    misnamed: int
    missed: int
    name_delay: float | None
    rows: Rates


class Chance(Struct):
    """A warning model against as many alarms raised at random."""

    ahead: float
    warned: int
    expected: float
    p_value: float
    better: bool


class Score(Struct, kw_only=True):
    model: str
    model_id: str
    rows: int
    judged_share: float
    trained_share: float
    labelled: bool
    alarms_per_week: float | None
    normal_seconds: float
    false_alarms: int
    false_per_week: float | None
    false_time: float | None
    named: int
    misnamed: int
    missed: int
    alarm_delay: float | None
    name_delay: float | None
    early: float | None
    """How long before an event an alarm was a hit, if that applied to any."""
    detection: Rates
    """Counted in events and false alarms."""
    accuracy: float | None
    macro: Rates
    chance: Chance | None
    faults: dict[str, FaultScore]
    confusion: dict[str, dict[str, int]]
    """For each label, the rows that showed each name; an empty name for rows not judged."""
    events: list[FaultEvent]
    alarms: list[Alarm]


def score(replay: Replay, early: int | None = None) -> Score:
    """`early` is in milliseconds, and replaces the model's own horizon or the usual five rows."""
    table = replay.table
    ahead = round(replay.card.validation.get("warn_ahead", 0) * 1000)
    early = early or ahead or EARLY_ROWS * table.period
    rows = replay.states.drop_nulls("row").select(
        "time",
        "alarm_id",
        label=table.label_names(),
        shown=pl.when(state="alarm")
        .then("fault")
        .when(state="normal")
        .then(pl.lit(NORMAL))
        .otherwise(pl.lit(NOT_JUDGED)),
    )
    matcher = _Matcher(replay, rows, early, warns=bool(ahead))
    events = [matcher.event(*each) for each in table.stretches() if each[0] != NORMAL]
    alarms = matcher.alarms()
    confusion: dict[str, dict[str, int]] = {}
    for label, shown, count in rows.drop_nulls("label").group_by("label", "shown").len().rows():
        confusion.setdefault(label, {})[shown] = count
    confusion = {label: dict(sorted(confusion[label].items())) for label in sorted(confusion)}
    accuracy, rates = _row_rates(confusion, matcher)
    normal = {shown: n for shown, n in confusion.get(NORMAL, {}).items() if shown != NOT_JUDGED}
    normal_seconds = sum(normal.values()) * table.period / 1000
    judged = int(matcher.judged.sum())
    false = sum(alarm.verdict == "false" for alarm in alarms)
    results = Counter(event.result for event in events)
    found = len(events) - results["missed"]
    present = [each for each in rates.values() if each.recall is not None]
    return Score(
        model=replay.name,
        model_id=replay.model_id,
        rows=len(rows),
        judged_share=judged / len(rows),
        trained_share=float(replay.trained.mean()),
        labelled=table.labelled,
        alarms_per_week=_share(len(alarms) * WEEK, judged * table.period / 1000),
        normal_seconds=normal_seconds,
        false_alarms=false,
        false_per_week=_share(false * WEEK, normal_seconds),
        false_time=_share(sum(normal.values()) - normal.get(NORMAL, 0), sum(normal.values())),
        named=results["named"],
        misnamed=results["misnamed"],
        missed=results["missed"],
        alarm_delay=_median([event.alarm_delay for event in events]),
        name_delay=_median([event.name_delay for event in events]),
        early=early / 1000 if matcher.used_early else None,
        detection=Rates.of(found, found + false, len(events)),
        accuracy=accuracy,
        macro=Rates(
            *(
                fmean(getattr(each, rate) or 0 for each in present) if present else None
                for rate in Rates.__struct_fields__
            )
        ),
        chance=matcher.chance(found) if ahead and events else None,
        faults=_by_fault(events, rates, matcher),
        confusion=confusion,
        events=events,
        alarms=alarms,
    )


class _Matcher:
    """Pairs labelled events with alarms. Ask for every event before the alarms."""

    def __init__(self, replay: Replay, rows: pl.DataFrame, early: int, warns: bool) -> None:
        self.replay, self.rows, self.early, self.warns = replay, rows, early, warns
        self.times = replay.table.rows.times
        self.classes = {each.name for each in replay.card.classes}
        self.names = [NOT_JUDGED, NORMAL, UNKNOWN, *sorted(self.classes - {NORMAL})]
        self.shown = rows["shown"].cast(pl.Enum(self.names)).to_physical().to_numpy()
        self.judged, self.alarming = self.shown > 0, self.shown > 1
        self.raised = (rows["alarm_id"].is_first_distinct().to_numpy()) & self.alarming
        self.before_event = np.zeros(len(rows), bool)
        """The rows on which a raised alarm is a hit for a short event."""
        self.credited: dict[int, str] = {}
        self.used_early = False

    def right_name(self, label: str, shown: str) -> str:
        """Any alarm is right where the label does not say which fault it was."""
        if label in self.classes:
            return label
        unnamed = label in (UNKNOWN, FLAGGED)
        return shown if unnamed and shown not in (NORMAL, NOT_JUDGED) else UNKNOWN

    def event(self, fault: str, rows: slice) -> FaultEvent:
        start, end = self.times[[rows.start, rows.stop - 1]].tolist()
        watched = rows
        if self.warns or start == end:
            watched = self._before(rows.start)
            raises = watched.start + np.flatnonzero(self.raised[watched])
            self.credited |= dict.fromkeys(raises.tolist(), fault)
            # An alarm that has stood for hours has not foreseen this event.
            shown = np.arange(raises[0] if len(raises) else watched.stop, watched.stop)
        else:
            shown = np.arange(rows.start, rows.stop)
        shown = shown[self.alarming[shown]]
        judged = bool(self.judged[watched].any())
        if not len(shown):
            return FaultEvent(fault, start, end, "missed", None, None, None, judged)
        most = self._most_shown(shown)
        right = self.right_name(fault, most)
        rightly = shown[self.shown[shown] == self.names.index(right)]
        delays = [
            (int(self.times[each[0]]) - start) / 1000 if len(each) else None
            for each in (shown, rightly)
        ]
        result: Result = "named" if most == right else "misnamed"
        return FaultEvent(fault, start, end, result, most, delays[0], delays[1], judged)

    def _before(self, onset: int) -> slice:
        """The rows that lead up to an event in its run. A warning must come before its first."""
        starts = self.replay.table.rows.starts
        run = starts[starts.searchsorted(onset, "right") - 1]
        first = int(max(run, self.times.searchsorted(self.times[onset] - self.early)))
        rows = slice(first, onset if self.warns else onset + 1)
        self.before_event[rows] = self.used_early = True
        return rows

    def _most_shown(self, rows: np.ndarray) -> str:
        return self.names[np.bincount(self.shown[rows]).argmax()]

    def alarms(self) -> list[Alarm]:
        table = self.replay.table
        labels = (*table.classes, UNKNOWN, None)
        showing = np.flatnonzero(self.alarming)
        found = []
        for rows in np.split(showing, np.flatnonzero(self.raised[showing]))[1:]:
            first, name = int(rows[0]), self._most_shown(rows)
            alarm_id = self.rows["alarm_id"][first]
            label = self.credited.get(first, labels[table.labels[first]])
            verdict: Verdict = "false"
            if label is None:
                verdict = "unlabelled"
            elif label != NORMAL:
                verdict = "named" if name == self.right_name(label, name) else "misnamed"
            start, end = self.times[rows[[0, -1]]].tolist()
            evidence = self.replay.evidence.get((alarm_id, name), ())
            found.append(Alarm(alarm_id, start, end, name, verdict, label, evidence))
        return found

    def chance(self, warned: int) -> Chance:
        from scipy.stats import binom

        usable = self.judged & (self.replay.table.labels == 0)
        alarms = int(np.count_nonzero(self.raised & (usable | self.before_event)))
        luck = float(self.before_event[usable].mean()) if usable.any() else 0.0
        p_value = float(binom.sf(warned - 1, max(alarms, warned), luck))
        return Chance(self.early / 1000, warned, alarms * luck, p_value, p_value < 0.05)


def _row_rates(
    confusion: dict[str, dict[str, int]], matcher: _Matcher
) -> tuple[float | None, dict[str, Rates]]:
    right: Counter[str] = Counter()
    said: Counter[str] = Counter()
    true: Counter[str] = Counter()
    for label, counts in confusion.items():
        for shown, count in counts.items():
            if shown == NOT_JUDGED:
                continue
            hit = shown == matcher.right_name(label, shown)
            true[label] += count
            said[label if hit else shown] += count
            right[label] += count * hit
    rates = {label: Rates.of(right[label], said[label], true[label]) for label in confusion}
    return _share(right.total(), true.total()), rates


def _by_fault(
    events: list[FaultEvent], rates: dict[str, Rates], matcher: _Matcher
) -> dict[str, FaultScore]:
    scores = {}
    for fault in sorted({event.fault for event in events}):
        own = [event for event in events if event.fault == fault]
        results = Counter(event.result for event in own)
        scores[fault] = FaultScore(
            known=fault in matcher.classes or fault in (UNKNOWN, FLAGGED),
            events=len(own),
            named=results["named"],
            misnamed=results["misnamed"],
            missed=results["missed"],
            name_delay=_median([event.name_delay for event in own]),
            rows=rates[fault],
        )
    return scores


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _median(delays: list[float | None]) -> float | None:
    known = [delay for delay in delays if delay is not None]
    return median(known) if known else None
