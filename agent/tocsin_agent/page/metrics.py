"""The gateway's figures, for Prometheus."""

from collections.abc import Iterator
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tocsin_schemas.messages import UnitState

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

_GAUGE, _COUNTER = GaugeMetricFamily, CounterMetricFamily
_GATEWAY = (
    (_GAUGE, "events_waiting", "Events in the outbox"),
    (_COUNTER, "events_dropped", "Events that a full outbox dropped"),
    (_GAUGE, "overloaded", "Whether rows are being shed"),
)
_SOURCE = (
    (_GAUGE, "connected", "Whether the source is connected"),
    (_COUNTER, "messages", "Messages received"),
    (_COUNTER, "malformed", "Messages that could not be read"),
    (_COUNTER, "refused", "Messages past a limit"),
    (_COUNTER, "reconnects", "Attempts to connect again"),
)
_UNIT = (
    (_COUNTER, "rows", "Rows closed"),
    (_COUNTER, "rows_judged", "Rows that the model judged"),
    (_COUNTER, "rows_shed", "Rows passed over in overload"),
)


def metrics(view: dict[str, Any]) -> bytes:
    return generate_latest(_Figures(view)) + generate_latest(REGISTRY)


class _Figures(Collector):
    def __init__(self, view: dict[str, Any]) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        view = self._view
        for kind, key, words in _GATEWAY:
            yield kind(f"tocsin_{key}", words, view[key])
        yield _GAUGE(
            "tocsin_scada_connected", "Whether SCADA's broker is", view["scada"]["connected"]
        )
        yield _GAUGE("tocsin_storage_failed", "Whether the disk fails", bool(view["storage_error"]))
        for label, table in (("source", _SOURCE), ("unit", _UNIT)):
            for kind, key, words in table:
                family = kind(f"tocsin_{label}_{key}", words, labels=[label])
                for name, figures in view[f"{label}s"].items():
                    family.add_metric([name], figures[key])
                yield family
        states = _GAUGE("tocsin_unit_state", "1 for the unit's state", labels=["unit", "state"])
        alarms = _GAUGE("tocsin_unit_alarm", "Whether an alarm is on", labels=["unit"])
        degraded = _GAUGE("tocsin_unit_degraded_tags", "Missing, bad or frozen", labels=["unit"])
        for name, unit in view["units"].items():
            for state in get_args(UnitState):
                states.add_metric([name, state], unit["state"]["state"] == state)
            alarms.add_metric([name], unit["state"]["alarm"])
            degraded.add_metric([name], len(unit["degraded"]))
        for name in view["failed_units"]:
            states.add_metric([name, "no_data"], 1)
        yield from (states, alarms, degraded)
