"""A unit's state as ordinary tags, from which a SCADA raises its own alarms."""

import re
from collections.abc import Sequence

from msgspec.structs import asdict

from tocsin_schemas.messages import State

Value = bool | int | float | str

_UNSAFE = re.compile(r"[^\w -]")


def unit_fields(state: State, faults: Sequence[str]) -> dict[str, Value]:
    """Every field of the state, and `faults/NAME`, true while that fault is the active alarm."""
    fields: dict[str, Value] = asdict(state) | {"confidence": float(state.confidence)}
    # An alarm can outlive the model that knew its fault.
    for fault in dict.fromkeys(filter(None, ("unknown", *faults, state.fault))):
        name = f"faults/{_UNSAFE.sub('_', fault)}"
        while name in fields:
            name += "_"
        fields[name] = state.alarm and state.fault == fault
    return fields


def plain_text(value: Value) -> bytes:
    """Empty text becomes a dash, since an empty payload would delete the retained message."""
    return (str(value).lower() if isinstance(value, bool) else str(value) or "-").encode()
