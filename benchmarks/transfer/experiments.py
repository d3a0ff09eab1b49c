"""The paper's experiments. Each gives a frame with a line for every trial."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import StandardScaler

from benchmarks.transfer.contenders import (
    PAPER,
    SOURCE_ROWS,
    C,
    Pool,
    answers,
    pools,
    trials,
    width,
)
from benchmarks.transfer.plants import REPEATS, Move
from tocsin_schemas.card import NORMAL
from tocsin_trainer.methods.imtl import IMTL

LABELS = (10, 20, 100)
KNOWN = 3
Line = dict[str, Any]


def expansions(move: Move, repeat: int) -> pl.DataFrame:
    """From three classes to three, four, five and six, with each class new in turn."""
    sets, lines = pools(move), []
    for count in range(KNOWN, len(move.classes) + 1):
        for turn in range(count if count > KNOWN else 1):
            classes = np.roll(move.classes[:count], -turn).tolist()
            lines += _lines(sets, classes[:KNOWN], classes, repeat, turn)
    return pl.DataFrame(lines)


def held_out_flow(move: Move) -> pl.DataFrame:
    sets, known = pools(move), move.source["label"].unique(maintain_order=True).to_list()
    lines = [line for n in range(REPEATS) for line in _lines(sets, known, move.classes, n, 0)]
    return pl.DataFrame(lines).with_columns(flow=pl.lit(move.name))


def _lines(
    sets: tuple[Pool, Pool, Pool],
    known: Sequence[str],
    classes: Sequence[str],
    repeat: int,
    turn: int,
) -> Iterator[Line]:
    for labels in LABELS:
        raw, own, truth = trials(sets, known, classes, labels, [repeat, turn, labels])
        setting = {"repeat": repeat, "classes": len(classes), "labels": labels}
        for method, named in answers(raw, own):
            for name in classes:
                recall = np.mean(named[truth == name] == name)
                yield setting | {"method": method, "class": name, "recall": recall}


def kpca(move: Move, repeat: int) -> pl.DataFrame:
    """The share of rows that the old condition's monitor flags, there and in the new one."""
    source, _, test = pools(move)
    random = np.random.default_rng(repeat)
    # Its normal rows in time order: a third to fit, a third for the limits, a third to test.
    thirds = np.array_split(source.values[source.labels == NORMAL], 3)
    scaler = StandardScaler().fit(thirds[0])
    fitted = scaler.transform(random.permutation(thirds[0])[:SOURCE_ROWS])
    model = KernelPCA(kernel="rbf", gamma=width(fitted), remove_zero_eig=True).fit(fitted)
    variances = model.eigenvalues_
    kept = np.cumsum(variances).searchsorted(0.9 * variances.sum()) + 1

    def t2_and_spe(rows: np.ndarray) -> np.ndarray:
        squares = model.transform(scaler.transform(rows)) ** 2
        return np.c_[squares[:, :kept] @ (1 / variances[:kept]), squares[:, kept:].sum(axis=1)]

    limits = np.quantile(t2_and_spe(thirds[1]), 0.99, axis=0)
    faults = move.classes[1:KNOWN]
    parts = {
        "Old normal": thirds[2],
        "Old faults 1 and 2": source.values[np.isin(source.labels, faults)],
        "New normal": test.values[test.labels == NORMAL],
        "New faults 1 and 2": test.values[np.isin(test.labels, faults)],
    }
    return pl.DataFrame(
        {name: (t2_and_spe(rows) > limits).any(axis=1).mean() for name, rows in parts.items()}
    )


def forgetting(move: Move, repeat: int) -> pl.DataFrame:
    """Adapt three times, each with normal and one new fault, and test the first two faults."""
    source, early, test = pools(move)
    random = np.random.default_rng(repeat)
    old = source.draw(move.classes[:KNOWN], SOURCE_ROWS, random)
    tested = test.draw(move.classes[1:KNOWN], 200, random)
    later = [early.draw([NORMAL, fault], 40, random) for fault in move.classes[KNOWN:]]
    lines = []
    for method, settings in (("IMTL", PAPER | {"lambdas": (1, 1)}), ("Validated IMTL", {"C": C})):
        model = IMTL(gamma=width(source.from_normal[old]), **settings)
        model.fit(source.from_normal[old], source.labels[old], groups=source.runs[old])
        for done, rows in enumerate([None, *later]):
            if done:
                model.adapt(early.from_normal[rows], early.labels[rows], early.runs[rows])
            recall = model.score(test.from_normal[tested], test.labels[tested])
            lines.append({"method": method, "adaptations": done, "recall": recall})
    return pl.DataFrame(lines)
