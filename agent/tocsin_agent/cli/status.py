"""`status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tocsin_agent.cli.options import ask_agent, config_option

_SKEW = 30


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
@config_option
def status(as_json: bool, config_path: Path) -> None:
    """Show the running agent's units, models and connections."""
    import msgspec

    found = ask_agent(config_path, "status")
    click.echo(
        msgspec.json.format(msgspec.json.encode(found)) if as_json else "\n".join(_all(found))
    )


def _all(found: dict[str, Any]) -> Iterator[str]:
    yield f"{found['name']}, Tocsin {found['version']}"
    yield _connection("scada", found["scada"]) + f", {found['events_waiting']} events waiting"
    for name, health in found["sources"].items():
        counts = (f"{health[key]} {key}" for key in ("messages", "malformed", "refused"))
        yield ", ".join([_connection(f"source {name}", health), *counts])
    if found["events_dropped"]:
        yield f"the outbox was full: {found['events_dropped']} events dropped"
    if found["storage_error"]:
        yield f"storage: {found['storage_error']}"
    if found["overloaded"]:
        yield f"overloaded: {found['rows_shed']} rows not judged"
    for name, reason in found["failed_units"].items():
        yield f"\n{name}: not running: {reason}"
    for name, unit in found["units"].items():
        state = unit["state"]
        yield f"\n{name}: {state['state']} since {state['since']}"
        yield from (f"  {label:<9} {text}" for label, text in _unit(unit, state) if text)


def _connection(label: str, health: dict[str, Any]) -> str:
    if not health["connected"]:
        return f"{label}: DOWN ({health['error'] or 'connecting'})"
    return f"{label}: connected" + (f" ({health['error']})" if health["error"] else "")


def _unit(unit: dict[str, Any], state: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if state["fault"]:
        yield "fault", f"{state['fault']} ({state['confidence']:.0%}), by {state['top_tags']}"
    yield "hint", state["hint"]
    yield "model", f"{state['model']}, {unit['rows_judged']} of {unit['rows']} rows judged"
    yield "condition", state["condition"]
    yield "incoming", unit["incoming"] and f"{unit['incoming']}, waiting for its rows"
    if shadow := unit["shadow"]:
        yield (
            "shadow",
            f"{shadow['model']} shows {shadow['shadow_fault'] or 'no alarm'}; it agreed on "
            f"{shadow['agreed']} of {shadow['rows']} rows, with {shadow['shadow_alarms']} alarms "
            f"to the live model's {shadow['live_alarms']}",
        )
    yield "degraded", ", ".join(f"{tag} ({why})" for tag, why in unit["degraded"].items())
    yield "drifting", ", ".join(unit["drifting"])
    yield "shelved", ", ".join(f"{fault} until {end}" for fault, end in unit["shelves"].items())
    if abs(skew := unit["clock_skew"] or 0) > _SKEW:
        yield "clock", f"the data is {abs(skew):,.0f} s {'ahead' if skew > 0 else 'behind'}"
