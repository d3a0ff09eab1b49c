"""Times are whole epoch milliseconds inside Tocsin, and ISO 8601 in UTC outside it."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = 253_402_214_400_000  # 9999-12-31, the last day that ISO 8601 can spell
_MILLISECOND = timedelta(milliseconds=1)


def iso(time: int) -> str:
    moment = EPOCH + time * _MILLISECOND
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def epoch_ms(moment: datetime) -> int:
    """A moment with no zone is taken as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // _MILLISECOND
