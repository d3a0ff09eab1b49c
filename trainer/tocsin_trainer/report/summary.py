"""The headline figures of a replay, and the cautions that go with them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tocsin_trainer.report.terminal import show_paragraph, show_table
from tocsin_trainer.report.wording import counted, duration, figure, percent
from tocsin_trainer.scoring.records import WEEK, Rates, Score


class Line(NamedTuple):
    title: str
    cells: list[str]
    """One for each model."""


def _rates(rates: Rates) -> str:
    values = (rates.precision, rates.recall, rates.f1)
    return " / ".join("–" if value is None else f"{value:.2f}" for value in values)


def headlines(scores: Sequence[Score]) -> list[Line]:
    lines: dict[str, Callable[[Score], str]] = {
        "Rows judged": lambda s: f"{percent(s.judged_share)} of {s.rows:,}",
        "Alarms": lambda s: f"{len(s.alarms):,} ({figure(s.alarms_per_week)} a week)",
    }
    if any(score.normal_seconds for score in scores):
        lines |= {
            "False alarms": lambda s: f"{s.false_alarms:,} in {duration(s.normal_seconds)} normal",
            "False alarms per week": lambda s: figure(s.false_per_week),
            "Normal time spent in alarm": lambda s: percent(s.false_time),
        }
    if any(score.events for score in scores):
        lines |= {
            "Faults named right": lambda s: f"{s.named:,} of {len(s.events):,}",
            "Faults misnamed": lambda s: f"{s.misnamed:,}",
            "Faults missed": lambda s: f"{s.missed:,}",
            "Median delay to an alarm": lambda s: duration(s.alarm_delay),
            "Median delay to the right name": lambda s: duration(s.name_delay),
            "Precision / recall / F1, by event": lambda s: _rates(s.detection),
            "Precision / recall / F1, by row": lambda s: _rates(s.macro),
            "Accuracy, by row": lambda s: percent(s.accuracy),
        }
    return [Line(title, list(map(cell, scores))) for title, cell in lines.items()]


def _cautions(score: Score) -> list[str]:
    """What a reader must know before trusting the figures."""
    said = []
    if score.trained_share:
        said.append(
            f"This data overlaps the training data of {score.model}: it was trained on the time "
            f"of {percent(score.trained_share)} of these rows, and will do worse on new ones."
        )
    if score.judged_share < 0.9:
        said.append(
            f"{score.model} judged only {percent(score.judged_share)} of the rows. The others "
            "lacked tags, were suppressed, or came too soon after a gap."
        )
    if chance := score.chance:
        verdict = "better than chance" if chance.better else "no better than chance"
        said.append(
            f"The warnings of {score.model} are {verdict}: it warned of {chance.warned} of "
            f"{counted(len(score.events), 'event')} up to {duration(chance.ahead)} ahead, where "
            f"as many alarms at random would warn of {chance.expected:.1f} "
            f"(p = {chance.p_value:.2g})."
        )
    if 0 < score.normal_seconds < WEEK:
        said.append(
            f"The false-alarm rate rests on only {duration(score.normal_seconds)} of normal."
        )
    if not score.labelled:
        said.append("The data has no labels, so alarms are counted but not scored.")
    return said


def all_cautions(scores: Sequence[Score]) -> list[str]:
    return list(dict.fromkeys(caution for score in scores for caution in _cautions(score)))


def show_scores(scores: Sequence[Score]) -> None:
    lines = ((line.title, *line.cells) for line in headlines(scores))
    show_table(("", *(score.model for score in scores)), lines, "<" + ">" * len(scores))
    for score in scores:
        if score.faults:
            faults = (
                (
                    name if fault.known else f"{name} (new: should be unknown)",
                    *map(str, (fault.events, fault.named, fault.misnamed, fault.missed)),
                    duration(fault.name_delay),
                )
                for name, fault in score.faults.items()
            )
            title = f"Fault ({score.model})" if scores[1:] else "Fault"
            show_table((title, "Events", "Named", "Misnamed", "Missed", "Delay"), faults, "<>>>>>")
    show_paragraph(all_cautions(scores))
