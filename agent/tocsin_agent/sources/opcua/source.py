"""An OPC UA server as a source: one session, one subscription."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from tocsin_agent.sources.contract import Binding, Outlet
from tocsin_agent.sources.opcua import addresses
from tocsin_agent.sources.opcua.delivery import Delivery
from tocsin_agent.sources.opcua.notifications import Change
from tocsin_agent.sources.opcua.server import Server
from tocsin_agent.sources.opcua.session import RefusedError, Session
from tocsin_agent.sources.opcua.subscription import NAMESPACES_HANDLE, Subscription, Wish
from tocsin_schemas import connections
from tocsin_schemas.errors import TocsinError

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
GRACE_SECONDS = 4.0
"""How overdue a keep-alive may be before the server counts as frozen."""
SLOWEST_SAMPLING_MS = 1_000
CHANGES_PER_CYCLE = 200_000
"""A cycle that never ends is delivered in parts of this size."""


class OpcUaSource:
    vouches = True

    def __init__(self, name: str, config: connections.Source, outlet: Outlet) -> None:
        self._name, self._sampling, self._outlet = name, config.sampling, outlet
        self._server = Server(name, config, outlet.state_dir)
        self._resolver = addresses.Resolver()
        self._delivery = Delivery(outlet.health, config.clock == "source")
        self._rebound = asyncio.Event()
        self._responses = 0
        self._troubles: set[tuple[str, str]] = set()

    def check(self, address: str) -> None:
        addresses.parse(address)

    def bind(self, bindings: Sequence[Binding]) -> None:
        self._delivery.bind(bindings, _now())
        self._rebound.set()

    async def run(self) -> None:
        try:
            async with self._server.session() as session, asyncio.TaskGroup() as tasks:
                tasks.create_task(session.keep_channel())
                subscription = await Subscription.create(session, self._resolver)
                await self._subscribe(subscription)
                self._outlet.connected()
                tasks.create_task(self._receive(session, subscription))
                tasks.create_task(self._watch(subscription))
                await self._tend(subscription)
        except ExceptionGroup as failures:
            bugs = failures.split(TocsinError)[1]
            raise (bugs or failures).exceptions[0] from None
        finally:
            self._delivery.forget()

    async def _receive(self, session: Session, subscription: Subscription) -> None:
        acknowledge = None
        cycle: list[Change] = []
        while True:
            try:
                acknowledge, more, changes = await session.publish(subscription.id, acknowledge)
            except RefusedError as error:
                raise TocsinError(f"the subscription has ended ({error.status})") from None
            self._responses += 1
            cycle += changes
            if cycle and (not more or len(cycle) > CHANGES_PER_CYCLE):
                for handle, table, _, _ in cycle:
                    if handle == NAMESPACES_HANDLE and isinstance(table, list):
                        subscription.see_namespaces(table)
                subscription.vanished |= self._delivery.deliver(cycle, _now())
                self._outlet.flush()
                cycle = []

    async def _watch(self, subscription: Subscription) -> None:
        """Silence is counted in turns of the loop, so that a stall of our own is not blamed."""
        silent = 0
        while silent < subscription.keep_alive + GRACE_SECONDS:
            responses = self._responses
            await asyncio.sleep(1)
            silent = silent + 1 if responses == self._responses else 0
        raise TocsinError("the server has gone silent")

    async def _tend(self, subscription: Subscription) -> None:
        """Follow changes of the bindings, and ask again for missing tags, for ever."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._rebound.wait()
            await self._subscribe(subscription)

    async def _subscribe(self, subscription: Subscription) -> None:
        self._rebound.clear()
        routes = self._delivery.routes
        wishes = {key: self._wish(route.address, route.period) for key, route in routes.items()}
        failures = await subscription.update(wishes)
        for handle in failures:
            self._delivery.lose(handle)
        troubles = {(f"missing ({why})", routes[key].address) for key, why in failures.items()}
        troubles.update(
            (f"sampled only every {granted / 1000:g} s", routes[handle].address)
            for handle, granted in subscription.sampling().items()
            if granted > max(routes[handle].period, wishes[handle].sampling)
        )
        troubles.update(
            ("losing values to a full queue on the server", route.address)
            for route in routes.values()
            if route.overflowed
        )
        self._report(troubles)

    def _wish(self, address: str, period: int) -> Wish:
        if self._sampling is None:
            return Wish(address, min(period / 2, SLOWEST_SAMPLING_MS), insist=False)
        return Wish(address, self._sampling * 1000, insist=True)

    def _report(self, troubles: set[tuple[str, str]]) -> None:
        """One line for each kind of trouble, when it starts."""
        fresh: dict[str, list[str]] = {}
        for trouble, address in sorted(troubles - self._troubles):
            fresh.setdefault(trouble, []).append(address)
        for trouble, (first, *rest) in fresh.items():
            subject = f"{first!r} and {len(rest)} more are" if rest else f"{first!r} is"
            log.warning("source %s: %s %s", self._name, subject, trouble)
        self._troubles = troubles


def _now() -> int:
    return time.time_ns() // 1_000_000
