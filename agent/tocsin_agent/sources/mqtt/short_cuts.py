"""Typed decoders for the commonest messages. Whatever they do not fit goes to the general one."""

from typing import Any

import msgspec

from tocsin_agent.sources.mqtt.samples import (
    OWN_NAMES,
    OWN_VALUE,
    Decode,
    Moment,
    quality_rule,
    timestamp,
)
from tocsin_schemas.formats import Layout, TimeUnit

_LONGEST_SINGLE = 200
_decode_flat = msgspec.json.Decoder(dict[str, float | int | bool | str]).decode


def with_short_cuts(decode: Decode, layout: Layout, unit: TimeUnit) -> Decode:
    """There are none unless the layout has only top-level keys."""
    keys: dict[str, Any] = {"value": OWN_VALUE if layout.value == "*" else layout.value}
    for name in ("time", "quality"):
        if path := getattr(layout, name):
            keys[name] = path
    simple = all(isinstance(key, str) and key.isidentifier() for key in keys.values())
    if not simple or layout.name or "time" not in keys or len(set(keys.values())) < len(keys):
        return decode
    if layout.value == "*" and not layout.quality:
        decode = _flat_first(decode, keys["time"], unit)
    return _single_first(decode, layout, keys, unit)


def _single_first(decode: Decode, layout: Layout, keys: dict[str, str], unit: TimeUnit) -> Decode:
    """One number on a tag's own topic."""
    fields = [("value", float), ("time", int | str), ("quality", int)][: len(keys)]
    shape = msgspec.defstruct(
        "Single", fields, rename=keys, forbid_unknown_fields=layout.value == "*", gc=False
    )
    typed, is_good = msgspec.json.Decoder(shape).decode, layout.quality and quality_rule(layout)

    def quickly(payload: bytes) -> list[Moment]:
        if len(payload) <= _LONGEST_SINGLE:
            try:
                single: Any = typed(payload)
            except (msgspec.DecodeError, ValueError):
                return decode(payload)
            if not is_good or is_good(single.quality):
                return [(timestamp(single.time, unit), OWN_NAMES, (single.value,))]
        return decode(payload)

    return quickly


def _flat_first(decode: Decode, time: str, unit: TimeUnit) -> Decode:
    """An object of numbers, with their time among them."""

    def quickly(payload: bytes) -> list[Moment]:
        try:
            fields = _decode_flat(payload)
            stamp = fields.pop(time, None)
            values = list(map(float, fields.values()))
        except (msgspec.DecodeError, ValueError, OverflowError):
            return decode(payload)
        return [(timestamp(stamp, unit), tuple(fields), values)] if values else decode(payload)

    return quickly
