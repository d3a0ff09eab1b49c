"""Reads Publish responses from their bytes (OPC 10000-6, 5.2).

asyncua builds five objects for each value, which costs more than all the rest of the agent. Here
a numeric scalar is one `struct` call, and anything else goes to asyncua's own decoder.
"""

import struct
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import nodeid_from_binary, struct_from_binary

from tocsin_schemas.times import epoch_ms

Change = tuple[int, Any, int, int]
"""The item's handle, its value, its status code, and its source time (0 or less if it has none)."""

_SCALARS = dict(enumerate("?bBhHiIqQfd", start=1))  # by built-in type, Boolean to Double
_VALUE, _STATUS, _SOURCE_TIME = 0x01, 0x02, 0x04
_SKIPPED = {0x08: 8, 0x10: 2, 0x20: 2}  # the server's time, and each time's picoseconds
_TICKS, _TICKS_TO_1970 = 10_000, 116_444_736_000_000_000
_COUNT = struct.Struct("<i")


class Published(NamedTuple):
    acknowledge: int | None
    """The sequence number to acknowledge; none for a keep-alive."""
    more: bool
    """Whether the rest of this publishing cycle follows in another response."""
    changes: list[Change]


def _layout(mask: int, scalar: str) -> tuple[Any, int, bool]:
    has_status = bool(mask & _STATUS)
    skipped = sum(size for bit, size in _SKIPPED.items() if mask & bit)
    record = struct.Struct(f"<I2x{scalar}{'I' * has_status}q{skipped}x")
    return record.unpack_from, record.size, has_status


_LAYOUTS = {
    bytes((mask, kind)): _layout(mask, scalar)
    for mask in range(0x40)
    if mask & _VALUE and mask & _SOURCE_TIME
    for kind, scalar in _SCALARS.items()
}


def read_published(response: Buffer) -> Published:
    """Raise UaStatusCodeError if the server reports that the request or subscription failed."""
    nodeid_from_binary(response)
    struct_from_binary(ua.ResponseHeader, response).ServiceResult.check()
    response.skip(4)  # the id of our only subscription
    response.skip(4 * _count(response))  # the sequence numbers that it could send again
    more, sequence = struct.unpack("<?I8x", response.read(13))
    notifications = _count(response)
    changes: list[Change] = []
    for _ in range(notifications):
        kind = nodeid_from_binary(response).Identifier
        body = response.read(_count(response)) if response.read(1) != b"\0" else b""
        if kind == ObjectIds.DataChangeNotification_Encoding_DefaultBinary:
            changes += _read_changes(body)
        elif kind == ObjectIds.StatusChangeNotification_Encoding_DefaultBinary:
            ua.StatusCode(ua.UInt32(int.from_bytes(body[:4], "little"))).check()
    return Published(sequence if notifications else None, more, changes)


def _count(data: Buffer) -> int:
    count: int = _COUNT.unpack(data.read(4))[0]
    return max(count, 0)  # -1 stands for no list


def _read_changes(body: bytes) -> list[Change]:
    changes: list[Change] = []
    add, layout_of, at = changes.append, _LAYOUTS.get, 4
    for _ in range(_count(Buffer(body))):
        if layout := layout_of(body[at + 4 : at + 6]):
            unpack, size, has_status = layout
            if has_status:
                handle, value, status, ticks = unpack(body, at)
            else:
                handle, value, ticks = unpack(body, at)
                status = 0
            add((handle, value, status, (ticks - _TICKS_TO_1970) // _TICKS))
            at += size
        else:
            rest = Buffer(body, at)
            add(as_change(struct_from_binary(ua.MonitoredItemNotification, rest)))
            at = rest.cur_pos
    return changes


def as_change(notification: ua.MonitoredItemNotification) -> Change:
    data = notification.Value
    status = data.StatusCode.value if data.StatusCode else 0
    time = epoch_ms(data.SourceTimestamp) if data.SourceTimestamp else 0
    return notification.ClientHandle, data.to_python(), status, time
