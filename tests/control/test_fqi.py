import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax import Status
from lstd_jax.control import backups
from tests.control.test_lspi import ACTIONS, MASKED, TILES, drift

SOLVERS = pytest.mark.parametrize("solver", [lj.control.fqi, lj.control.lspi], ids=["fqi", "lspi"])
ENV = lj.envs.RandomMDP(6, ACTIONS)
TABLE = lj.features.OneHot(6)


def walk(steps=1500):
    return lj.rollout(jax.random.key(1), lj.envs.WithStarts.uniform(ENV, max_steps=20), steps=steps)


def plain_fqi(features, data, gamma, ridge, iterations, decay=0.0):
    """Regressions by NumPy, on Watkins's returns by a loop."""
    data = jax.tree.map(np.asarray, data[np.flatnonzero(data.weight)])
    here = np.asarray(features(data.state))
    there = np.where(data.terminated[:, None], 0, features(data.next_state))
    totals = np.where(data.terminated, data.reward, data.reward / (1 - gamma))
    bounds = min(totals.min(), 0), max(totals.max(), 0)
    targets, weights = data.reward.copy(), np.zeros((ACTIONS, here.shape[1]))
    for _ in range(iterations):
        for action in range(ACTIONS):
            weighted = here.T * data.weight * (data.action == action)
            gram = weighted @ here + ridge * np.eye(len(weighted))
            weights[action] = np.linalg.solve(gram, weighted @ targets)
        q = there @ weights.T
        values, best = q.max(1).clip(*bounds), q.argmax(1)
        targets = data.reward + gamma * values
        for t in reversed(range(len(q) - 1) if decay else []):
            if not (data.terminated[t] or data.truncated[t]) and data.action[t + 1] == best[t]:
                targets[t] += gamma * decay * (targets[t + 1] - values[t])
    return weights


def value_iteration(data, allowed=True):
    """Q of the task that the counts describe, with a row for each state."""
    state, after = (np.asarray(x[:, 0], int) for x in (data.state, data.next_state))
    pairs, q = state * ACTIONS + np.asarray(data.action), np.zeros((6, ACTIONS))
    for _ in range(400):
        targets = data.reward + 0.9 * np.where(allowed, q, -np.inf).max(1)[after]
        q = (np.bincount(pairs, targets) / np.bincount(pairs)).reshape(q.shape)
    return q


def fit(features=MASKED, data=None, solver=lj.control.fqi, **options):
    options = {"num_actions": ACTIONS, "gamma": 0.8, "ridge": 1e-3, **options}
    return solver(features, drift() if data is None else data, **options)


@pytest.mark.parametrize("features", [MASKED, TILES], ids=["dense", "sparse"])
def test_converges_to_plain_fitted_iteration(features):
    found = fit(features).check()
    weights = plain_fqi(features, drift(), 0.8, 1e-3, int(found.iterations))
    np.testing.assert_allclose(found.q.weights, weights, atol=1e-7)
    np.testing.assert_allclose(weights, plain_fqi(features, drift(), 0.8, 1e-3, 200), atol=1e-4)
    assert found.changed == 0


def test_a_few_iterations_on_lambda_returns_match_a_loop(monkeypatch):
    monkeypatch.setattr(backups, "_MOST_REMEMBERED", 1)
    found = fit(TABLE, walk(), trace_decay=0.7, max_iterations=4)
    assert (found.status, found.iterations) == (Status.NOT_CONVERGED, 4)
    np.testing.assert_allclose(found.q.weights, plain_fqi(TABLE, walk(), 0.8, 1e-3, 4, 0.7))
    assert not np.allclose(found.q.weights, plain_fqi(TABLE, walk(), 0.8, 1e-3, 4), atol=0.01)


def test_lambda_returns_of_random_actions_still_give_the_optimal_values():
    found = fit(TABLE, walk(60_000), gamma=0.9, ridge=None, trace_decay=0.8).check()
    states = ENV.all_states()
    np.testing.assert_allclose(found.q(states).max(1), ENV.optimal_value(states, 0.9), rtol=0.03)


def test_a_table_in_float32_has_the_values_of_value_iteration(float32):
    found = fit(TABLE, data := walk(), gamma=0.9, ridge=None).check()
    assert found.q.weights.dtype == jnp.float32
    np.testing.assert_allclose(found.q(np.arange(6.0)), value_iteration(data), rtol=1e-4)


def test_values_that_would_diverge_stay_within_what_the_rewards_allow():
    # With φ = s, the step from 1 to 4 multiplies the weight by 4γ at each iteration.
    data = lj.Transitions(state=[1.0], action=[0], reward=[1.0], next_state=[4.0])
    found = fit(lambda x: x, data, num_actions=1, gamma=0.5, ridge=None)
    np.testing.assert_allclose(found.q(1.0), [1 / (1 - 0.5)])


def test_a_prize_that_ends_the_episode_bounds_the_values_as_one_prize():
    steps = {"state": [1.0, 1.0], "next_state": [8.0, 0.0], "terminated": [False, True]}
    data = lj.Transitions(**steps, action=[0, 0], reward=[0.0, 100.0])
    found = fit(lambda x: x, data, num_actions=1, gamma=0.9, ridge=None)
    np.testing.assert_allclose(found.q(1.0), [(0.9 * 100 + 100) / 2])


def test_each_run_of_a_batch_has_its_own_status():
    settings = jnp.array([[0.8, 0.0], [0.5, 0.0], [1.5, 0.0], [0.8, 2.0]])
    found = jax.jit(jax.vmap(lambda x: fit(gamma=x[0], trace_decay=x[1])))(settings)
    assert found.status.tolist() == [Status.OK] * 2 + [Status.INVALID] * 2
    weights = plain_fqi(MASKED, drift(), 0.5, 1e-3, int(found.iterations[1]))
    np.testing.assert_allclose(found.q.weights[1], weights, atol=1e-7)
    assert np.isnan(found.q.weights[2:]).all()


def test_faults_give_no_values():
    data = drift()
    assert fit(TILES, ridge=0).status == Status.SINGULAR
    broken = fit(data=data.replace(reward=np.where(data.action == 2, np.inf, data.reward)))
    assert broken.status == Status.NONFINITE
    assert np.isnan(broken.q.weights).all()
    with pytest.raises(ValueError, match="trace_decay must lie in"):
        fit(trace_decay=2)
    with pytest.raises(ValueError, match="too many"):
        fit(lj.features.Tiles((0, [1, 1]), tiles=60, tilings=4))


@SOLVERS
def test_the_iteration_and_the_policy_keep_to_the_allowed_actions(solver):
    data, states = walk(), np.arange(6.0)[:, None]
    free = value_iteration(data)
    flags = free < free.max(1, keepdims=True)

    def allowed(observation):
        return jnp.asarray(flags)[observation[0].astype(int)]

    found = fit(TABLE, data, solver, gamma=0.9, ridge=None, allowed=allowed).check()
    expected = value_iteration(data, flags)
    np.testing.assert_allclose(found.q(states), expected, rtol=1e-5)
    chosen = jax.vmap(found.policy, (None, 0))(jax.random.key(0), states)
    np.testing.assert_array_equal(chosen, np.where(flags, expected, -np.inf).argmax(1))
    exploring = lj.policies.EpsilonGreedy(found.q, 1.0)
    np.testing.assert_allclose(jax.vmap(exploring.probabilities)(states), flags / 2)


@SOLVERS
def test_an_action_that_is_never_allowed_need_not_occur(solver, tmp_path):
    data = walk()
    data, flags = data[np.flatnonzero(data.action != 1)], jnp.array([True, False, True])
    found = fit(TABLE, data, solver, gamma=0.9, ridge=None, allowed=lambda _: flags).check()
    expected = value_iteration(walk(), flags)
    np.testing.assert_allclose(found.q(np.arange(6.0))[:, ::2], expected[:, ::2], rtol=1e-5)
    lj.save(tmp_path / "fit.npz", found)
    loaded = lj.load(tmp_path / "fit.npz", like=found)
    np.testing.assert_array_equal(loaded.q.supported([0.0]), flags)


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        (lambda x: jnp.full(ACTIONS, x[0] != 2), r"no action at \[2\.\]"),
        (lambda x: jnp.ones(2), "one flag for each of the 3 actions"),
        (lambda x: [True] * 3 if x[0] > 1 else [False] * 3, "jnp.where in place"),
        ([True] * 3, "allowed must be callable"),
    ],
)
def test_a_wrong_allowed_is_refused(allowed, message):
    with pytest.raises(ValueError, match=message):
        fit(TABLE, walk(), allowed=allowed)


def test_under_jit_a_state_with_no_allowed_action_is_invalid():
    def status(data):
        return fit(TABLE, data, allowed=lambda x: jnp.full(ACTIONS, x[0] != 2)).status

    assert jax.jit(status)(walk()) == Status.INVALID
