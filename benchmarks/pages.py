"""What benchmarks share: where their data is, and how their tables reach a docs page."""

import re
from pathlib import Path

import click
import polars as pl

DOCS = Path(__file__).resolve().parents[1] / "docs"

data_option = click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="../shared/data",
    show_default=True,
    help="The folder that holds the data sets.",
)


def publish(page: Path, name: str, table: pl.DataFrame) -> None:
    """Prints the table, and puts it under the page's `<!-- name -->`. Shares become percentages."""
    rows = [[head[0].upper() + head[1:] for head in table.columns], ["---"] * table.width]
    rows += [[f"{100 * x:.1f}" if isinstance(x, float) else x for x in row] for row in table.rows()]
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    click.echo(f"\n{name}\n{text}")
    before, _, after = re.split(rf"(?<=<!-- {name} -->\n)((?:\|.*\n)*)", page.read_text())
    page.write_text(before + text + after)
