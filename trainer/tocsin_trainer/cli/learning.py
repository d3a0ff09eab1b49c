"""What `tocsin train` and `tocsin adapt` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.cli.options import protect_inputs

if TYPE_CHECKING:
    from tocsin_trainer.training import Outcome

FILE = click.Path(dir_okay=False, path_type=Path)


def learning_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option("--out", type=FILE, required=True, help="The model to write, as M.onnx."),
        click.option(
            "--false-alarms",
            type=click.FloatRange(1e-3, 1e4),
            metavar="PER_WEEK",
            help="The most false alarms a week to allow.  [default: 1, or the model's own]",
        ),
        click.option("--condition", metavar="NAME", help="Take all rows as this one condition."),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**32 - 1),
            metavar="N",
            default=0,
            help="The same data and seed give the same model.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def check_output(out: Path, models: list[Path], inputs: list[Path | None]) -> None:
    from tocsin_trainer.model.memory import sidecar

    if not out.parent.is_dir():
        raise TocsinError(f"{out}: there is no folder {out.parent}; create it first")
    protect_inputs([out, sidecar(out)], [*models, *map(sidecar, models), *inputs])


@contextmanager
def progress() -> Iterator[Callable[[str], object]]:
    """Shows each step: beside a spinner on a terminal, and as a line anywhere else."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("Starting") as status:
            yield lambda step: status.update(Text(step))
    else:
        yield lambda step: click.echo(f"{step} ...", err=True)


def tell(outcome: "Outcome", out: Path) -> None:
    from tocsin_trainer.model.memory import sidecar

    card = outcome.card
    for note in outcome.notes:
        click.echo(note)
    click.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB; tags: {len(card.tags)}, conditions: "
        f"{len(card.conditions)}, faults: {len(card.classes) - 1}). "
        f"Keep {sidecar(out).name} beside it for `tocsin adapt`."
    )
