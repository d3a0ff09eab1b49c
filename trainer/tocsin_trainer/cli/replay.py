"""`tocsin replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tocsin_trainer.cli.options import data_options, protect_inputs, read_data

if TYPE_CHECKING:
    from tocsin_trainer.history import ReadOptions

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("model", type=_FILE)
@click.option("--out", type=_FILE, help="Write the state at each row to this CSV or Parquet file.")
@data_options
def replay(model: Path, data: tuple[Path, ...], reading: "ReadOptions", out: Path | None) -> None:
    """Backtest a model on history, and score it where there are labels."""
    from tocsin_agent.models.model import load_model
    from tocsin_schemas.config import Rules
    from tocsin_trainer.history import write_frame
    from tocsin_trainer.replay import replay_history

    protect_inputs([out], [model, *data, reading.labels])
    result = replay_history(model.name, load_model(model), read_data(data, reading), Rules())
    if out:
        write_frame(out, result.states_file())
