"""The samples in a Sparkplug B payload."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from google.protobuf.message import DecodeError

from tocsin_agent.core import quality
from tocsin_agent.sources.mqtt.samples import (
    IS_GOOD,
    LONGEST_NAME,
    Frame,
    Malformed,
    PastLimit,
    number,
    timestamp,
)
from tocsin_schemas import limits
from tocsin_schemas.sparkplug import COMPRESSED, Columns, DataType, Payload

_SIGNED_BITS = {DataType.INT8: 8, DataType.INT16: 16, DataType.INT32: 32, DataType.INT64: 64}
_UNSIGNED_BITS = {DataType.UINT8: 8, DataType.UINT16: 16, DataType.UINT32: 32}
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class Unborn(Malformed):
    """Only a birth that was not heard can say what a metric is."""


def parse(data: bytes, view: Any = Payload) -> Any:
    try:
        payload = view.FromString(data)
        if payload.uuid != COMPRESSED:
            return payload
        data = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(payload.body, limits.MESSAGE_BYTES + 1)
        if len(data) > limits.MESSAGE_BYTES:
            raise PastLimit(f"it unpacks to more than {limits.MESSAGE_BYTES >> 20} MiB")
        return view.FromString(data)
    except (DecodeError, UnicodeDecodeError, zlib.error):
        raise Malformed("it is not a Sparkplug B payload") from None


class Catalogue:
    """What the birth of one node or device declared. Empty if none was heard."""

    def __init__(self, birth: Any = None) -> None:
        self.types: dict[str, int] = {}
        self._aliases: dict[int, str] = {}
        self._last_aliases: list[int] = []
        self._last_names: tuple[str, ...] = ()
        self._latest: dict[str, float] = {}
        self._last: Frame = None, (), ()
        for name, metric in self._named(birth.metrics if birth else ()):
            self.types[name] = metric.datatype
        for metric in birth.metrics if birth else ():
            if metric.HasField("alias") and metric.name and isinstance(metric.name, str):
                self._aliases[metric.alias] = metric.name

    def read(self, data: bytes) -> tuple[Any, list[Frame]]:
        """A data message's envelope and samples."""
        columns = parse(data, Columns)
        if frame := self._uniform(columns):
            return columns, [frame]
        return columns, self.frames(parse(data))

    def remember(self, frames: list[Frame]) -> list[Frame]:
        """A metric is sent only when it changes, and a new model may want it before then."""
        for frame in frames:
            if frame[1] != self._last[1]:  # else it replaces the last frame whole, at no cost
                self.latest()
            self._last = frame
        return frames

    def latest(self) -> dict[str, float]:
        """The value of each metric of the birth."""
        _, names, values = self._last
        self._last = None, (), ()
        for name, value in zip(names, values, strict=True):
            if name in self.types:
                self._latest[name] = value
        return self._latest

    def frames(self, payload: Any, is_birth: bool = False) -> list[Frame]:
        """A birth tells what holds now, however long ago each metric changed."""
        sent = payload.timestamp
        samples = [
            (sent if is_birth and sent else metric.timestamp or sent, name, value)
            for name, metric in self._named(payload.metrics)
            if (value := self._value(name, metric)) is not None
        ]
        frames: list[Frame] = []
        for time, group in groupby(samples, itemgetter(0)):
            _, names, values = zip(*group, strict=True)
            frames.append((timestamp(time or None), names, values))
        return frames

    def _uniform(self, columns: Any) -> Frame | None:
        """The usual message, read in bulk: plain floats of one width, with one time."""
        merged = columns.metrics
        values = merged.double_value[:] or merged.float_value[:]
        names, aliases, times = tuple(merged.name[:]), merged.alias[:], merged.timestamp[:]
        count = len(values)
        if not count or len(names or aliases) != count or len(aliases) not in (0, count):
            return None
        if merged.properties or True in merged.is_null[:] or True in merged.is_historical[:]:
            return None
        if times and not times.count(times[0]) == len(times) == count:
            return None
        if not names and aliases != self._last_aliases:
            if not self._aliases.keys() >= set(aliases):
                return None
            self._last_aliases = aliases
            self._last_names = tuple([self._aliases[alias] for alias in aliases])
        if names and ("" in names or set(map(type, names)) != {str}):
            return None
        time = (times and times[0]) or columns.timestamp
        return timestamp(time or None), names or self._last_names, values

    def _named(self, metrics: Iterable[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Current metrics. The members of a template are named as in `Pump/Speed`."""
        for metric in metrics:
            if metric.is_historical:
                continue
            name = metric.name or (metric.HasField("alias") and self._aliases.get(metric.alias))
            if name is None:
                raise Unborn("it names a metric by an alias from a birth that was not heard")
            if not name or not isinstance(name, str):
                raise Malformed("a metric has no name")
            if not metric.HasField("template_value"):
                yield prefix + name, metric
            elif prefix.count("/") >= limits.MESSAGE_DEPTH or len(prefix + name) > LONGEST_NAME:
                raise PastLimit("its templates are nested too deep")
            elif not metric.template_value.is_definition:
                yield from self._named(metric.template_value.metrics, f"{prefix}{name}/")

    def _value(self, name: str, metric: Any) -> float | None:
        """None for what is no scalar, such as a data set or a file."""
        if metric.is_null or (metric.HasField("properties") and not _is_good(metric.properties)):
            return quality.BAD
        field = metric.WhichOneof("value")
        if field is None:
            return None
        value = getattr(metric, field)
        if field in ("int_value", "long_value"):
            value = _integer(value, metric.datatype or self.types.get(name, 0), field)
        return number(value)


def _is_good(properties: Any) -> bool:
    for key, value in zip(properties.keys, properties.values, strict=False):
        if key == "Quality" and value.WhichOneof("value"):
            return IS_GOOD["opc-da"](value.int_value or value.long_value)
    return True


def _integer(value: int, datatype: Any, field: str) -> int:
    """Signed integers travel in unsigned fields, sign-extended by some nodes and not by others."""
    width = 32 if field == "int_value" else 64
    if bits := _SIGNED_BITS.get(datatype):
        sign = 1 << min(bits, width) - 1
        return (value & sign - 1) - (value & sign)
    if not datatype and value >> width - 1:
        raise Unborn("an integer's sign depends on a birth that was not heard")
    return value & (1 << _UNSIGNED_BITS.get(datatype, 64)) - 1
