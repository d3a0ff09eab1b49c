"""The paper's methods and the plain alternatives, on single rows as in the paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist
from sklearn.preprocessing import StandardScaler

from benchmarks.transfer.plants import BOOKKEEPING, Move
from tocsin_schemas.card import NORMAL
from tocsin_trainer.methods.imtl import IMTL
from tocsin_trainer.methods.lssvm import LSSVM
from tocsin_trainer.methods.tca import TCA

SOURCE_ROWS, TEST_ROWS_A_CLASS = 300, 100
# Of a small grid, these gave the best mean over all methods on training runs.
C, WIDTH, MU = 100, 0.1, 1.0
PAPER = {"C": C, "rehearse": False, "adjust": "never"}


def values(frame: pl.DataFrame) -> np.ndarray:
    return frame.drop(BOOKKEEPING).to_numpy().astype(float)


class Pool:
    """A condition's rows, to draw from by class."""

    def __init__(self, frame: pl.DataFrame, normal: pl.DataFrame) -> None:
        self.values, self.labels = values(frame), frame["label"].to_numpy().astype(str)
        self.runs = frame["run"].rle_id().to_numpy()
        normal_rows = values(normal.filter(label=NORMAL))
        scores = StandardScaler().fit(normal_rows).transform(self.values)
        self.from_normal = np.arcsinh(scores / 3) * (np.ptp(normal_rows, axis=0) > 0)

    def draw(self, classes: Sequence[str], count: int, random: np.random.Generator) -> np.ndarray:
        """`count` rows, shared evenly among the classes, class after class."""
        sizes = random.permutation(
            [len(each) for each in np.array_split(range(count), len(classes))]
        )
        rows = [np.flatnonzero(self.labels == name) for name in classes]
        drawn = (random.permutation(each)[:size] for each, size in zip(rows, sizes, strict=True))
        return np.concatenate([np.sort(each) for each in drawn])


def pools(move: Move) -> tuple[Pool, Pool, Pool]:
    return Pool(move.source, move.source), Pool(move.early, move.early), Pool(move.test, move.early)


@dataclass(frozen=True)
class Trial:
    """The source's rows, then the new condition's labelled ones; and rows to test on."""

    X: np.ndarray
    y: np.ndarray
    conditions: np.ndarray
    runs: np.ndarray
    test: np.ndarray

    def through(self, step: Any) -> Self:
        return replace(self, X=step.transform(self.X), test=step.transform(self.test))

    def with_tca(self, by_class: bool) -> Self:
        tca = TCA(mu=MU)
        return self.through(tca.fit(self.X, self.y if by_class else None, self.conditions))

    def lssvm(self, *conditions: int) -> np.ndarray:
        rows = np.isin(self.conditions, conditions)
        return (
            LSSVM(C, gamma=width(self.X[rows])).fit(self.X[rows], self.y[rows]).predict(self.test)
        )

    def papers(self, **settings: Any) -> np.ndarray:
        """β comes from ten folds of the new rows: for ten labels, the paper's leave-one-out."""
        new, every = np.flatnonzero(self.conditions), np.arange(len(self.y))
        folds = [(np.delete(every, new[fold::10]), new[fold::10]) for fold in range(10)]
        return self.imtl(cv=folds, **PAPER | settings)

    def imtl(self, **settings: Any) -> np.ndarray:
        model = IMTL(gamma=width(self.X), **{"C": C} | settings)
        return model.fit(self.X, self.y, None, self.conditions, self.runs).predict(self.test)


def width(rows: np.ndarray) -> float:
    return WIDTH / np.median(pdist(rows, "sqeuclidean"))


def trials(
    sets: tuple[Pool, Pool, Pool],
    known: Sequence[str],
    classes: Sequence[str],
    labels: int,
    seed: int,
) -> tuple[Trial, Trial, np.ndarray]:
    """One draw: scaled as a whole, scaled by each condition's own normal, and the right answers."""
    source, early, test = sets
    random = np.random.default_rng(seed)
    old, new = source.draw(known, SOURCE_ROWS, random), early.draw(classes, labels, random)
    tested = test.draw(classes, TEST_ROWS_A_CLASS * len(classes), random)
    raw = Trial(
        np.vstack([source.values[old], early.values[new]]),
        np.r_[source.labels[old], early.labels[new]],
        np.repeat([0, 1], [len(old), len(new)]),
        np.r_[source.runs[old], early.runs[new]],
        test.values[tested],
    )
    scaled = np.vstack([source.from_normal[old], early.from_normal[new]])
    own = replace(raw, X=scaled, test=test.from_normal[tested])
    return raw.through(StandardScaler().fit(raw.X)), own, test.labels[tested]


def answers(raw: Trial, own: Trial) -> Iterator[tuple[str, np.ndarray]]:
    matched = raw.with_tca(by_class=False)
    yield "Old model", raw.lssvm(0)
    yield "New labels alone", raw.lssvm(1)
    yield "Pooled", raw.lssvm(0, 1)
    yield "MULTIpLE", raw.papers(lambdas=(0, 1))
    yield "MULTIpLE + global term", raw.papers(lambdas=(1, 1))
    yield "MULTIpLE + TCA", matched.papers(lambdas=(0, 1))
    yield "IMTL", matched.papers(lambdas=(1, 1))
    yield "Adjusted IMTL", matched.papers(lambdas=(1, 1), adjust="always")
    yield "Validated IMTL", raw.with_tca(by_class=True).imtl()
    yield "Own normal, new labels alone", own.lssvm(1)
    yield "Own normal, pooled", own.lssvm(0, 1)
    yield "Own normal, validated IMTL", own.imtl()
