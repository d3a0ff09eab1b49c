"""What every format decodes to, and the rules for values, times and qualities that they share."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import compress, count, pairwise
from operator import ne
from typing import Any

from tocsin_agent.core import quality
from tocsin_schemas import times
from tocsin_schemas.formats import Layout, QualityRule, TimeUnit

Moment = tuple[int | None, tuple[str, ...], Sequence[float]]
"""Samples that share a time, which is None if the message gave none: their names and values."""
Decode = Callable[[bytes], list[Moment]]

OWN_VALUE = "value"
"""The name of the sample on a tag's own topic."""
OWN_NAMES = (OWN_VALUE,)
LONGEST_NAME = 512
UNREADABLE = float("nan")
"""Stands for text that is neither a number nor a status word. It never reaches a unit."""

_STATUS_WORDS = "bad|bad input|comm fail|calc failed|i/o timeout|error|uncertain|null|none|n/a"
_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0} | dict.fromkeys(
    _STATUS_WORDS.split("|"), quality.BAD
)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH_NUMBER = re.compile(r"\d{1,20}(\.\d*)?")
_HEX_CODE = re.compile(r"\(0x([0-9a-fA-F]{1,8})\)$")


class Malformed(Exception):
    """A message is not in its format. The text never repeats the payload."""


class PastLimit(Malformed):
    """A message is too large or too deeply nested."""


def number(value: Any) -> float:
    if value is None:
        return quality.BAD
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (ValueError, TypeError):
        word = value.strip(' \t\r\n"').lower() if isinstance(value, str) else ""
        return _WORDS.get(word, UNREADABLE)


def by_time(
    stamps: Sequence[Any], names: tuple[str, ...], values: Sequence[float], unit: TimeUnit = "ms"
) -> list[Moment]:
    """Cut samples into moments. There is a timestamp for each, or one for all."""
    if not names:
        return []
    if stamps.count(stamps[0]) == len(stamps):
        return [(timestamp(stamps[0], unit), names, values)]
    ends = [*compress(count(1), map(ne, stamps, stamps[1:])), len(stamps)]
    return [
        (timestamp(stamps[start], unit), names[start:end], values[start:end])
        for start, end in pairwise([0, *ends])
    ]


def timestamp(value: Any, unit: TimeUnit = "ms") -> int | None:
    """Epoch milliseconds, from ISO 8601 or a number of units."""
    kind = type(value)
    if kind is int:
        time: int = value * 1000 // _PER_SECOND[unit]
    elif kind is str and len(value) < 64:
        return _spelt_time(value, unit)
    elif value is None:
        return None
    elif kind is float and abs(value) < 1e30:
        time = round(value * 1000 / _PER_SECOND[unit])
    else:
        raise Malformed("a timestamp is neither ISO 8601 nor a number")
    if not 0 <= time <= times.LATEST:
        raise Malformed(f"a timestamp is out of range as `time_unit` {unit}")
    return time


@lru_cache(maxsize=256)  # the tags of one row mostly carry the same text
def _spelt_time(text: str, unit: TimeUnit) -> int | None:
    if _EPOCH_NUMBER.fullmatch(text):
        return timestamp(float(text), unit)
    try:
        return timestamp(times.epoch_ms(datetime.fromisoformat(text.upper())))
    except (ValueError, Malformed):
        raise Malformed("a timestamp is not an ISO 8601 time from 1970 on") from None


def _good_in_opc_da(code: Any) -> bool:
    return type(code) is int and 192 <= code <= 255


def _good_in_opc_ua(code: Any) -> bool:
    if isinstance(code, dict):
        code = code.get("Code", code.get("Symbol", 0))
    if isinstance(code, str):
        spelt = _HEX_CODE.search(code)
        code = int(spelt[1], 16) if spelt else 0 if code.startswith("Good") else None
    return type(code) is int and code >> 30 == 0


IS_GOOD: dict[QualityRule, Callable[[Any], bool]] = {
    "true": lambda code: code in (True, "true"),
    "zero": lambda code: code in (0, "0"),
    "opc-da": _good_in_opc_da,
    "opc-ua": _good_in_opc_ua,
}


def quality_rule(layout: Layout) -> Callable[[Any], bool]:
    good = layout.good or ()
    return IS_GOOD[good] if isinstance(good, str) else good.__contains__
