"""The kernel least-squares SVM, one against all, with validation in closed form."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve, cholesky, lapack, solve
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Kernel = Literal["rbf", "linear"]
ClassWeight = Literal["balanced"] | dict[Any, float] | None


def gram(rows: Floats, others: Floats, kernel: Kernel, gamma: float) -> Floats:
    """The kernel between two sets of rows; the RBF is exp(-gamma ‖x - x'‖²)."""
    return np.asarray(pairwise_kernels(rows, others, kernel, filter_params=True, gamma=gamma))


def blocks(groups: ArrayLike) -> list[Indices]:
    """The rows of each group."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])


def row_weights(y: NDArray[Any], class_weight: ClassWeight, given: ArrayLike | None) -> Floats:
    """Each row's share of the cost: its own weight times its class's."""
    weights = np.ones(len(y)) if given is None else np.asarray(given, np.float64)
    if weights.shape != y.shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError("sample_weight needs one finite weight, zero or more, for each row")
    if not weights.any():
        raise ValueError("every sample weight is zero")
    # scikit-learn's helper for this checks its input at length, which was most of IMTL's time.
    classes, codes = np.unique(y, return_inverse=True)
    if class_weight == "balanced":
        totals = np.bincount(codes, weights)
        factors = totals[totals > 0].mean() / np.where(totals > 0, totals, 1)
    else:
        factors = np.array([(class_weight or {}).get(name, 1.0) for name in classes])
    return np.asarray(weights * factors[codes])


def per_row(name: str, given: ArrayLike | None, rows: int) -> NDArray[Any]:
    """A fit parameter with one entry for each row; without it, all rows are alike."""
    entries = np.zeros(rows, np.intp) if given is None else np.asarray(given)
    if entries.shape != (rows,):
        raise ValueError(f"{name} needs one entry for each of the {rows} training rows")
    return entries


class System:
    """M [α; b] = [y; 0] with M = [[K + diag(1/cost), 1], [1ᵀ, 0]], factored once for any y.

    The rows and columns are scaled by √cost, so a row of zero cost is simply ignored.
    """

    def __init__(self, kernel: Floats, cost: Floats) -> None:
        self._root = np.sqrt(cost)
        scaled = kernel * self._root[:, None]
        scaled *= self._root
        scaled.flat[:: len(cost) + 1] += 1
        # The transpose is the same matrix in LAPACK's order, which saves a copy.
        self._factor = cholesky(scaled.T, lower=True, overwrite_a=True, check_finite=False)
        self._border = self._divide(self._root)
        self._schur = self._root @ self._border

    def _divide(self, right: Floats) -> Floats:
        return np.asarray(cho_solve((self._factor, True), right, check_finite=False))

    @cached_property
    def _inverse_factor(self) -> Floats:
        return np.asarray(lapack.dtrtri(self._factor, lower=True)[0])

    def solve(self, targets: Floats) -> tuple[Floats, Floats]:
        """α [rows, columns] and b [columns] for targets [rows, columns]."""
        scaled = targets * self._root[:, None]
        intercept = self._border @ scaled / self._schur
        dual = self._divide(scaled) - np.outer(self._border, intercept)
        return dual * self._root[:, None], intercept

    def errors_without(self, rows: Indices, dual: Floats) -> Floats:
        """Target minus score on `rows` for a fit that never saw them: ((M⁻¹)_BB)⁻¹ α_B."""
        root = self._root[rows, None]
        if not root.all():
            raise ValueError("rows of zero weight have no held-out score")
        if len(rows) == len(self._root):
            raise ValueError("cannot hold out every row: give at least two groups")
        columns = self._inverse_factor[rows.min() :, rows]  # the rest is zero
        border = self._border[rows]
        inverse = columns.T @ columns - np.outer(border, border) / self._schur
        return np.asarray(solve(inverse, dual[rows] / root, assume_a="pos") / root)


class KernelClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that scores each class as `k(x, support_vectors_) @ dual_coef_ + intercept_`."""

    kernel: Kernel
    gamma: float
    classes_: NDArray[Any]
    support_vectors_: Floats
    dual_coef_: Floats
    intercept_: Floats

    def class_scores(self, X: ArrayLike) -> Floats:
        """[rows, classes], near +1 for a row's own class and near -1 for the others."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, dtype=np.float64)
        kernel = gram(rows, self.support_vectors_, self.kernel, self.gamma)
        return kernel @ self.dual_coef_ + self.intercept_

    def decision_function(self, X: ArrayLike) -> Floats:
        """`class_scores`, but one column for two classes, as scikit-learn requires."""
        scores = self.class_scores(X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self.class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class LSSVM(KernelClassifier):
    """Minimises ½‖w‖² + ½C Σᵢ weightᵢ (yᵢ - w·φ(xᵢ) - b)² for each class, with targets ±1.

    Suykens and Vandewalle (1999). Fitting is one Cholesky factorisation, so time grows with the
    cube of the rows and memory with their square: choose a few thousand rows.

    Attributes
    ----------
    classes_ : [classes]
    support_vectors_ : [rows, features], every training row
    dual_coef_ : [rows, classes]
    intercept_ : [classes]
    """

    def __init__(
        self,
        C: float = 10.0,
        *,
        kernel: Kernel = "rbf",
        gamma: float = 1.0,
        class_weight: ClassWeight = "balanced",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64, copy=True)
        check_classification_targets(labels)
        if not self.C > 0:
            raise ValueError(f"C must be positive, not {self.C}")
        cost = self.C * row_weights(labels, self.class_weight, sample_weight)
        self.classes_ = np.unique(labels)
        self.support_vectors_ = rows
        self._targets = np.where(labels[:, None] == self.classes_, 1.0, -1.0)
        self._system = System(gram(rows, rows, self.kernel, self.gamma), cost)
        self.dual_coef_, self.intercept_ = self._system.solve(self._targets)
        return self

    def scores_without(self, rows: ArrayLike) -> Floats:
        """Class scores of these training rows, as if fitted without them at the same weights."""
        check_is_fitted(self)
        chosen = np.arange(len(self._targets))[np.asarray(rows)]
        errors = self._system.errors_without(chosen, self.dual_coef_)
        return np.asarray(self._targets[chosen] - errors)

    def held_out_scores(self, groups: ArrayLike) -> Floats:
        """Class scores [rows, classes] of each training row with its whole group left out.

        Neighbouring windows overlap, so a group should be a run or a long stretch of time.
        """
        check_is_fitted(self)
        scores = np.empty_like(self._targets)
        for rows in blocks(per_row("groups", groups, len(scores))):
            scores[rows] = self.scores_without(rows)
        return scores
