"""One subscription, and the monitored items that it should hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds

from tocsin_agent.sources.opcua.addresses import Resolver
from tocsin_agent.sources.opcua.session import NAMESPACES, Session, status_name
from tocsin_schemas.errors import TocsinError

NAMESPACES_HANDLE = 0
PUBLISHING_MS = 30
KEEP_ALIVE_MS = 1_000
SLOWEST_POLL_MS = 1_000
LIFETIME_MS = 120_000
CHANGES_PER_RESPONSE = 20_000
SAMPLES_PER_SECOND = 5_000
"""The most that a server is left to take by sampling at its own fastest rate."""

# A value that is measured again is reported even if it is the same, so its row need not wait.
_EVERY_SAMPLE = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
_SOURCE_TIME = ua.TimestampsToReturn.Source


class Wish(NamedTuple):
    address: str
    period: int
    sampling: float | None
    """In milliseconds, if the config says."""


class _Manner(NamedTuple):
    every_change: bool
    queue: int


_EVERY_CHANGE, _POLLED = _Manner(True, 10_000), _Manner(False, 100)


@dataclass
class Lessons:
    """What earlier sessions learned of a server. It spares a reconnection two calls in three."""

    resolver: Resolver = field(default_factory=Resolver)
    manners: dict[str, _Manner] = field(default_factory=dict)


@dataclass
class _Item:
    handle: int
    wish: Wish
    node: ua.NodeId
    manner: _Manner
    filtered: bool = True
    id: int = 0
    sampling: float = 0
    """What the server granted."""

    def parameters(self) -> ua.MonitoringParameters:
        if (sampling := self.wish.sampling) is None:
            sampling = 0 if self.manner.every_change else min(self.wish.period / 2, SLOWEST_POLL_MS)
        trigger: Any = _EVERY_SAMPLE if self.filtered else ua.ExtensionObject()
        return ua.MonitoringParameters(
            ua.UInt32(self.handle), ua.Double(sampling), trigger, ua.UInt32(self.manner.queue)
        )


class Subscription:
    def __init__(self, session: Session, lessons: Lessons, id: int, keep_alive: float) -> None:
        self.id = ua.UInt32(id)
        self.keep_alive = keep_alive
        """The longest that a live server stays silent, in seconds."""
        self.vanished: set[int] = set()
        """Handles whose nodes are gone. Not every server resumes an item when its node returns."""
        self.slow: dict[int, str] = {}
        """Handles that the server samples less often than a model needs."""
        self._session, self._resolver, self._manners = session, lessons.resolver, lessons.manners
        self._wishes: Mapping[int, Wish] = {}
        self._namespaces: list[str] = []
        self._items: dict[int, _Item] = {}

    @classmethod
    async def create(cls, session: Session, lessons: Lessons) -> Self:
        create = ua.CreateSubscriptionParameters(**_timing(PUBLISHING_MS))
        granted = (await session.call(ua.CreateSubscriptionRequest(Parameters=create))).Parameters
        id, interval = granted.SubscriptionId, granted.RevisedPublishingInterval
        if interval > PUBLISHING_MS:  # keep-alives are counted in intervals
            modify = ua.ModifySubscriptionParameters(id, **_timing(interval))
            response = await session.call(ua.ModifySubscriptionRequest(Parameters=modify))
            granted = response.Parameters
        keep_alive = granted.RevisedPublishingInterval * granted.RevisedMaxKeepAliveCount / 1000
        subscription = cls(session, lessons, id, keep_alive)
        table = _Item(
            NAMESPACES_HANDLE, Wish("", 0, None), NAMESPACES, _Manner(True, 1), filtered=False
        )
        await subscription._create([table])
        return subscription

    def see_namespaces(self, namespaces: list[str]) -> None:
        """Raise if they have moved, since an item may now carry another tag's value."""
        if namespaces != self._namespaces:
            for item in self._items.values():
                if self._resolver.resolve(item.wish.address, namespaces) != item.node:
                    raise TocsinError("the server has renumbered its namespaces")
            self._namespaces = namespaces

    async def update(self, wishes: Mapping[int, Wish]) -> dict[int, str]:
        """Monitor just these, by handle. Return why each of the rest cannot be had now."""
        self.see_namespaces(await self._session.namespaces())
        unwanted, self.vanished = self.vanished & self._items.keys(), set()
        if is_new := wishes is not self._wishes:
            unwanted |= self._items.keys() - wishes.keys()
        await self._delete([self._items.pop(handle) for handle in unwanted])
        if is_new:
            self._wishes = wishes
            await self._rewish([i for i in self._items.values() if i.wish != wishes[i.handle]])
        if len(self._items) == len(wishes):
            return {}
        failures = await self._add({key: wishes[key] for key in wishes if key not in self._items})
        return {handle: f"missing ({why})" for handle, why in failures.items()}

    async def _rewish(self, items: list[_Item]) -> None:
        for item in items:
            item.wish = self._wishes[item.handle]
        await self._modify(items)

    async def _add(self, wishes: Mapping[int, Wish]) -> dict[int, str]:
        namespaces, resolve = self._namespaces, self._resolver.resolve
        nodes = {key: node for key in wishes if (node := resolve(wishes[key].address, namespaces))}
        failures = dict.fromkeys(wishes.keys() - nodes, "no such namespace")
        items = await self._plan(wishes, nodes)
        if namespaces is not self._namespaces:
            raise TocsinError("the server is changing its namespaces")
        self._items.update((item.handle, item) for item in items)
        failures |= await self._create(items)
        picky = [item for item in items if "Filter" in failures.get(item.handle, "")]
        for item in picky:
            item.filtered = False
            del failures[item.handle]
        failures |= await self._create(picky)
        for handle in failures.keys() & nodes.keys():
            del self._items[handle]
        granted = [item for item in items if item.handle not in failures]
        await self._restrain(granted)
        for item in granted:
            self._resolver.found(item.wish.address, item.node, namespaces)
            self._manners[item.wish.address] = item.manner
            if item.sampling > max(item.wish.period, item.wish.sampling or 0):
                self.slow[item.handle] = f"sampled only every {item.sampling / 1000:g} s"
        return failures

    async def _plan(self, wishes: Mapping[int, Wish], nodes: dict[int, ua.NodeId]) -> list[_Item]:
        """Asking for every change would make a server that polls, poll its PLC flat out."""
        new = [handle for handle in nodes if wishes[handle].address not in self._manners]
        fastest = AttributeIds.MinimumSamplingInterval
        intervals = await self._session.read([nodes[handle] for handle in new], fastest)
        eager = {key for key, each in zip(new, intervals, strict=True) if each.to_python() == 0}
        items = []
        for handle, node in nodes.items():
            wish, manner = wishes[handle], _EVERY_CHANGE if handle in eager else _POLLED
            items.append(_Item(handle, wish, node, self._manners.get(wish.address, manner)))
        return items

    async def _restrain(self, items: list[_Item]) -> None:
        """A server that grants more than 0 may be polling after all, and sending every sample."""
        crowded = 1000 * len(self._items) / SAMPLES_PER_SECOND
        hurried = [i for i in items if i.manner.every_change and 0 < i.sampling < crowded]
        for item in hurried:
            item.manner = item.manner._replace(every_change=False)
        await self._modify(hurried)

    async def _create(self, items: list[_Item]) -> dict[int, str]:
        def request(batch: list[_Item]) -> ua.CreateMonitoredItemsRequest:
            value, reporting = ua.UInt32(AttributeIds.Value), ua.MonitoringMode.Reporting
            each = [
                ua.MonitoredItemCreateRequest(
                    ua.ReadValueId(item.node, value), reporting, item.parameters()
                )
                for item in batch
            ]
            parameters = ua.CreateMonitoredItemsParameters(self.id, _SOURCE_TIME, each)
            return ua.CreateMonitoredItemsRequest(Parameters=parameters)

        failures = {}
        results = await self._session.call_for_each(items, request)
        for item, result in zip(items, results, strict=True):
            if result.StatusCode.is_good():
                item.id, item.sampling = result.MonitoredItemId, result.RevisedSamplingInterval
            else:
                failures[item.handle] = status_name(result.StatusCode.value)
        return failures

    async def _modify(self, items: list[_Item]) -> None:
        def request(batch: list[_Item]) -> ua.ModifyMonitoredItemsRequest:
            each = [ua.MonitoredItemModifyRequest(ua.UInt32(i.id), i.parameters()) for i in batch]
            parameters = ua.ModifyMonitoredItemsParameters(self.id, _SOURCE_TIME, each)
            return ua.ModifyMonitoredItemsRequest(Parameters=parameters)

        await self._session.call_for_each(items, request)

    async def _delete(self, items: list[_Item]) -> None:
        def request(batch: list[_Item]) -> ua.DeleteMonitoredItemsRequest:
            ids = [ua.UInt32(item.id) for item in batch]
            parameters = ua.DeleteMonitoredItemsParameters(self.id, ids)
            return ua.DeleteMonitoredItemsRequest(Parameters=parameters)

        await self._session.call_for_each(items, request)


def _timing(interval: float) -> dict[str, Any]:
    return {
        "RequestedPublishingInterval": interval,
        "RequestedLifetimeCount": max(3, int(LIFETIME_MS / interval)),
        "RequestedMaxKeepAliveCount": max(1, int(KEEP_ALIVE_MS / interval)),
        "MaxNotificationsPerPublish": CHANGES_PER_RESPONSE,
    }
