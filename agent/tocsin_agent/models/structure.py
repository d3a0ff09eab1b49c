"""Looks through an ONNX file before onnxruntime does.

onnxruntime opens the files that external data names, and runs loops without end, so those are
refused first. The `onnx` package is too heavy for a gateway, and only a few of its fields matter.
"""

import hashlib
from collections.abc import Iterator

_DOMAINS = {b"", b"ai.onnx", b"ai.onnx.ml"}
_DEEPEST = 32
_DAMAGED = "this is not a whole ONNX file: it is half-copied, damaged or something else"

# For each message in onnx.proto, the numbers of the fields through which a tensor or a node lies.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_GRAPH, _METADATA, _OPERATOR, _DOMAIN, _EXTERNAL_DATA = 7, 14, 4, 7, 13


def read_metadata(data: bytes) -> dict[str, bytes]:
    """Raises ValueError unless the file is whole, self-contained and of standard operators."""
    model = memoryview(data)
    _inspect("model", model, 0)
    entries = (dict(_fields(entry)) for number, entry in _fields(model) if number == _METADATA)
    return {_text(entry.get(1, b"")): bytes(entry.get(2, b"")) for entry in entries}


def graph_checksum(data: bytes) -> str:
    return hashlib.sha256(dict(_fields(memoryview(data))).get(_GRAPH, b"")).hexdigest()


def _inspect(kind: str, message: memoryview, depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError("its graphs are nested too deeply")
    for number, value in _fields(message):
        if number in _CHILDREN[kind]:
            _inspect(_CHILDREN[kind][number], value, depth + 1)
        elif (kind, number) == ("tensor", _EXTERNAL_DATA):
            raise ValueError("it keeps external data, and a model must be one file")
        elif (kind, number) == ("node", _DOMAIN) and bytes(value) not in _DOMAINS:
            raise ValueError(f"it uses custom operators, of the domain {_text(value)!r}")
        elif (kind, number) == ("node", _OPERATOR) and bytes(value) == b"Loop":
            raise ValueError("it uses the Loop operator, whose running time has no bound")


def _text(value: bytes | memoryview) -> str:
    return str(value[:200], "utf-8", "replace")


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The length-delimited fields of a protobuf message."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire_type = key & 7
        if wire_type == 0:
            _, at = _varint(message, at)
            continue
        length, at = (
            _varint(message, at) if wire_type == 2 else ({1: 8, 5: 4}.get(wire_type, -1), at)
        )
        if length < 0 or at + length > len(message) or key < 8:
            raise ValueError(_DAMAGED)
        if wire_type == 2:
            yield key >> 3, message[at : at + length]
        at += length


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    raise ValueError(_DAMAGED)
