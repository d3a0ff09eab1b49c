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
_NUMBERS = (float, int, bool)
_GONE = {StatusCodes.BadNodeIdUnknown, StatusCodes.BadNodeIdInvalid}


@dataclass(slots=True)
class Route:
    """Where one node's values go."""

    address: str
    period: int
    targets: Sequence[tuple[Sink, str]]
    latest: Change | None = None


class Delivery:
    def __init__(self, health: Health, source_clock: bool) -> None:
        self.routes: dict[int, Route] = {}
        """By handle. A handle is never used again, so no late value reaches another tag."""
        self.overflowed: set[int] = set()
        self._health, self._source_clock = health, source_clock
        self._handles = count(1)

    def bind(self, bindings: Sequence[Binding], now: int) -> None:
        before = {route.address: (handle, route) for handle, route in self.routes.items()}
        by_address: dict[str, list[Binding]] = {}
        for binding in bindings:
            by_address.setdefault(binding.address, []).append(binding)
        self.routes = {}
        for address, each in by_address.items():
            targets = [(binding.sink, binding.tag) for binding in each]
            route = Route(address, min(binding.period for binding in each), targets)
            handle, old = before.get(address) or (next(self._handles), None)
            self.routes[handle] = route
            if old and old.latest:
                # The server will not repeat a steady value for a unit that has just joined.
                route.latest = old.latest
                self._put(old.latest, [new for new in targets if new not in old.targets], now)

    def forget(self) -> None:
        for route in self.routes.values():
            route.latest = None

    def lose(self, handle: int) -> None:
        if route := self.routes.get(handle):
            route.latest = None
            for sink, tag in route.targets:
                sink.lose(tag, MISSING)

    def deliver(self, changes: list[Change], now: int) -> set[int]:
        """Return the handles of the nodes that the server says are gone."""
        gone: set[int] = set()
        route_of, latest = self.routes.get, LATEST if self._source_clock else 0
        self._health.messages += len(changes)
        # Nearly all are good numbers, in runs for one unit and one time, which it takes at once.
        run_sink, run_time = None, 0
        tags: list[str] = []
        values: list[float] = []
        for change in in_time_order(changes):
            handle, value, status, time = change
            if (route := route_of(handle)) is None:
                self._health.messages -= 1
            elif not status and type(value) in _NUMBERS and 0 < time < latest:
                route.latest = change
                for sink, tag in route.targets:
                    if sink is not run_sink or time != run_time:
                        _hand_over(run_sink, run_time, tags, values)
                        run_sink, run_time, tags, values = sink, time, [], []
                    tags.append(tag)
                    values.append(value + 0.0)
            else:
                _hand_over(run_sink, run_time, tags, values)
                run_sink = None
                if status & 0xFFFF_0000 in _GONE:
                    gone.add(handle)
                    self.lose(handle)
                else:
                    self._take_unusual(route, change, now)
        _hand_over(run_sink, run_time, tags, values)
        return gone

    def _take_unusual(self, route: Route, change: Change, now: int) -> None:
        handle, value, status, time = change
        if status & _OVERFLOW == _OVERFLOW:
            self._health.refused += 1
            self.overflowed.add(handle)
        if status & _NOT_GOOD and route.latest and time <= route.latest[3]:
            change = handle, value, status, 0  # the time is the last good value's
        route.latest = change
        self._put(change, route.targets, now)

    def _put(self, change: Change, targets: Sequence[tuple[Sink, str]], now: int) -> None:
        _, value, status, time = change
        if status & _NOT_GOOD:
            value = BAD
        elif type(value) in _NUMBERS:
            value = float(value)
        else:
            value = BAD
            self._health.malformed += 1
        stamped = self._source_clock and 0 < time < LATEST
        for sink, tag in targets:
            if stamped or value is not BAD:
                sink.put(tag, time if stamped else now, value)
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
