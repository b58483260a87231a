import jax
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.features import RandomFourier

BOUNDS = ([10.0, 0.0], [12.0, 1.0])
KEY = jax.random.key(0)
POINTS = BOUNDS[0] + np.random.default_rng(0).random((6, 2)) * [2, 1]


def test_products_tend_to_the_gaussian_kernel():
    waves, lengthscale = 20_000, np.array([1.0, 0.3])
    rows = RandomFourier.sample(KEY, BOUNDS, waves, lengthscale=lengthscale)(POINTS)
    kernel = np.exp(-0.5 * (((POINTS[:, None] - POINTS) / lengthscale) ** 2).sum(-1))
    # One product has a variance of at most 1, so this is four standard errors.
    np.testing.assert_allclose(np.asarray(rows) @ np.asarray(rows).T / waves, kernel, atol=0.029)


def test_a_small_set_is_the_start_of_a_larger_one():
    small, large = (RandomFourier.sample(KEY, BOUNDS, size, lengthscale=1) for size in (3, 8))
    np.testing.assert_array_equal(small.frequencies, large.frequencies[:3])
    np.testing.assert_array_equal(small.phases, large.phases[:3])
    assert jax.eval_shape(small, POINTS.astype(np.float32)).dtype == np.float32


def test_a_bad_lengthscale_is_refused_or_invalid():
    def status(lengthscale):
        return RandomFourier.sample(KEY, BOUNDS, 3, lengthscale=lengthscale).status

    assert jax.jit(status)(-1.0) == lj.Status.INVALID
    with pytest.raises(ValueError, match="lengthscale must lie in"):
        status(-1.0)
    with pytest.raises(ValueError, match="lengthscale has 3 entries"):
        status([1, 2, 3])
