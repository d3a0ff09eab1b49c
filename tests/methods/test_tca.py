import tracemalloc

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from tocsin_trainer.methods.tca import TCA


@pytest.fixture
def shifted():
    """Two conditions, of 40 and 25 rows, that differ along the first feature."""
    conditions = np.repeat([0, 1], [40, 25])
    X = np.random.default_rng(0).normal(size=(65, 5)) * [1, 2, 1.5, 1, 0.5]
    X[:, 0] += 8 * conditions
    return X, conditions


@parametrize_with_checks([TCA(), TCA(kernel="rbf", n_landmarks=10)])
def test_it_is_a_scikit_learn_transformer(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_components_solve_the_eigenproblem_as_pan_wrote_it(shifted, kernel):
    X, conditions = shifted
    K = X if kernel == "linear" else rbf_kernel(X, gamma=0.05)
    e = np.where(conditions == 0, 1 / 40, -1 / 25)
    L, H = np.outer(e, e), np.eye(65) - 1 / 65
    values, vectors = np.linalg.eig(
        np.linalg.inv(K.T @ L @ K + 0.3 * np.eye(K.shape[1])) @ K.T @ H @ K
    )
    expected = K @ vectors[:, np.argsort(-values.real)[:3]].real
    found = TCA(3, mu=0.3, kernel=kernel, gamma=0.05).fit_transform(X, conditions=conditions)
    np.testing.assert_allclose(np.abs(np.corrcoef(found.T, expected.T).diagonal(3)), 1)


def test_with_one_condition_it_is_pca(shifted):
    X, _ = shifted
    np.testing.assert_allclose(abs(TCA(3).fit_transform(X)), abs(PCA(3).fit_transform(X)))


def test_the_gap_between_conditions_shrinks_as_documented(shifted):
    X, conditions = shifted

    def gap(rows):
        return np.linalg.norm(rows[conditions == 0].mean(0) - rows[conditions == 1].mean(0))

    after = gap(TCA(mu=0.1).fit_transform(X, conditions=conditions))
    assert after == pytest.approx(gap(X) * np.sqrt(0.1 / (0.1 + gap(X) ** 2)))


def test_a_condition_with_only_normal_rows_does_not_drag_a_fault_onto_normal():
    y, conditions = np.repeat([0, 1, 0], 200), np.repeat([0, 0, 1], 200)
    X = np.random.default_rng(0).normal(scale=0.3, size=(600, 3)) + np.outer(y, [6, 0, 0])

    def separation(rows):
        return np.linalg.norm(rows[y == 1].mean(0) - rows[y == 0].mean(0))

    assert separation(TCA(mu=0.1).fit_transform(X, y, conditions=conditions)) > 5.5
    assert separation(TCA(mu=0.1).fit_transform(X, conditions=conditions)) < 1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_memory_does_not_grow_with_the_square_of_the_rows(kernel):
    X = np.random.default_rng(0).normal(size=(20_000, 10))
    tracemalloc.start()
    TCA(kernel=kernel, n_landmarks=50).fit(X, conditions=np.arange(len(X)) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2 / 50
