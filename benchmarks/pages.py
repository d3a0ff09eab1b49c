"""Keeps the tables of a docs page current."""

import re
from pathlib import Path

import click
import polars as pl

DOCS = Path(__file__).resolve().parents[1] / "docs"


def publish(page: Path, name: str, table: pl.DataFrame) -> None:
    """Prints the table, and puts it under the page's `<!-- name -->`. Shares become percentages."""
    rows = [[head[0].upper() + head[1:] for head in table.columns], ["---"] * table.width]
    rows += [[f"{100 * x:.1f}" if isinstance(x, float) else x for x in row] for row in table.rows()]
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    click.echo(f"\n{name}\n{text}")
    before, _, after = re.split(rf"(?<=<!-- {name} -->\n)((?:\|.*\n)*)", page.read_text())
    page.write_text(before + text + after)
