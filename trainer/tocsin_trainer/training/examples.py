"""Chooses the windows that a method learns from, and keeps their number bounded."""

from collections import Counter

import numpy as np

from tocsin_trainer import history
from tocsin_trainer.history import Table
from tocsin_trainer.methods import UNLABELLED, Examples
from tocsin_trainer.model.memory import Remembered
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.tensors import Flags, Floats, Indices
from tocsin_trainer.training.selection import Occurrence, joined, likeliest, stretches

MOST_EXAMPLES = 2400
"""A kernel method's time grows with the cube of this, and its model with this."""
_MOST_OF_ONE, _MOST_UNLABELLED = 300, 1500
_NORMAL_GROUPS = 6

Placed = list[tuple[Occurrence, int, int]]
"""Each named occurrence, with its label and its condition."""


def _batch(features: Floats, label: int, groups: Indices, condition: int) -> Remembered:
    same = np.ones(len(features), np.intp)
    flat = np.clip(features.reshape(len(features), -1), -6e4, 6e4).astype(np.float16)
    return Remembered(flat, label * same, groups * same, condition * same, 0 * same)


def _evenly(count: int, most: int) -> Indices:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def normal_examples(held_out: Floats, condition: int) -> Remembered:
    rows = _evenly(len(held_out), _MOST_OF_ONE)
    return _batch(held_out[rows], 0, rows * _NORMAL_GROUPS // len(held_out), condition)


def unlabelled_examples(table: Table, values: Floats, normals: list[Normal]) -> list[Remembered]:
    """All are taken to be in the condition that most of them are in."""
    if not (parts := stretches(table.labels == history.UNLABELLED, table)):
        return []
    series, _ = joined(values, parts)
    condition = likeliest(series[:: len(series) // 300 + 1], normals)
    rows = _evenly(len(series), _MOST_UNLABELLED)
    groups = rows * _NORMAL_GROUPS // len(series)
    return [_batch(normals[condition].features(series, rows), UNLABELLED, groups, condition)]


def fault_examples(values: Floats, found: Placed, normals: list[Normal]) -> list[Remembered]:
    counts = Counter((label, condition) for _, label, condition in found)
    quota = min(_MOST_OF_ONE, 2 * MOST_EXAMPLES // (len(counts) + 1))
    batches = []
    for each, label, condition in found:
        length, alike = each.stop - each.start, counts[label, condition]
        # More come from the start, where a fault changes fastest and its name is most wanted.
        shares = np.linspace(0.03, 1, max(1, min(length, quota // alike)))[::-1] ** 1.4
        rows = np.unique((shares * (length - 1)).round().astype(np.intp))
        run = values[each.context : each.stop]
        features = normals[condition].features(run, rows + each.start - each.context)
        # A fault that was seen only once can be validated only on its own other half.
        groups = (rows >= length / 2) & (alike == 1)
        batches.append(_batch(features, label, groups.astype(np.intp), condition))
    return batches


def gather(remembered: Remembered | None, fresh: list[Remembered]) -> tuple[Remembered, int]:
    """All examples, thinned to a fair share for each class and condition; and how many are old.

    A condition's fresh examples of normal replace its remembered ones.
    """
    if remembered:
        renewed = [each.conditions[0] for each in fresh if each.labels[0] == 0]
        stale = (remembered.labels == 0) & np.isin(remembered.conditions, renewed)
        remembered = without(remembered, stale)
    parts = [remembered, *fresh] if remembered else fresh
    groups, occurrences = [], []
    next_group = next_occurrence = 0
    for each in parts:
        groups.append(each.groups + next_group)
        occurrences.append(each.occurrences + next_occurrence)
        next_group = int(groups[-1].max(initial=next_group)) + 1
        next_occurrence = int(occurrences[-1].max(initial=next_occurrence)) + 1
    labels = np.concatenate([each.labels for each in parts])
    conditions = np.concatenate([each.conditions for each in parts])
    kept = _fair_share(labels, conditions)
    whole = Remembered(
        np.concatenate([each.features for each in parts])[kept],
        labels[kept],
        np.concatenate(groups)[kept],
        conditions[kept],
        np.concatenate(occurrences)[kept],
    )
    return whole, int(np.searchsorted(kept, len(remembered.labels) if remembered else 0))


def _fair_share(labels: Indices, conditions: Indices) -> Indices:
    cells = np.unique(np.c_[labels, conditions], axis=0)
    members = [np.flatnonzero((labels == a) & (conditions == b)) for a, b in cells]
    sizes = np.array([len(each) for each in members])[cells[:, 0] != UNLABELLED]
    quotas = np.arange(1, _MOST_OF_ONE + 1)
    quota = quotas[np.minimum(sizes, quotas[:, None]).sum(axis=1) <= MOST_EXAMPLES].max(initial=1)
    shares = [
        each if label == UNLABELLED else each[_evenly(len(each), quota)]
        for (label, _), each in zip(cells, members, strict=True)
    ]
    return np.sort(np.concatenate(shares))


def without(examples: Remembered, unwanted: Flags) -> Remembered:
    return Remembered(*(getattr(examples, name)[~unwanted] for name in examples.__struct_fields__))


def for_methods(examples: Remembered, old: int, classes: tuple[str, ...], tags: int) -> Examples:
    fresh = np.arange(len(examples.labels)) >= old
    features = examples.features.astype(np.float32)
    return Examples(
        classes, tags, features, examples.labels, examples.groups, examples.conditions, fresh
    )
