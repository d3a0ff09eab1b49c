import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from tocsin_trainer.methods.lssvm import LSSVM


@pytest.fixture
def rows():
    X, y = make_blobs([40, 25, 10], n_features=4, cluster_std=4, random_state=0)
    return X / 5, y, np.random.default_rng(0).uniform(0.2, 3, len(y))


@parametrize_with_checks([LSSVM()])
def test_it_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


def test_the_linear_form_is_ridge_regression_on_the_signs(rows):
    X, y, weights = rows
    ours = LSSVM(4, kernel="linear", class_weight=None).fit(X, y, weights)
    ridge = RidgeClassifier(alpha=1 / 4).fit(X, y, weights)
    np.testing.assert_allclose(ours.class_scores(X + 1), ridge.decision_function(X + 1))


def test_the_kernel_form_solves_the_bordered_system_with_balanced_classes(rows):
    X, y, _ = rows
    cost = 10 * len(y) / (3 * np.bincount(y)[y])
    ones = np.ones((len(y), 1))
    matrix = np.block([[rbf_kernel(X, gamma=0.5) + np.diag(1 / cost), ones], [ones.T, 0]])
    expected = np.linalg.solve(matrix, np.vstack([2 * np.eye(3)[y] - 1, np.zeros(3)]))
    model = LSSVM(gamma=0.5).fit(X, y)
    np.testing.assert_allclose(np.vstack([model.dual_coef_, model.intercept_]), expected)


@pytest.mark.parametrize("count", [2, 7, 75])
def test_held_out_scores_are_those_of_a_refit_without_the_group(rows, count):
    X, y, weights = rows
    groups = np.arange(len(y)) % count
    scores = LSSVM(class_weight=None).fit(X, y, weights).held_out_scores(groups)
    for group in range(count):
        out = groups == group
        refit = LSSVM(class_weight=None).fit(X[~out], y[~out], weights[~out])
        np.testing.assert_allclose(scores[out], refit.class_scores(X[out]), atol=1e-9)


def test_an_unknown_kernel_is_refused(rows):
    X, y, _ = rows
    with pytest.raises(ValueError, match="rbf or linear"):
        LSSVM(kernel="poly").fit(X, y)


def test_one_group_cannot_be_held_out(rows):
    X, y, _ = rows
    with pytest.raises(ValueError, match="two groups"):
        LSSVM().fit(X, y).held_out_scores(np.zeros(len(y)))
