import gymnasium
import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lstd_jax as lj
from lstd_jax.envs import Acrobot, CartPole, MountainCar, Pendulum, PuckOnHill

KEYS = jax.random.split(jax.random.key(0), 2000)
TWINS = [(Acrobot(), "Acrobot-v1"), (CartPole(), "CartPole-v1"), (MountainCar(), "MountainCar-v0")]


def step_each(env, states, actions):
    return map(np.asarray, jax.jit(jax.vmap(env.step))(KEYS, states, actions))


@pytest.mark.parametrize(("env", "name"), TWINS)
def test_steps_match_gymnasium_from_anywhere(env, name):
    rng, theirs = np.random.default_rng(0), gymnasium.make(name).unwrapped
    low, high = env.state_bounds if name == "Acrobot-v1" else env.bounds
    states = rng.uniform(low, high, (len(KEYS), len(low)))
    actions = rng.integers(env.num_actions, size=len(KEYS))
    rows = []
    for state, action in zip(states, actions, strict=True):
        theirs.reset()
        theirs.state = state.copy()
        rows.append((*theirs.step(action)[:3], theirs.state))
    observations, rewards, ends, next_states = map(np.array, zip(*rows, strict=True))

    ours, our_rewards, our_ends = step_each(env, states, actions)
    np.testing.assert_allclose(ours, next_states, atol=1e-9)
    np.testing.assert_allclose(env.observe(ours), observations, atol=1e-9)
    np.testing.assert_array_equal(our_rewards, rewards)
    np.testing.assert_array_equal(our_ends, ends)
    assert 0 < ends.sum() < len(ends)


@pytest.mark.parametrize(("env", "name"), TWINS)
def test_whole_episodes_match_gymnasium(env, name):
    rows = jax.tree.map(np.asarray, lj.rollout(KEYS[0], env, steps=env.max_steps + 1))
    theirs = gymnasium.make(name)
    theirs.reset()
    start = rows.state[0]
    if name == "Acrobot-v1":
        start = np.append(np.arctan2(start[1:4:2], start[0:4:2]), start[4:])
    theirs.unwrapped.state = start.copy()
    for i, action in enumerate(rows.action):
        observation, *outcome, _ = theirs.step(action)
        np.testing.assert_allclose(rows.next_state[i], observation, atol=1e-6)
        assert [rows.reward[i], rows.terminated[i], rows.truncated[i]] == outcome
        if any(outcome[1:]):
            break
    assert env.max_steps == theirs.spec.max_episode_steps


@pytest.mark.parametrize(("env", "name"), TWINS)
def test_starts_cover_the_same_box_as_gymnasiums(env, name):
    theirs = gymnasium.make(name)
    theirs.reset(seed=0)
    starts = [theirs.reset()[0] for _ in range(len(KEYS))]
    ours = jax.jit(jax.vmap(lambda key: env.observe(env.reset(key))))(KEYS)
    extremes = [np.quantile(each, [0, 1], axis=0) for each in (ours, starts)]
    np.testing.assert_allclose(*extremes, atol=1e-3)


@pytest.mark.parametrize("action", [0, 1, 2])
def test_pendulum_follows_its_equation_under_a_noisy_force(action):
    def integrate(u):
        def rate(_, state):
            a, w = state
            top = 9.8 * np.sin(a) - 0.1 * w**2 * np.sin(2 * a) / 2 - 0.1 * u * np.cos(a)
            return w, top / (2 / 3 - 0.1 * np.cos(a) ** 2)

        return solve_ivp(rate, (0, 0.1), [0.4, -2], rtol=1e-10).y[:, -1]

    states, actions = np.tile([0.4, -2], (len(KEYS), 1)), np.full(len(KEYS), action)
    ours, _, _ = step_each(Pendulum(), states, actions)
    expected = [integrate(50 * (action - 1) + noise) for noise in (10, -10)]
    np.testing.assert_allclose(np.quantile(ours, [0, 1], axis=0), expected, atol=2e-3)


def test_pendulum_pays_only_for_falling():
    rows = jax.tree.map(np.asarray, lj.rollout(KEYS[0], Pendulum(), steps=2000))
    np.testing.assert_array_equal(rows.terminated, abs(rows.next_state[:, 0]) > np.pi / 2)
    np.testing.assert_array_equal(rows.reward, -1.0 * rows.terminated)
    assert 0.19 < abs(rows.state[1:][rows.terminated[:-1]]).max() <= 0.2


def test_puck_follows_its_definition():
    def height(x):
        return x**2 + x if x.real < 0 else x / np.sqrt(1 + 5 * x**2)

    def slide(x, v, action):
        for _ in range(5):
            slope = height(x + 1e-20j).imag * 1e20
            push = (8 * action - 4) / np.sqrt(1 + slope**2) - 9.81 * slope / (1 + slope**2)
            v = min(max(v + 0.01 * push, -2), 2)
            x, v = (-1, 0) if x + 0.01 * v < -1 else (x + 0.01 * v, v)
        return x, v

    env = PuckOnHill()
    states, actions = np.asarray(jax.vmap(env.reset)(KEYS)), np.arange(len(KEYS)) % 2
    np.testing.assert_allclose(np.quantile(states, [0, 1], axis=0), [[-1, -2], [0.6, 2]], atol=0.01)
    expected = np.array([slide(*s, a) for s, a in zip(states, actions, strict=True)])
    ours, rewards, ends = step_each(env, states, actions)
    np.testing.assert_allclose(ours, expected, atol=1e-12)
    np.testing.assert_array_equal(ends, expected[:, 0] >= 0.6)
    np.testing.assert_array_equal(rewards, -1)
    np.testing.assert_array_equal(env.observe([[-1, -2], [1, 2]]), [[0, 0], [1, 1]])


def test_puck_optimal_value_is_what_its_greedy_policy_earns():
    env = PuckOnHill()
    states = env.evaluation_states()[::3]
    earned, _ = lj.truth.monte_carlo(
        KEYS[0], env, env.optimal_policy(0.99), states, gamma=0.99, episodes=1
    )
    assert abs(env.optimal_value(states, 0.99) - earned).mean() < 0.15


def test_puck_optimal_value_at_the_edges():
    def value(states):
        return PuckOnHill().optimal_value(states, 0.99, resolution=21)

    np.testing.assert_array_equal(value([[0.6, 0], [0.59, 2]]), [0, -1])
    with pytest.raises(ValueError, match="states need"):
        value([[0, 0], [0, 3]])


def test_the_pendulum_takes_unsigned_actions():
    step = jax.jit(lambda action: lj.envs.Pendulum().step(jax.random.key(0), [0.0, 0.0], action)[0])
    np.testing.assert_array_equal(step(np.uint8(0)), step(0))


def test_the_pucks_policy_for_a_traced_gamma_out_of_range_is_nan():
    def odds(gamma):
        policy = lj.envs.PuckOnHill().optimal_policy(gamma, resolution=5)
        return policy.probabilities(np.array([0.5, 0.5]))

    sound, unsound = jax.jit(jax.vmap(odds))(np.array([0.5, 2]))
    assert sound.sum() == 1
    assert np.isnan(unsound).all()
