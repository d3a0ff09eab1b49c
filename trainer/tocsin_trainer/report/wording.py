"""Figures as people read them, in the terminal and in the report."""

from tocsin_schemas.times import iso

_UNITS = (("d", 86_400, 2), ("h", 3600, 2), ("min", 60, 1), ("s", 1, 0))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    unit, length = next(
        (unit, size) for unit, size, least in _UNITS if abs(seconds) >= least * size
    )
    return f"{figure(seconds / length)} {unit}"


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}%"


def moment(time: int | str) -> str:
    """To the second, in UTC."""
    return (time if isinstance(time, str) else iso(time))[:19].replace("T", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
