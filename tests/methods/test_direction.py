import numpy as np
import pytest
from sklearn.utils.extmath import randomized_svd

from tocsin_trainer.methods.direction import main_axes


@pytest.mark.parametrize("shape", [(200, 60), (60, 200), (5, 60)])
def test_the_main_axes_are_scikit_learns_but_for_their_signs(shape):
    rows = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = randomized_svd(rows, min(8, *shape), n_iter=2, random_state=3)[2]
    cosines = (main_axes(rows, 8, seed=3) * expected).sum(axis=1)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-4)
