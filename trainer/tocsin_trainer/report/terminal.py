"""Tables and paragraphs for a terminal."""

from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """Plain columns that are never wrapped or cut, so that every name can be searched for."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    click.echo()
    for line in lines:
        cells = (
            cell + " " * gap if side == "<" else " " * gap + cell
            for cell, width, side in zip(line, widths, align, strict=True)
            for gap in [width - cell_len(cell)]
        )
        click.secho("  ".join(cells).rstrip(), bold=line is header or None)


def show_paragraph(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        click.echo(f"\n{text}")
