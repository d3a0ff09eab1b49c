"""Sparkplug B in: which nodes and devices are alive, and what their births declared.

Each one's channel is the topic of its data messages, whatever kind of message is being read.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tocsin_agent.clocks import wall_time
from tocsin_agent.core import quality
from tocsin_agent.sources.mqtt.metrics import Catalogue, Unborn, parse
from tocsin_agent.sources.mqtt.routes import Destination, Directory, Route
from tocsin_agent.sources.mqtt.samples import Decode, Malformed, Moment, PastLimit
from tocsin_agent.sources.mqtt.topics import split_address
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.sparkplug import NAMESPACE, REBIRTH, SESSION, DataType, Payload, topic

REBIRTH_SECONDS = 10
"""The least time between two requests to one node."""
MOST_METRICS = 200_000
_KINDS = {level + kind for level in "ND" for kind in ("BIRTH", "DATA", "DEATH")}


@dataclass
class _Node:
    group: str
    name: str
    session: int | None = None
    seq: int | None = None
    asked: float = float("-inf")
    catalogues: dict[str, Catalogue] = field(default_factory=dict)
    """By device, with the node's own under the empty name."""

    def channel(self, device: str) -> str:
        return topic(self.group, "DDATA" if device else "NDATA", self.name, device)


class SparkplugDialect:
    everything = f"{NAMESPACE}/#"

    def __init__(self, directory: Directory, send: Callable[[str, bytes], None] | None) -> None:
        """Without `send`, no node is ever asked for a rebirth."""
        self._directory, self._send = directory, send
        self._nodes: dict[tuple[str, str], _Node] = {}
        self._metrics = 0

    def locate(self, address: str) -> tuple[str, str]:
        channel, metric = split_address(address)
        levels = channel.split("/")
        if levels[0] == NAMESPACE and levels[2:] and levels[2] in _KINDS:
            levels = [levels[1], *levels[3:]]
        if not metric or len(levels) not in (2, 3) or {"", "#", NAMESPACE} & set(levels):
            raise TocsinError(
                f"address {address!r}: write group/node#metric or group/node/device#metric"
            )
        group, node, device = (*levels, "")[:3]
        return _Node(group, node).channel(device), metric

    def filters(self, channel: str) -> list[str]:
        # A node numbers the messages of all its devices in one sequence.
        _, group, _, node, *_ = channel.split("/")
        return [topic(group, "+", node), topic(group, "+", node, "+")]

    def open(self, topic: str) -> tuple[Decode, Destination] | None:
        levels = topic.split("/")
        if len(levels) not in (4, 5) or levels[0] != NAMESPACE or levels[2] not in _KINDS:
            return None
        _, group, kind, name, device = (*levels, "")[:5]
        if kind.startswith("D") != bool(device):
            return None
        read = {"BIRTH": self._birth, "DATA": self._data, "DEATH": self._death}[kind[1:]]
        destination = self._directory(_Node(group, name).channel(device))
        if destination is None and device:
            read = self._overhear
        return partial(read, (group, name), device), destination or Route({})

    def subscribed(self, channel: str) -> None:
        _, group, _, name, *_ = channel.split("/")
        if "+" not in (group, name) and not self.latest(channel):
            self._ask(self._nodes.setdefault((group, name), _Node(group, name)))

    def latest(self, channel: str) -> Mapping[str, float]:
        _, group, _, name, device = (*channel.split("/"), "")[:5]
        node = self._nodes.get((group, name))
        catalogue = node.catalogues.get(device) if node else None
        return catalogue.latest() if catalogue else {}

    def _node(self, key: tuple[str, str]) -> _Node:
        if key not in self._nodes:
            self._reserve(1)
            self._nodes[key] = _Node(*key)
        return self._nodes[key]

    def _birth(self, key: tuple[str, str], device: str, data: bytes) -> list[Moment]:
        node = self._node(key)
        if not device:
            # Devices are born after their node, perhaps with other aliases.
            for each in node.catalogues:
                self._declare(node, each, Catalogue())
        elif device in node.catalogues:
            self._declare(node, device, Catalogue())
        payload = parse(data)
        if not device:
            if node.session not in (None, _session(payload)):
                self._bury(node, list(node.catalogues))  # its death went unheard
            node.session, node.seq = _session(payload), None
        self._count(node, payload)
        catalogue = Catalogue(payload)
        self._declare(node, device, catalogue)
        self._lose(node.channel(device), quality.MISSING, catalogue.types)
        return catalogue.remember(catalogue.moments(payload, is_birth=True))

    def _data(self, key: tuple[str, str], device: str, data: bytes) -> list[Moment]:
        node = self._node(key)
        if device not in node.catalogues:
            self._declare(node, device, Catalogue())
        catalogue = node.catalogues[device]
        if not catalogue.types:
            self._ask(node)
        try:
            payload, moments = catalogue.read(data)
        except Unborn as error:
            self._ask(node)
            advice = "" if self._send else ": restart the node, or set rebirth = true"
            raise Malformed(f"{error}{advice}") from None
        self._count(node, payload)
        return catalogue.remember(moments)

    def _death(self, key: tuple[str, str], device: str, data: bytes) -> list[Moment]:
        node, payload = self._node(key), parse(data)
        if device:
            self._count(node, payload)
            self._bury(node, [device] if device in node.catalogues else [])
        elif None in (node.session, _session(payload)) or node.session == _session(payload):
            # Any other is the late will of a session that the node has since replaced.
            self._bury(node, list(node.catalogues))
            node.session = node.seq = None
        return []

    def _overhear(self, key: tuple[str, str], device: str, data: bytes) -> list[Moment]:
        """A device that no unit uses only moves its node's sequence on."""
        self._count(self._node(key), parse(data))
        return []

    def _lose(self, channel: str, marker: float, spared: Iterable[str] = ()) -> None:
        if destination := self._directory(channel):
            destination.lose(marker, spared)

    def _bury(self, node: _Node, devices: list[str]) -> None:
        for device in devices:
            self._declare(node, device, Catalogue())
            self._lose(node.channel(device), quality.DEAD)

    def _declare(self, node: _Node, device: str, catalogue: Catalogue) -> None:
        old = node.catalogues.get(device)
        self._reserve(len(catalogue.types) - (len(old.types) if old else -1))
        node.catalogues[device] = catalogue

    def _reserve(self, metrics: int) -> None:
        if self._metrics + metrics > MOST_METRICS:
            raise PastLimit(f"the nodes declare more than {MOST_METRICS:,} metrics")
        self._metrics += metrics

    def _count(self, node: _Node, payload: Any) -> None:
        """A missed message may have held a change that is never sent again."""
        if payload.HasField("seq"):
            if node.seq is not None and (payload.seq - node.seq) % 256 > 1:
                self._ask(node)
            node.seq = payload.seq

    def _ask(self, node: _Node) -> None:
        now = time.monotonic()
        if self._send and now - node.asked >= REBIRTH_SECONDS:
            node.asked = now
            request = Payload(timestamp=wall_time())
            request.metrics.add(name=REBIRTH, datatype=DataType.BOOLEAN, boolean_value=True)
            self._send(topic(node.group, "NCMD", node.name), request.SerializeToString())


def _session(payload: Any) -> int | None:
    found = (m.long_value or m.int_value for m in payload.metrics if m.name == SESSION)
    return next(found, None)
