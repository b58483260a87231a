"""`trusted` must be earned: horizons, hidden states, poor features and rare rewards."""

import warnings

import jax
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.studies.ope import simulator
from lstd_jax.studies.ope.decisions import TASKS

CONTRACT, FATIGUE, WARD, CONVERSIONS = map(
    TASKS.get, ["contract", "fatigue", "ward", "conversions"]
)


def quietly(log, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return lj.evaluate(log, **{"gamma": 1, "target": "pi", "behaviour": "mu"} | options)


def assert_near(found, truth, width):
    """Any one log misses a 95% interval at times, so this allows for about 3.5 standard errors."""
    low, high = found.interval
    assert found.off_policy.trusted
    assert high - low < width
    assert low - 0.4 * (high - low) < truth < high + 0.4 * (high - low)


@pytest.fixture(scope="module")
def contract():
    return simulator.log(CONTRACT, 0)


@pytest.mark.parametrize("behaviour", ["mu", None])
def test_a_horizon_is_found_and_reported(contract, behaviour):
    found = quietly(contract, behaviour=behaviour)
    assert_near(found, CONTRACT.truth, width=14)
    assert found.horizon == 30
    assert "That horizon was found in the log" in found.summary
    assert float(found.value([0.0])) == pytest.approx(found.start_value)
    assert "cut off." not in found.summary


def test_a_given_horizon_overrules_what_the_last_flags_say(contract):
    """So following the advice on time limits cannot spoil it."""
    given = quietly(contract, horizon=30)
    assert given.interval == quietly(contract).interval
    assert "was found" not in given.summary
    assert_near(quietly(contract, horizon=30, time_limit=30), CONTRACT.truth, width=14)


def test_nothing_after_the_horizon_counts(contract):
    spoiled = contract.assign(reward=contract["reward"].where(contract["t"] < 10, 1e6))
    assert quietly(spoiled, horizon=10).interval == quietly(contract, horizon=10).interval
    logged = quietly(spoiled, horizon=10, target=None, behaviour=None)
    assert logged.start_value == pytest.approx(contract.query("t < 10")["reward"].sum() / 2000)
    assert quietly(contract, horizon=1).start_value == pytest.approx(1 - 3 * 0.95, abs=0.05)


def coins(reward, steps, episodes=2000):
    """The state is the last action, and the target always takes 1."""
    random, t = np.random.default_rng(0), np.tile(np.arange(steps), episodes)
    action = random.integers(2, size=len(t))
    state = np.roll(action, 1) * (t > 0)
    pay = reward(state, action, t) + 0.3 * random.normal(size=len(t))
    log = {"state": state, "action": action, "reward": pay, "terminated": t == steps - 1}
    return log | {"pi": 1 + 0 * t, "mu": 0.5 + 0 * t}


def test_the_last_step_may_pay_otherwise():
    found = quietly(coins(lambda s, a, t: (t == 19) * 5 * (s + a) - 0.1 * a, 20))
    assert_near(found, 10 - 2, width=0.5)


@pytest.mark.parametrize("flag", ["truncated", "episode"])
def test_the_last_step_needs_no_flag_and_no_next_state(flag):
    log = coins(lambda s, a, t: (t == 4) * 5.0 * s, 5)
    expected, ends = quietly(log).interval, log.pop("terminated")
    log[flag] = ends if flag == "truncated" else np.arange(len(ends)) // 5
    assert quietly(log, horizon=5).interval == expected
    assert "The log shows only 4," in quietly(log, horizon=9, ends="truncated").summary


def test_a_table_that_lacks_pairs_is_not_saved_by_its_own_errors():
    """The target's action was never tried in a sixth of the states, and the errors are 0 there."""
    random = np.random.default_rng(0)
    state, follows = random.integers(500, size=4000), random.random(4000) < 0.2
    log = {"state": state, "action": (state + ~follows) % 2, "pi": state % 2, "done": state >= 0}
    log |= {"reward": random.normal(follows, 0.3), "mu": np.where(follows, 0.2, 0.8)}
    found = quietly(log)
    assert_near(found, 1, width=0.15)
    assert found.off_policy.estimator == "importance sampling"


@pytest.mark.parametrize(("dimensions", "forbidden"), [(6, 0.3), (3, 0.2), (12, 0.5), (1, 0.07)])
def test_an_action_that_a_rule_forbids_in_some_states_is_not_covered(dimensions, forbidden):
    random = np.random.default_rng(0)
    state = random.random((3000, dimensions))
    action = random.integers(2, size=3000) * (state[:, 0] > forbidden)
    log = {"state": state, "action": action, "reward": random.normal(action, 0.5)}
    found = quietly(log, target=lambda x: x[:, :1] < 2, behaviour=None, ends="every_row").off_policy
    assert not found.trusted
    assert found.support == pytest.approx(1 - forbidden, abs=forbidden / 3)
    assert found.gaps.iloc[:, 0].quantile(0.95) < forbidden


def test_the_ratios_of_another_target_are_not_used():
    log = coins(lambda s, a, t: 1.0 * a, 3)
    for action, estimated in [(0, True), (1, False)]:
        found = quietly(log | {"rho": 2.0 * (log["action"] == action)}, behaviour=None, ratio="rho")
        assert ("were estimated" in found.summary) == estimated


def test_a_few_episodes_with_a_horizon_get_a_warning():
    found = quietly(
        coins(lambda s, a, t: a, 50, episodes=3), horizon=9, target=None, behaviour=None
    )
    assert "With only 3 episodes" in found.warnings[0]
    assert "Rows after the horizon were left out: 123." in found.summary


def test_where_the_model_fails_the_ratios_lead_if_they_can():
    """What an action pays depends on the one two steps before, which the state forgets."""
    log = coins(lambda s, a, t: 2 * (t > 1) * np.roll(a, 2), 4)
    found = quietly(log)
    assert_near(found, 4, width=1.5)
    assert found.off_policy.estimator == "doubly robust"
    assert found.off_policy.estimates["status"][0] == "REJECTED"
    assert not quietly(log, behaviour=None).off_policy.trusted


def test_a_missing_clock_is_named():
    found = quietly(coins(lambda s, a, t: a * (t < 8), 40, episodes=500), gamma=0.9)
    assert not found.off_policy.trusted
    assert "It may be a missing clock" in found.summary


@pytest.mark.parametrize("behaviour", ["mu", None])
def test_a_hidden_state_is_named(behaviour):
    found = quietly(simulator.log(FATIGUE, 0), behaviour=behaviour)
    assert not found.off_policy.trusted
    assert "It may be a hidden state" in found.warnings[0]
    assert "The log supports it" not in found.summary
    assert "missing clock" not in found.warnings[0]


def test_poor_features_are_named():
    x, coin = np.random.default_rng(0).uniform(-1, 1, (2, 4000))
    action = 1 * (coin > 0)
    log = {"state": x, "action": action, "reward": (2 * action - 1) * x, "pi": 1 * (x > 0)}
    options = {"features": lj.features.Constant(), "ends": "every_row"}
    assert "It may be poor features" in quietly(log, behaviour=None, **options).warnings[0]
    assert_near(quietly(log | {"mu": 0.5 + 0 * x}, **options), 0.5, width=0.1)


@pytest.mark.slow
def test_features_jump_where_the_logged_rules_do():
    """Without those steps, the direct estimate is 0.05 too high."""
    found = [quietly(simulator.log(WARD, seed)) for seed in range(10)]
    assert np.mean([x.start_value for x in found]) == pytest.approx(WARD.truth, abs=0.025)


def test_a_rare_reward_that_the_targets_actions_never_met_leaves_room():
    log = simulator.log(CONVERSIONS, 0)
    log.loc[log["mu"] < 0.5, "reward"] = 0
    found = quietly(log)
    assert found.start_value == pytest.approx(0, abs=1e-3)
    # No success in about 150 trials allows 0.02 by Clopper and Pearson, and 0.025 by Wilson.
    assert 0.02 < found.interval[1] < 0.04
    nothing = quietly(log.assign(reward=0.0))
    assert nothing.interval[1] > 0.02
    assert not nothing.off_policy.trusted


def test_a_note_on_reading_does_not_touch_the_verdict(contract):
    with pytest.warns(UserWarning, match="Not used: 'weight'"):
        found = lj.evaluate(contract.assign(weight=70), gamma=1, target="pi", horizon=30)
    assert (found.off_policy.trusted, found.warnings, len(found.notes)) == (True, (), 1)
    assert found.summary.index("Not used") > found.summary.index("## What was read")


def test_a_rejected_estimator_does_not_set_the_axis(contract):
    found = quietly(contract)
    low, high = found.figures["estimates"].axes[0].get_xlim()
    ends = [*found.interval, found.off_policy.logged_value]
    assert min(ends) - 0.25 * np.ptp(ends) < low < min(ends) < max(ends) < high
    assert high < max(ends) + 0.25 * np.ptp(ends)


def test_coverage_is_drawn_over_what_varies_under_the_logs_names():
    random = np.random.default_rng(0)
    log = {"one": np.ones(900), "town": random.choice(["Ayr", "Ely", "Rye"], 900)}
    log |= {"dose": random.choice(["low", "=high"], 900), "reward": random.random(900)}
    log["dose"][log["town"] == "Rye"] = "low"
    reading = {"state": ["one", "town"], "action": "dose", "ends": "every_row"}
    found = quietly(log, target=lambda x: ["=high"] * len(x), behaviour=None, **reading)
    (ax,) = found.figures["coverage"].axes
    assert (ax.get_xlabel(), [x.get_text() for x in ax.get_xticklabels()][2]) == ("town", "Rye")
    assert found.off_policy.gaps.to_dict("records") == [
        {"one": 1, "town": "Rye", "dose": "=high", "share": 1}
    ]


@pytest.mark.slow
def test_a_log_of_a_new_length_compiles_nothing(caplog):
    log = simulator.log(WARD, 0)
    quietly(log[log["episode"] < 500])
    with jax.log_compiles():
        quietly(log[log["episode"] < 1300])
    assert "Compiling" not in caplog.text
