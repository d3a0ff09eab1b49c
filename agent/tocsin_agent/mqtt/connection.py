"""One MQTT session, from CONNECT to its end. paho speaks the protocol, and has no thread or socket.

Each attempt has a new client and a clean session, so nothing waits in paho's memory to be sent
later, and whatever is owed to the broker is the caller's to send again.
"""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, NoReturn

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from tocsin_agent.mqtt.backlog import newest_of_each_topic
from tocsin_agent.mqtt.dial import dial, explain, tls_context
from tocsin_agent.mqtt.framing import Message, NotMqtt, Splitter
from tocsin_agent.mqtt.wire import Wire
from tocsin_schemas.connections import Scada, Source
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Health

KEEPALIVE = 10
"""The broker sends the will after one and a half times this many silent seconds."""
PING_SECONDS, UNANSWERED_PINGS = 1.5, 4
ANSWER_SECONDS = 30
_PINGREQ = b"\xc0\x00"
_IN_FLIGHT, _FILTERS_IN_A_PACKET = 64, 100

Receiver = Callable[[list[Message], int], None]
"""Takes a batch of messages, and the time at which they arrived."""


class Will(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


def check_files(config: Scada | Source) -> None:
    """Raise TocsinError if a password or certificate file is unusable."""
    config.password()
    tls_context(config)


@asynccontextmanager
async def connect(
    config: Scada | Source,
    health: Health,
    receive: Receiver = lambda messages, arrival: None,
    *,
    client_id: str = "",
    will: Will | None = None,
    patience: Callable[[], float] = lambda: 0,
) -> AsyncIterator["Connection"]:
    """Leaving without `disconnect` makes the broker send the will.

    `patience` gives the seconds for which what arrives may lie unread.
    """
    connection = Connection(config, health, receive)
    try:
        await connection.open(client_id or f"tocsin{secrets.token_hex(8)}", will, patience)
        yield connection
    finally:
        connection.close()


class _Client(paho.Client):
    """paho on buffers. It finds a socket's methods here, and is its own socket."""

    def __init__(self, client_id: str, version: str, splitter: Splitter, wire: Wire) -> None:
        protocol = paho.MQTTv5 if version == "5" else paho.MQTTv311
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
        )
        self._packets, self._wire = splitter.packets, wire
        self.max_inflight_messages = 0  # `Connection` keeps the count, by the broker's limit

    def _create_socket(self) -> Any:
        return self

    def recv(self, size: int) -> bytes:
        if not self._packets:
            raise BlockingIOError
        data = bytes(self._packets[:size])
        del self._packets[:size]
        return data

    def send(self, data: bytes) -> int:
        self._wire.send(data)
        return len(data)

    def setblocking(self, flag: bool) -> None:
        """Buffers never block."""

    def close(self) -> None:
        """`Connection` closes the real socket."""


class Connection:
    """Once it has failed, every method raises TocsinError with the reason."""

    def __init__(self, config: Scada | Source, health: Health, receive: Receiver) -> None:
        self._config, self._health, self._receive = config, health, receive
        self._loop = asyncio.get_running_loop()
        self._splitter = Splitter(has_properties=config.protocol == "5")
        self._waiting: dict[int | None, asyncio.Future[Any]] = {}
        """Answers that are due, by packet identifier. The CONNACK has none."""
        self._ended: asyncio.Future[Exception] = self._loop.create_future()
        self._wire: Wire | None = None
        self._accepted = False
        self.was_expelled = False
        """Whether the broker ended the connection over a lack of rights."""

    async def open(self, client_id: str, will: Will | None, patience: Callable[[], float]) -> None:
        config, password = self._config, self._config.password()
        try:
            sock = await dial(config)
        except OSError as error:
            raise TocsinError(f"{config.url}: {explain(error)}") from None
        self._wire = Wire(sock, patience, self._handle, self._fail)
        self._watch(self._wire, 0)
        client = self._client = _Client(client_id, config.protocol, self._splitter, self._wire)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = client.on_subscribe = self._on_answer
        if config.username is not None:
            client.username_pw_set(config.username, password)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)
        client.connect(config.url, keepalive=KEEPALIVE)
        self._slots = asyncio.Semaphore(min(await self._answer(None), _IN_FLIGHT))

    async def subscribe(self, filters: Sequence[str], qos: int = 0) -> list[str]:
        """Returns the filters that the broker refused."""
        refused = []
        for start in range(0, len(filters), _FILTERS_IN_A_PACKET):
            some = filters[start : start + _FILTERS_IN_A_PACKET]
            _, packet = self._client.subscribe([(each, qos) for each in some])
            reasons = await self._answer(packet)
            refused += [each for each, why in zip(some, reasons, strict=False) if why.is_failure]
        return refused

    def unsubscribe(self, filters: Sequence[str]) -> None:
        for each in filters:
            self._client.unsubscribe(each)

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> ReasonCode:
        """Send at QoS 1, and return the broker's verdict. MQTT 3.1.1 always says success."""
        async with self._slots:
            sent = self._client.publish(topic, payload, qos=1, retain=retain)
            reason: ReasonCode = await self._answer(sent.mid)
        return reason

    def send(self, topic: str, payload: bytes) -> None:
        """Send at QoS 0. Nothing tells whether it arrived."""
        self._client.publish(topic, payload)

    def disconnect(self) -> None:
        """End the session so that the broker discards the will."""
        self._client.disconnect()

    async def serve(self, *jobs: Coroutine[Any, Any, NoReturn]) -> NoReturn:
        """Run the jobs until the connection or one of them fails."""
        tasks: list[asyncio.Future[Any]] = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait([self._ended, *tasks], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        raise errors[0] if errors else self._ended.result()

    def close(self) -> None:
        self._end("the connection was closed")

    async def _answer(self, packet: int | None) -> Any:
        if not self._ended.done():
            answer = self._waiting[packet] = self._loop.create_future()
            timer = self._loop.call_later(ANSWER_SECONDS, self._fail, TimeoutError())
            try:
                if (result := await answer) is not None:
                    return result
            finally:
                timer.cancel()
                del self._waiting[packet]
        raise self._ended.result()

    def _handle(self, arrival: int, data: bytes, shed: bool) -> None:
        splitter = self._splitter
        messages = splitter.feed(data)
        while splitter.packets and not self._ended.done():
            self._client.loop_read()
        if splitter.replies:
            self._client.send(bytes(splitter.replies))
            splitter.replies.clear()
        count = len(messages) + splitter.oversized
        if count:
            if shed:
                messages = newest_of_each_topic(messages)
            self._health.messages += count
            self._health.refused += count - len(messages)
            splitter.oversized = 0
            self._receive(messages, arrival)

    def _watch(self, wire: Wire, unanswered: int) -> None:
        """Counts pings, not seconds, so that a stall of our own is not taken for the broker's."""
        if self._ended.done():
            return
        unanswered, wire.heard = 0 if wire.heard else unanswered + 1, False
        if unanswered > UNANSWERED_PINGS:
            self._fail(TimeoutError())
            return
        if self._accepted:
            wire.send(_PINGREQ)
        self._loop.call_later(PING_SECONDS, self._watch, wire, unanswered)

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: ReasonCode, offer: Any) -> None:
        if not reason.is_failure:
            self._accepted = True
            self._settle(None, getattr(offer, "ReceiveMaximum", _IN_FLIGHT))
        elif reason == "Unsupported protocol version":
            self._end(f"the broker refuses MQTT {self._config.protocol}: {self._other_protocol()}")
        elif reason in ("Bad user name or password", "Not authorized"):
            self._end(f"the broker refused the login ({reason}): check `username` and its password")
        else:
            self._end(f"the broker refused the connection ({reason})")

    def _on_answer(self, _: Any, __: Any, packet: int, reason: Any, properties: Any) -> None:
        self._settle(packet, reason)

    def _on_disconnect(self, _: Any, __: Any, flags: Any, reason: ReasonCode, extra: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self.was_expelled = reason == "Not authorized"
            self._end(f"the broker ended the connection ({reason})")
        else:
            self._fail(ConnectionResetError())

    def _settle(self, packet: int | None, result: Any) -> None:
        answer = self._waiting.get(packet)
        if answer and not answer.done():
            answer.set_result(result)

    def _fail(self, error: Exception) -> None:
        closed = isinstance(error, ConnectionError | ssl.SSLEOFError | NotMqtt)
        if closed and not self._accepted:
            tls = "`cert_file`" if self._config.uses_tls else "whether the port needs mqtts://"
            self._end(f"the broker hung up: check {tls}, or {self._other_protocol()}")
        elif isinstance(error, NotMqtt):
            self._end("the broker sent something that is not MQTT")
        elif closed:
            self._end("the broker closed the connection")
        else:
            self._end(explain(error) if isinstance(error, OSError) else error)

    def _other_protocol(self) -> str:
        return f'set protocol = "{"3.1.1" if self._config.protocol == "5" else "5"}"'

    def _end(self, why: str | Exception) -> None:
        if self._ended.done():
            return
        error = TocsinError(f"{self._config.url}: {why}") if isinstance(why, str) else why
        self._ended.set_result(error)
        for packet in self._waiting:
            self._settle(packet, None)
        if self._wire:
            self._wire.close()
