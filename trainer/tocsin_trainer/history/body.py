"""The bulk of a CSV file, at nearly polars' own speed."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from tocsin_trainer.history.header import Header
from tocsin_trainer.history.numbers import plain_numbers
from tocsin_trainer.history.sheet import Column

_BATCH_CELLS = 2_000_000


def opened(source: Path | bytes) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


@dataclass(frozen=True)
class Body:
    """The rows below the header, read in batches so that their text is never all in memory."""

    source: Path | bytes
    separator: str
    skip: int
    header: Header
    decimal: str | None

    def columns(self) -> list[Column]:
        # Parsing numbers on the spot is quickest, and works up to the first status word.
        batches = []
        with suppress(pl.exceptions.ComputeError):
            for batch in self._batches(pl.Float64, 0):
                batches.append(batch)
            if self.decimal != "comma" or not self._points_in_numbers(batches):
                return self._joined(batches, {})
        if self.decimal == "comma":
            batches.clear()
        offset = sum(map(len, batches))
        numeric = pl.col(str(place) for place, wanted in enumerate(self.header.numeric) if wanted)
        words = []
        for text in self._batches(pl.String, offset):
            batch = text.with_columns(plain_numbers(numeric, self.decimal))
            words += self._words(text, batch, offset)
            batches.append(batch)
            offset += len(batch)
        by_column = pl.concat(words).partition_by("column", as_dict=True) if words else {}
        return self._joined(batches, {key[0]: own for key, own in by_column.items()})

    def _words(self, text: pl.DataFrame, batch: pl.DataFrame, offset: int) -> list[pl.DataFrame]:
        """The `row`, `column` and `word` of the cells that did not become numbers."""
        nulls = zip(text.columns, text.null_count().row(0), batch.null_count().row(0), strict=True)
        columns = [name for name, before, after in nulls if after > before]
        if not columns:
            return []
        count = pl.sum_horizontal(pl.col(columns).is_null())
        lost = batch.select(count).to_series() > text.select(count).to_series()
        cells = text.select(columns).with_row_index("row", offset).filter(lost)
        cells = cells.unpivot(index="row", variable_name="column", value_name="word")
        word = pl.col("word")
        cells = cells.filter(word.is_not_null() & plain_numbers(word, self.decimal).is_null())
        # Stripping also copies the words, so that they do not keep the whole text alive.
        return [cells.with_columns(word.str.strip_chars()).filter(word != "")]

    def _batches(self, numbers: type[pl.DataType], offset: int) -> Iterator[pl.DataFrame]:
        kinds = [numbers if wanted else pl.String for wanted in self.header.numeric]
        frame = pl.scan_csv(
            self.source,
            has_header=False,
            separator=self.separator,
            skip_lines=self.skip,
            schema={str(place): kind for place, kind in enumerate(kinds)},
            decimal_comma=self.decimal == "comma",
            missing_columns="insert",
            glob=False,
        )
        rest = frame.slice(offset) if offset else frame
        return rest.collect_batches(chunk_size=max(1000, _BATCH_CELLS // len(kinds)))

    def _points_in_numbers(self, batches: list[pl.DataFrame]) -> bool:
        """Even among decimal commas, polars would take the point in 1.234 for a decimal point."""
        count = pl.col(pl.String).str.count_matches(".", literal=True).sum()
        in_text = sum(sum(row) for batch in batches for row in batch.select(count).rows())
        with opened(self.source) as file:
            for _ in range(self.skip):
                file.readline()
            blocks = (
                np.frombuffer(each, np.uint8) for each in iter(lambda: file.read(1 << 20), b"")
            )
            return bool(sum(np.count_nonzero(block == ord(".")) for block in blocks) > in_text)

    def _joined(self, batches: list[pl.DataFrame], words: dict[str, pl.DataFrame]) -> list[Column]:
        frame = pl.concat(batches)
        batches.clear()
        columns = []
        for place, name in enumerate(self.header.names):
            cells = frame.drop_in_place(str(place)).rechunk()
            odd = words.get(str(place))
            columns.append(
                Column(name, cells) if odd is None else Column(name, cells, odd.drop("column"))
            )
        return columns
