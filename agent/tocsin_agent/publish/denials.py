"""The topics on which the broker will not take messages."""

import logging
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from paho.mqtt.reasoncodes import ReasonCode

from tocsin_agent.mqtt.connection import Connection

log = logging.getLogger(__name__)

_HANG_UPS = 3


class Verdict(Enum):
    TAKEN = auto()
    UNHEARD = auto()
    """Taken, but nobody subscribes."""
    DENIED = auto()


Publish = Callable[[str, bytes, bool], Awaitable[Verdict]]
"""Takes a topic, a payload and whether to retain it."""


class Denials:
    """MQTT 5 gives a reason code. Over 3.1.1 a broker may hang up instead, or say nothing."""

    def __init__(self) -> None:
        self._denied: dict[str, str] = {}
        self._unanswered: dict[str, None] = {}
        self._suspect, self._hang_ups = "", 0

    @property
    def complaint(self) -> str:
        return next(iter(self._denied.values()), "")

    async def publish(
        self, connection: Connection, topic: str, payload: bytes, retain: bool
    ) -> Verdict:
        if topic == self._suspect and self._hang_ups >= _HANG_UPS:
            verdict, why = Verdict.DENIED, "it hangs up each time"
        else:
            self._unanswered[topic] = None
            reason = await connection.publish(topic, payload, retain)
            self._unanswered.pop(topic, None)
            verdict, why = _verdict(reason), str(reason)
        if topic == self._suspect:
            self._suspect = ""
        if verdict is Verdict.DENIED and payload:
            if not self._denied:
                log.warning("scada: %s", describe(topic, why))
            self._denied[topic] = describe(topic, why)
        else:
            self._denied.pop(topic, None)
        return verdict

    def disconnected(self, may_be_denial: bool) -> None:
        """A broker answers in order, so the oldest message without an answer is to blame."""
        topic = next(iter(self._unanswered), "") if may_be_denial else ""
        self._hang_ups = self._hang_ups + 1 if topic == self._suspect else 1
        self._suspect, self._unanswered = topic, {}


def describe(topic: str, why: str) -> str:
    return f"the broker denied {topic} ({why}): let this user write there in the broker's ACL"


def _verdict(reason: ReasonCode) -> Verdict:
    if reason.is_failure:
        return Verdict.DENIED
    return Verdict.UNHEARD if reason == "No matching subscribers" else Verdict.TAKEN
