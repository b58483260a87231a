import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.envs import FiniteMDP

rng = np.random.default_rng(0)
# As many actions as states, so that no mix-up of axes can hide behind a shape error.
ODDS, PAY = rng.dirichlet(np.ones(3), (3, 3)), rng.normal(size=(3, 3, 3))
POLICY = rng.dirichlet(np.ones(3), 3)
STATES = np.arange(3)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [(PAY, (ODDS * PAY).sum(-1)), (PAY[0], PAY[0]), (PAY[0, 0], PAY[0, 0, :, None]), (2, 2)],
)
def test_each_shape_of_rewards(rewards, expected):
    env = FiniteMDP(ODDS, rewards)
    matrix = np.einsum("sa,sat->st", POLICY, ODDS)
    value = np.linalg.solve(np.eye(3) - 0.9 * matrix, (POLICY * expected).sum(1))
    np.testing.assert_allclose(env.true_value(STATES, 0.9, env.table_policy(POLICY)), value)


def test_without_actions_a_matrix_of_rewards_is_by_state_and_successor():
    value = np.linalg.solve(np.eye(3) - 0.9 * ODDS[0], (ODDS[0] * PAY[0]).sum(1))
    np.testing.assert_allclose(FiniteMDP(ODDS[0], PAY[0]).true_value(STATES, 0.9), value)


@pytest.mark.parametrize("terminal", [[2], 2, {2}, [False, False, True]])
def test_terminal_rows_are_ignored(terminal):
    env = FiniteMDP([[0, 1, 0], [0, 0.5, 0.5], [0, 0, 0]], [1, 2, 99], terminal=terminal)
    np.testing.assert_allclose(env.true_value(STATES, 1), [5, 4, 0])


@pytest.mark.parametrize(("start", "odds"), [(2, [0, 0, 1]), ([0.2, 0, 0.8],) * 2, (None, 1 / 3)])
def test_episodes_start_as_asked(start, odds):
    keys = jax.random.split(jax.random.key(0), 10_000)
    starts = jax.jit(jax.vmap(FiniteMDP.reset, (None, 0)))(FiniteMDP(ODDS, PAY, start=start), keys)
    np.testing.assert_allclose((np.asarray(starts) == STATES).mean(0), odds, atol=0.02)


def test_a_traced_row_that_does_not_sum_to_one_spoils_only_its_own_run():
    def run(scale):
        env = FiniteMDP(jnp.asarray(ODDS).at[1, 2].multiply(scale), PAY)
        return env.true_value(STATES, 0.9), lj.rollout(
            jax.random.key(0), env, steps=200
        ).reward.sum()

    values, gains = jax.jit(jax.vmap(run))(np.array([1, 0.9]))
    np.testing.assert_allclose(values[0], FiniteMDP(ODDS, PAY).true_value(STATES, 0.9))
    assert np.isnan(values[1]).all()
    assert np.isnan(gains).tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transitions": [[0.5, 0.5], [0.5, 0.4]], "rewards": 0}, r"transitions\[1\] sums to 0.9"),
        ({"transitions": [[1.5, -0.5], [0, 1]], "rewards": 0}, r"transitions\[0\] holds -0.5"),
        ({"transitions": ODDS.transpose(2, 1, 0)}, r"\[0, 0\] sums to .* order of the axes"),
        ({"transitions": ODDS[:2]}, r"shape \(states, actions, states\)"),
        ({"transitions": ODDS * np.nan}, "transitions must be finite"),
        ({"rewards": [1, 2]}, r"rewards must have shape \(3, 3, 3\) or \(3, 3\) or \(3,\)"),
        ({"terminal": [3]}, "from 0 to 2"),
        ({"terminal": [0, 0, 1]}, "mask of True and False"),
        ({"terminal": [True, False]}, "mask of True and False"),
        ({"terminal": [0, 1, 2]}, "every state"),
        ({"start": 3}, "from 0 to 2"),
        ({"start": 0.5}, "from 0 to 2"),
        ({"start": [0.5, 0.5]}, "3 probabilities"),
        ({"start": [1, 1, 0]}, "start sums to 2"),
        ({"start": 1, "terminal": [1]}, "state 1, which is terminal"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_refusals(change, cause):
    with pytest.raises(ValueError, match=cause):
        FiniteMDP(**{"transitions": ODDS, "rewards": PAY} | change)


def test_undiscounted_optimal_values_are_ones_that_a_policy_earns():
    def best(cost):
        # State 0 may wait for nothing, or take 1 and go to state 1, which ends at a cost.
        moves = np.eye(3)[[[0, 1], [2, 2], [2, 2]]]
        env = FiniteMDP(moves, jnp.array([[0, 1], [-cost, -cost], [0, 0]]), terminal=[2])
        return env.optimal_value(STATES, 1)

    cheap, dear = jax.jit(jax.vmap(best))(np.array([0.0, 2.0]))
    np.testing.assert_array_equal(cheap, [1, 0, 0])
    # Value iteration settles on 1 for state 0, whose true value is 0.
    assert np.isnan(dear).all()
