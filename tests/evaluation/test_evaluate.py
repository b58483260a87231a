from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.evaluation import candidates, checks, doubts, episodes, figures, fitting, search
from lstd_jax.io.logs import read_log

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
    found = search.Search(table, table, 1.0, constant, constant - 1, np.ones(2), np.ones(2))
    low, high = figures.held_out(found).axes[0].get_ylim()
    assert low < min(constant, 1) < max(constant, 1) < high < 50


def test_warns_that_shuffled_rows_have_no_start_states():
    rows = np.random.default_rng(0).permutation(100)
    log = read_log({"s": rows, "r": rows, "sp": rows + 1, "done": rows % 10 == 9})
    (doubt,) = doubts.of_log(log.fields, episodes.Returns.of(log.fields, 0.3), [], 0.3)
    assert "mean over all states" in doubt


@pytest.mark.parametrize(
    ("lengths", "wins", "warns"),
    [([2, 4] * 15, 30, True), ([2, 4] * 15, 29, False), ([3] * 30, 30, False)],
    ids=["all won", "one lost", "nothing random"],
)
def test_warns_if_an_interval_without_width_may_be_luck(lengths, wins, warns):
    """A policy that loses 9.5% of its games wins 30 in a row one time in twenty."""
    left = np.concatenate([np.arange(length)[::-1] for length in lengths])
    won = (left == 0) & (np.cumsum(left == 0) <= wins)
    fields = read_log({"s": left, "r": 1.0 * won, "done": left == 0}).fields
    found = list(doubts.of_log(fields, episodes.Returns.of(fields, 1.0), [], 1.0))
    assert ["a chance of up to 0.095." in doubt for doubt in found] == [True] * warns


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
    fields = read_log(log).fields
    found = doubts.of_log(fields, episodes.Returns.of(fields, gamma), [], gamma)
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
    fields = read_log(
        dict(zip(["s", "r", "sp", "done", "a", "env_id"], columns, strict=True))
    ).fields
    value, after = (2 * (fields[name][:, 0] - 10) for name in ("state", "next_state"))
    completed = episodes.Returns.of(fields, 1.0).completed(after.take)
    episode = np.cumsum(fields["first"]) - 1
    fit = SimpleNamespace(unit=random.permutation(episode[-1] + 1)[episode], family=None)
    assert bool(checks.change_of_policy(fields, fit, value, completed, random)) == learns


def test_constant_returns_are_no_cause_for_warning():
    found = lj.evaluate(wandering(np.full(2000, 2.0), length=40), gamma=0.9, ends="truncated")
    np.testing.assert_allclose(found.values["value"], 20, rtol=1e-7)
    # Were cut-off returns not completed, the error would be about 7.
    assert found.error < 0.02


def test_returns_against_a_loop():
    random = np.random.default_rng(0)
    terminated, truncated = random.random((2, 300)) < 0.03
    fields = {"reward": random.normal(size=300), "terminated": terminated, "truncated": truncated}
    fields["discount"] = random.choice([0, 0.5, 1], 300, p=[0.02, 0.2, 0.78])
    tail, expected = random.normal(size=300), np.zeros(301)
    for row in reversed(range(300)):
        ahead = tail[row] if truncated[row] or row == 299 else expected[row + 1]
        discount = 0.9 * fields["discount"][row] * (not terminated[row])
        expected[row] = fields["reward"][row] + discount * ahead
    returns = episodes.Returns.of(fields, 0.9)
    np.testing.assert_allclose(returns.completed(tail.__getitem__), expected[:-1])


@pytest.mark.parametrize("lengths", [[7] * 50, [1000], [1] * 4, [10**5] * 3, [500, 3, 3]])
def test_held_out_rows_are_whole_pieces(lengths):
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    piece = episodes.pieces(first)
    fitted, held = episodes.split(piece, np.random.default_rng(0))
    assert not set(piece[fitted]) & set(piece[held])
    assert min(len(set(piece[fitted])), len(set(piece[held]))) >= 2
    assert 0.95 <= (len(fitted) + len(held)) / min(len(first), episodes.SEARCH_ROWS) <= 1
    assert (np.diff(piece, prepend=-1)[first] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, 1], ids=["table", "ELM"])
def test_a_held_out_error_is_that_of_the_values_against_the_completed_returns(which):
    """The log is one stream, so most returns run on beyond their held-out piece."""
    random = np.random.default_rng(0)
    log = wandering(5 + random.normal(size=2000), length=2000)
    log["obs"] = log["obs"][random.integers(9, size=2000)]
    fields = read_log(log, ends="truncated").fields
    fields["discount"] = random.uniform(0.8, 1, len(fields["first"]))
    family, piece = candidates.families(fields, 0.9, random), episodes.pieces(fields["first"])
    fitted, held = episodes.split(piece, random)
    returns = episodes.Returns.of(fields, 0.9)
    found = search.compare(family[which:2], returns, piece, fitted=fitted, held=held)
    best = found.ranking.iloc[0]
    assert best["features"] == family[which].kind
    error = np.sqrt(np.mean((found.predictions - found.returns) ** 2))
    assert best["held_out_rmse"] == pytest.approx(error, rel=1e-9)


def test_the_error_of_choosing_is_not_flattered_by_luck():
    squares = np.random.default_rng(0).normal(size=(100, 2000)) ** 2
    assert squares.mean(0).min() < 0.65
    assert search._errors_of_choosing(squares).mean() > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, -1], ids=["ELM", "RBF"])
def test_a_refit_is_lstd_on_the_other_rows(which):
    log = wandering(np.random.default_rng(1).normal(size=2000))
    fields = read_log(log, ends="truncated").fields
    family = candidates.families(fields, 0.9, np.random.default_rng(0))[which]
    fit = fitting.Fit(family, family.learner(0.7, 16, 1e-3), np.cumsum(fields["first"]) - 1)
    rows = np.arange(len(fit.unit))
    refitted = fit.refitted_values(rows)

    # On the features that the user gets, which are not those that the search runs on.
    learner = lj.LSTD(family.exported(fit.value).features, gamma=0.9, trace_decay=0.7, ridge=1e-3)
    for group in (0, 7, 19):
        direct = learner.fit(family.data(fit.group != group))
        np.testing.assert_allclose(refitted[:, group], direct(fields["state"]), atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {"gamma": 0.9}, "at least 4 transitions"),
        (50, {"gamma": 1}, "no episode terminates"),
        (50, {"gamma": 1.5}, "gamma must lie in"),
        (50, {"gamma": 0.9, "weight": "rho"}, "all weights but 0 must be equal"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(ValueError, match=message):
        lj.evaluate(
            wandering(np.ones(rows)) | {"rho": 1 + np.arange(rows) % 2}, ends="truncated", **options
        )
