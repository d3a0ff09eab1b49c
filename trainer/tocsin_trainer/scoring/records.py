"""What a scored replay consists of, as `tocsin replay --json` prints it."""

from typing import Literal

from msgspec import Struct

from tocsin_schemas.messages import Evidence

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
        return cls(share(right, said), share(right, true), share(2 * right, said + true))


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


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
