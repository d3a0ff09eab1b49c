"""`test-alarm`, `shelve`, `unshelve` and `reload`."""

from pathlib import Path

import click

from tocsin_agent.cli.options import ask_agent, config_option
from tocsin_agent.commandline import Duration

_fault_option = click.option("--fault", default="", metavar="NAME", help="Only this fault.")


@click.command("test-alarm")
@click.argument("unit", required=False)
@click.option(
    "--for",
    "duration",
    type=Duration(),
    default="5s",
    show_default=True,
    help="How long the unit's state shows it.",
)
@config_option
def test_alarm(unit: str | None, duration: int, config_path: Path) -> None:
    """Send SCADA an alarm with the fault TEST.

    UNIT is by default the first in the config. A real alarm is never hidden by the test.
    """
    click.echo(ask_agent(config_path, "test-alarm", name=unit, duration=duration))


@click.command()
@click.argument("unit")
@_fault_option
@click.option(
    "--for", "duration", type=Duration(), default="8h", show_default=True, help="For how long."
)
@click.option("--reason", default="", help="For the event and the audit log.")
@config_option
def shelve(unit: str, fault: str, duration: int, reason: str, config_path: Path) -> None:
    """Hide a unit's alarms from SCADA for a while."""
    arguments = {"name": unit, "fault": fault, "duration": duration, "reason": reason[:500]}
    click.echo(ask_agent(config_path, "shelve", **arguments))


@click.command()
@click.argument("unit")
@_fault_option
@config_option
def unshelve(unit: str, fault: str, config_path: Path) -> None:
    """End a unit's shelves early."""
    click.echo(ask_agent(config_path, "unshelve", name=unit, fault=fault))


@click.command()
@config_option
def reload(config_path: Path) -> None:
    """Read the config again. If it is bad, the old one stays."""
    click.echo(ask_agent(config_path, "reload"))
