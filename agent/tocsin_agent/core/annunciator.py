"""What operators are told about a unit: its state, and an event for each change."""

from typing import Any

from msgspec import Struct, field

from tocsin_agent.core.alarm import Alarm
from tocsin_schemas.config import Fault, Rules
from tocsin_schemas.messages import Event, EventKind, Evidence, State, UnitState
from tocsin_schemas.times import iso

WHOLE_UNIT = ""
"""As the fault that a shelf hides: all of them."""


class Shown(Struct):
    """An alarm that SCADA has been told of."""

    id: str
    fault: str
    code: int


class Memory(Struct):
    """What outlives a swap or a restart. It is stored together with the events that changed it."""

    alarm: Alarm = field(default_factory=Alarm)
    code: int = 0
    confidence: float = 0.0
    evidence: tuple[Evidence, ...] = ()
    condition: str = ""
    suppressed: bool = False
    shown: Shown | None = None
    shelves: dict[str, int] = {}
    """For each shelved fault, the wall-clock time at which it returns."""


class Annunciator:
    def __init__(self, unit: str, model: str, rules: Rules, memory: Memory, time: int) -> None:
        self.unit, self.model, self.rules, self.memory = unit, model, rules, memory
        self.events: list[Event] = []
        self.sight: UnitState = "warming"
        """The state if no alarm or shelf came into it; `normal` while rows are judged."""
        self.state: UnitState = "warming"
        self.time = self.since = time

    @property
    def alarming(self) -> bool:
        return self.memory.shown is not None and not self._shelved(self.memory.shown.fault)

    def update(self, time: int, sight: UnitState, detail: str = "") -> None:
        """Bring what is shown in line with the alarm. A shelf holds back only a raise."""
        memory = self.memory
        alarm, shown = memory.alarm, memory.shown
        if shown and not alarm.fault:
            self.emit("cleared", time, detail)
            memory.shown = None
        elif shown and shown.fault != alarm.fault:
            before, shown.fault, shown.code = shown.fault, alarm.fault, memory.code
            self.emit("changed", time, f"was {before}")
        elif alarm.fault and not shown and not self._shelved(alarm.fault):
            alarm_id = f"{self.unit}-{alarm.raised_at // 1000}-{alarm.count}"
            memory.shown = Shown(alarm_id, alarm.fault, memory.code)
            self.emit("raised", time)
        state = self.sight = sight
        memory.suppressed = sight == "suppressed" or (memory.suppressed and sight == "no_data")
        if sight == "normal" and (alarm.fault or memory.shelves):
            state = "shelved" if self._shelved(alarm.fault) else "alarm" if alarm.fault else sight
        if state != self.state:
            self.state, self.since = state, time
        self.time = time

    def shelve(self, fault: str, until: int, wall: int, detail: str) -> None:
        self.memory.shelves[fault] = until
        self.emit("shelved", wall, f"{fault or 'all faults'} until {iso(until)}{detail}")
        self.update(self.time, self.sight)

    def unshelve(self, fault: str, wall: int, detail: str) -> None:
        del self.memory.shelves[fault]
        self.emit("unshelved", wall, f"{fault or 'all faults'}{detail}")
        self.update(self.time, self.sight)

    def expire_shelves(self, wall: int) -> None:
        for fault, until in list(self.memory.shelves.items()):
            if until <= wall:
                self.unshelve(fault, wall, ": the shelf expired")

    def emit(self, kind: EventKind, time: int, detail: str = "") -> None:
        evidence = self.memory.evidence if kind in ("raised", "changed") else ()
        self.events.append(
            Event(
                unit=self.unit,
                event=kind,
                time=iso(time),
                model=self.model,
                evidence=evidence,
                detail=detail,
                **self._alarm_fields(),
            )
        )

    def describe(self, degraded_tags: str) -> State:
        return State(
            state=self.state,
            alarm=self.alarming,
            since=iso(self.since),
            degraded_tags=degraded_tags,
            condition=self.memory.condition,
            model=self.model,
            time=iso(self.time),
            **self._alarm_fields(),
        )

    def _shelved(self, fault: str) -> bool:
        return fault in self.memory.shelves or WHOLE_UNIT in self.memory.shelves

    def _alarm_fields(self) -> dict[str, Any]:
        if (shown := self.memory.shown) is None:
            return {}
        rule = self.rules.faults.get(shown.fault, Fault())
        return {
            "alarm_id": shown.id,
            "fault": shown.fault,
            "fault_code": shown.code,
            "confidence": self.memory.confidence,
            "priority": rule.priority,
            "hint": rule.hint,
            "top_tags": ", ".join(each.tag for each in self.memory.evidence),
        }
