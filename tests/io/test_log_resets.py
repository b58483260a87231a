"""Logs from environments that reset themselves."""

import functools

import gymnasium
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import read_log

pytestmark = pytest.mark.filterwarnings("error")


@functools.cache
def recorded(name, **options):
    """Three environments side by side, as arrays of shape (steps, envs, ...)."""
    envs = gymnasium.make_vec(name, 3, "sync", options, max_episode_steps=25)
    observation, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    rows = []
    for _ in range(200):
        rows.append((observation, *envs.step(envs.action_space.sample())[:4]))
        observation = rows[-1][1]
    names = ["obs", "next_obs", "reward", "terminated", "truncated"]
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def warnings_of(log, **options):
    return " ".join(read_log(log, **options).remarks.warnings)


@pytest.mark.parametrize("next_state", [None, False])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_rows_that_are_resets_are_told_from_first_steps(name, next_state):
    late, on_time = recorded(name), recorded(name, autoreset_mode="SameStep")
    said = warnings_of(late, next_state=next_state)
    assert "look like resets" in said
    assert "already reset" not in said
    # Where most rewards are 0, as on the lake, so are those of real first steps.
    for log in [on_time, on_time | {"reward": 0 * on_time["reward"]}]:
        assert "look like resets" not in warnings_of(log, next_state=next_state)


def test_weight_0_is_the_remedy():
    log = recorded("CartPole-v1")
    with pytest.warns(UserWarning, match="Gymnasium.* weight 0"):
        lj.read_transitions(log)
    ended = log["terminated"] | log["truncated"]
    real = np.insert(~ended[:-1], 0, True, axis=0)
    data = lj.read_transitions(log | {"real": real}, weight="real")
    np.testing.assert_array_equal(data.weight, data.reward)  # Each real step earns 1.


def test_numbered_states_that_leave_their_start_in_a_leap_are_no_resets():
    """As in a grid whose goal is numbered next to its start."""
    states = np.tile([36, 24, 25, 35], 30)
    log = {"obs": states, "reward": states == 35, "done": states == 35}
    assert "look like resets" not in warnings_of(log)


def test_warns_of_next_states_from_after_a_reset():
    states = np.array([0.0, 1, 2, 0, 1, 2, 0, 1, 2, 0])
    arrays = {"obs": states[:-1], "next_obs": states[1:], "reward": np.ones(9)}
    arrays |= {"timeouts": states[:-1] == 2}
    with pytest.warns(UserWarning, match="already reset"):
        lj.read_transitions(arrays)
    data = lj.read_transitions(arrays, next_state=False)
    assert data.next_state.tolist() == [[1], [2]] * 3


def test_cleanrl_with_late_resets_has_the_layout_of_rlds():
    log = recorded("CartPole-v1")
    ended = log["terminated"] | log["truncated"]
    dones = np.insert(ended[:-1], 0, False, axis=0)
    buffers = {"obs": log["obs"], "rewards": log["reward"], "dones": dones}
    assert "use --layout rlds" in warnings_of(buffers, layout="cleanrl")
    fields = read_log(buffers, "rlds", axes="time,envs").fields
    np.testing.assert_array_equal(fields["reward"], 1)
    np.testing.assert_array_equal(fields["terminated"], ended.T.ravel()[fields["row"]])
