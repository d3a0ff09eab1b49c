"""A short cut for the commonest message: one number on a tag's own topic."""

from typing import Any

import msgspec

from tocsin_agent.sources.mqtt.samples import OWN_VALUE, Decode, Frame, quality_rule, timestamp
from tocsin_schemas.formats import Layout, TimeUnit

_LONGEST = 200
_NAMES = (OWN_VALUE,)


def with_short_cut(decode: Decode, layout: Layout, unit: TimeUnit) -> Decode:
    """If the layout has only top-level keys, a typed decoder goes first, and `decode` after it."""
    keys = {"value": OWN_VALUE if layout.value == "*" else layout.value}
    for name in ("time", "quality"):
        if path := getattr(layout, name):
            keys[name] = path
    simple = all(isinstance(key, str) and key.isidentifier() for key in keys.values())
    if not simple or layout.name or "time" not in keys or len(set(keys.values())) < len(keys):
        return decode
    fields = [("value", float), ("time", int | str), ("quality", int)][: len(keys)]
    shape = msgspec.defstruct(
        "Single", fields, rename=keys, forbid_unknown_fields=layout.value == "*", gc=False
    )
    typed, is_good = msgspec.json.Decoder(shape).decode, layout.quality and quality_rule(layout)

    def quickly(payload: bytes) -> list[Frame]:
        if len(payload) <= _LONGEST:
            try:
                single: Any = typed(payload)
            except (msgspec.DecodeError, ValueError):
                return decode(payload)
            if not is_good or is_good(single.quality):
                return [(timestamp(single.time, unit), _NAMES, (single.value,))]
        return decode(payload)

    return quickly
