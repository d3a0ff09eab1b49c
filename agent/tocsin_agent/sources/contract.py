"""What a source is, and what it delivers to. Times are epoch milliseconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from tocsin_schemas.messages import Health


class Sink(Protocol):
    """A unit, as its sources see it. Values are floats; `quality.BAD` marks a bad one."""

    def put(self, tag: str, time: int, value: float) -> None:
        """Take one sample. A source gives the arrival time where it has no other."""

    def put_many(self, tags: Sequence[str], time: int, values: Sequence[float]) -> None:
        """Take samples that share a time, at far less cost for each."""

    def recall(self, tag: str, age: int | None, value: float) -> None:
        """Offer a value from before the subscription, such as a retained one."""

    def lose(self, tag: str, marker: float) -> None:
        """The tag has no value from now until its next sample; `marker` is from `quality`."""


class Binding(NamedTuple):
    address: str
    tag: str
    sink: Sink
    period: int


@dataclass(frozen=True)
class Outlet:
    """How a source reaches whatever runs it."""

    flush: Callable[[], None]
    """Call after each batch of samples, never within one: rows close and are judged here."""
    connected: Callable[[], None]
    """Call once a connection's subscriptions stand."""
    state_dir: Path
    health: Health = field(default_factory=Health)
    leeway: Callable[[], float] = float
    """Seconds for which samples may now lie unread without delaying any alarm."""


class Source(Protocol):
    vouches: bool
    """Whether a live connection proves that silent tags are unchanged."""

    def check(self, address: str) -> None:
        """Raise TocsinError if this cannot be an address. Needs no connection."""

    def bind(self, bindings: Sequence[Binding]) -> None:
        """Replace what is subscribed, connected or not. Tags that stay miss no sample."""

    async def run(self) -> None:
        """Connect once and deliver until that fails, then raise TocsinError or OSError."""
