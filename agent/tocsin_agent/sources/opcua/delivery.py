"""From one publishing cycle's changes to the units that want them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter

from asyncua.ua.status_codes import StatusCodes

from tocsin_agent.core.quality import BAD, MISSING
from tocsin_agent.sources.contract import Binding, Sink
from tocsin_agent.sources.opcua.publishing import Change
from tocsin_schemas.messages import Health
from tocsin_schemas.times import LATEST

_NOT_GOOD = 0xC000_0000  # Bad or Uncertain
_OVERFLOW = 0x0480  # the server's queue dropped values before this one
_GONE = {StatusCodes.BadNodeIdUnknown, StatusCodes.BadNodeIdInvalid}
_NUMBERS = (float, int, bool)
_MOST_AHEAD = 5_000
"""How far a device's clock may be ahead of its server's and still date other tags' values."""

Target = tuple[Sink, str]


@dataclass(slots=True)
class Route:
    """Where one node's values go."""

    address: str
    period: int
    targets: tuple[Target, ...]
    latest: Change | None = None


class Delivery:
    def __init__(self, health: Health, source_clock: bool) -> None:
        self.routes: dict[int, Route] = {}
        """By handle. A handle is never used again, so no late value reaches another tag."""
        self.overflowed: set[int] = set()
        self._health, self._handles = health, count(1)
        self._latest_time = LATEST if source_clock else 0
        self._server_time = 0
        self._unheard: set[int] = set()

    def bind(self, bindings: Sequence[Binding], now: int) -> None:
        before = {route.address: (handle, route) for handle, route in self.routes.items()}
        by_address: dict[str, list[Binding]] = {}
        for binding in bindings:
            by_address.setdefault(binding.address, []).append(binding)
        self.routes, joined = {}, []
        for address, each in by_address.items():
            targets = tuple((binding.sink, binding.tag) for binding in each)
            route = Route(address, min(binding.period for binding in each), targets)
            handle, old = before.get(address) or (next(self._handles), None)
            self.routes[handle] = route
            if old and old.latest:
                # The server will not repeat a steady value for a unit that has just joined.
                route.latest = old.latest
                joined += [(new, old.latest) for new in targets if new not in old.targets]
        self._unheard = {handle for handle, route in self.routes.items() if not route.latest}
        self._start(joined, now)

    def forget(self) -> None:
        self._unheard = set(self.routes)
        for route in self.routes.values():
            route.latest = None

    def lose(self, handle: int) -> None:
        if route := self.routes.get(handle):
            route.latest = None
            self._unheard.add(handle)
            for sink, tag in route.targets:
                sink.lose(tag, MISSING)

    def deliver(self, changes: list[Change], server_time: int, now: int) -> set[int]:
        """Return the handles of the nodes that the server says are gone."""
        self._server_time = server_time
        self._health.messages += len(changes)
        if self._unheard and not self._unheard.isdisjoint(map(itemgetter(0), changes)):
            changes = self._take_first_values(changes, now)
        gone: set[int] = set()
        route_of, latest_time = self.routes.get, self._latest_time
        # Nearly all are good numbers, in runs for one unit and one time, which it takes at once.
        run_sink, run_time = None, 0
        tags: list[str] = []
        values: list[float] = []
        for change in in_time_order(changes):
            handle, value, status, time = change
            if (route := route_of(handle)) is None:
                self._health.messages -= 1
            elif not status and type(value) in _NUMBERS and 0 < time < latest_time:
                route.latest = change
                for sink, tag in route.targets:
                    if sink is not run_sink or time != run_time:
                        _hand_over(run_sink, run_time, tags, values)
                        run_sink, run_time, tags, values = sink, time, [], []
                    tags.append(tag)
                    values.append(float(value))
            else:
                _hand_over(run_sink, run_time, tags, values)
                run_sink = None
                if _is_gone(status):
                    gone.add(handle)
                    self.lose(handle)
                else:
                    route.latest = self._screened(change, route.latest)
                    for target in route.targets:
                        _put(target, route.latest, now)
        _hand_over(run_sink, run_time, tags, values)
        return gone

    def _take_first_values(self, changes: list[Change], now: int) -> list[Change]:
        """Return the other changes."""
        first, rest = [], []
        for change in changes:
            handle, _, status, _ = change
            if handle in self._unheard and not _is_gone(status):
                self._unheard.remove(handle)
                route = self.routes[handle]
                route.latest = self._screened(change, None)
                first += [(target, route.latest) for target in route.targets]
            else:
                rest.append(change)
        self._start(first, now)
        return rest

    def _start(self, standing: list[tuple[Target, Change]], now: int) -> None:
        """Give each unit its tags' standing values, as of the newest of them.

        A setpoint is stamped with its last change, days ago, and must not start the unit's rows
        from there. Its true age is offered first.
        """
        newest: dict[int, int] = {}
        for (sink, _), (_, value, _, time) in standing:
            if value is not BAD and time <= self._server_time + _MOST_AHEAD:
                newest[id(sink)] = max(time, newest.get(id(sink), 0))
        for (sink, tag), (handle, value, status, time) in standing:
            if 0 < time < (start := newest.get(id(sink), 0)):
                sink.recall(tag, now - time, value)
                time = start
            _put((sink, tag), (handle, value, status, time), now)

    def _screened(self, change: Change, before: Change | None) -> Change:
        """With a float or BAD for its value, and 0 for a time that is not to be used."""
        handle, value, status, time = change
        if status & _OVERFLOW == _OVERFLOW:
            self._health.refused += 1
            self.overflowed.add(handle)
        if status & _NOT_GOOD:
            value = BAD
            if before and time <= before[3]:
                time = 0  # it is the last good value's
        elif type(value) in _NUMBERS:
            value = float(value)
        else:
            value = BAD
            self._health.malformed += 1
        return handle, value, status, time if 0 < time < self._latest_time else 0


def _is_gone(status: int) -> bool:
    return status & 0xFFFF_0000 in _GONE


def _put(target: Target, change: Change, now: int) -> None:
    (sink, tag), (_, value, _, time) = target, change
    if value is not BAD:
        sink.put(tag, time or now, float(value))
    elif time:
        sink.put(tag, time, BAD)
    else:
        sink.lose(tag, BAD)


def _hand_over(sink: Sink | None, time: int, tags: list[str], values: list[float]) -> None:
    if sink is None:
        return
    if len(tags) == 1:
        sink.put(tags[0], time, values[0])
    else:
        sink.put_many(tags, time, values)


def in_time_order(changes: list[Change]) -> list[Change]:
    """Interleave the tags, which a server lists one after another. Each keeps its own order."""
    if len(set(map(itemgetter(0), changes))) == len(changes):
        return changes
    places: dict[int, tuple[int, int]] = {}

    def place(change: Change) -> tuple[int, int]:
        handle, _, _, time = change
        steps_back, previous = places.get(handle, (0, 0))
        time = time if time > 0 else previous
        places[handle] = steps_back + (time < previous), time
        return places[handle]

    return sorted(changes, key=place)  # which takes the keys once each, in the list's order
