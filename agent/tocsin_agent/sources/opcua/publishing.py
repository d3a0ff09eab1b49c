"""The Publish service, written and read as bytes (OPC 10000-6, 5.2).

asyncua builds dozens of objects for each request and five for each value, which costs more than
all the rest of the agent. Here numeric scalars are read as arrays, and anything else
goes to asyncua's own decoder. This is the only module that touches asyncua's internals.
"""

import asyncio
import struct
import time
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from asyncua import ua
from asyncua.client.ua_client import UASocketProtocol
from asyncua.common.utils import Buffer
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import nodeid_from_binary, nodeid_to_binary, struct_from_binary

from tocsin_agent.sources.opcua.changes import CHANGE, NOT_A_NUMBER, NOT_GOOD, Changes
from tocsin_schemas.times import epoch_ms

_SCALARS = dict(enumerate((f"<{code}" for code in "?bBhHiIqQfd"), start=1))
"""By built-in type, from Boolean to Double."""
_VALUE, _STATUS, _SOURCE_TIME = 0x01, 0x02, 0x04
_SKIPPED = {0x08: 8, 0x10: 2, 0x20: 2}  # the server's time, and each time's picoseconds
_TICKS, _TICKS_TO_1970 = 10_000, 116_444_736_000_000_000
_RUN = 256
_PUBLISH = nodeid_to_binary(ua.PublishRequest().TypeId)
_NO_DIAGNOSTICS = (b"\0\0\0\0\0\0\0\0\0\0\0\0", b"\0\0\0\0\0\xff\xff\xff\xff\0\0\0")
"""How a response's header ends when all is well, with an empty string table or with none."""


class Published(NamedTuple):
    acknowledge: int | None
    """The sequence number to acknowledge; none for a keep-alive."""
    more: bool
    """Whether the rest of this publishing cycle follows in another response."""
    server_time: int
    changes: list[Changes]
    lists: dict[int, list[Any]]
    """By handle, the values that are arrays."""


class Publisher:
    """Sends one subscription's Publish requests over asyncua's secure channel."""

    def __init__(self, channel: UASocketProtocol, subscription: int) -> None:
        self._channel, self._subscription = channel, subscription
        self._opening = _PUBLISH + nodeid_to_binary(channel.authentication_token)

    def request(self, handle: int, acknowledge: int | None) -> bytes:
        now = time.time_ns() // 100 + _TICKS_TO_1970
        header = struct.pack("<qIIiI3x", now, handle, 0, -1, 0)  # no audit entry, no time limit
        if acknowledge is None:
            return self._opening + header + bytes(4)
        return self._opening + header + struct.pack("<iII", 1, self._subscription, acknowledge)

    def send(self, acknowledge: int | None) -> asyncio.Future[Buffer]:
        channel = self._channel
        if channel.transport is None:
            raise ConnectionError("the server closed the connection")
        id = channel._request_id = channel._request_id % (2**32 - 2**16) + 1
        response = channel._callbackmap[id] = asyncio.get_running_loop().create_future()
        request = self.request(id, acknowledge)
        channel.transport.write(channel._connection.message_to_binary(request, request_id=id))
        return response


def read_published(response: Buffer) -> Published:
    """Raise UaStatusCodeError if the server reports that the request or subscription failed."""
    nodeid_from_binary(response)
    if response.copy().read(24)[12:] in _NO_DIAGNOSTICS:
        response.skip(24)
    else:
        struct_from_binary(ua.ResponseHeader, response).ServiceResult.check()
    response.skip(4)  # the id of our only subscription
    response.skip(4 * _count(response))  # the sequence numbers that it could send again
    more, sequence, sent, notifications = struct.unpack("<?Iqi", response.read(17))
    changes, lists = [], dict[int, list[Any]]()
    for _ in range(notifications):
        kind = nodeid_from_binary(response).Identifier
        body = response.read(_count(response)) if response.read(1) != b"\0" else b""
        if kind == ObjectIds.DataChangeNotification_Encoding_DefaultBinary:
            changes.append(_read_changes(body, lists))
        elif kind == ObjectIds.StatusChangeNotification_Encoding_DefaultBinary:
            ua.StatusCode(ua.UInt32(int.from_bytes(body[:4], "little"))).check()
    acknowledge = sequence if notifications > 0 else None
    return Published(acknowledge, more, (sent - _TICKS_TO_1970) // _TICKS, changes, lists)


def as_change(item: ua.MonitoredItemNotification) -> tuple[int, float, int, int]:
    data, value = item.Value, item.Value.to_python()
    status = data.StatusCode.value if data.StatusCode else 0
    stamp = epoch_ms(data.SourceTimestamp) if data.SourceTimestamp else 0
    if isinstance(value, int | float):
        return item.ClientHandle, value, status, stamp
    return item.ClientHandle, 0, status if status & NOT_GOOD else status | NOT_A_NUMBER, stamp


def _count(data: Buffer) -> int:
    return max(int.from_bytes(data.read(4), "little", signed=True), 0)  # -1 stands for no list


@cache
def _record(shape: bytes) -> np.dtype[np.void] | None:
    """The layout of an item that opens with this mask and type, if it is a stamped number."""
    mask, kind = shape
    if mask >= 0x40 or not (mask & _VALUE and mask & _SOURCE_TIME and kind in _SCALARS):
        return None
    fields = [("handle", "<u4"), ("shape", "V2"), ("value", _SCALARS[kind])]
    fields += [("status", "<u4")] if mask & _STATUS else []
    skipped = sum(size for bit, size in _SKIPPED.items() if mask & bit)
    return np.dtype([*fields, ("ticks", "<i8"), ("skipped", f"V{skipped}")])


def _read_changes(body: bytes, lists: dict[int, list[Any]]) -> Changes:
    """Items of one layout are gathered, and read together however the layouts alternate."""
    runs: dict[np.dtype[np.void], tuple[list[int], bytearray]] = {}
    others, count, at = {}, 0, 4
    total = _count(Buffer(body))
    while count < total:
        shape = body[at + 4 : at + 6]
        if len(shape) < 2 or (record := _record(shape)) is None:
            rest = Buffer(body, at)
            item = struct_from_binary(ua.MonitoredItemNotification, rest)
            if isinstance(value := item.Value.to_python(), list):
                lists[item.ClientHandle] = value
            others[count], count, at = as_change(item), count + 1, rest.cur_pos
            continue
        size = record.itemsize
        end = at + size * min(total - count, _RUN)
        # The run lasts while a like mask and type stand where the next item would have them.
        masks, kinds = body[at + 4 : end : size], body[at + 5 : end : size]
        run = min(
            len(masks) - len(masks.lstrip(shape[:1])), len(kinds) - len(kinds.lstrip(shape[1:]))
        )
        places, data = runs.get(record) or runs.setdefault(record, ([], bytearray()))
        places += range(count, count := count + run)
        data += body[at : (at := at + run * size)]
    changes = np.zeros(count, CHANGE)
    for record, (places, data) in runs.items():
        items = np.frombuffer(data, record, len(places))
        own = np.array(places) if len(places) < count else slice(None)
        for field in {"handle", "value", "status"}.intersection(record.names or ()):
            changes[field][own] = items[field]
        changes["time"][own] = items["ticks"] // _TICKS - _TICKS_TO_1970 // _TICKS
    for place, change in others.items():
        changes[place] = change
    return changes
