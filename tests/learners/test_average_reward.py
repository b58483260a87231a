import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners import hard_cases
from tests.learners.plain import SINES, USED
from tests.learners.test_td import BOUNDS, wander

STATES = 6
TABLE = lj.features.OneHot(STATES)


def chain(off_policy, dtype=np.float64, offset=0):
    """Every transition of a chain, weighted by how often it is seen; its gain and its values."""
    random = np.random.default_rng(0)
    target, behaviour = random.dirichlet(np.ones(STATES), (2, STATES))
    rewards = random.normal(size=(STATES, STATES)) + offset
    stationary = np.linalg.matrix_power(target, 1000)[0]
    visits = random.dirichlet(np.ones(STATES)) if off_policy else stationary
    behaviour = behaviour if off_policy else target
    expected = (target * rewards).sum(1)
    gain = stationary @ expected
    values = np.linalg.solve(np.eye(STATES) - target + stationary, expected - gain)
    here, there = np.indices(target.shape).reshape(2, -1).astype(dtype)
    data = lj.Transitions(
        state=here,
        next_state=there,
        reward=rewards.ravel(),
        weight=(visits[:, None] * behaviour).ravel(),
        ratio=(target / behaviour).ravel(),
    )
    return data, gain, values - visits @ values


def with_a_constant(x):
    return jnp.append(0.7, x == jnp.arange(1, STATES)).astype(x.dtype)


@pytest.mark.parametrize("off_policy", [False, True])
@pytest.mark.parametrize(
    ("features", "dtype", "atol"),
    [
        (TABLE, np.float64, 1e-10),
        (with_a_constant, np.float64, 1e-10),
        (with_a_constant, np.float32, 1e-4),
        (TABLE, np.float32, 1e-4),
    ],
)
def test_the_gain_and_the_values_of_a_finite_chain_are_exact(features, off_policy, dtype, atol):
    data, gain, values = chain(off_policy, dtype, offset=100)
    fit = lj.average_reward(features, data).check()
    assert fit.gain.dtype == fit.value.weights.dtype == dtype
    np.testing.assert_allclose(fit.gain, gain, rtol=0, atol=atol)
    np.testing.assert_allclose(fit.value(np.arange(STATES)[:, None]), values, rtol=0, atol=atol)


def endless():
    """`wander`, with its terminal rows left out."""
    data = wander()
    return data.replace(weight=data.weight * ~data.terminated)


@pytest.mark.parametrize(("trace_decay", "ridge"), [(0.0, None), (0.7, 0.0), (0.7, 5.0)])
def test_it_matches_a_plain_solve_for_the_gain_and_the_weights_together(trace_decay, ridge):
    data = jax.device_get(endless())
    rows = jax.device_get(data[np.flatnonzero(data.weight)])
    here, there = (np.asarray(SINES(x))[:, :USED] for x in (rows.state, rows.next_state))
    mean = np.average(here, 0, rows.weight * rows.ratio)
    traces = rows.ratio[:, None] * (here - mean)
    for t in np.flatnonzero(~rows.truncated[:-1] & (rows.next_state[:-1] == rows.state[1:]).all(1)):
        traces[t + 1] += rows.ratio[t + 1] * trace_decay * traces[t]
    tests, reward = rows.weight * np.column_stack([rows.ratio, traces]).T, rows.reward
    matrix = tests @ np.column_stack([np.ones(len(here)), here - there])
    gain, *weights = np.linalg.solve(matrix + np.diag([0] + [ridge or 0] * USED), tests @ reward)

    fit = lj.average_reward(SINES, data, trace_decay=trace_decay, ridge=ridge).check()
    np.testing.assert_allclose(fit.gain, gain, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.value(rows.state), (here - mean) @ weights, rtol=0, atol=1e-10)


@pytest.mark.slow
def test_a_long_off_policy_log_in_float32_gives_the_targets_gain(float32):
    env = lj.envs.ChainWalk(4)
    target = env.table_policy([[0.1, 0.9]] * 2 + [[0.9, 0.1]] * 2)
    data = lj.rollout(jax.random.key(0), env, target=target, steps=200_000, lanes=100)
    shares = lj.truth.Exact(env, gamma=0.9, policy=target).distribution
    fit = lj.average_reward(lj.features.Tiles((0.5, 4.5), tiles=4, tilings=3), data).check()
    # The behaviour earns 0.5, and so does the mean of ρ·r.
    assert shares[1:3].sum() > 0.8
    assert fit.gain == pytest.approx(float(shares[1:3].sum()), abs=0.01)


def test_a_constant_reward_is_all_gain():
    data = chain(True, np.float32)[0].replace(reward=np.full(STATES**2, 0.1))
    fit = lj.average_reward(TABLE, data).check()
    assert (fit.gain, abs(fit.value.weights).max()) == (np.float32(0.1), 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_classes_with_different_gains_are_singular(dtype):
    state = np.arange(36, dtype=dtype) % 4
    data = lj.Transitions(state=state, next_state=state + 1 - 2 * (state % 2), reward=state)
    fit = lj.average_reward(TABLE, data)
    assert fit.status == lj.Status.SINGULAR
    assert np.isnan(fit.gain)


def test_each_run_has_its_own_status():
    data, gain, _ = chain(True)
    data, row = data.replace(discount=np.ones(len(data))), np.arange(len(data)) == 3
    runs = [
        (data, 0.0, "OK"),
        (data, 1.0, "INVALID"),
        (data.replace(terminated=row), 0.0, "INVALID"),
        (data.replace(discount=1 - row / 2), 0.0, "INVALID"),
        (data.replace(ratio=0.0), 0.0, "NO_DATA"),
        (data.replace(weight=0.0), 0.0, "NO_DATA"),
    ]
    batch = jax.tree.map(lambda *x: np.stack(x), *(run[:2] for run in runs))
    fits = jax.jit(jax.vmap(lambda x, lam: lj.average_reward(TABLE, x, trace_decay=lam)))(*batch)
    assert [lj.Status(code).name for code in fits.status] == [run[2] for run in runs]
    np.testing.assert_allclose(fits.gain, [gain] + [np.nan] * 5)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"terminated": np.arange(36) == 3}, {}, "row 3 terminates"),
        ({"discount": np.full(36, 0.9)}, {}, "row 0 terminates or has a discount"),
        ({}, {"trace_decay": 1}, "trace_decay must be below 1"),
        ({}, {"ridge": -1}, "ridge must lie in"),
    ],
)
def test_refusals(changes, settings, message):
    with pytest.raises(ValueError, match=message):
        lj.average_reward(TABLE, chain(False)[0].replace(**changes), **settings)


def test_a_fit_can_be_saved(tmp_path):
    fit = lj.average_reward(SINES, endless())
    lj.save(tmp_path / "fit.npz", fit)
    loaded = lj.load(tmp_path / "fit.npz").check()
    assert (loaded.gain, loaded.value(BOUNDS[1])) == (fit.gain, fit.value(BOUNDS[1]))


def test_the_gain_on_sigmoids_in_float32_is_that_of_exact_arithmetic_with_the_same_ridge():
    random = np.random.default_rng(529)
    path = np.float32(np.abs(np.cumsum(random.normal(0, 0.03, (4097, 2)), 0) % 2 - 1))[:257]
    reward = np.float32(np.sin(5 * path[:-1]).sum(1) + 1 + random.normal(size=256))
    features = lj.features.ELM.sample(jax.random.key(529), ([0, 0], [1, 1]), 20, scale=3)
    with jax.enable_x64(False):
        data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=reward)
        fit = lj.average_reward(features, data).check()
    rows = np.asarray(features(np.float64(path)))
    columns = rows[:-1], rows[:-1] - rows[1:], np.float64(reward)
    ridges = np.full(20, float(fit.value.ridge))
    weights = hard_cases.fixed_point(*(x - x.mean(0) for x in columns), ridges)
    exact = columns[2].mean() - columns[1].mean(0) @ weights
    assert float(fit.gain) == pytest.approx(exact, abs=0.002 * np.abs(columns[2]).mean())
