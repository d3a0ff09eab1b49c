"""An MQTT 3.1.1 broker inside this process, for trials. A plant needs a real one."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future
from typing import Any, Self

from amqtt.broker import Broker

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


class EmbeddedBroker:
    """Runs on a thread of its own. Port 0 picks a free one, which it keeps across restarts."""

    protocol = "3.1.1"

    def __init__(self, port: int = 0, host: str = "127.0.0.1") -> None:
        self.host, self.port = host, port
        self._running: tuple[threading.Thread, Future[None]] | None = None
        # amqtt logs a traceback for each client that leaves without a goodbye.
        for library in ("amqtt", "transitions"):
            logging.getLogger(library).setLevel(logging.CRITICAL)

    @property
    def url(self) -> str:
        return f"mqtt://{self.host}:{self.port}"

    def start(self) -> None:
        listener = socket.create_server((self.host, self.port))
        self.port = listener.getsockname()[1]
        stop: Future[None] = Future()
        thread = threading.Thread(target=asyncio.run, args=[_serve(listener, stop)], daemon=True)
        self._running = thread, stop
        thread.start()

    def stop(self) -> None:
        """Drop every connection, and forget all sessions and retained messages."""
        if self._running:
            (thread, stop), self._running = self._running, None
            stop.set_result(None)
            thread.join()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


async def _serve(listener: socket.socket, stop: Future[None]) -> None:
    broker = _Broker(_CONFIG)
    await broker.start()
    clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    def leave(client: asyncio.Task[None]) -> None:
        clients.pop(client).close()
        if not client.cancelled():
            client.exception()  # whatever a client sent, it costs only that connection

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = asyncio.create_task(broker.stream_connected(reader, writer, "default"))
        clients[client] = writer
        client.add_done_callback(leave)

    server = await asyncio.start_server(accept, sock=listener)
    await asyncio.wrap_future(stop)
    server.close()
    # amqtt's own shutdown waits for its clients, so end as a killed broker does.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    for writer in clients.values():
        writer.transport.abort()
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.1)
