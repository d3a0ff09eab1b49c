"""An MQTT 3.1.1 broker inside this process, for trials. A plant needs a real one."""

import asyncio
import logging
from typing import Any

from amqtt.broker import Broker
from paho.mqtt.client import topic_matches_sub

from tocsin_trainer.plant.listener import LOOPBACK, Listener

_CONFIG = {
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


class _Broker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Any
    ) -> None:
        # Left alone, amqtt sends a new client the retained messages of other clients' filters.
        if any(each is session for each, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)


class EmbeddedBroker(Listener):
    """Stopping it drops every connection, and forgets all sessions and retained messages."""

    scheme = "mqtt"
    protocol = "3.1.1"

    def __init__(self, port: int = 0, host: str = LOOPBACK) -> None:
        super().__init__(port, host)
        self._clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        # amqtt logs a traceback for each client that leaves without a goodbye.
        for library in ("amqtt", "transitions"):
            logging.getLogger(library).setLevel(logging.CRITICAL)

    def has_subscriber(self, topic: str) -> bool:
        subscriptions = list(self._broker.subscriptions.items())
        return any(held and topic_matches_sub(wanted, topic) for wanted, held in subscriptions)

    async def _open(self) -> int:
        self._broker = _Broker(_CONFIG)
        await self._broker.start()
        self._server = await asyncio.start_server(self._accept, self.host, self.port)
        return int(self._server.sockets[0].getsockname()[1])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = asyncio.create_task(self._broker.stream_connected(reader, writer, "default"))
        self._clients[client] = writer
        client.add_done_callback(self._leave)

    def _leave(self, client: asyncio.Task[None]) -> None:
        self._clients.pop(client).close()
        if not client.cancelled():
            client.exception()  # whatever a client sent, it costs only that connection

    async def _close(self) -> None:
        # amqtt's own shutdown waits for its clients, so end as a killed broker does.
        self._server.close()
        for writer in self._clients.values():
            writer.transport.abort()
