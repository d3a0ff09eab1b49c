"""Where a table starts, and what its columns are called, among titles, units and export details."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin_trainer.history import vocabulary
from tocsin_trainer.history.dates import are_times
from tocsin_trainer.history.sheet import NotHistoryError, clean, key

HEAD_ROWS = 1000
_NUMBER = r"^[-+−(]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)]?$"
_TAG_DETAIL = re.compile(r"#?(tag|tagname|point|signal|name):?")


class Header(NamedTuple):
    names: list[str]
    """Empty for a column that has none."""
    start: int
    """The first row of data."""
    numeric: list[bool]
    """Whether each column seems to hold numbers."""
    extra: int
    """How many rows above the data hold something besides one row of names."""
    width: int
    """How many cells the rows of names have."""


def find_header(rows: list[list[str]], origin: str) -> Header:
    """`rows` are the first of a file, and at least one of them has a cell."""
    width = max(map(len, rows))
    cells = pl.Series([cell for row in rows for cell in (*row, *[""] * (width - len(row)))])
    cells = cells.str.strip_chars()
    filled = (cells != "").to_numpy().reshape(-1, width)
    number = cells.str.contains(_NUMBER).to_numpy().reshape(-1, width)
    time = np.zeros_like(filled)
    unsure = filled & cells.cast(pl.Float64, strict=False).is_null().to_numpy().reshape(-1, width)
    time[unsure] = are_times(cells.filter(unsure.ravel()))
    number = number & ~time
    if _is_transposed(filled, number, time):
        raise NotHistoryError(
            f"{origin}: the times run along a row, so the table is transposed; "
            "save it with a row for each time and a column for each tag"
        )
    # A mistyped date must not make the first row of data pass for a title.
    timelike = time | cells.str.contains(r"^\d+[-/.:]\d+[-/.:]\d").to_numpy().reshape(-1, width)
    start = _first_data_row(filled, number, timelike & time.any(axis=0))
    used = filled[start:].any(axis=0)
    values = used & ~time[start:].any(axis=0)
    above = [
        [clean(cell) for cell in row] + [""] * (width - len(row))
        for row, times in zip(rows[:start], time, strict=False)
        if not times.any() and not _is_annotation(row)
    ]
    names = _names(above, np.flatnonzero(values).tolist(), np.flatnonzero(used).tolist())
    numeric = values & (2 * number[start:].sum(axis=0) >= filled[start:].sum(axis=0)) | ~used
    extra = max(0, int(filled[:start].any(axis=1).sum()) - 1)
    named = max(map(len, rows[:start]), default=width)
    return Header(names or [""] * width, start, numeric.tolist(), extra, named)


def _is_transposed(filled: np.ndarray, number: np.ndarray, time: np.ndarray) -> bool:
    """Whether times stand where the names of columns of numbers should."""
    row = int(time.sum(axis=1).argmax())
    filled, number, time = (each[:, time[row]] for each in (filled, number, time))
    named = (filled & ~number & ~time).all(axis=1)[
        : row + 1 + int(number[row:].any(axis=1).argmax())
    ]
    below = 2 * number[row + 1 :].sum() > filled[row + 1 :].sum()
    return bool(time.shape[1] > 1 and below and not time[row + 1 :].any() and not named.any())


def _is_annotation(row: list[str]) -> bool:
    return row[:1] in (["#group"], ["#datatype"], ["#default"]) or "Number of Values:" in row


def _first_data_row(filled: np.ndarray, number: np.ndarray, time: np.ndarray) -> int:
    """Data start at the first time, or else number, below the fullest row of words."""
    timed = time.sum(axis=0).max() > 0.5 * number.sum(axis=0).max()
    kind = time if timed else number
    column = kind.sum(axis=0).argmax()
    data = np.flatnonzero(kind[:, column])
    if not len(data):
        return 1 + int(filled.sum(axis=1).argmax())
    words = ~time.any(axis=1) & ~kind[:, column]
    fullness = (filled.sum(axis=1) * words)[: data[len(data) // 2]]
    header = fullness.argmax() if fullness.any() else -1
    start = int(data[data > header][0])
    # The column that was looked at may itself begin with empty cells or status words.
    alike = kind[start:].any(axis=0)
    while start - 1 > header and (kind[start - 1] & alike).any():
        start -= 1
    return start


def _names(above: list[list[str]], values: list[int], used: list[int]) -> list[str]:
    def merit(row: list[str]) -> tuple[int, bool, int]:
        keys = {key(row[column]) for column in values} - {""}
        telling = sum(not vocabulary.UNIT.fullmatch(each) for each in keys)
        known = any(
            pattern.fullmatch(key(row[column]))
            for column in used
            for pattern in (vocabulary.TIME, vocabulary.START)
        )
        # Columns may really be called A, V and rpm: beside `Time`, only two such are doubted.
        return telling + 2 * (known and telling > 0), known, len(keys)

    def fullness(row: list[str]) -> int:
        return sum(bool(row[column]) for column in values or used)

    def covers(row: list[str]) -> bool:
        return fullness(row) >= 0.75 * fullest

    if not any(map(any, above)):
        return []
    fullest = max(map(fullness, above))
    best = max(above, key=lambda row: (covers(row), merit(row)))
    place = above.index(best)
    names = list(best)
    for row in above[place + 1 :]:
        names = [name or below for name, below in zip(names, row, strict=True)]
    return _qualified(names, [row for row in above[:place] if any(row)], values)


def _qualified(names: list[str], above: list[list[str]], values: list[int]) -> list[str]:
    """Names that repeat, or say only `Value`, take their group's or their tag's from above."""
    counts = Counter(names[column] for column in values)
    vague = [column for column in values if names[column] and counts[names[column]] > 1]
    details = [row for row in above if _TAG_DETAIL.fullmatch(key(row[0])) and any(row[1:])]
    plain = [column for column in values if vocabulary.VALUE.fullmatch(key(names[column]))]
    if details and len(plain) == 1 and not vague:
        names[plain[0]] = next(filter(None, details[0][1:]))
    for row in [*details, *reversed(above)] if vague else ():
        groups = pl.Series(row).replace("", None).forward_fill().fill_null("").to_list()
        if len({(groups[column], names[column]) for column in vague}) == len(vague):
            for column in vague:
                own = "" if column in plain else names[column]
                names[column] = f"{groups[column]} {own}".strip()
            break
    return names
