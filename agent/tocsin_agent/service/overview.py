"""All that `status` and the status page show."""

from dataclasses import asdict
from typing import Any

import msgspec

from tocsin_agent.clocks import wall_time
from tocsin_agent.core.clock import NEVER
from tocsin_agent.core.unit import Unit
from tocsin_agent.service.gateway import Gateway
from tocsin_schemas.times import iso


def overview(gateway: Gateway) -> dict[str, Any]:
    now, wall = gateway.clock.now(), wall_time()
    whole = {
        "name": gateway.config.name,
        **msgspec.structs.asdict(gateway.status()),
        "scada": gateway.scada_health,
        "model_seconds": gateway.library.spent(),
        "page": gateway.page_url,
        "units": {name: _unit(unit, now, wall) for name, unit in gateway.units.items()},
        "failed_units": gateway.broken,
    }
    plain: dict[str, Any] = msgspec.to_builtins(whole)
    return plain


def _unit(unit: Unit, now: int, wall: int) -> dict[str, Any]:
    live, clock = unit.live, unit.live.grid.clock
    shelves = unit.annunciator.memory.shelves
    return {
        "state": unit.describe(),
        "rows": live.rows,
        "rows_judged": live.judged,
        "rows_shed": live.shed,
        "period": live.card.period,
        "degraded": unit.degraded(),
        "drifting": live.health.drifting,
        "clock_skew": None if clock.newest == NEVER else (clock.time(now) - wall) / 1000,
        "shelves": {fault or "*": iso(until) for fault, until in shelves.items()},
        "incoming": unit.incoming and unit.incoming.model.id,
        "shadow": unit.shadow and {"model": unit.shadow.model.id, **asdict(unit.comparison)},
    }
