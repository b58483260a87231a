"""Kernels against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import gamma, kv

from lstd_jax.kernels import Custom, Gaussian, Matern

matrix = jax.jit(lambda kernel, x, y: kernel(x[:, None], y))


@pytest.mark.parametrize("lengthscale", [0.7, [0.5, 1, 2], np.linspace(1, 3, 20)])
def test_gaussian(lengthscale):
    x, y = np.random.default_rng(0).normal(size=(2, 5, max(3, np.size(lengthscale))))
    expected = np.exp(-0.5 * (((x[:, None] - y) / lengthscale) ** 2).sum(-1))
    np.testing.assert_allclose(matrix(Gaussian(lengthscale), x, y), expected, rtol=1e-13)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_matern_is_the_bessel_form_and_sound_at_both_extremes(smoothness):
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2))
    d = np.sqrt(2 * smoothness) * np.linalg.norm((x[:, None] - y) / [0.5, 2], axis=-1)
    expected = 2 ** (1 - smoothness) / gamma(smoothness) * d**smoothness * kv(smoothness, d)
    np.testing.assert_allclose(matrix(Matern([0.5, 2], smoothness), x, y), expected, rtol=1e-12)

    def at(distance, lengthscale):
        return Matern(lengthscale, smoothness)(jnp.float32(0), distance)

    with_slope = jax.jit(jax.value_and_grad(at, 1))
    assert with_slope(np.float32(0), 1.0) == (1, 0)
    assert with_slope(np.float32(1e30), 1.0)[0] == 0
    assert np.isnan(with_slope(np.float32(np.nan), 1.0)[0])


def test_float32_is_accurate_far_from_the_origin():
    value = Gaussian(1.0)(np.float32([1e6]), np.float32([1e6 + 1]))
    assert value.dtype == np.float32
    assert value == pytest.approx(np.exp(-0.5), rel=1e-6)


def test_a_function_with_parameters_passes_through_jit():
    kernel = Custom(lambda offset, x, y: (x @ y + offset) ** 2, 1.0)
    np.testing.assert_array_equal(matrix(kernel, np.eye(2), np.eye(2)), [[4, 1], [1, 4]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Gaussian(0), "lengthscale must lie in"),
        (lambda: Matern([[1.0]]), "lengthscale must be one number, or one per dimension"),
        (lambda: Matern(1.0, 2), "smoothness must be 0.5, 1.5 or 2.5"),
        (lambda: Gaussian([1, 2, 3])(np.ones(2), np.ones(2)), "lengthscale has 3 entries"),
        (lambda: Gaussian(1)(np.ones(2), np.ones(1)), "x has dimension 2, but y has dimension 1"),
        (lambda: Custom(jnp.multiply)(np.ones(2), np.ones(2)), "one number for a pair"),
        (lambda: Gaussian(1)(np.ones((3, 2)), np.ones((4, 2))), "matrix of all pairs"),
        (lambda: Custom(Gaussian)(0.0, 1.0), r"such as Gaussian\(0.1\)"),
        (lambda: matrix(Custom(np.dot), np.eye(2), np.eye(2)), "in jax.numpy"),
        (lambda: Custom(0.1), "kernel must be callable"),
    ],
)
def test_mistakes_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
