"""Tells when the gateway cannot keep up with its data."""

import time
from collections.abc import Iterable

from tocsin_agent.core.unit import Unit

_SPAN = 2_000
_BUSY, _EASY, _KEEPING_UP = 0.85, 0.4, 0.95


class Load:
    """Overloaded is busy, with data time passing slower than real time.

    Busy alone is not enough: recorded data streamed at full speed must be judged row by row.
    """

    def __init__(self) -> None:
        self.overloaded = False
        self._since, self._cpu = 0, time.thread_time()
        self._newest: dict[Unit, int] = {}
        self._strikes = 0

    def changed(self, units: Iterable[Unit], now: int) -> bool:
        if (span := now - self._since) < _SPAN:
            return False
        cpu, newest = time.thread_time(), {unit: unit.live.grid.clock.newest for unit in units}
        busy = (cpu - self._cpu) * 1000 / span
        progress = sorted(
            newest[unit] - was for unit, was in self._newest.items() if unit in newest
        )
        slow = bool(progress) and progress[len(progress) // 2] < _KEEPING_UP * span
        self._since, self._cpu, self._newest = now, cpu, newest
        self._strikes = self._strikes + 1 if busy > _BUSY and slow else 0
        before = self.overloaded
        self.overloaded = self._strikes >= 2 or (before and busy > _EASY)
        return self.overloaded != before
