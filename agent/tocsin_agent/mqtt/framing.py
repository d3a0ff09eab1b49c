"""Splits a broker's byte stream into packets.

paho spends three system calls and several objects on each message, and reads one of any size. So
PUBLISH packets are read here, in bulk, and all others are left whole for paho.
"""

from tocsin_schemas import limits

Message = tuple[bytes, bytes, int]
"""A topic, a payload, and 1 if the broker had retained it."""

_PUBLISH, _PUBACK = 3, b"\x40\x02"


class NotMqtt(Exception):
    """The stream cannot be followed any further."""


class Splitter:
    def __init__(self, has_properties: bool) -> None:
        self.packets = bytearray()
        """Whole packets other than PUBLISH. The caller empties it."""
        self.replies = bytearray()
        """Acknowledgements for the broker. The caller empties it."""
        self.oversized = 0
        """Messages that were passed over unread. The caller resets it."""
        self._has_properties = has_properties
        self._rest = b""
        self._skip = 0

    def feed(self, data: bytes) -> list[Message]:
        """The messages that these bytes complete."""
        data, start, messages = self._rest + data, self._skip, list[Message]()
        size, usual = len(data), -1 if self._has_properties else _PUBLISH << 4
        while start + 1 < size:
            length, body = data[start + 1], start + 2
            if length > 127:
                length, body = _varint(data, start + 1)
                if body > size:
                    break
                if length > limits.MESSAGE_BYTES:
                    if data[start] >> 4 != _PUBLISH:
                        raise NotMqtt
                    self.oversized += 1
                    start = body + length
                    continue
            end = body + length
            if end > size:
                break
            if data[start] == usual and length > 1:
                payload = body + 2 + (data[body] << 8 | data[body + 1])
                if payload > end:
                    raise NotMqtt
                messages.append((data[body + 2 : payload], data[payload:end], 0))
            elif data[start] >> 4 == _PUBLISH:
                messages.append(self._publish(data[start], data[body:end]))
            else:
                self.packets += data[start:end]
            start = end
        self._rest, self._skip = data[start:], max(0, start - size)
        return messages

    def _publish(self, flags: int, body: bytes) -> Message:
        qos = flags >> 1 & 3
        payload = topic_end = 2 + int.from_bytes(body[:2])
        if qos:
            payload += 2
            self.replies += _PUBACK + body[topic_end:payload]
        if self._has_properties:
            payload = sum(_varint(body, payload))
        if payload > len(body) or qos > 1:  # nothing is subscribed at QoS 2
            raise NotMqtt
        return body[2:topic_end], body[payload:], flags & 1


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """A variable byte integer and where it ends, which is past `data` if it is cut short."""
    number = 0
    for index, byte in enumerate(data[start : start + 4]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, start + index + 1
    if start + 4 <= len(data):
        raise NotMqtt
    return 0, len(data) + 1
