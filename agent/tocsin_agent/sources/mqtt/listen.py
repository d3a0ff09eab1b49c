"""What can be heard on a broker, for commissioning."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tocsin_agent.mqtt.connection import connect
from tocsin_agent.sources.mqtt.intake import Intake
from tocsin_agent.sources.mqtt.samples import LONGEST_NAME, OWN_VALUE, UNREADABLE, Moment
from tocsin_agent.sources.mqtt.topics import check_filter
from tocsin_schemas.connections import Source
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Health
from tocsin_schemas.sparkplug import REBIRTH, SESSION

MOST_ADDRESSES = 100_000


class Heard(NamedTuple):
    value: float
    time: int | None
    """The source's timestamp, if it gave one."""
    retained: bool


async def listen(
    config: Source, seconds: float, filters: Sequence[str] = (), health: Health | None = None
) -> dict[str, Heard]:
    """The latest number at each address. `health` counts the messages in another format.

    Without `filters` it uses the source's `subscribe`, or else hears everything.
    """
    heard: dict[str, Heard] = {}
    health = health or Health()
    intake = Intake(config.url, config, health, partial(_Notebook, heard, config))
    filters = filters or config.subscribe or [intake.dialect.everything]
    for each in filters:
        check_filter(each)
    async with connect(config, health, intake.receive) as connection:
        intake.connection = connection
        if len(refused := await connection.subscribe(filters)) == len(filters):
            raise TocsinError(
                f"{config.url}: the broker refused the subscription to {refused[0]!r}: "
                "name topics that this user may read"
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await connection.serve()
        connection.disconnect()
    return dict(sorted(heard.items()))


class _Notebook:
    """Takes the place of the units, for one channel."""

    def __init__(self, heard: dict[str, Heard], config: Source, channel: str) -> None:
        self._heard, self._channel = heard, channel
        self._is_sparkplug = config.format == "sparkplug"

    def deliver(self, moments: list[Moment], arrival: int, retained: int) -> None:
        for time, names, values in moments:
            for name, value in zip(names, values, strict=True):
                own = name == OWN_VALUE and not self._is_sparkplug
                address = self._channel if own else f"{self._channel}#{name}"
                room = len(self._heard) < MOST_ADDRESSES and len(address) <= 2 * LONGEST_NAME
                plumbing = self._is_sparkplug and name in (SESSION, REBIRTH)
                if value is not UNREADABLE and not plumbing and (room or address in self._heard):
                    self._heard[address] = Heard(value, time, bool(retained))

    def lose(self, marker: float, spared: Iterable[str] = ()) -> None:
        """An address that was heard is worth listing, even after its node has died."""
