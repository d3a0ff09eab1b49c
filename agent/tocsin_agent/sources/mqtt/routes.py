"""From a channel's moments to the units that want them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

from tocsin_agent.sources.contract import Binding, Sink
from tocsin_agent.sources.mqtt.samples import OWN_NAMES, OWN_VALUE, UNREADABLE, Malformed, Moment

Targets = dict[str, tuple[Binding, ...]]
"""The bindings of one channel, by the name of their sample."""
_Plan = list[tuple[Sink, tuple[str, ...], Callable[[Sequence[float]], Any]]]


class Destination(Protocol):
    def deliver(self, moments: list[Moment], arrival: int, retained: int) -> None:
        """Take one message's samples. May raise Malformed, after taking the readable ones."""

    def lose(self, marker: float, spared: Iterable[str] = ()) -> None:
        """Every name but those spared has no value from now on."""


Directory = Callable[[str], Destination | None]
"""Who wants a channel's samples. A channel is the topic by which addresses name them."""


class OwnTopic:
    """The route of a channel that carries one tag. There can be thousands, so it is slim."""

    __slots__ = ("_bindings", "_trusts_time")

    def __init__(self, bindings: tuple[Binding, ...], trusts_time: bool) -> None:
        self._bindings, self._trusts_time = bindings, trusts_time

    def deliver(self, moments: list[Moment], arrival: int, retained: int) -> None:
        if len(moments) == 1 and not retained:
            stamp, names, values = moments[0]
            if names == OWN_NAMES and (value := values[0]) is not UNREADABLE:
                time = stamp if stamp is not None and self._trusts_time else arrival
                for binding in self._bindings:
                    binding.sink.put(binding.tag, time, value)
                return
        self._route().deliver(moments, arrival, retained)
        if moments and OWN_VALUE not in moments[-1][1]:
            raise Malformed(f"it has no `{OWN_VALUE}`; the address of a field is topic#field")

    def lose(self, marker: float, spared: Iterable[str] = ()) -> None:
        self._route().lose(marker, spared)

    def _route(self) -> "Route":
        return Route({OWN_VALUE: self._bindings}, self._trusts_time)


class Route:
    """Any channel's way to its units."""

    def __init__(self, targets: Targets, trusts_time: bool = True) -> None:
        self._targets, self._trusts_time = targets, trusts_time
        self._names: tuple[str, ...] = ()
        self._plan: _Plan = []

    def deliver(self, moments: list[Moment], arrival: int, retained: int) -> None:
        readable = True
        for stamp, names, values in moments:
            if not self._trusts_time:
                stamp = None
            time = arrival if stamp is None else stamp
            if len(names) > 1 and not retained and not _any_unreadable(values):
                if names != self._names:
                    self._names, self._plan = names, self._make_plan(names)
                for sink, tags, pick in self._plan:
                    sink.put_many(tags, time, pick(values))
                continue
            for name, value in zip(names, values, strict=True):
                for _, tag, sink, _ in self._targets.get(name, ()):
                    if value is UNREADABLE:
                        readable = False
                    elif retained:
                        sink.recall(tag, None if stamp is None else arrival - stamp, value)
                    else:
                        sink.put(tag, time, value)
        if not readable:
            raise Malformed("a value is not a number")

    def lose(self, marker: float, spared: Iterable[str] = ()) -> None:
        for name in self._targets.keys() - spared:
            for _, tag, sink, _ in self._targets[name]:
                sink.lose(tag, marker)

    def _make_plan(self, names: tuple[str, ...]) -> _Plan:
        """Messages on a topic mostly repeat their names, so this is worked out once."""
        places: dict[int, tuple[Sink, dict[str, int]]] = {}
        for index, name in enumerate(names):
            for _, tag, sink, _ in self._targets.get(name, ()):
                places.setdefault(id(sink), (sink, {}))[1][tag] = index
        return [(sink, tuple(at), _picker(list(at.values()))) for sink, at in places.values()]


def _any_unreadable(values: Sequence[float]) -> bool:
    total = sum(values)
    return total != total and UNREADABLE in values


def _picker(indices: list[int]) -> Callable[[Sequence[float]], Any]:
    first, count = indices[0], len(indices)
    if indices == list(range(first, first + count)):
        return itemgetter(slice(first, first + count))
    return itemgetter(*indices)


def merged(several: Sequence[Targets]) -> Targets:
    """For a topic that more than one filter matches."""
    if len(several) == 1:
        return several[0]
    names = dict.fromkeys(chain(*several))
    return {name: tuple(chain(*(each.get(name, ()) for each in several))) for name in names}
