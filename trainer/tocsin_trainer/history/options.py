"""What a user may say about their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None means that the files themselves must tell. Durations are in milliseconds."""

    labels: Path | None = None
    label_column: str | None = None
    time_column: str | None = None
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    period: int | None = None
    max_gap: int | None = None
    tags: tuple[str, ...] = ()
    """Names or patterns of the tags to keep; all of them if empty."""
    ignore: tuple[str, ...] = ()
