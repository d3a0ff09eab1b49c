"""What several gateway commands share."""

from pathlib import Path
from typing import Any

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="/etc/tocsin/agent.toml",
    show_default=True,
    help="The agent's config.",
)


def ask_agent(config_path: Path, command: str, **arguments: Any) -> Any:
    from tocsin_agent.control import ask
    from tocsin_schemas.config import load_config

    return ask(load_config(config_path), command, **arguments)
