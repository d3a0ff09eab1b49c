"""Folds that keep neighbouring windows apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator

from tocsin_trainer.methods.kernel import Indices, blocks, per_row


class RunSplit(BaseCrossValidator):  # type: ignore[misc]
    """Holds out whole runs (`groups`) of each class in turn. Rows must be in time order.

    A class with one run is held out in stretches of time instead, and the `gap` rows on each side
    of a stretch are not trained on: set it to the number of rows that a window spans. A stretch
    whose class would be left with no row to train on is not held out.
    """

    def __init__(self, n_splits: int = 3, gap: int = 0) -> None:
        self.n_splits = n_splits
        self.gap = gap

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Indices, Indices]]:
        count = np.shape(X)[0]
        classes, runs = blocks(per_row("y", y, count)), per_row("groups", groups, count)
        for fold in range(self.n_splits):
            train, test = np.ones(count, bool), np.zeros(count, bool)
            for rows in classes:
                held, unseen = self._held(runs[rows], fold)
                if len(unseen) < len(rows):
                    test[rows[held]], train[rows[unseen]] = True, False
            yield np.flatnonzero(train), np.flatnonzero(test)

    def _held(self, runs: ArrayLike, fold: int) -> tuple[Indices, Indices]:
        """Of one class's rows, those that this fold tests and those that it may not train on."""
        names, codes = np.unique(runs, return_inverse=True)
        if len(names) > 1:
            held = np.flatnonzero(codes % self.n_splits == fold)
            return held, held
        held = np.array_split(np.arange(len(codes)), self.n_splits)[fold]
        if not len(held):
            return held, held
        return held, np.arange(max(held[0] - self.gap, 0), min(held[-1] + self.gap + 1, len(codes)))
