"""Bellman residual minimisation against one dense least-squares solve in NumPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.figure_one import episodes
from tests.learners.test_lstd import awkward_rows

BOUNDS = ([0, 0], [1, 1])
SINES = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 8, activation="sine", scale=6)
TILES = lj.features.Tiles(BOUNDS, tiles=3, tilings=2)
POINTS = np.random.default_rng(1).random((20, 2))
ROWS = awkward_rows()
both_kinds = pytest.mark.parametrize("features", [SINES, TILES], ids=["dense", "sparse"])


def by_the_book(features, rows, gamma, ridge, forgetting=1.0, size=None):
    rows = {name: column[rows["weight"] > 0] for name, column in rows.items()}
    here, there = (np.asarray(features(rows[n]))[:, :size] for n in ("state", "next_state"))
    differences = here - gamma * np.where(rows["terminated"][:, None], 0, there)
    scale = np.sqrt(rows["weight"] * rows["ratio"] * forgetting ** np.arange(len(here))[::-1])
    matrix = np.vstack([scale[:, None] * differences, np.sqrt(ridge) * np.eye(here.shape[1])])
    return np.linalg.lstsq(matrix, np.append(scale * rows["reward"], np.zeros(here.shape[1])))[0]


@both_kinds
@pytest.mark.parametrize("forgetting", [1.0, 0.995, 0.3])
def test_minimises_the_weighted_residual(features, forgetting):
    learner = lj.BRM(features, gamma=0.9, ridge=0.5, forgetting=forgetting)
    expected = by_the_book(features, ROWS, 0.9, 0.5, forgetting)
    np.testing.assert_allclose(learner.fit(lj.Transitions(**ROWS)).weights, expected, atol=1e-11)


@both_kinds
def test_one_row_at_a_time(features):
    rows = awkward_rows(rows=100)
    learner, data = lj.BRM(features, gamma=0.9, ridge=0.5, forgetting=0.9), lj.Transitions(**rows)
    state, _ = jax.lax.scan(
        lambda state, row: (learner.update(state, row), None),
        learner.init(data),
        jax.tree.map(lambda x: x[:, None], data),
    )
    expected = by_the_book(features, rows, 0.9, 0.5, 0.9)
    np.testing.assert_allclose(learner.solve(state).weights, expected, atol=1e-11)


def test_sizes_and_ridges_share_one_pass():
    data, sizes, ridges = lj.Transitions(**ROWS), np.array([3, 5, 8]), np.array([1e-3, 30.0, 1.0])

    def learner(size, ridge):
        return lj.BRM(eqx.tree_at(lambda x: x.size, SINES, size), gamma=0.9, ridge=ridge)

    def run(size, ridge):
        state = learner(size, ridge).update(learner(size, ridge).init(data), data)
        return state, learner(size, ridge).solve(state).weights

    # vmap refuses `None` for an output that depends on what is mapped.
    _, weights = jax.jit(jax.vmap(run, out_axes=(None, 0)))(sizes, ridges)
    for size, ridge, actual in zip(sizes, ridges, np.asarray(weights), strict=True):
        expected = by_the_book(SINES, ROWS, 0.9, ridge, size=size)
        np.testing.assert_allclose(actual, np.pad(expected, (0, 8 - size)), atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_gradients_match_finite_differences(kind):
    data = lj.Transitions(**ROWS)

    def features(width):
        # One feature is always 0, two are the same, and two are not in use.
        centers = np.vstack([[99, 99], POINTS[:1], POINTS[:6]]) * 3 * width
        return lj.features.RBF(centers, width, size=6) if kind == "dense" else TILES

    @jax.jit
    def loss(settings):
        width, gamma, ridge, forgetting = settings
        learner = lj.BRM(features(width), gamma=gamma, ridge=ridge, forgetting=forgetting)
        return (learner.fit(data)(POINTS) ** 2).mean()

    at = np.array([0.3, 0.9, 0.5, 0.999])
    expected = [(loss(at + step) - loss(at - step)) / 2e-7 for step in 1e-7 * np.eye(4)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(at), expected, rtol=1e-5, atol=1e-9)


def test_float32_keeps_its_accuracy_on_nearly_dependent_features():
    rows = episodes(2500) | {"weight": np.ones(2500), "ratio": np.ones(2500)}
    features = lj.features.ELM.sample(jax.random.key(1), BOUNDS, 40)
    data = lj.Transitions(**rows | {"state": rows["state"].astype(np.float32)})
    value = lj.BRM(features, gamma=0.9).fit(data).check()
    assert value.weights.dtype == np.float32
    expected = features(POINTS) @ by_the_book(features, rows, 0.9, float(value.ridge))
    assert value.ridge < 1e-10 * (features(rows["state"]) ** 2).sum()
    np.testing.assert_allclose(value(POINTS), expected, atol=0.01 * np.abs(expected).max())


def test_the_least_ridge_spares_a_feature_in_small_units():
    def features(x):
        return jnp.array([1e6 * x[0], 1e-6 * x[1], 1.0])

    state = np.random.default_rng(0).random((50, 2))
    data = lj.Transitions(state=state, reward=state @ [1, 2] + 3, next_state=state, terminated=True)
    value = lj.BRM(features, gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value.weights, [1e-6, 2e6, 3], rtol=1e-8)


def test_the_least_ridge_spares_a_feature_near_the_underflow_of_float32():
    state = np.linspace(0, 1, 50, dtype=np.float32)
    data = lj.Transitions(state=state, reward=state, next_state=state, terminated=True)
    value = lj.BRM(lambda x: jnp.array([1, 1e-11 * x[0]]), gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value([0.0, 1.0]), [0, 1], atol=1e-4)


def twins(x):
    return jnp.array([1.0, x[0], 3 * x[0]])


def test_undetermined_weights_are_singular():
    data = lj.Transitions(**episodes(50) | {"terminated": False})
    assert lj.BRM(twins, gamma=0.9, ridge=0.0).fit(data).status == lj.Status.SINGULAR
    assert lj.BRM(twins, gamma=0.9, ridge=1e-9).fit(data).status == lj.Status.OK
    assert lj.BRM(twins, gamma=0.9).fit(data).status == lj.Status.OK
    endless = lj.BRM(twins, gamma=1.0).fit(data)
    assert endless.status == lj.Status.SINGULAR
    assert np.isnan(endless.weights).all()


@pytest.mark.parametrize("features", [lambda x: jnp.log(x + 1), lj.features.OneHot([2, 2])])
def test_features_that_are_not_numbers_are_reported(features):
    rows = episodes(50)
    rows["state"][7] = -3
    data = lj.Transitions(**rows)
    assert lj.BRM(features, gamma=0.9, ridge=0.1).fit(data).status == lj.Status.NONFINITE


def test_the_residual_is_biased_where_a_state_has_two_successors():
    # State 0 leads to 1 or 2 for nothing, and those end with rewards of 1 and 0.
    data = lj.Transitions(
        state=[0, 1, 0, 2], reward=[0.0, 1, 0, 0], next_state=[1, 0, 2, 0], terminated=[0, 1, 0, 1]
    )
    value = lj.BRM(lj.features.OneHot(3), gamma=1.0).fit(data)
    np.testing.assert_allclose(value.weights, [0.5, 0.75, 0.25], atol=1e-9)


@pytest.mark.parametrize("setting", [{"gamma": 1.5}, {"ridge": -1.0}, {"forgetting": 0.0}])
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        lj.BRM(SINES, **{"gamma": 0.9} | setting)
