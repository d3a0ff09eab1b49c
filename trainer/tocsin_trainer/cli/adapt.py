"""`tocsin adapt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tocsin_trainer.cli.learning import check_output, learning_options, showing_progress, tell
from tocsin_trainer.cli.options import FILE, data_options, read_data
from tocsin_trainer.methods import ADAPT_METHODS

if TYPE_CHECKING:
    from tocsin_trainer.history import ReadOptions


@click.command()
@click.argument("model", type=FILE)
@learning_options
@click.option(
    "--method",
    type=click.Choice(ADAPT_METHODS, case_sensitive=False),
    help="How faults are named.  [default: the model's own]",
)
@data_options
def adapt(
    model: Path, data: tuple[Path, ...], reading: "ReadOptions", out: Path, **chosen: Any
) -> None:
    """Carry a model to a new condition, and teach it new faults.

    It keeps its conditions and faults. MODEL needs its .memory.npz beside it, unless federated.
    """
    from tocsin_agent.models.model import load_model
    from tocsin_trainer import training
    from tocsin_trainer.model.memory import sidecar

    check_output(out, model, sidecar(model), *data, reading.labels)
    card = load_model(model).card
    history = read_data(data, reading)
    max_gap, classes = reading.max_gap or card.max_gap_ms, [each.name for each in card.classes]
    table = history.grid(card.tags, card.period_ms, max_gap, classes=classes)
    with showing_progress(history.origin, chosen) as settings:
        outcome = training.adapt(model, table, out, settings)
    tell(outcome, out)
