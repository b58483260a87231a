"""With JAX as it comes, the learners do in `in_float64` what they do with float64 switched on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.shards import LEARNERS, assert_is_one_fit, corners, reduced
from tests.learners.test_td import BOUNDS, wander

DATA = jax.device_get(wander(dtype=np.float32).replace(ratio=1.0))
slow = pytest.mark.slow


def bumps(width):
    return lj.features.RBF.grid(BOUNDS, 3, lengthscale=width)


FITS = {
    "LSTD": lambda x: lj.LSTD(bumps(x[0]), gamma=x[1], trace_decay=x[2], forgetting=0.999),
    "LSTD(0)": lambda x: lj.LSTD(bumps(x[0]), gamma=x[1], ridge=x[2]),
    "BRM": lambda x: lj.BRM(bumps(x[0]), gamma=x[1], ridge=x[2]),
    "OMPTD": lambda x: lj.OMPTD(bumps(x[0]), gamma=x[1], ridge=x[2], nonzero=4),
    "LSPE": lambda x: lj.LSPE(bumps(x[0]), gamma=x[1], ridge=x[2]),
    "RecursiveLSTD": lambda x: lj.RecursiveLSTD(bumps(x[0]), gamma=x[1], ridge=x[2]),
    "GPTD": lambda x: lj.GPTD(bumps(x[0]), gamma=x[1], noise=x[2]),
    "KTD": lambda x: lj.KTD(bumps(x[0]), gamma=x[1], noise=x[2], drift=0.01),
    "LSSVM": lambda x: lj.LSSVM(lj.kernels.Gaussian(x[0]), gamma=x[1], ridge=x[2], capacity=32),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "LSTD(0)" else slow) for x in FITS]
)
def test_values_and_gradients_are_those_of_float64_data(name):
    def mean_value(numbers, data):
        return FITS[name](numbers).fit(data)(data.state).mean()

    at, double = np.array([0.5, 0.875, 0.25]), jax.tree.map(widened, DATA)
    expected = jax.jit(jax.value_and_grad(mean_value))(at, double)
    with jax.enable_x64(False):
        value, slopes = jax.jit(jax.value_and_grad(mean_value))(at, DATA)
    assert value.dtype == slopes.dtype == np.float32
    np.testing.assert_allclose(value, expected[0], rtol=1e-5)
    np.testing.assert_allclose(slopes, expected[1], atol=1e-4 * np.abs(expected[1]).max())


def widened(column):
    return column.astype(float) if column.dtype.kind == "f" else column


def test_a_users_features_are_computed_under_the_users_flags(float32):
    def features(x):
        # Under float64 this would draw other numbers.
        return jnp.cos(jax.random.normal(jax.random.key(0), (4, 2)) @ x)

    weights = np.float32([1, -2, 3, 4])
    data = DATA.replace(reward=jax.vmap(features)(DATA.state) @ weights)
    np.testing.assert_allclose(lj.LSTD(features, gamma=0).fit(data).weights, weights, atol=1e-3)


def assorted(x):
    """Features from functions that JAX rewrites late, some by the flags that hold by then."""
    edges = jnp.linspace(0, 1, 4)
    steps = [jnp.searchsorted(edges, x[0]), jnp.nonzero(x > 0.5, size=1)[0][0], x.argmax()]
    smooth = [jnp.einsum("i,i", x, x), jnp.frexp(x[1] + 0.5)[0], jnp.ldexp(x[0], 2)]
    smooth += [jnp.interp(x[1], edges, edges**2), jax.checkpoint(jax.nn.relu)(x[0] - 0.5)]
    return jnp.insert(jnp.stack(steps + smooth) / 2, 0, 1)


MAPS = {
    "function": lambda: lj.features.Custom(lambda _, x: assorted(x), (), dim=2),
    "Polynomial": lambda: lj.features.Polynomial(BOUNDS, 2),
    "Fourier": lambda: lj.features.Fourier(BOUNDS, 2),
    "RandomFourier": lambda: lj.features.RandomFourier.sample(
        jax.random.key(0), BOUNDS, 6, lengthscale=0.5
    ),
    "OneHot": lambda: lj.features.OneHot(3, BOUNDS),
    "hashed Tiles": lambda: lj.features.Tiles(BOUNDS, tiles=3, tilings=2, hash_size=16),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "function" else slow) for x in MAPS]
)
def test_a_map_fits_and_differentiates_as_its_features_do_when_computed_first(name, float32):
    features = MAPS[name]()

    def length(scale, features, encode):
        here, there = (encode(scale * np.nan_to_num(x)) for x in (DATA.state, DATA.next_state))
        data = DATA.replace(state=here, next_state=there)
        return jnp.linalg.norm(lj.LSTD(features, gamma=0.5, ridge=1).fit(data).weights)

    found = jax.jit(jax.value_and_grad(lambda x: length(x, features, jnp.asarray)))(0.9)
    identity = lj.features.Identity(features.capacity)
    expected = jax.jit(jax.value_and_grad(lambda x: length(x, identity, features)))(0.9)
    np.testing.assert_allclose(found, expected, rtol=1e-4, equal_nan=False)


@slow
def test_a_gradient_reaches_what_a_users_features_read_from_outside(float32):
    def weight(scale):
        data = DATA.replace(reward=DATA.state[:, 0])
        return lj.LSTD(lambda x: scale * x, gamma=0).fit(data).weights[0]

    assert jax.grad(weight)(2.0) == pytest.approx(-1 / 4, rel=1e-5)


@slow
def test_shards_are_added_in_float64():
    learner, shards = LEARNERS["smooth"], corners(np.float32)
    with jax.enable_x64(False):
        value = jax.jit(jax.vmap(reduced, (None, 0), None, axis_name="shards"))(learner, shards)
    assert_is_one_fit(value, learner, shards)
