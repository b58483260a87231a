import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES
from tests.selection.plain import episodes

KEY = jax.random.key(0)
DATA, EPISODE = episodes([30, 1, 12, 25, 40, 7, 19, 22, 9, 33, 14])
LSTD = lj.LSTD(SINES, gamma=0.9, trace_decay=0.5, ridge=0.1)


class Weights(lj.Learner):
    """Its fit shows the weights that it was given."""

    gamma: float = 0.9

    def init(self, data):
        return data.weight

    def update(self, state, data):
        return data.weight

    def solve(self, state):
        return lj.ValueFunction(lj.features.OneHot(len(state)), state)


def times_drawn(data, resamples, **options):
    found = lj.bootstrap(KEY, Weights(), data, lambda x: x.weights, resamples=resamples, **options)
    live = np.flatnonzero(data.weight)
    return np.round(found[:, live] / data.weight[live], 9)


def test_whole_episodes_are_drawn_with_replacement():
    rows, episode = times_drawn(DATA, 400), EPISODE[EPISODE >= 0]
    counts = rows[:, np.unique(episode, return_index=True)[1]]
    np.testing.assert_array_equal(rows, counts[:, episode])
    assert (counts.sum(1) == 11).all()
    np.testing.assert_allclose(counts.mean(0), 1, atol=4 * np.sqrt(10 / 11 / 400))
    assert counts.var() == pytest.approx(10 / 11, abs=0.1)


@pytest.mark.parametrize(("stretch", "length"), [(None, 10), (25, 25)])
def test_a_stream_is_drawn_in_stretches(stretch, length):
    rows = times_drawn(episodes([200], terminated=False)[0], 20, stretch=stretch)
    assert np.flatnonzero(np.diff(rows).any(0)).tolist() == list(range(length - 1, 199, length))


def test_a_resample_is_a_fit_to_its_episodes_end_to_end():
    def statistic(value):
        return {"weights": value.weights, "status": value.status}

    def run(key, data):
        return lj.bootstrap(key, LSTD, data, statistic, resamples=3)

    found, live = run(KEY, DATA), np.flatnonzero(DATA.weight)
    assert found["status"].tolist() == [0] * 3
    for weights, counts in zip(found["weights"], times_drawn(DATA, 3), strict=True):
        rows = np.concatenate([live[counts > again] for again in range(11)])
        np.testing.assert_allclose(weights, LSTD.fit(DATA[rows]).weights, rtol=1e-9)

    one = DATA.replace(terminated=np.arange(256) == live[-1], discount=np.ones(256))
    both = jax.tree.map(lambda *each: jnp.stack(each), DATA, one)
    mapped = jax.jit(jax.vmap(run, (None, 0)))(KEY, both)
    np.testing.assert_allclose(mapped["weights"][0], found["weights"], rtol=1e-9)
    assert mapped["status"][1].tolist() == [lj.Status.INVALID] * 3


@pytest.mark.slow
def test_its_spread_is_that_of_the_start_value_of_boyans_chain():
    """At λ = 1 and with a table, that is a mean of returns, whose standard error is known."""
    data = lj.rollout(KEY, lj.envs.BoyanChain(), steps=256, episodes=20)
    reward, ends = np.asarray(data.reward * data.weight), np.asarray(data.terminated)
    returns = np.bincount(ends.cumsum() - ends, reward)[:20]
    learner = lj.LSTD(lj.features.OneHot(13), gamma=1.0, trace_decay=1.0)
    values = lj.bootstrap(KEY, learner, data, lambda value: value(12.0), resamples=400)
    error = returns.std() / np.sqrt(20)
    assert values.mean() == pytest.approx(returns.mean(), abs=4 * error / np.sqrt(400))
    assert values.std() == pytest.approx(error, rel=4 / np.sqrt(2 * 400))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": 0}, "key must be one random key"),
        ({"resamples": 0}, "resamples must be a whole number"),
        ({"statistic": 12.0}, "statistic must be a function"),
        ({"data": episodes([80])[0]}, "at least 2 episodes to draw from, but data has only 1"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    arguments = {"key": KEY, "learner": LSTD, "data": DATA, "statistic": lambda x: x.weights}
    with pytest.raises(ValueError, match=message):
        lj.bootstrap(**arguments | changes)
