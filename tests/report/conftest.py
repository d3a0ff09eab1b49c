import json

import polars as pl
import pytest
from click.testing import CliRunner

from tests.support.models import toy_model
from tocsin_trainer.cli import main

START = 1_710_000_000
SIGNS = {".": {}, "b": {"flow": 30}, "o": {"level": 30}, "p": {"pressure": 30}, "x": {"flow": None}}
LABELS = {".": "normal", "b": "blockage", "o": "overflow", "n": "new", "u": "unknown", "?": None}


class Bench:
    """Replays a plant drawn as text, a character a minute, with a space where no row was logged.

    The toy model calls `b` a blockage, `o` an overflow and `p` unknown, after two such rows.
    """

    def __init__(self, folder):
        self.folder = folder

    def model(self, name="model.onnx", **card):
        return toy_model(self.folder / name, period=60.0, **card)

    def data(self, plant, labels=None, **columns):
        rows = [
            {"timestamp": START + 60 * minute, "flow": 10, "level": 10}
            | {"pressure": 10 + minute % 2 / 100}
            | SIGNS[sign]
            | ({"label": LABELS[labels[minute]]} if labels else {})
            for minute, sign in enumerate(plant)
            if sign != " "
        ]
        pl.DataFrame(rows).with_columns(**columns).write_csv(self.folder / "data.csv")
        return self.folder / "data.csv"

    def run(self, *words):
        return CliRunner().invoke(main, ["replay", *map(str, words)], catch_exceptions=False)

    def score(self, plant, labels=None, *words, **card):
        printed = self.run(self.model(**card), self.data(plant, labels), "--json", *words).stdout
        return json.loads(printed)["models"][0]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
