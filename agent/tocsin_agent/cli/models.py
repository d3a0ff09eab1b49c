"""`deploy`, `promote` and `rollback`."""

from pathlib import Path

import click

from tocsin_agent.cli.options import ask_agent, config_option
from tocsin_schemas.errors import TocsinError


@click.command()
@click.argument("unit")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--shadow", is_flag=True, help="Run it beside the live model, raising no alarms.")
@config_option
def deploy(unit: str, model: Path, shadow: bool, config_path: Path) -> None:
    """Check a model, and switch a unit to it between two rows."""
    from tocsin_agent.models.files import read_model_file

    try:
        data = read_model_file(model)
    except TocsinError as error:
        ask_agent(config_path, "refuse", name=unit, reason=str(error))
        raise
    origin = click.format_filename(model)
    click.echo(ask_agent(config_path, "deploy", name=unit, data=data, origin=origin, shadow=shadow))


@click.command()
@click.argument("unit")
@config_option
def promote(unit: str, config_path: Path) -> None:
    """Make a unit's shadow model the live one."""
    click.echo(ask_agent(config_path, "promote", name=unit))


@click.command()
@click.argument("unit")
@click.option("--shadow", is_flag=True, help="Stop the shadow model instead.")
@config_option
def rollback(unit: str, shadow: bool, config_path: Path) -> None:
    """Go back to a unit's model before."""
    click.echo(ask_agent(config_path, "rollback", name=unit, shadow=shadow))
