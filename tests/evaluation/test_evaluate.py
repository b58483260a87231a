import jax
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax import evaluation
from lstd_jax.evaluation import candidates, episodes, estimate, figures, fitting, search
from lstd_jax.io.logs import read_log

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def small_search(monkeypatch):
    """Fewer candidates, for tests that are not about which one wins."""
    monkeypatch.setattr(search, "TRACE_DECAYS", (0.0,))
    monkeypatch.setattr(search, "RIDGES_PER_ROW", (1e-10,))


def in_units(states):
    """Two coordinates in odd units, and a constant one: all tests here share its compilation."""
    states = np.asarray(states)
    return np.c_[states * [1e6, -1e-4] + [3e7, 5], np.full(len(states), 7.0)]


def wandering(reward, length=10):
    rows = len(reward)
    states = in_units(np.random.default_rng(0).random((rows, 2)))
    return {"obs": states, "reward": reward, "episode": np.arange(rows) // length}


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


def test_few_states_get_a_table_and_the_textbook_interval(small_search):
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
    # A standard error from 64 groups and 200 draws is itself uncertain by about 11%.
    width = 2 * 1.96 * reward.std() / np.sqrt(3000)
    assert found.interval[1] - found.interval[0] == pytest.approx(width, rel=0.33)
    assert found.error == pytest.approx(0.1, rel=0.1)


def test_warns_if_no_better_than_a_constant(small_search, monkeypatch):
    monkeypatch.setattr(estimate, "RESAMPLES", 10)
    log = wandering(np.random.default_rng(1).normal(size=2000))
    with pytest.warns(UserWarning, match="no better than a constant"):
        found = lj.evaluate(log, gamma=0.5, ends="truncated")
    assert "**Warning:** On held-out episodes" in found.summary


@pytest.mark.parametrize("constant", [0.1, 9.0])
def test_the_figure_shows_the_constant_whether_it_wins_or_loses(constant):
    table = pd.DataFrame({"features": "ELM", "scale": 1, "size": [1, 8], "held_out_rmse": [1, 50]})
    found = search.Search(table, 1.0, constant, constant > 1, np.ones(2), np.ones(2), 1.0)
    low, high = figures.held_out(found).axes[0].get_ylim()
    assert low < min(constant, 1) < max(constant, 1) < high < 50


def test_warns_that_shuffled_rows_have_no_start_states():
    rows = np.random.default_rng(0).permutation(100)
    log = read_log({"s": rows, "r": rows, "sp": rows + 1, "done": rows % 10 == 9})
    returns, piece = episodes.Returns.of(log.fields, 0.3), episodes.pieces(log.fields["first"])
    (doubt,) = evaluation._doubts(log, returns, piece)
    assert "mean over all states" in doubt


def test_constant_returns_are_no_cause_for_warning(small_search, monkeypatch):
    monkeypatch.setattr(estimate, "RESAMPLES", 10)
    monkeypatch.setattr(search, "RIDGES_PER_ROW", (1e-10, 1e-8))
    found = lj.evaluate(wandering(np.full(2000, 2.0), length=40), gamma=0.9, ends="truncated")
    np.testing.assert_allclose(found.values["value"], 20, rtol=1e-7)
    # Were cut-off returns not completed, the error would be about 7.
    assert found.error < 0.02


def test_returns_against_a_loop():
    random = np.random.default_rng(0)
    terminated, truncated = random.random((2, 300)) < 0.03
    fields = {"reward": random.normal(size=300), "terminated": terminated, "truncated": truncated}
    tail, expected = random.normal(size=300), np.zeros(301)
    for row in reversed(range(300)):
        ahead = tail[row] if truncated[row] or row == 299 else expected[row + 1]
        expected[row] = fields["reward"][row] + 0.9 * ahead * (not terminated[row])
    returns = episodes.Returns.of(fields, 0.9)
    np.testing.assert_allclose(
        returns.observed + returns.remaining * tail[returns.last], expected[:-1]
    )


@pytest.mark.parametrize("lengths", [[7] * 50, [1000], [1] * 4, [10**5] * 3, [500, 3, 3]])
def test_held_out_rows_are_whole_pieces(lengths):
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    piece = episodes.pieces(first)
    fitted, held = episodes.split(piece, np.random.default_rng(0))
    assert not set(piece[fitted]) & set(piece[held])
    assert min(len(set(piece[fitted])), len(set(piece[held]))) >= 2
    assert 0.95 <= (len(fitted) + len(held)) / min(len(first), episodes.SEARCH_ROWS) <= 1
    assert (np.diff(piece, prepend=-1)[first] == 1).all()


def test_the_error_of_choosing_is_not_flattered_by_luck():
    squares = np.random.default_rng(0).normal(size=(100, 2000)) ** 2
    assert squares.mean(0).min() < 0.65
    assert search._errors_of_choosing(squares).mean() > 0.65


def test_a_refit_is_lstd_on_the_resampled_rows():
    log = wandering(np.random.default_rng(1).normal(size=9000))
    # Far from all the rest, so the whitening has to widen part of the way through.
    log["obs"][4002] = far = in_units([[9, 9]])[0]
    fields = read_log(log, ends="truncated").fields
    bumps = candidates.families(fields["state"], np.random.default_rng(0))[-1].features
    features = lj.features.RBF(np.vstack([far, bumps.centers[1:]]), bumps.lengthscale)
    learner = lj.LSTD(features, gamma=0.9, trace_decay=0.7, ridge=1e-3)
    groups = np.split(np.arange(8100), 3)
    blank = fitting.blank_state(learner, fields["state"])
    refits = fitting.Refits(learner, fields, groups)
    assert not np.array_equal(blank.system.whitening.factor, refits.state.system.whitening.factor)

    rows = np.concatenate([groups[0], groups[1], groups[1]])
    direct = learner.solve(fitting.learn(learner, blank, fitting.chunks(fields, rows)))
    np.testing.assert_allclose(refits.fit(np.array([1, 2, 0])).weights, direct.weights, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {"gamma": 0.9}, "at least 4 transitions"),
        (50, {"gamma": 1}, "no episode terminates"),
        (50, {"gamma": 1.5}, "gamma must lie in"),
        (50, {"gamma": 0.9, "ratio": "rho"}, "every ratio must be 1"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(ValueError, match=message):
        lj.evaluate(
            wandering(np.ones(rows)) | {"rho": np.full(rows, 2)}, ends="truncated", **options
        )
