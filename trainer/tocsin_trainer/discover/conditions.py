"""Split history by the levels of chosen tags, and merge the parts that are alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fclusterdata

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.discover.events import NO_CONDITION, quiet_rows
from tocsin_trainer.discover.levels import (
    MIN_STAY,
    SAMPLE,
    Values,
    cuts,
    middle_and_spread,
    quantiles,
    steadied,
)
from tocsin_trainer.history import Table
from tocsin_trainer.methods.kernel import Indices, blocks

MAX_SETTINGS = 200
_EXPLAINED = 0.15  # of the other tags' variance, for a tag to be chosen unasked
_SHARE = 0.1  # of the rows, for a level to count in that choice


@dataclass(frozen=True)
class Conditions:
    """A setting is one level of each chosen tag. A condition is one setting or a few like ones."""

    tags: tuple[str, ...]
    centres: Values
    """`[settings, tags]`"""
    reach: Values
    """`[settings, tags]`: how far from its centre a row may lie and still belong to a setting."""
    merged: Indices
    """Each setting's condition. They are numbered by size, the largest first."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"condition-{number + 1}" for number in range(self.merged.max() + 1))

    def assign(self, table: Table) -> Indices:
        """Each row's condition, or NO_CONDITION in a changeover and at a setting never seen."""
        found = np.full(len(table.rows.times), NO_CONDITION if self.tags else 0, np.intp)
        if self.tags:
            values, nearest = _columns(table, self.tags), np.ones(len(found))
            for centre, reach, condition in zip(self.centres, self.reach, self.merged, strict=True):
                distance = (np.abs(values - centre) / reach).max(axis=1)
                closer = distance <= nearest
                found[closer], nearest[closer] = condition, distance[closer]
        return found


def find_conditions(
    table: Table, by: Sequence[str] | None = None, within: float = 0.05
) -> Conditions:
    """Settings merge if no tag of `by` differs by more than `within` of its usual range.

    Without `by`, the tag whose levels best explain the others is used, a set value if one does.
    """
    quiet = quiet_rows(table)
    tags = _telling_tag(table, quiet) if by is None else tuple(dict.fromkeys(by))
    if not tags:
        return Conditions((), np.empty((1, 0)), np.empty((1, 0)), np.zeros(1, np.intp))
    values = _columns(table, tags)[quiet]
    values = values[np.isfinite(values).all(axis=1)]
    settings = _settings(values)
    if not 0 < len(settings) <= MAX_SETTINGS:
        raise TocsinError(
            f"{', '.join(tags)}: found {len(settings)} settings that last {MIN_STAY} normal rows, "
            f"and can use 1 to {MAX_SETTINGS}; choose fewer or steadier tags with --by"
        )
    centres, spreads = np.stack([_extent(values[rows]) for rows in settings], axis=1)
    low, high = quantiles(values, (0.05, 0.95))
    tolerance = np.maximum(within * (high - low), np.finfo(np.float32).tiny)
    merged = np.zeros(1, np.intp)
    if len(settings) > 1:
        merged = (
            fclusterdata(centres / tolerance, 1, "distance", "chebyshev", method="complete") - 1
        )
    sizes = np.bincount(merged, [len(rows) for rows in settings])
    rank = np.argsort(np.argsort(-sizes, kind="stable"))
    return Conditions(tags, centres, np.maximum(4 * spreads, tolerance), rank[merged])


def _extent(values: Values) -> tuple[Values, Values]:
    """Every dropout lands in the lowest or highest setting, where it must not widen the spread."""
    middle, spread = middle_and_spread(values)
    return middle, np.minimum(spread, 10 * middle_and_spread(values, wild=0.25)[1])


def _columns(table: Table, tags: Sequence[str]) -> Values:
    return steadied(table.rows.values[:, [table.tags.index(tag) for tag in tags]]).astype(float)


def _settings(values: Values) -> list[Indices]:
    """The rows of each combination of levels at which the plant stays."""
    if not len(values):
        return []
    codes = np.zeros(len(values), np.intp)
    for column in values.T:
        parts = cuts(column)
        codes = codes * (len(parts) + 1) + np.digitize(column, parts)
        codes = np.unique(codes, return_inverse=True)[1]
    return [
        rows
        for rows in blocks(codes)
        if len(rows) >= MIN_STAY * (1 + np.count_nonzero(np.diff(rows) > MIN_STAY))
    ]


def _telling_tag(table: Table, quiet: NDArray[np.bool_]) -> tuple[str, ...]:
    rows = np.flatnonzero(quiet)
    if len(rows) < 2 * MIN_STAY or len(table.tags) < 2:
        return ()
    values = table.rows.values[rows[:: -(-len(rows) // SAMPLE)]]
    middle, spread = middle_and_spread(values)
    scores = np.nan_to_num((values - middle) / np.where(spread > 0, spread, np.inf)).clip(-4, 4)
    scores -= scores.mean(axis=0)
    total = (scores**2).sum(axis=0)
    explained = np.zeros(len(table.tags))
    for tag, column in enumerate(steadied(values).T):
        others = (total > 0) & (np.arange(len(total)) != tag)
        known = np.flatnonzero(np.isfinite(column))
        levels = [known[each] for each in _settings(column[known, None])]
        levels = [each for each in levels if len(each) >= _SHARE * len(values)]
        if len(levels) > 1 and others.any():
            means = np.array([scores[each].mean(axis=0) for each in levels])
            sizes = np.array([len(each) for each in levels])
            between = sizes @ (means - np.average(means, axis=0, weights=sizes)) ** 2
            explained[tag] = np.mean(between[others] / total[others])
    # A set value is the cause of a condition, and the measurements that follow it are effects.
    is_set = np.count_nonzero(np.diff(values, axis=0), axis=0) * MIN_STAY < len(values)
    merit = np.where(explained >= _EXPLAINED, explained + is_set, 0)
    return (table.tags[merit.argmax()],) if merit.any() else ()
