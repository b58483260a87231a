"""Nearly dependent features: float32, units, and γ near 1."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj


@functools.cache
def hop_world(dim, seed):
    """Rows, points and true values, with zeros up to four dimensions so that all compile alike."""
    env = lj.envs.HopWorld(dim)
    data = jax.device_get(lj.rollout(jax.random.key(seed), env, steps=40_960, lanes=32))
    points = np.resize(env.evaluation_states(), (1296, dim))

    def embed(states):
        return np.pad(states, [(0, 0), (0, 4 - dim)])

    rows = {"state": embed(data.state), "next_state": embed(data.next_state)}
    rows |= {"reward": data.reward, "terminated": data.terminated}
    return rows, embed(points), np.asarray(env.true_value(points, 0.85))


def error(dim, dtype, *, seed=0, unit=1.0, origin=0.0):
    rows, points, truth = hop_world(dim, seed)

    def convert(states):
        return (origin + unit * states).astype(dtype)

    data = lj.Transitions(**rows | {name: convert(rows[name]) for name in ("state", "next_state")})
    bounds = (np.full(4, origin), np.full(4, origin + unit))
    lstd = lj.LSTD(lj.features.ELM.sample(jax.random.key(seed), bounds, 80), gamma=0.85)
    state = lstd.init(data)
    values = lstd.solve(lstd.update(state, data)).check()(convert(points))
    assert values.dtype == dtype
    return np.abs(values - truth).mean()


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2, 3, 4])
def test_float32_is_nearly_as_good_as_float64_in_any_units(dim):
    units = [(1, 0), (1e-6, 0), (1e7, -3e7), (360, -180), (0.01, 5)]
    single = [
        error(dim, np.float32, seed=seed, unit=unit, origin=origin)
        for seed, (unit, origin) in enumerate(units)
    ]
    double = [error(dim, np.float64, seed=seed) for seed in range(len(units))]
    assert np.mean(single) <= 1.25 * np.mean(double)
    assert max(single) < 0.06


@pytest.mark.parametrize(("ridge", "tolerance"), [(1e-3, 1e-8), (None, 1e-3)])
def test_cutting_the_rows_hardly_moves_the_values_of_nearly_dependent_features(ridge, tolerance):
    rows, points, _ = hop_world(2, 0)
    data = lj.Transitions(**rows)
    features = lj.features.ELM.sample(jax.random.key(0), ([0] * 4, [1] * 4), 80)
    lstd = lj.LSTD(features, gamma=0.85, ridge=ridge)
    state = lstd.init(points[:50])
    for half in (np.arange(len(data)) < 12_345, np.arange(len(data)) >= 12_345):
        state = lstd.update(state, lj.Transitions(**rows, weight=half))
    whole = lstd.solve(lstd.update(lstd.init(data), data))
    np.testing.assert_allclose(lstd.solve(state)(points), whole(points), rtol=0, atol=tolerance)


def walk(seed, steps):
    moves = np.random.default_rng(seed).normal(0, 0.03, (steps + 1, 2))
    return np.float32(np.abs(np.cumsum(moves, 0) % 2 - 1))


def test_the_default_ridge_in_float32_does_not_flatten_sigmoids(float32):
    path = walk(0, 20_000)
    truth = np.sin(5 * np.float64(path)).sum(1)
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=truth[:-1] - 0.9 * truth[1:])
    features = lj.features.ELM.sample(jax.random.key(0), ([0, 0], [1, 1]), 40)
    assert np.abs(lj.LSTD(features, gamma=0.9).fit(data).check()(path) - truth).max() < 0.03


def test_rough_values_on_sigmoids_get_a_larger_ridge_and_not_a_flag(float32):
    path = walk(0, 20_000)
    truth = np.sign(path[:, 0] - 0.5)
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=truth[:-1] - 0.9 * truth[1:])
    features = lj.features.ELM.sample(jax.random.key(0), ([0, 0], [1, 1]), 40)
    least = 2.0**-52 * (features(data.state) ** 2).sum()
    assert lj.LSTD(features, gamma=0.9, ridge=least).fit(data).status == lj.Status.SINGULAR
    assert lj.LSTD(features, gamma=0.9).fit(data).check().ridge > 1000 * least


def always(learner):
    return lambda data, gamma: learner(lj.features.OneHot(2), gamma=gamma).fit(data).check()(0.0)


def by_lspi(data, gamma):
    fit = lj.control.lspi(lj.features.OneHot(2), data, num_actions=1, gamma=gamma)
    return fit.check().q(0.0)[0]


def by_lstdq(data, gamma):
    given = lj.features.OneHot(2), data, lj.policies.Uniform(1)
    return lj.ope.lstdq(*given, gamma=gamma, num_actions=1).check().value(0.0)


@pytest.mark.parametrize(
    "fit",
    [
        always(lj.LSTD),
        *(pytest.param(x, marks=pytest.mark.slow) for x in (always(lj.BRM), by_lspi, by_lstdq)),
    ],
    ids=["LSTD", "BRM", "lspi", "lstdq"],
)
def test_gamma_is_not_rounded_to_float32(fit, float32):
    # In float32 this γ is 1 − 2.98e-6.
    data = lj.Transitions(state=[0, 1], next_state=[1, 0], reward=[1, 1], action=[0, 0])
    assert fit(data, 1 - 3e-6) == pytest.approx(1 / 3e-6, rel=2e-3)


def affine(x):
    return jnp.append(x, 1)


@pytest.mark.parametrize(("span", "status"), [(1e5, "OK"), (10, "SINGULAR")])
def test_a_feature_that_float64_sums_cannot_tell_from_a_constant_is_singular(span, status):
    share = np.linspace(0, 1, 100)
    times = 1.8e9 + span * share
    data = lj.Transitions(state=times, next_state=times, reward=share, terminated=True)
    value = lj.LSTD(affine, gamma=0.9).fit(data)
    assert value.status == lj.Status[status]
    np.testing.assert_allclose(
        value(times[:, None]), share if status == "OK" else np.nan, atol=1e-4
    )


def in_mixed_units(x):
    return jnp.array([1e-6, 1e6 * x[0], x[0] ** 2])


def test_features_in_very_different_units_all_count(float32):
    x = np.linspace(0, 1, 100)
    data = lj.Transitions(state=x, next_state=x, reward=1 + x + x**2, terminated=True)
    value = lj.LSTD(in_mixed_units, gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value(x[:, None]), 1 + x + x**2, rtol=1e-4)


HALVES = lj.features.Tiles((0, 1), tiles=2, tilings=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        lj.LSTD(HALVES, gamma=0.99),
        lj.LSTD(HALVES, gamma=0.99, trace_decay=0.5),
        lj.BRM(HALVES, gamma=0.99),
    ],
)
def test_a_million_float32_rows_on_tiles_do_not_drift(learner):
    path = np.float32(np.arange(1_000_001) // 3 % 2)
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=np.ones(1_000_000))
    np.testing.assert_allclose(learner.fit(data).weights, 100, rtol=2e-3)


def test_a_long_float32_stream_of_single_rows_does_not_drift():
    lstd, zeros = lj.LSTD(lambda x: 1 + x, gamma=0.99), np.zeros(500_000, np.float32)
    data = lj.Transitions(state=zeros, next_state=zeros, reward=1 + zeros)
    state, _ = jax.lax.scan(lambda s, row: (lstd.update(s, row), None), lstd.init(data), data)
    np.testing.assert_allclose(lstd.solve(state).weights, 100, rtol=1e-4)
