import jax
import numpy as np
import pytest
from scipy.special import expit

from lstd_jax.features import ELM

KEY, BOUNDS = jax.random.key(0), ([-1, 0], [3, 10])


@pytest.mark.parametrize(
    ("activation", "f"),
    [("sigmoid", expit), ("tanh", np.tanh), ("relu", lambda z: z * (z > 0)), ("sine", np.sin)],
)
def test_units_act_on_the_unit_box(activation, f):
    elm = ELM.sample(KEY, BOUNDS, 6, activation=activation, scale=3)
    np.testing.assert_allclose(elm([0, 5]), f(elm.weights @ np.array([0.25, 0.5]) + elm.biases))


def test_weights_fill_the_scale_and_small_layers_start_larger_ones():
    large, small = ELM.sample(KEY, BOUNDS, 2000, scale=3), ELM.sample(KEY, BOUNDS, 6, scale=3)
    for drawn in (large.weights, large.biases):
        np.testing.assert_allclose(np.quantile(drawn, [0, 0.5, 1]), [-3, 0, 3], atol=0.2)
    np.testing.assert_array_equal(small.weights, large.weights[:6])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bounds": ([0], [np.inf])}, "bounds must be finite"),
        ({"bounds": ([0], [np.finfo(np.float32).max])}, "bounds must be finite"),
        ({"bounds": ([0, 1], [1, 0])}, "reversed.* dimension 1"),
        ({"bounds": ([0], [0])}, "no width"),
        ({"bounds": [0, 1, 2]}, "must be a pair"),
        ({"capacity": 3}, "size 4 is above capacity 3"),
        ({"size": 2.5}, "size must be a whole number"),
        ({"size": 10**12}, "too many to hold"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"scale": 0}, "scale must lie"),
    ],
)
def test_wrong_arguments_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        ELM.sample(KEY, **{"bounds": BOUNDS, "size": 4} | change)


def test_a_traced_size_needs_a_capacity():
    with pytest.raises(ValueError, match="give capacity"):
        jax.jit(lambda size: ELM.sample(KEY, BOUNDS, size))(3)
