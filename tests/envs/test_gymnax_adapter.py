from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.envs import CartPole, check, from_gymnax

KEY = jax.random.key(0)


class Params(NamedTuple):
    speed: float = 1.0
    top: float = 9.0
    max_steps_in_episode: int = 3


class Conveyor:
    """The part of gymnax's interface that the adapter uses, since gymnax is optional."""

    default_params = Params()

    def reset_env(self, key, params):
        return jnp.zeros((2, 1)), jnp.zeros(())

    def step_env(self, key, state, action, params):
        state += params.speed
        return jnp.array([[state], [jax.random.uniform(key)]]), state, -1, state >= 4, {}

    def is_truncated(self, state, params):
        raise AssertionError("rollout counts the steps itself")

    def action_space(self, params):
        return SimpleNamespace(n=2, shape=())

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=jnp.array(params.top), shape=(2, 1))


def test_params_can_be_mapped_and_time_limits_are_not_terminations():
    def run(speed):
        return lj.rollout(KEY, from_gymnax(Conveyor(), Params(speed)), steps=4)

    rows = jax.tree.map(np.asarray, jax.jit(jax.vmap(run))(np.array([1.0, 2.0])))
    assert rows.next_state[..., 0].tolist() == [[1, 2, 3, 1], [2, 4, 2, 4]]
    assert rows.terminated.tolist() == [[0, 0, 0, 0], [0, 1, 0, 1]]
    assert rows.truncated.tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]
    # A noisy observation is drawn once, so that consecutive rows join up.
    assert rows.next_state[0, 0, 1] == rows.state[0, 1, 1] > 0


@pytest.mark.parametrize("top", [np.inf, 3.4e38])
def test_an_unbounded_space_needs_bounds_even_under_jit(top):
    with pytest.raises(ValueError, match="pass bounds="):
        jax.jit(lambda: from_gymnax(Conveyor(), Params(top=top)))()
    env = from_gymnax(Conveyor(), Params(top=top), bounds=(0, 4))
    np.testing.assert_array_equal(env.bounds, [[0, 0], [4, 4]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: from_gymnax((Conveyor(), Params())), "must be a gymnax environment"),
        (lambda: from_gymnax(SimpleNamespace(step_env=None)), "1.1 or newer"),
        (lambda: from_gymnax(Conveyor(), bounds=([0] * 3, [1] * 3)), "3 dimensions"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_gymnax_cart_pole_is_ours():
    theirs, params = pytest.importorskip("gymnax").make("CartPole-v1")
    with pytest.raises(ValueError, match="pass bounds="):
        from_gymnax(theirs, params)
    rows = lj.rollout(KEY, from_gymnax(theirs, params, bounds=CartPole().bounds), steps=200)
    ours = jax.vmap(CartPole().step, (None, 0, 0))(KEY, rows.state, rows.action)
    assert rows.terminated.any()
    for one, other in zip(ours, (rows.next_state, rows.reward, rows.terminated), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


@pytest.mark.parametrize("name", ["Pendulum-v1", "Catch-bsuite", "FourRooms-misc"])
def test_gymnax_tasks_pass_the_check(name, float32):
    assert check(from_gymnax(*pytest.importorskip("gymnax").make(name))) is None


def test_a_gymnax_box_tells_train_its_bounds(float32):
    env = from_gymnax(*pytest.importorskip("gymnax").make("Pendulum-v1"))
    run = jax.jit(lambda key: lj.control.train(key, env, steps=300))(jax.random.key(0)).check()
    assert run.policy.actions.tolist() == [[-2], [0], [2]]
