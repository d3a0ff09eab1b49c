"""`python -m benchmarks.breaks` rewrites the tables of docs/paper-machine.md."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
from threadpoolctl import threadpool_limits

from benchmarks.breaks import alarms, plants, windows
from benchmarks.pages import DOCS, Tables, data_option, publish


def breaks(data: Path, folder: Path) -> Tables:
    yield "breaks", alarms.breaks(data, folder)


def federated(data: Path, folder: Path) -> Tables:
    yield "federated alarms", alarms.federation(plants.tennessee_eastman(data, folder), folder)


def machine(data: Path, folder: Path) -> Tables:
    return windows.tables(plants.paper_machine(data, folder))


def eastman(data: Path, folder: Path) -> Tables:
    return windows.tables(plants.tennessee_eastman(data, folder))


_PARTS = {part.__name__: part for part in (breaks, federated, machine, eastman)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@data_option
def main(parts: tuple[str, ...], data: Path) -> None:
    with threadpool_limits(1), TemporaryDirectory() as folder:
        for part in parts or _PARTS:
            for name, table in _PARTS[part](data, Path(folder)):
                publish(DOCS / "paper-machine.md", name, table)


if __name__ == "__main__":
    main()
