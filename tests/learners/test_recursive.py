"""RecursiveLSTD and LSPE."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES, USED, assert_weights, terms
from tests.learners.test_td import BOUNDS, ROWS, wander

both = pytest.mark.parametrize("learner", [lj.RecursiveLSTD, lj.LSPE])
SIGMOIDS = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 30)


def hops(dtype, rows=20_000):
    """One long trajectory around the unit square, with a smooth reward."""
    path = np.cumsum(np.random.default_rng(0).uniform(0, 0.2, (rows + 1, 2)), 0).astype(dtype) % 1
    return lj.Transitions(state=path[:-1], reward=path[:-1].sum(1), next_state=path[1:])


@pytest.mark.parametrize("trace_decay", [0.0, 0.7])
@pytest.mark.parametrize("forgetting", [1.0, 0.999, 0.97, 0.4])
def test_recursive_lstd_equals_a_plain_solve_and_lstd(trace_decay, forgetting):
    matrix, vector = 0, 0
    for phi, successor, z, reward, weight in terms(wander(), 0.9, trace_decay):
        matrix = forgetting * matrix + weight * np.outer(z, phi - successor)
        vector = forgetting * vector + weight * z * reward
    settings = {"gamma": 0.9, "trace_decay": trace_decay, "ridge": 1e-3, "forgetting": forgetting}
    value = lj.RecursiveLSTD(SINES, **settings).fit(wander())
    assert_weights(value, np.linalg.solve(matrix + 1e-3 * np.eye(USED), vector), 1e-8)
    assert_weights(value, lj.LSTD(SINES, **settings).fit(wander()).weights[:USED], 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_forgetting_keeps_the_ridge_through_100_000_steps_at_one_state(dtype):
    state = np.full((100_000, 2), 0.3, dtype)
    data = lj.Transitions(state=state, reward=np.ones(len(state)), next_state=state)
    value = lj.RecursiveLSTD(SINES, gamma=0.9, ridge=0.1, forgetting=0.99).fit(data)
    phi = next(terms(data[:1], 0.9, 0))[0]
    expected = np.linalg.solve(100 * 0.1 * np.outer(phi, phi) + 0.1 * np.eye(USED), 100 * phi)
    assert_weights(value, expected, 1e-9 if dtype == np.float64 else 1e-3)


@pytest.mark.parametrize(("trace_decay", "step_size"), [(0.0, 1.0), (0.7, 0.3)])
def test_lspe_matches_a_plain_loop(trace_decay, step_size):
    gram = matrix = 0.1 * np.eye(USED)
    vector, weights = 0, np.full(USED, 0.3)
    for phi, successor, z, reward, weight in terms(wander(), 0.9, trace_decay):
        gram = gram + weight * np.outer(phi, phi)
        matrix = matrix + weight * np.outer(z, phi - successor)
        vector = vector + weight * z * reward
        weights = weights + step_size * np.linalg.solve(gram, vector - matrix @ weights)
    learner = lj.LSPE(
        SINES,
        gamma=0.9,
        trace_decay=trace_decay,
        step_size=step_size,
        ridge=0.1,
        initial_weights=0.3,
    )
    assert_weights(learner.fit(wander()), weights, 1e-12)


@pytest.mark.slow
@both
def test_the_default_ridge_bears_nearly_dependent_features_in_float32(learner):
    data = hops(np.float32)
    value = learner(SIGMOIDS, gamma=0.9).fit(data).check()
    here, there = (np.asarray(SIGMOIDS(np.float64(x))) for x in (data.state, data.next_state))
    ridge = float(value.ridge)
    weights = np.linalg.solve(
        here.T @ (here - 0.9 * there) + ridge * np.eye(30), data.reward @ here
    )
    assert value.weights.dtype == np.float32
    assert ridge < 1.01 * np.finfo(np.float32).eps ** 0.5 * (here**2).sum(1).mean()
    np.testing.assert_allclose(here @ value.weights, here @ weights, rtol=0.005)


def affine(x):
    return jnp.append(1, x)


@pytest.mark.slow
@both
@pytest.mark.parametrize(("scale", "weight"), [(1000, 1.0), (1, 1e-6)])
def test_the_default_ridge_follows_units_and_weights(learner, scale, weight):
    path = np.random.default_rng(0).random(2001, np.float32)
    data = lj.Transitions(
        state=scale * path[:-1], reward=1 - path[:-1], next_state=scale * path[1:], weight=weight
    )
    rows = np.c_[np.ones(len(path)), path]
    weights = np.linalg.solve(rows[:-1].T @ (rows[:-1] - 0.9 * rows[1:]), data.reward @ rows[:-1])
    value = learner(affine, gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value(scale * path), rows @ weights, rtol=0.02)


def test_the_tails_of_a_functions_bumps_are_not_taken_for_small_units():
    bumps = lj.features.RBF(np.linspace(0, 1.6, 30), 0.1)
    states = np.linspace(0, 1, 200, dtype=np.float32)
    learners = (lj.LSPE(f, gamma=0.9) for f in (bumps, bumps.encode))
    own, wrapped = (x.solve(x.init(states)).ridge for x in learners)
    np.testing.assert_allclose(wrapped, own, rtol=1e-5)


@pytest.mark.slow
def test_rewards_that_are_long_forgotten_leave_a_value_of_0():
    path = np.float32(np.random.default_rng(0).integers(3, size=15_001))
    data = lj.Transitions(state=path[:-1], reward=np.arange(15_000) < 50, next_state=path[1:])
    learner = lj.RecursiveLSTD(lj.features.OneHot(3), gamma=0.9, ridge=0.1, forgetting=0.99)
    np.testing.assert_allclose(learner.fit(data).check().weights, 0, atol=1e-20)


@pytest.mark.slow
@both
def test_a_million_rows_in_float32(learner):
    path = np.random.default_rng(0).integers(3, size=1_000_001)
    state, next_state = np.float32([path[:-1], path[1:]])
    data = lj.Transitions(state=state, reward=0.3 * state + 0.1, next_state=next_state)
    value = learner(lj.features.OneHot(3), gamma=0.99, ridge=0.01).fit(data).check()
    counts = np.bincount(3 * path[:-1] + path[1:]).reshape(3, 3)
    matrix = np.diag(counts.sum(1) + 0.01) - 0.99 * counts
    expected = np.linalg.solve(matrix, counts.sum(1) * [0.1, 0.4, 0.7])
    np.testing.assert_allclose(value.weights, expected, rtol=3e-4)


@pytest.mark.slow
@both
def test_a_ridge_that_rounding_swamps_is_singular(learner):
    def status(ridge):
        return learner(SIGMOIDS, gamma=0.9, ridge=ridge).fit(hops(np.float32, ROWS)).status

    statuses = jax.jit(jax.vmap(status))(np.array([1, 1e-30, -1]))
    assert statuses.tolist() == [lj.Status.OK, lj.Status.SINGULAR, lj.Status.INVALID]


def test_a_value_that_only_the_default_ridge_makes_finite_is_singular():
    data = lj.Transitions(state=[1.0] * 3, reward=[1.0] * 3, next_state=[1.0] * 3)
    assert lj.RecursiveLSTD(lj.features.Constant(), gamma=1).fit(data).status == lj.Status.SINGULAR


@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        (lj.RecursiveLSTD, {"ridge": 0}, r"ridge must lie in \(0"),
        (lj.RecursiveLSTD, {"forgetting": 0}, "forgetting must lie in"),
        (lj.LSPE, {"step_size": 0}, "step_size must lie in"),
        (lj.LSPE, {"initial_weights": [1, 2]}, "one for each of 6 features"),
    ],
)
def test_bad_settings_are_refused(learner, settings, message):
    with pytest.raises(ValueError, match=message):
        learner(SINES, gamma=0.9, **settings).fit(wander())


def test_the_state_of_other_features_is_refused():
    state = lj.LSPE(SINES, gamma=0.9, ridge=1).init(wander())
    with pytest.raises(ValueError, match="made for 6 features"):
        lj.LSPE(SIGMOIDS, gamma=0.9, ridge=1).solve(state)
