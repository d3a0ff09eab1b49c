"""What a source needs to know of a format: how it uses topics, and how to read its payloads."""

from collections.abc import Mapping
from typing import Protocol

from tocsin_agent.sources.mqtt.presets import text_decoder
from tocsin_agent.sources.mqtt.routes import Destination, Directory
from tocsin_agent.sources.mqtt.samples import OWN_VALUE, Decode
from tocsin_agent.sources.mqtt.topics import split_address
from tocsin_schemas.connections import Source
from tocsin_schemas.errors import TocsinError


class Dialect(Protocol):
    everything: str
    """The filter that hears all of this format."""

    def locate(self, address: str) -> tuple[str, str]:
        """A filter for channels, and a sample's name. Raises TocsinError."""

    def filters(self, channel: str) -> list[str]:
        """What to subscribe to for a filter of channels."""

    def open(self, topic: str) -> tuple[Decode, Destination] | None:
        """How to read a topic and for whom, or None if it is of no use."""

    def subscribed(self, channel: str) -> None:
        """Tags on these channels have just been subscribed to."""

    def latest(self, channel: str) -> Mapping[str, float]:
        """The values that are known to hold now, by name."""


class TextDialect:
    everything = "#"

    def __init__(self, config: Source, directory: Directory) -> None:
        self._format, self._decode, self._directory = config.format, text_decoder(config), directory

    def locate(self, address: str) -> tuple[str, str]:
        channel, name = split_address(address)
        if name and self._format == "plain":
            raise TocsinError(f'address {address!r}: format = "plain" has no #field')
        if not name and self._format in ("kepware", "neuron", "opcua-pubsub"):
            raise TocsinError(f"address {address!r}: {self._format} needs topic#name")
        return channel, name or OWN_VALUE

    def filters(self, channel: str) -> list[str]:
        return [channel]

    def open(self, topic: str) -> tuple[Decode, Destination] | None:
        if self._format == "ignition" and topic.endswith(".props"):
            return None
        destination = self._directory(topic)
        return (self._decode, destination) if destination else None

    def subscribed(self, channel: str) -> None:
        """Only the broker's retained messages can fill the wait."""

    def latest(self, channel: str) -> Mapping[str, float]:
        return {}
