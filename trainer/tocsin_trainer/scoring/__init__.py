"""How a replay's alarms compare with the labels. docs/replay.md defines each figure."""

from collections import Counter
from statistics import fmean, median

import polars as pl

from tocsin_schemas.card import NORMAL, UNKNOWN
from tocsin_trainer.history.labels import FLAGGED
from tocsin_trainer.replay import Replay
from tocsin_trainer.scoring.matching import Matcher
from tocsin_trainer.scoring.records import (
    NOT_JUDGED,
    WEEK,
    FaultEvent,
    FaultScore,
    Rates,
    Score,
    share,
)

EARLY_ROWS = 5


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
    matcher = Matcher(replay, rows, early, warns=bool(ahead))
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
        alarms_per_week=share(len(alarms) * WEEK, judged * table.period / 1000),
        normal_seconds=normal_seconds,
        false_alarms=false,
        false_per_week=share(false * WEEK, normal_seconds),
        false_time=share(sum(normal.values()) - normal.get(NORMAL, 0), sum(normal.values())),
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


def _row_rates(
    confusion: dict[str, dict[str, int]], matcher: Matcher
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
    return share(right.total(), true.total()), rates


def _by_fault(
    events: list[FaultEvent], rates: dict[str, Rates], matcher: Matcher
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


def _median(delays: list[float | None]) -> float | None:
    known = [delay for delay in delays if delay is not None]
    return median(known) if known else None
