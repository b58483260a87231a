import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.envs import CartPole, Env, MountainCar, PuckOnHill, RandomWalk, WithStarts

KEY = jax.random.key(0)


class Counter(Env):
    num_actions, bounds, max_steps = 1, (0, 9), None

    def reset(self, key):
        return {"count": 0}

    def step(self, key, state, action):
        return {"count": state["count"] + 1}, 0.0, False

    def observe(self, state):
        return state["count"]


def starts_of(env):
    return np.asarray(jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 2000)))


@pytest.mark.parametrize("starts", [{"count": [5]}, lambda key: {"count": 5}])
def test_episodes_start_and_end_as_asked(starts):
    rows = lj.rollout(KEY, WithStarts(Counter(), starts, max_steps=2), steps=4)
    assert rows.state[:, 0].tolist() == [5, 6, 5, 6]
    assert rows.truncated.tolist() == [False, True, False, True]


def test_the_time_limit_is_the_tasks_by_default():
    assert WithStarts.uniform(MountainCar()).max_steps == 200


@pytest.mark.parametrize(
    ("env", "bounds", "expected"),
    [
        (CartPole(), None, CartPole().bounds),
        (MountainCar(), None, [[-1.2, -0.07], [0.5, 0.07]]),
        (PuckOnHill(), None, [[-1, -2], [0.6, 2]]),
        (PuckOnHill(), (0.1, 0.2), [[0.1, 0.1], [0.2, 0.2]]),
    ],
)
def test_uniform_fills_the_box_of_states(env, bounds, expected):
    starts = starts_of(WithStarts.uniform(env, bounds))
    np.testing.assert_allclose([starts.min(0), starts.max(0)], expected, rtol=0.01)


def test_uniform_on_a_finite_task_avoids_terminal_states():
    starts = starts_of(WithStarts.uniform(RandomWalk(4)))
    np.testing.assert_allclose((starts == np.arange(6)).mean(0), [0, *[0.25] * 4, 0], atol=0.04)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: WithStarts(MountainCar, [[0, 0]]), "an instance"),
        (lambda: WithStarts(MountainCar(), [0, 0]), "must stack states"),
        (lambda: WithStarts(MountainCar(), np.zeros((0, 2))), "at least one"),
        (lambda: WithStarts(MountainCar(), lambda key: jnp.zeros(3)), "must give states"),
        (lambda: WithStarts(RandomWalk(4), [1, 9]), "not a state"),
        (lambda: WithStarts.uniform(RandomWalk(4), (1, 2)), "finite task"),
        (lambda: WithStarts.uniform(Counter()), "around its observations"),
        (lambda: WithStarts.uniform(Counter(), (0, 1)), "floats"),
        (lambda: WithStarts.uniform(CartPole(), ([0, 0], [1, 1])), "2 dimensions"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_standard_policies_are_the_tasks():
    policy, target = lj.envs.standard_policies(WithStarts(lj.envs.Baird(), [1]), 0.99)
    np.testing.assert_allclose(policy.probabilities([1.0]), [6 / 7, 1 / 7])
    np.testing.assert_allclose(target.probabilities([1.0]), [0, 1])
    policy, target = lj.envs.standard_policies(WithStarts.uniform(CartPole()), 0.99)
    assert (policy, target) == (lj.policies.Uniform(2), None)
