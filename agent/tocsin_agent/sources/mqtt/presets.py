"""The text formats. A new gateway's is a preset here, a name in the schemas and a test case."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tocsin_agent.core import quality
from tocsin_agent.sources.mqtt.documents import parse
from tocsin_agent.sources.mqtt.paths import Walker
from tocsin_agent.sources.mqtt.samples import OWN_NAMES, Decode, Malformed, Moment, number
from tocsin_agent.sources.mqtt.short_cuts import with_short_cuts
from tocsin_schemas.connections import Source
from tocsin_schemas.formats import Layout, TimeUnit


class Preset(NamedTuple):
    layouts: list[Layout]
    """The shapes that a message can have. The first that fits is used."""
    unit: TimeUnit = "ms"
    unwrap: Callable[[Any], Any] | None = None
    """Takes a value out of its wrapping."""
    failures: Layout | None = None
    """Where tags that could not be read are listed, apart from the others."""
    chatter: Callable[[dict[str, Any]], bool] = lambda document: False
    """Whether a message without samples is in order."""


def _telegraf(batch: str) -> Layout:
    return Layout(
        value=f"{batch}fields.*",
        time=f"{batch}timestamp",
        quality=(f"{batch}fields.Quality", f"{batch}fields.quality"),
        good="opc-ua",
    )


def _pubsub(message: str) -> Layout:
    field = f"{message}Payload.*"
    return Layout(
        value=field,
        time=(f"{field}.SourceTimestamp", f"{field}.ServerTimestamp", f"{message}Timestamp"),
        quality=(f"{field}.StatusCode", f"{field}.Status", f"{message}Status"),
        good="opc-ua",
    )


def _variant(field: Any) -> Any:
    """A field is bare, a Variant, or a DataValue around either, which may lack its value."""
    while type(field) is dict:
        if "Value" in field or "Body" in field:
            field = field.get("Value", field.get("Body"))
        else:
            return None if field.keys() & {"SourceTimestamp", "ServerTimestamp"} else field
    return field


PRESETS = {
    "json": Preset([Layout(value="*", time="time")]),
    "kepware": Preset(
        [
            Layout(
                value="values.*.v",
                name="values.*.id",
                time=("values.*.t", "timestamp"),
                quality="values.*.q",
                good="true",
            )
        ]
    ),
    "neuron": Preset(
        [
            Layout(value="values.*", time="timestamp"),
            Layout(
                value="tags.*.value",
                name="tags.*.name",
                time="timestamp",
                quality="tags.*.error",
                good="zero",
            ),
        ],
        failures=Layout(value="errors.*", time="timestamp"),
    ),
    "telegraf": Preset([_telegraf(""), _telegraf("metrics.*.")], unit="s"),
    "opcua-pubsub": Preset(
        [_pubsub("Messages.*."), _pubsub("")],
        unwrap=_variant,
        chatter=lambda document: "MessageType" in document,
    ),
    "ignition": Preset(
        [Layout(value="value", time="timestamp", quality="qualityCode", good="opc-da")]
    ),
    "umh": Preset([Layout(value="*", time="timestamp_ms")]),
    "aveva": Preset([Layout(value="d", time="ts", quality="q", good="opc-da")]),
}


def text_decoder(config: Source) -> Decode:
    if config.format == "plain":
        return _plain
    preset = PRESETS[config.format] if isinstance(config.format, str) else Preset([config.format])
    unit = config.time_unit or preset.unit
    walkers = [Walker(layout, unit, preset.unwrap) for layout in preset.layouts]
    failures = preset.failures and Walker(preset.failures, unit, lambda code: quality.BAD)

    def read(document: Any, moments: list[Moment]) -> None:
        if type(document) is not dict:
            raise Malformed('it is not a JSON object; a bare value is format = "plain"')
        fits = False
        for walker in walkers:
            if fits := walker.walk([document], moments):
                break
        if failures:
            fits |= failures.walk([document], moments)
        if not fits and not preset.chatter(document):
            raise Malformed("it has no value where the source's `format` expects one")

    def decode(payload: bytes) -> list[Moment]:
        document, moments = parse(payload), list[Moment]()
        for each in document if type(document) is list and document else (document,):
            read(each, moments)
        return moments

    return with_short_cuts(decode, preset.layouts[0], unit)


def _plain(payload: bytes) -> list[Moment]:
    text = payload.decode("utf-8-sig", "replace").strip(' \t\r\n\0"')
    return [(None, OWN_NAMES, (number(text),))]
