"""Decodes a connection's messages. One that is garbage costs only itself."""

import logging
import time

from tocsin_agent.mqtt.connection import Connection
from tocsin_agent.mqtt.framing import Message
from tocsin_agent.sources.mqtt.dialect import Dialect, TextDialect
from tocsin_agent.sources.mqtt.routes import Destination, Directory
from tocsin_agent.sources.mqtt.samples import Decode, Malformed, PastLimit
from tocsin_schemas.connections import Source
from tocsin_schemas.messages import Health

log = logging.getLogger(__name__)

_QUIET_SECONDS = 300
_CACHED_TOPIC_BYTES = 8 << 20


class Intake:
    def __init__(
        self,
        name: str,
        config: Source,
        health: Health,
        destination: Directory,
    ) -> None:
        self.connection: Connection | None = None
        self._name, self._config, self._health = name, config, health
        self._destination = destination
        self._refused, self._quiet_until = health.refused, dict[str, float]()
        self.restart()

    def restart(self) -> None:
        """Forget what the last connection taught: the plant may have changed since."""
        self.untimed = False
        """Whether any message has come without a timestamp."""
        self.dialect: Dialect
        if self._config.format == "sparkplug":
            from tocsin_agent.sources.mqtt.sparkplug import SparkplugDialect

            send = self._send if self._config.rebirth else None
            self.dialect = SparkplugDialect(self._destination, send)
        else:
            self.dialect = TextDialect(self._config, self._destination)
        self.reroute()

    def reroute(self) -> None:
        """Call when `destination` would answer differently."""
        self._routes: dict[bytes, tuple[Decode, Destination] | tuple[()]] = {}
        self._cached = 0

    def receive(self, messages: list[Message], arrival: int) -> None:
        if self._health.refused != self._refused:
            self._warn("limit", "messages are too large, or come faster than they can be read")
        for topic, payload, retained in messages:
            route = self._routes.get(topic)
            if route is None:
                route = self._route(topic)
            if route:
                try:
                    moments = route[0](payload)
                    if moments and moments[0][0] is None:
                        self.untimed = True
                    route[1].deliver(moments, arrival, retained)
                except Malformed as error:
                    if isinstance(error, PastLimit):
                        self._health.refused += 1
                    else:
                        self._health.malformed += 1
                    shown = topic[:200].decode(errors="replace")
                    self._warn("message", f"skipped a message on {shown!r}: {error}")
        self._refused = self._health.refused

    def _route(self, topic: bytes) -> tuple[Decode, Destination] | tuple[()]:
        if self._cached > _CACHED_TOPIC_BYTES:  # a wildcard can bring ever new topics
            self.reroute()
        self._cached += len(topic) + 100
        route = self._routes[topic] = self.dialect.open(topic.decode(errors="replace")) or ()
        return route

    def _send(self, topic: str, payload: bytes) -> None:
        if self.connection:
            self.connection.send(topic, payload)

    def _warn(self, kind: str, text: str) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + _QUIET_SECONDS
            log.warning("source %s: %s (`status` counts any more)", self._name, text)
