import importlib
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import lstd_jax as lj
from lstd_jax import Status
from lstd_jax.control import refit
from lstd_jax.features.adapted import Adapted

KEY = jax.random.key(0)
train_module = importlib.import_module("lstd_jax.control.train")


class Homing(lj.envs.Env):
    """Three pushes, towards `goal` on a line that has no ends and lies far from 0."""

    goal: Any = 1000.0
    num_actions, bounds, max_steps = 3, ([990.0], [1010.0]), 10

    def reset(self, key):
        return 1000 + 2 * jax.random.normal(key, (1,))

    def step(self, key, state, action):
        state = state + (action - 1)
        return state, -abs(state[0] - self.goal), False


class Steering(Homing):
    num_actions, action_bounds = None, ([-1.0], [1.0])

    def step(self, key, state, action):
        return super().step(key, state, action[0] + 1)


class Aiming(gymnasium.Env):
    """One step, which pays for an action near the observation. It counts its steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
    steps, fails_at, failure = 0, None, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-3, 3, 1)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        reward = action[1] - abs(action[0] - self.state[0])
        if self.steps == self.fails_at:
            reward = self.failure()
        return self.state, reward, True, False, {}


def train(env, steps=1003, key=KEY, **options):
    return lj.control.train(key, env, steps=steps, **{"progress": False, **options})


def choices(policy, observations):
    return np.array([policy(KEY, np.array([x], float)) for x in observations])


def test_learns_and_accounts_for_every_step(capsys):
    run = train(Homing(), progress=True).check()
    assert "1003/1003" in capsys.readouterr().err
    assert choices(run.policy, [997, 999, 1000, 1001, 1003]).tolist() == [2, 2, 1, 0, 0]
    assert len(run.data) == 1003
    assert run.data.truncated[-1]
    assert run.lengths.tolist() == [10] * 100
    np.testing.assert_allclose(run.returns, run.data.reward[:1000].reshape(100, 10).sum(1))
    np.testing.assert_allclose(run.data.next_state, run.data.state + run.data.action[:, None] - 1)


def test_a_batch_of_runs_is_each_run_alone():
    goals = jnp.array([1000.0, 1002.0])
    runs = jax.jit(jax.vmap(lambda goal: train(Homing(goal))))(goals).check()
    for place, goal in enumerate(goals):
        alone, run = train(Homing(goal)), jax.tree.map(lambda x, i=place: x[i], runs)
        np.testing.assert_array_equal(run.data.action, alone.data.action)
        np.testing.assert_allclose(run.q(run.data.state), alone.q(run.data.state), rtol=1e-6)
        np.testing.assert_allclose(run.returns[:100], alone.returns)
        assert np.isnan(run.returns[100:]).all()
        assert run.lengths.sum() == 1000
    assert choices(run.policy, [1001, 1003]).tolist() == [2, 0]


def test_runs_in_a_sweep_in_float32(float32):
    def run(key, gamma):
        found = lj.control.train(key, Steering(), steps=600, gamma=gamma)
        return {"push": found.policy(key, jnp.array([1002.0]))[0], "status": found.status}

    with pytest.warns(RuntimeWarning, match="In 2 of 4 runs, status is INVALID"):
        result = lj.sweep(run, seeds=2, grid={"gamma": [0.9, 2.0]}, progress=False)
    assert (result.push.sel(gamma=0.9) == -1).all()
    assert (result.status.sel(gamma=2.0) == Status.INVALID).all()
    assert result.push.sel(gamma=2.0).isnull().all()


def test_a_gymnasium_box_gets_its_own_actions(tmp_path):
    run = train(env := Aiming(), 2001).check()
    assert env.steps == len(run.data) == len(run.returns) == 2001
    assert run.data.action.shape == (2001, 2)
    lj.save(tmp_path / "run.npz", run)
    policy = lj.load(tmp_path / "run.npz").policy
    assert choices(policy, [-2.5, 0, 2.5]).tolist() == [[-2, 1], [0, 1], [2, 1]]
    assert lj.collect(KEY, env, policy, steps=200).reward.mean() > 0.4  # The best is 0.5.
    np.testing.assert_array_equal(train(Aiming(), 2001).q.weights, run.q.weights)


def test_ctrl_c_keeps_the_finished_rounds():
    def interrupt():
        raise KeyboardInterrupt

    env = Aiming()
    env.fails_at, env.failure = 1500, interrupt
    with pytest.warns(UserWarning, match="kept 1,400 steps"):
        run = train(env, 2001)
    assert (run.status, len(run.data), len(run.returns)) == (Status.NOT_CONVERGED, 1400, 1400)
    assert choices(run.policy, [-2.5, 2.5]).tolist() == [[-2, 1], [2, 1]]
    env.fails_at = env.steps + 1
    with pytest.raises(KeyboardInterrupt):
        train(env, 2001)


class Paying(gymnasium.Env):
    """The last action pays 1, but the first leads to unusual states."""

    observation_space, steps, interrupted_at = spaces.Box(-np.inf, np.inf, (1,)), 0, None

    def __init__(self, action_space, offset=0):
        self.action_space, self.offset = action_space, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.offset]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        if self.steps == self.interrupted_at:
            raise KeyboardInterrupt
        pays = np.all(action == 1)
        state = self.offset + self.np_random.uniform(-1, 1, 1) * (1 if pays else 9)
        return state, float(pays), False, self.steps % 20 == 0, {}


def test_ctrl_c_while_nothing_has_happened_still_gives_a_policy_for_the_rewards():
    env = Paying(spaces.Discrete(2))
    env.interrupted_at = 900
    with pytest.warns(UserWarning, match="interrupted"):
        run = train(env)
    assert run.data.reward[600:].mean() < 0.5
    assert choices(run.policy, [-3, 0, 3]).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("space", "actions"),
    [(spaces.Discrete(3, start=-1), None), (spaces.MultiDiscrete([2, 2]), [[0, 0], [1, 1]])],
)
def test_the_policy_suits_the_action_space(space, actions):
    run = train(env := Paying(space), actions=actions)
    assert env.step(np.asarray(run.policy(KEY, [0.0]))[()])[1] == 1
    assert lj.collect(KEY, env, run.policy, steps=10).reward.mean() == 1


def test_observations_that_float32_would_merge_are_refused(float32):
    with pytest.raises(ValueError, match="float32"):
        train(Paying(spaces.Discrete(2), offset=1e9))


def test_a_reward_that_is_no_number_ends_the_run():
    env = Aiming()
    env.fails_at, env.failure = 300, lambda: np.nan
    run = train(env, 2001)
    assert (run.status, env.steps) == (Status.NONFINITE, 400)
    assert np.isnan(run.policy(KEY, [0.0])).all()


def test_numbered_states_get_a_table():
    env = lj.envs.RandomMDP(12, 3)
    run, states = train(env, 20_000, gamma=0.8).check(), env.all_states()
    assert isinstance(run.q.features, lj.features.OneHot)
    best = env.optimal_value(states, 0.8)
    np.testing.assert_allclose(
        env.true_value(states, 0.8, run.policy), best, atol=0.02 * best.max()
    )


def test_given_features_and_actions_are_used():
    features = lj.features.RBF.grid((992, 1008), 17)
    run = train(Homing(), features=features, actions=[2, 0]).check()
    assert run.q.weights.shape == (2, 17)
    assert set(run.data.action.tolist()) == {0, 2}
    assert choices(run.policy, [998, 1002]).tolist() == [2, 0]


def spaced(observations=Aiming.observation_space, actions=Aiming.action_space):
    env = Aiming()
    env.observation_space, env.action_space = observations, actions
    return env


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (spaced(spaces.Box(0, 255, (84, 84, 3), np.uint8)), {}, r"images.*\(84, 84, 3\)"),
        (spaced(spaces.Dict(x=spaces.Box(0, 1, (100,)))), {}, "up to 64 numbers"),
        (spaced(spaces.Text(5)), {}, "numbers of a fixed shape"),
        (spaced(spaces.Discrete(5000)), {}, "there are 5,000"),
        (spaced(actions=spaces.Box(-1, 1, (4,))), {}, "up to 3 action dimensions"),
        (spaced(actions=spaces.Box(-np.inf, np.inf, (1,))), {}, "no bounds"),
        (spaced(actions=spaces.Discrete(100)), {}, "up to 64 actions"),
        (spaced(actions=spaces.MultiBinary(2)), {}, "give actions"),
        (spaced(), {"actions": [1.0, 2.0]}, r"shape \(2,\)"),
        (lj.envs.LinearQuadratic(1.0, 1.0, 1.0, 1.0, noise=0.1), {}, "action_bounds"),
        (Homing(), {"actions": [0, 3]}, "from 0 to 2"),
        (Homing(), {"steps": 10**7}, "at most 2,000,000"),
        (Homing(), {"gamma": 2}, "gamma must lie in"),
        (Homing, {}, r"write Homing\(\)"),
        ("CartPole-v1", {}, "gymnasium.make"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(env, options, message):
    with pytest.raises(ValueError, match=message):
        train(env, **options)
    assert not getattr(env, "steps", 0)


def test_gymnasium_is_refused_under_jit():
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda key: train(Aiming(), key=key).status)(KEY)


def test_the_refit_is_its_equations():
    data = lj.rollout(KEY, Homing(), steps=700)
    greedy = np.random.default_rng(0).random(700) < 0.8
    old = refit.untrained(None, 1, 3, jnp.float64)
    q, status = refit.refit(KEY, old, data, jnp.asarray(0.9), 3, adapts=True, greedy=greedy)
    assert status == Status.OK

    here, there = (np.asarray(q.features(x)) for x in (data.state, data.next_state))
    reward, action, norm = map(np.asarray, (data.reward, data.action, q.features.norm))
    follows, values = ~np.asarray(data.truncated) & np.roll(greedy, -1), np.zeros((2, 700))

    def regression(rows, targets, ridge):
        gram = here[rows].T @ here[rows] + ridge * norm
        return np.linalg.solve(gram, here[rows].T @ targets[rows])

    def returns(decay):
        ahead = values[1].clip(reward.min() / 0.1, 0)
        found = reward + 0.9 * ahead
        for t in np.flatnonzero(follows)[::-1]:
            found[t] += 0.9 * decay * (found[t + 1] - ahead[t])
        return found

    for sweep in range(3):
        level = returns(0.7).mean()
        errors = returns(0.6) - (values[0] if sweep else level)
        errors -= here @ regression(action >= 0, errors, 0.03)
        value = regression(action >= 0, returns(0.7) - level, 0.03)
        advantages = np.column_stack([regression(action == a, errors, 1) for a in range(3)])
        fitted = (here @ advantages)[np.arange(700), action]
        weights = value[:, None] + min(fitted @ errors / (fitted @ fitted), 1.5) * advantages
        values = level + (np.stack([here, there]) @ weights).max(2)
    np.testing.assert_allclose(q(data.state), level + here @ weights, rtol=1e-6)


def test_features_are_finest_where_the_values_change_whatever_the_units():
    states = np.random.default_rng(0).normal(size=(1000, 3)) * [1e-3, 1e4, 0] + [0, 0, 7]
    features = Adapted.to(KEY, jnp.asarray(states), 32, lambda x: jnp.stack([x[0], -x[0]]))
    steps = np.linalg.norm(np.diag([1e-3, 1e4, 1]) @ features.axes, axis=1)
    np.testing.assert_allclose(steps[0] / steps[1], np.sqrt(1.55 / 0.05), rtol=0.1)
    assert steps[2] == 0
    assert len(np.unique(features.centers, axis=0)) == 32


def test_exploration_holds_actions_and_fades():
    plan = np.asarray(train_module._plan(KEY, 4, 100_000, 500))
    assert (plan[:500] >= 0).all()
    assert set(plan) == {-1, 0, 1, 2, 3}
    assert (plan[500:3000] >= 0).mean() > 0.5 > 0.1 > (plan[10_000:] >= 0).mean() > 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "target"),
    [("CartPole-v1", 10_000, 500), ("MountainCarContinuous-v0", 10_000, 93)],
)
def test_reaches_its_score_on_gymnasium(float32, name, steps, target):
    env = gymnasium.make(name)
    runs = [train(env, steps, key).check() for key in jax.random.split(KEY, 3)]
    scores = [lj.collect(KEY, env, x.policy, episodes=10).reward.sum() / 10 for x in runs]
    assert np.median(scores) >= target
