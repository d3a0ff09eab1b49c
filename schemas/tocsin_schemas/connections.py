"""The config's `[scada]` and `[sources.NAME]` tables."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0, le=1e9)]


class Connection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


class Scada(Connection, frozen=True, kw_only=True):
    """The broker that SCADA listens to."""

    protocol: Literal["5", "3.1.1"] = "5"


class Source(Connection, frozen=True, kw_only=True):
    """An OPC UA server or an MQTT broker that tags come from."""

    clock: Literal["source", "arrival"] = "source"
    stale_after: Seconds | None = None
    """Silence that makes a unit's tags on this source stale. By default the model tells."""

    format: str = "json"

    security: Literal["encrypt", "sign", "none"] = "encrypt"
    fingerprint: str | None = None
    """SHA-256 of the OPC UA server's certificate."""
    user_cert_file: Path | None = None
    user_key_file: Path | None = None
    sampling: Seconds | None = None
    """How often the OPC UA server samples. By default it follows the models' periods."""

    @property
    def is_opcua(self) -> bool:
        return self.url.startswith("opc.tcp://")
