"""All that passes between the coordinator and a site. No message has a place for a row."""

from typing import Annotated, TypeVar

import msgspec
from flwr.app import ConfigRecord, Message, RecordDict
from msgspec import Meta, Struct

from tocsin_trainer.neural.network import Weights, initial_weights

DESCRIBE, TRAIN, SUMMARISE, FAREWELL = (
    "query.describe",
    "train",
    "query.summarise",
    "query.farewell",
)

Letter = TypeVar("Letter", bound=Struct)


class Description(Struct, frozen=True):
    """A site's answer to `DESCRIBE`."""

    release: str
    """Features may differ between releases of Tocsin."""
    tags: tuple[str, ...]
    period: int
    faults: tuple[str, ...]


class Plan(Struct, frozen=True):
    """What all sites must agree on."""

    tags: tuple[str, ...]
    classes: tuple[str, ...]
    network: str
    compression: float
    proximal_mu: float
    seed: int

    def first_weights(self) -> Weights:
        return initial_weights(self.network, len(self.tags), len(self.classes), self.seed)


class Order(Struct, frozen=True):
    """Brings a site up to date, before it trains or summarises."""

    round: int
    rates: tuple[float, ...]
    """A learning rate for each local epoch."""
    change: bytes
    """Packed: what the shared weights gained in the last round."""
    plan: Plan | None = None
    """For a site that took no part in the last round. `change` then counts from the first
    weights, and is not compressed."""


class Update(Struct, frozen=True):
    """A site's answer to `TRAIN`."""

    change: bytes
    examples: Annotated[int, Meta(ge=1)]
    loss: float


class Farewell(Struct, frozen=True):
    model: bytes = b""
    refusal: str = ""


def sealed(letter: Struct) -> RecordDict:
    return RecordDict({"letter": ConfigRecord({"bytes": msgspec.msgpack.encode(letter)})})


def opened(message: Message, kind: type[Letter]) -> Letter:
    data = message.content.config_records["letter"]["bytes"]
    assert isinstance(data, bytes)
    return msgspec.msgpack.decode(data, type=kind)


def size(message: Message) -> int:
    """The bytes of a message's content."""
    return sum(record.count_bytes() for record in message.content.values())
