"""The learners' known results on Boyan's chain, the random walk and Baird's star."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj


def keys(number):
    return jax.random.split(jax.random.key(0), number)


def test_lstd_on_boyans_chain():
    env = lj.envs.BoyanChain()
    learner = lj.LSTD(env.features(), gamma=1, trace_decay=0.4, ridge=1e-6)

    def weights(key):
        data = lj.rollout(key, env, steps=9000)
        episode = jnp.cumsum(data.terminated) - data.terminated

        def after(episodes):
            fields = {name: getattr(data, name) for name in ("state", "reward", "next_state")}
            rows = lj.Transitions(**fields, terminated=data.terminated, weight=episode < episodes)
            return learner.fit(rows).weights

        return jax.lax.map(after, np.array([10, 100, 1000])), episode[-1]

    learned, episodes = jax.device_get(jax.jit(lambda: jax.lax.map(weights, keys(100)))())
    assert episodes.min() >= 1000
    states = np.arange(13.0)
    values = learned @ np.asarray(env.features()(states)).T
    errors = np.sqrt(((values + 2 * states) ** 2).mean(-1))
    # One run's error has a spread of about half its size, so this is three standard errors.
    np.testing.assert_allclose(errors.mean(0), [0.53, 0.18, 0.054], rtol=0.15)
    np.testing.assert_allclose(learned[:, -1].mean(0), [-24, -16, -8, 0], atol=0.03)


def test_lstd_on_the_random_walk():
    env, states = lj.envs.RandomWalk(19), np.arange(1.0, 20)
    data = lj.rollout(keys(1)[0], env, steps=400_000, lanes=10)
    value = lj.LSTD(env.features(), gamma=1).fit(data).check()
    # About 4,000 episodes pay ±1, so the standard error in the middle is 0.016.
    np.testing.assert_allclose(value(states), (states - 10) / 10, atol=0.05)


@pytest.fixture(scope="module")
def baird():
    """The √MSVE and √MSPBE of five runs of 20,000 steps at 0.005, from the book's weights."""
    env = lj.envs.Baird()
    exact = lj.truth.Exact(env, gamma=0.99)
    policy, target = lj.envs.standard_policies(env, 0.99)
    data = jax.vmap(lambda key: lj.rollout(key, env, policy, target=target, steps=20_000))(keys(5))

    def errors(kind):
        learner = kind(
            env.features(), gamma=0.99, step_size=0.005, initial_weights=env.initial_weights()
        )
        values = jax.jit(jax.vmap(learner.fit))(data).check()
        return np.sqrt([jax.vmap(measure)(values) for measure in (exact.msve, exact.mspbe)])

    return errors


def test_td_diverges_on_bairds_star(baird):
    assert baird(lj.TD)[0].min() > 1e6


@pytest.mark.parametrize("learner", [lj.GTD2, lj.TDC, lj.TDRC])
def test_gradient_td_converges_on_bairds_star(baird, learner):
    assert baird(learner)[1].max() < 0.1
