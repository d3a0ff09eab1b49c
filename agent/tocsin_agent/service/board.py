"""Decides when each unit's state is sent to SCADA."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tocsin_agent.core.unit import Unit
from tocsin_schemas.messages import State

TEST, TEST_CODE, TEST_HINT = "TEST", -1, "This is a test. The plant has no fault."
_REFRESH, _REFRESHES_PER_TICK = 1_000, 2


class Board:
    """A change goes at once. A state that only has a later time waits for its turn."""

    def __init__(self, show: Callable[[str, State], None]) -> None:
        self._show = show
        self._sent: dict[str, tuple[object, int, int]] = {}
        self._tests: dict[str, int] = {}

    def update(self, name: str, unit: Unit, now: int, force: bool = False) -> None:
        annunciator, live = unit.annunciator, unit.live
        testing = name in self._tests and not annunciator.alarming
        gist = annunciator.state, annunciator.memory.condition, live.flaws, live.health.frozen
        if force or name not in self._sent or gist != self._sent[name][0]:
            state = unit.describe()
            if testing:
                marks = {"alarm_id": TEST, "fault": TEST, "fault_code": TEST_CODE}
                state = replace(
                    state, state="alarm", alarm=True, priority="low", hint=TEST_HINT, **marks
                )
            self._sent.pop(name, None)  # so that the dict stays in the order of sending
            self._sent[name] = gist, annunciator.time, now
            self._show(name, state)

    def test(self, name: str, unit: Unit, now: int, duration: int) -> None:
        """Show a marked alarm for a while. A real one takes its place at once."""
        self._tests[name] = now + duration
        self.update(name, unit, now, force=True)

    def tick(self, units: Mapping[str, Unit], now: int) -> None:
        due = [name for name, until in self._tests.items() if until <= now]
        for name in due:
            del self._tests[name]
        for name, (_, time, sent) in self._sent.items():
            if now - sent < _REFRESH or len(due) >= _REFRESHES_PER_TICK:
                break
            if name in units and units[name].annunciator.time != time:
                due.append(name)
        for name in due:
            if name in units:
                self.update(name, units[name], now, force=True)
