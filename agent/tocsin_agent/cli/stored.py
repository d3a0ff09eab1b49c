"""`audit` and `export`, which read the state directory whether or not the service runs."""

import contextlib
from pathlib import Path

import click

from tocsin_agent.cli.options import config_option, find_state_dir
from tocsin_agent.commandline import Duration
from tocsin_schemas.errors import TocsinError


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print each whole event, a line each.")
@config_option
def audit(as_json: bool, config_path: Path) -> None:
    """List every model change, refusal, shelf and test."""
    import msgspec

    from tocsin_agent.service.store import audit_log
    from tocsin_schemas.times import iso

    for at, event in audit_log(find_state_dir(config_path)):
        if as_json:
            click.echo(msgspec.json.encode({"at": iso(at), **msgspec.structs.asdict(event)}))
        else:
            click.echo(f"{iso(at)}  {event.unit}  {event.event}  {' '.join(event.detail.split())}")


@click.command()
@click.argument("unit")
@click.option("--out", type=click.Path(path_type=Path), help="The rows.  [default: UNIT.csv]")
@click.option(
    "--labels", type=click.Path(path_type=Path), help="The alarms.  [default: OUT, as .labels.csv]"
)
@click.option("--last", type=Duration(), help="Only this much, up to the newest row.")
@config_option
def export(
    unit: str, out: Path | None, labels: Path | None, last: int | None, config_path: Path
) -> None:
    """Write a unit's recorded rows, and its alarms as draft labels.

    Correct the labels' names and times, then give both files to `tocsin adapt`.
    """
    from tocsin_agent.control import ask
    from tocsin_agent.service.export import export_unit

    state_dir = find_state_dir(config_path)
    out = out or Path(f"{unit}.csv")
    labels = labels or out.with_name(f"{out.stem}.labels.csv")
    if out.suffix.lower() in (".parquet", ".xlsx"):
        raise TocsinError(f"{out}: the gateway writes CSV; give a name that ends in .csv")
    if labels.exists() or labels.resolve() == out.resolve():
        raise TocsinError(f"{labels}: it may hold your corrections; move it, or give --labels")
    with contextlib.suppress(TocsinError):  # a stopped agent has saved everything
        ask(state_dir, "save")
    rows, alarms = export_unit(state_dir, unit, out, labels, last)
    click.echo(f"{out}: {rows:,} rows\n{labels}: {alarms:,} alarms, model-labelled")
    click.echo(f"Correct them, then run: tocsin adapt MODEL {out} --labels {labels} --out NEW.onnx")
