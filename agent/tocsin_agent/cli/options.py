"""Options that several gateway commands take."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="/etc/tocsin/agent.toml",
    show_default=True,
    help="The agent's config.",
)
