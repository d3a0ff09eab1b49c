"""Numbers, durations and tables for a terminal."""

from collections.abc import Sequence


def number(value: float, digits: int = 6) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def duration(milliseconds: float) -> str:
    seconds = milliseconds / 1000
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{round(seconds, 1) + 0:.1f} s"  # adding 0 turns -0.0 into 0.0


def printable(text: str) -> str:
    """Names come from the plant, and must not be able to steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """A column with a heading and nothing under it is left out."""
    columns = [list(map(printable, each)) for each in zip(*rows, strict=True) if any(each[1:])]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
