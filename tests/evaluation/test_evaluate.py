import jax
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.evaluation.reading import Reading
from lstd_jax.ope import logged_checks
from lstd_jax.ope.limits import limits
from lstd_jax.plots import reports
from lstd_jax.selection.search import Search

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def in_units(states):
    """Two coordinates in odd units, and a constant one: all tests here share its compilation."""
    states = np.asarray(states)
    return np.c_[states * [1e6, -1e-4] + [3e7, 5], np.full(len(states), 7.0)]


def wandering(reward, length=10):
    rows = len(reward)
    states = in_units(np.random.default_rng(0).random((rows, 2)))
    return {"obs": states, "reward": reward, "episode": np.arange(rows) // length}


@pytest.mark.slow
def test_hop_world_in_any_units():
    env = lj.envs.HopWorld(2)
    data = lj.rollout(jax.random.key(0), env, steps=32_000, lanes=10, episodes=1500)
    live = np.flatnonzero(data.weight)
    log = lj.Transitions(
        **vars(data) | {"state": in_units(data.state), "next_state": in_units(data.next_state)}
    )
    found = lj.evaluate(log, gamma=0.85)

    truth = np.asarray(env.true_value(data.state[live[::10]], 0.85))
    assert np.abs(found.values["value"][::10] - truth).mean() <= 0.06
    np.testing.assert_array_equal(found.values["row"], live)
    np.testing.assert_allclose(found.value(log.state[live]), found.values["value"], atol=1e-8)
    assert found.interval[0] < found.start_value < found.interval[1]
    assert found.start_value == pytest.approx(truth[0], abs=0.06)
    assert found.error < 0.6 * found.constant_error
    assert {1, 3, 10} <= set(found.results.query("features == 'ELM'")["scale"])
    assert found.results["chosen"].sum() == 1


@pytest.mark.slow
def test_few_states_get_a_table_and_the_textbook_interval():
    """Episodes of one step, from 60 states with unrelated values."""
    random = np.random.default_rng(0)
    points, worth, which = (
        random.random((60, 2)),
        random.normal(size=60),
        random.integers(60, size=3000),
    )
    reward = worth[which] + 0.1 * random.normal(size=3000)
    log = {"obs": in_units(points[which]), "reward": reward, "done": np.ones(3000)}
    found = lj.evaluate(log, gamma=0.9)

    means = np.bincount(which, reward) / np.bincount(which)
    np.testing.assert_allclose(found.values["value"], means[which], atol=0.01)
    assert found.start_value == pytest.approx(reward.mean(), abs=1e-3)
    width = 2 * 1.96 * reward.std() / np.sqrt(3000)
    assert found.interval[1] - found.interval[0] == pytest.approx(width, rel=0.01)
    assert found.error == pytest.approx(0.1, rel=0.1)


def test_warns_if_no_better_than_a_constant():
    log = wandering(np.random.default_rng(1).normal(size=2000))
    with pytest.warns(UserWarning, match="no better than a constant"):
        found = lj.evaluate(log, gamma=0.5, ends="truncated")
    assert "**Warning:** On held-out episodes" in found.summary


@pytest.mark.parametrize("constant", [0.1, 9.0])
def test_the_figure_shows_the_constant_whether_it_wins_or_loses(constant):
    table = pd.DataFrame({"features": "ELM", "scale": 1, "size": [1, 8], "held_out_rmse": [1, 50]})
    found = Search([], table, 0, 1.0, constant, constant - 1, np.ones(2), np.ones(2))
    low, high = reports.held_out(found).axes[0].get_ylim()
    assert low < min(constant, 1) < max(constant, 1) < high < 50


def test_warns_that_shuffled_rows_have_no_start_states():
    rows = np.random.default_rng(0).permutation(100)
    log = {"s": rows, "r": rows, "sp": rows + 1, "done": rows % 10 == 9}
    (doubt,) = limits(Reading.of(log, 0.3, None, {}).steps, None)
    assert "mean over all states" in doubt


def test_an_interval_has_a_width_though_all_episodes_have_one_return():
    """A policy that loses 9.5% of its games wins 30 in a row one time in twenty."""
    left = np.concatenate([np.arange(length)[::-1] for length in [2, 4] * 15])
    found = lj.evaluate({"s": left, "r": 1.0 * (left == 0), "done": left == 0}, gamma=1, horizon=9)
    assert found.start_value == 1
    assert 0.8 < found.interval[0] < 0.905


@pytest.mark.parametrize(
    ("stuck", "gamma", "warns"), [(9, 1, True), (9, 0.99, False), (0, 1, False)]
)
def test_warns_if_episodes_seem_never_to_end_and_nothing_is_discounted(stuck, gamma, warns):
    """Every episode that ends is paid 1, so at γ = 1 the constant 1 fits the stuck ones too."""
    lengths = np.append(np.random.default_rng(0).geometric(0.1, 291), [np.inf] * stuck)
    left = np.concatenate(
        [length - np.arange(min(length, 200 if stuck else 25)) for length in lengths]
    )
    episode = np.repeat(
        np.arange(len(lengths)), np.minimum(lengths, 200 if stuck else 25).astype(int)
    )
    log = {
        "s": 0 * episode,
        "sp": 0 * episode,
        "r": left == 1,
        "done": left == 1,
        "episode": episode,
    }
    found = limits(Reading.of(log, gamma, None, {}).steps, None)
    assert ["0.97 as observed" in x for x in found if "never end" in x] == [True] * warns


@pytest.mark.parametrize("learns", [False, True])
def test_episodes_that_the_end_of_the_log_cuts_short_are_no_change_of_policy(learns):
    """In each of 256 lanes, an episode costs 1 a step until it has moved on 10 times."""
    random, state, steps = np.random.default_rng(0), np.zeros(256), []
    for step in range(100):
        after = state + (random.random(256) < (0.4 + step / 500 if learns else 0.5))
        steps.append((state, -np.ones(256), after, after == 10, state > 4, np.arange(256)))
        state = after % 10
    columns = map(np.concatenate, zip(*steps, strict=True))
    log = dict(zip(["s", "r", "sp", "done", "a", "env_id"], columns, strict=True))
    read = Reading.of(log, 1, None, {})
    value, after = (2 * (x[:, 0] - 10) for x in (read.steps.state, read.steps.next_state))
    given = read.steps, read.log.fields, None, value, read.steps.completed(after), random
    assert bool(logged_checks.change_of_policy(*given)) == learns


def test_constant_returns_are_no_cause_for_warning():
    found = lj.evaluate(wandering(np.full(2000, 2.0), length=40), gamma=0.9, ends="truncated")
    np.testing.assert_allclose(found.values["value"], 20, rtol=1e-7)
    # Were cut-off returns not completed, the error would be about 7.
    assert found.error < 0.02


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {"gamma": 0.9}, "at least 4 transitions"),
        (50, {"gamma": 1}, "no episode terminates"),
        (50, {"gamma": 1, "horizon": 0}, "horizon must"),
        (50, {"gamma": 1, "horizon": 10**6}, "the limit is 100,000"),
        (50, {"gamma": 1.5}, "gamma must lie in"),
        (50, {"gamma": 0.9, "weight": "rho"}, "all weights but 0 must be equal"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(ValueError, match=message):
        lj.evaluate(
            wandering(np.ones(rows)) | {"rho": 1 + np.arange(rows) % 2}, ends="truncated", **options
        )
