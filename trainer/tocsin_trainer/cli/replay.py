"""`tocsin replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tocsin_agent.commandline import Duration
from tocsin_trainer.cli.options import FILE, data_options, protect_inputs, read_data

if TYPE_CHECKING:
    from tocsin_trainer.history import ReadOptions


@click.command()
@click.argument("model", type=FILE)
@click.option("--out", type=FILE, help="Write MODEL's state at each row, as CSV or Parquet.")
@click.option("--report", type=FILE, help="Write a report, as one HTML file.")
@click.option("--compare", type=FILE, metavar="MODEL", help="Score a second model beside it.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--config", type=FILE, help="Apply a unit's alarm rules from this agent config.")
@click.option("--unit", metavar="NAME", help="That unit, if the config has several.")
@click.option(
    "--early",
    type=Duration(),
    help="How long before a one-row event an alarm is still a hit.  "
    "[default: 5 rows, or the model's --warn-ahead]",
)
@data_options
def replay(
    model: Path,
    data: tuple[Path, ...],
    reading: "ReadOptions",
    out: Path | None,
    report: Path | None,
    compare: Path | None,
    as_json: bool,
    config: Path | None,
    unit: str | None,
    early: int | None,
) -> None:
    """Backtest a model on history, and score it against any labels."""
    import msgspec

    from tocsin_agent.models.model import load_model
    from tocsin_trainer.history import write_frame
    from tocsin_trainer.replay import replay_history, unit_rules
    from tocsin_trainer.scoring import score

    protect_inputs([out, report], [model, compare, config, *data, reading.labels])
    rules = unit_rules(config, unit)
    paths = [model, compare] if compare else [model]
    models = [load_model(path) for path in paths]
    names = [str(path) if compare and model.name == compare.name else path.name for path in paths]
    history = read_data(data, reading)
    replays = [replay_history(*each, history, rules) for each in zip(names, models, strict=True)]
    scores = [score(each, early) for each in replays]
    if out:
        write_frame(out, replays[0].states_file())
    if report:
        from tocsin_trainer.report.page import write_report

        write_report(report, history, replays, scores)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode({"models": scores})))
    else:
        from tocsin_trainer.report.summary import show_scores

        show_scores(scores)
    for path in filter(None, (out, report)):
        click.echo(f"Wrote {path}", err=True)
