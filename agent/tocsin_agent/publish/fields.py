"""A unit's state as ordinary tags, from which a SCADA raises its own alarms."""

import re
from collections.abc import Iterable

from msgspec.structs import asdict

from tocsin_schemas.card import UNKNOWN
from tocsin_schemas.messages import State

Value = bool | int | float | str

_UNSAFE = re.compile(r"[^\w -]")


class Fields:
    """Every field of one unit's state, and `faults/NAME`, true while that is the active alarm.

    A fault that was once listed stays, even if the model changes: a SCADA needs its `false`.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.declare([UNKNOWN])

    def declare(self, faults: Iterable[str]) -> None:
        for fault in faults:
            if fault and fault not in self._names:
                name = f"faults/{_UNSAFE.sub('_', fault)}"
                while name in self._names.values():
                    name += "_"
                self._names[fault] = name

    def of(self, state: State) -> dict[str, Value]:
        self.declare([state.fault])
        flags = {name: state.alarm and state.fault == fault for fault, name in self._names.items()}
        return asdict(state) | {"confidence": float(state.confidence)} | flags


def plain_text(value: Value) -> bytes:
    """Empty text becomes a dash, since an empty payload would delete the retained message."""
    return (str(value).lower() if isinstance(value, bool) else str(value) or "-").encode()
