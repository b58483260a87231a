"""`evaluate` on tasks whose values are known. experiments/benchmarks/coverage.py repeats these."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import lstd_jax as lj
from experiments.benchmarks import coverage
from lstd_jax.evaluation import on_policy
from lstd_jax.ope import logged_checks as checks
from lstd_jax.ope.linearised import Linearised
from lstd_jax.selection import families

CASES = {name: case for name, *case in coverage.cases()}


def evaluate(log, gamma, **options):
    """The result, and the kinds of its warnings."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as raised:
        found = lj.evaluate(log, gamma=gamma, **options)
    assert tuple(str(each.message) for each in raised) == found.warnings + found.notes
    return found, {coverage.kind_of(text) for text in found.warnings}


def logged(task, episodes, limit):
    return task.log(np.random.default_rng(0), episodes, limit)


def assert_near(found, truth, width):
    """Any one log misses a 95% interval at times, so this allows for about 3.5 standard errors."""
    low, high = found.interval
    assert low <= found.start_value <= high
    assert high - low < width
    assert low - 0.4 * (high - low) < truth < high + 0.4 * (high - low)


def relative_error(found, task, states):
    truth = task.value(states)
    return np.sqrt(np.mean((found.values["value"] - truth) ** 2)) / truth.std()


def chosen(found):
    return found.results.query("chosen").iloc[0]


@pytest.fixture
def constant_features(monkeypatch):
    """The poorest features that there are."""

    def only_constant(*arguments):
        elm = next(family for family in families.smooth_families(*arguments) if 1 in family.sizes)
        return [replace(elm, sizes=(1,), ridges_per_row=(1e-10,))]

    monkeypatch.setattr(on_policy, "smooth_families", only_constant)


@pytest.mark.slow
def test_taxi_gets_a_table():
    task, episodes, limit = CASES["Taxi, ε = 0.2"]
    log = logged(task, episodes, limit)
    found, kinds = evaluate(log, task.gamma)
    assert task.start_value == pytest.approx(-5.70, abs=0.005)
    assert_near(found, task.start_value, width=1.2)
    assert (chosen(found)["features"], kinds) == ("table", set())
    assert relative_error(found, task, log["state"]) < 0.15


@pytest.mark.slow
def test_thousands_of_states_with_gaps_between_their_numbers(tmp_path):
    """Each of 2,000 states pays its own reward and ends, or leads to the following state."""
    random = np.random.default_rng(0)
    numbers, pay = np.cumsum(random.integers(2, 1000, 2000)), random.normal(size=2000)
    after = np.repeat(np.arange(1, 2001)[:, None] % 2000, 2, 1)
    ends = np.tile([True, False], (2000, 1))
    task = coverage.finite(0.5 + 0 * after, after, np.c_[pay, pay], ends, np.full(2000, 5e-4), 0.9)
    log = logged(task, 30_000, 100)
    renamed = {"state": numbers[log["state"]], "next_state": numbers[log["next_state"]]}
    renamed["next_state"][log["terminated"]] = -1
    found, kinds = evaluate(log | renamed, 0.9)
    assert (chosen(found)["size"], kinds) == (2000, set())
    assert relative_error(found, task, log["state"]) < 0.15

    found.write(tmp_path)
    value = lj.load(tmp_path / "value.npz")
    np.testing.assert_allclose(
        value(renamed["state"][:999]), found.values["value"][:999], atol=1e-9
    )
    assert value(-1.0) == pytest.approx(0, abs=1e-9)
    typical = found.values["value"].mean()
    np.testing.assert_allclose(value([numbers[5] + 1, 1e9]), typical, atol=1e-9)
    assert f"typical value, {typical:.4g}" in found.summary


@pytest.mark.slow
def test_numbered_states_keep_their_table_where_nothing_is_random():
    """An ELM fits these five states as well as a table does, but makes up values for the others."""
    state = np.arange(500) % 5
    log = {"s": state, "r": -np.ones(500), "sp": state + 1, "done": state == 4}
    found, _ = evaluate(log, 0.9)
    assert chosen(found)["features"] == "table"
    expected = -10 * (1 - 0.9 ** np.arange(5, -1, -1))
    expected = [*expected, expected[:5].mean()]
    np.testing.assert_allclose(found.value(np.arange(7)), expected, atol=1e-7)


@pytest.mark.slow
def test_states_beyond_the_table_share_one_value_with_a_warning(monkeypatch):
    monkeypatch.setattr(families, "MOST_STATES", 50)
    state = np.random.default_rng(0).integers(60, size=3000)
    found, kinds = evaluate({"s": state, "r": state % 7 + 10, "done": np.ones(3000)}, 0.9)
    rare = np.isin(state, np.argsort(-np.bincount(state), kind="stable")[50:])
    expected = np.where(rare, (state[rare] % 7).mean(), state % 7) + 10
    np.testing.assert_allclose(found.values["value"], expected, rtol=1e-6)
    np.testing.assert_allclose(found.value(state), expected, rtol=1e-6)
    assert any("no value of their own" in kind for kind in kinds)


@pytest.mark.slow
def test_frozen_lake_is_not_called_a_constant():
    task, _, limit = CASES["FrozenLake, uniform policy"]
    log = logged(task, 2000, limit)
    found, kinds = evaluate(log, task.gamma)
    assert (chosen(found)["features"], kinds) == ("table", set())
    assert relative_error(found, task, log["state"]) < 0.5
    assert_near(found, task.start_value, width=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width", "allowed"),
    [
        ("Rough torus, episodes that end", 1.2, {"contradiction"}),
        ("FrozenLake, ε = 0.1, cut at 20 steps", 0.25, {"cut off"}),
        ("Spring, cut at 30 steps", 30, set()),
        ("Rough torus, cut at 30 steps", 2.5, {"contradiction"}),
        ("Ring of 100 states, one stream", 2.5, set()),
        ("Spring, one stream", 45, set()),
        ("Rough torus, one stream", 9, set()),
    ],
)
def test_start_values(name, width, allowed):
    task, episodes, limit = CASES[name]
    found, kinds = evaluate(logged(task, episodes, limit), task.gamma)
    assert_near(found, task.start_value, width)
    assert kinds <= allowed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "episodes", "limit", "tolerance"),
    [
        (coverage.torus(coverage.SMOOTH, gamma=0.95, ending=0.1), 500, 1000, 0.7),
        (coverage.spring(gamma=0.98, spread=6), 400, 30, 25),
        (coverage.torus(coverage.SMOOTH, gamma=0.8), 1, 20_000, 1.5),
    ],
    ids=["episodes that end", "a time limit", "one stream"],
)
def test_poor_features_are_reported_and_do_not_bias_the_start_value(
    constant_features, task, episodes, limit, tolerance
):
    """Taken at its word, the constant would put each estimate over three tolerances off."""
    log = logged(task, episodes, limit)
    found, kinds = evaluate(log, task.gamma)
    # The interval is widened by whatever had to be corrected at the cuts.
    at_cuts = task.value(log["next_state"][limit - 1 :: limit]).mean()
    corrected = task.gamma**limit * abs(log["reward"].mean() / (1 - task.gamma) - at_cuts)
    assert_near(found, task.start_value, width=2 * (tolerance + corrected))
    assert found.start_value == pytest.approx(task.start_value, abs=tolerance)
    assert chosen(found)["size"] == 1
    assert "contradiction" in kinds


@pytest.mark.slow
def test_says_if_episodes_are_cut_off_on_their_way_to_new_states():
    random = np.random.default_rng(0)
    path = np.cumsum(0.5 + random.random((200, 21, 2)), axis=1)
    state, after = path[:, :-1].reshape(-1, 2), path[:, 1:].reshape(-1, 2)
    log = {"s": state, "sp": after, "r": np.cos(state[:, 0] / 5)}
    assert "not covered" in evaluate(log, 0.9, ends="truncated")[1]


@pytest.mark.slow
@pytest.mark.parametrize(("episodes", "limit", "width"), [(400, 12, 1.2), (1, 20_000, 1.2)])
def test_each_transition_may_have_its_own_discount(episodes, limit, width):
    """A ring of 20 states, each of which pays its number over 10 and has a discount of its own."""
    log, own = logged(coverage.scrambled_ring(20, gamma=0.9), episodes, limit), np.ones(20)
    own[::3], own[5] = 0.7, 0
    moves = np.mean([np.roll(np.eye(20), k, 1) for k in range(-3, 4)], 0)
    truth = np.linalg.solve(np.eye(20) - own[:, None] * moves, np.arange(20) / 10)
    state, last = log["state"], np.diff(log["episode"], append=-1) != 0
    data = lj.Transitions(
        state=state,
        reward=state / 10,
        next_state=log["next_state"],
        truncated=last,
        discount=own[state],
    )
    found, kinds = evaluate(data, 1.0)
    # A discount of 0 ends an episode, so the state after it is a start too.
    starts = state[np.roll(last | (own[state] == 0), 1)].astype(int)
    assert_near(found, truth[starts].mean(), width)
    np.testing.assert_allclose(found.value(np.arange(20)), truth, rtol=0.1)
    assert kinds == set()


@pytest.mark.slow
def test_shuffled_rows_bring_no_warning_about_the_searchs_own_trace_decays():
    log = logged(coverage.scrambled_ring(20, gamma=0.9), 1, 2000)
    rows = np.random.default_rng(0).permutation(2000)
    shuffled = {name: log[name][rows] for name in ("state", "reward", "next_state")}
    found, _ = evaluate(shuffled, 0.9, ends="truncated")
    assert "If rows are shuffled" in found.summary


def one_after_another(first, second):
    later = second | {"episode": second["episode"] + first["episode"].max() + 1}
    return {name: np.concatenate([first[name], later[name]]) for name in first}


@pytest.mark.slow
def test_warns_of_a_training_run():
    early, late = (coverage.toy_text("FrozenLake-v1", epsilon=e, gamma=0.99) for e in (0.5, 0.1))
    found, kinds = evaluate(
        one_after_another(logged(early, 300, 999), logged(late, 300, 999)), 0.99
    )
    assert kinds >= {"change"}
    assert "the returns differ" in found.summary


@pytest.mark.slow
@pytest.mark.parametrize("decays", [False, True])
def test_a_change_that_shows_only_in_the_actions(decays):
    task = coverage.scrambled_ring(20, gamma=0.9)
    log, random = logged(task, 1, 6000), np.random.default_rng(1)
    explores = random.random(6000) < (np.linspace(0.5, 0.1, 6000) if decays else 0.3)
    action = np.where(explores, random.integers(4, size=6000), log["state"] % 4)
    found, kinds = evaluate(log | {"action": action}, 0.9)
    assert kinds == ({"change"} if decays else set())
    assert ("the actions differ" in found.summary) == decays


def test_the_test_for_drift_has_its_level_and_finds_a_sawtooth():
    random = np.random.default_rng(0)
    assert sum(checks._drifts(random.exponential(size=(40, 2)), random) for _ in range(200)) <= 2
    # As when several training runs are laid end to end.
    assert checks._drifts(random.normal(np.arange(2000) % 250 / 250)[:, None], random)


def test_the_interval_allows_for_rare_rewards():
    """Five successes are expected, and then Student's interval alone covers under 90%."""
    logs = np.random.default_rng(0).random((2000, 500)) < 0.01
    low, high = np.transpose([Linearised.mean_of(1.0 * each).interval() for each in logs])
    assert 0.94 < np.mean((low <= 0.01) & (high >= 0.01)) < 0.995


@pytest.mark.slow
def test_float32(float32):
    for name, width in [("Spring, cut at 30 steps", 30), ("Ring of 100 states, one stream", 2.5)]:
        task, episodes, limit = CASES[name]
        log = logged(task, episodes, limit)
        found, kinds = evaluate(log, task.gamma)
        assert_near(found, task.start_value, width)
        assert kinds == set()
        np.testing.assert_allclose(found.value(log["state"]), found.values["value"], 1e-2, 1e-4)
