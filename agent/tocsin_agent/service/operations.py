"""The commands with which people operate the service."""

import asyncio
from typing import Any

from tocsin_agent.clocks import wall_time
from tocsin_agent.core.annunciator import WHOLE_UNIT
from tocsin_agent.service.board import TEST, TEST_CODE, TEST_HINT
from tocsin_agent.service.changes import Changes
from tocsin_agent.service.control_socket import Command
from tocsin_agent.service.gateway import Gateway
from tocsin_agent.service.overview import overview
from tocsin_agent.service.setup import Setup
from tocsin_schemas import limits
from tocsin_schemas.card import UNKNOWN
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Event
from tocsin_schemas.times import iso

_DELIVERY_POLLS, _POLL = 200, 0.05


class Operations:
    def __init__(self, gateway: Gateway, changes: Changes, setup: Setup) -> None:
        self._gateway, self._changes, self._setup = gateway, changes, setup
        self.commands: dict[str, Command] = {
            "status": self._status,
            "reload": self._reload,
            "shelve": self._shelve,
            "unshelve": self._unshelve,
            "test-alarm": self._test_alarm,
            "save": self._save,
            "deploy": changes.deploy,
            "refuse": self._refuse,
            "promote": changes.promote,
            "rollback": changes.rollback,
        }

    async def _status(self, by: str) -> dict[str, Any]:
        return overview(self._gateway)

    async def _reload(self, by: str) -> str:
        return await self._setup.reload()

    async def _save(self, by: str) -> None:
        self._gateway.recorder.flush()

    async def _refuse(self, name: str, reason: str, by: str) -> None:
        """For a file that the command could not even send, so that the audit log has it too."""
        raise self._changes.refuse(name, reason, by)

    async def _shelve(self, name: str, fault: str, duration: int, reason: str, by: str) -> str:
        unit, wall = self._changes.unit(name), wall_time()
        faults = [*unit.live.card.faults, UNKNOWN]
        if fault not in (WHOLE_UNIT, *faults):
            raise TocsinError(f"{name} has no fault {fault!r}: it has {', '.join(faults)}")
        if duration > limits.SHELF_DAYS * 86_400_000:
            raise TocsinError(f"a shelf may last {limits.SHELF_DAYS} days at most")
        unit.annunciator.shelve(fault, wall + duration, wall, f", by {by}{reason and ': '}{reason}")
        self._gateway.announce({name: unit})
        return f"{name}: {fault or 'all faults'} shelved until {iso(wall + duration)}"

    async def _unshelve(self, name: str, fault: str, by: str) -> str:
        unit = self._changes.unit(name)
        shelves = [each for each in unit.annunciator.memory.shelves if fault in (each, WHOLE_UNIT)]
        if not shelves:
            raise TocsinError(f"{name} has no shelf{fault and f' for {fault!r} alone'}")
        for each in shelves:
            unit.annunciator.unshelve(each, wall_time(), f", by {by}")
        self._gateway.announce({name: unit})
        return f"{name}: {fault or 'all faults'} unshelved"

    async def _test_alarm(self, name: str | None, duration: int, by: str) -> str:
        gateway = self._gateway
        name = name or next(iter(gateway.units))
        unit = self._changes.unit(name)
        event = Event(
            unit=name,
            event="test",
            time=iso(wall_time()),
            alarm_id=TEST,
            fault=TEST,
            fault_code=TEST_CODE,
            priority="low",
            hint=TEST_HINT,
            model=unit.live.model.id,
            detail=f"a test, by {by}",
        )
        dropped = gateway.store.dropped
        gateway.announce({}, [event])
        gateway.board.test(name, unit, gateway.clock.now() + duration)
        for _ in range(_DELIVERY_POLLS):
            if gateway.store.dropped > dropped:
                raise TocsinError("the outbox is full, so the test may be lost; see `status`")
            if [row[0] for row in gateway.store.after(event.sequence - 1, 1)] != [event.sequence]:
                return f"{name}: the SCADA broker acknowledged the test, event {event.id}"
            await asyncio.sleep(_POLL)
        why = gateway.scada_health.error or "the broker has not acknowledged it"
        raise TocsinError(f"the test still waits in the outbox: {why}")
