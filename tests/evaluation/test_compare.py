"""`compare`, on the small task whose values are exact."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import lstd_jax as lj
from lstd_jax.cli import app
from tests.evaluation.test_target import GAMMA, LOGGED, PAY, TARGET, Target, exact, log

GREEDY, WORST = PAY.argmax(1), PAY.argmin(1)


def with_choices(seed=0, **options):
    return log(seed, **options).assign(good=lambda x: GREEDY[x.state], bad=lambda x: WORST[x.state])


def of_states(table):
    return lambda observations: table[observations[:, 0].astype(int)]


def test_every_form_of_a_target_gives_what_evaluate_does():
    targets = {"prefix": "pi", "policy": Target(), "function": of_states(TARGET), "column": "good"}
    targets |= {"actions": of_states(GREEDY), "one-hot": of_states(np.eye(3)[GREEDY])}
    found = lj.compare(with_choices(), gamma=GAMMA, targets=targets, behaviour="mu")
    assert [*found.table] == ["value", "low", "high", "gain", "gain_low", "gain_high", "trusted"]
    for names, target in [([*targets][:3], "pi"), ([*targets][3:], "good")]:
        one = lj.evaluate(with_choices(), gamma=GAMMA, target=target, behaviour="mu")
        row = one.start_value, *one.interval, one.off_policy.gain, *one.off_policy.gain_interval, 1
        np.testing.assert_allclose(found.table.loc[names].astype(float), [row] * 3, atol=1e-8)
    assert sorted(found.best) == ["actions", "column", "one-hot"]


def test_pairing_tells_apart_targets_whose_own_intervals_overlap():
    nearly = 0.98 * np.eye(3)[GREEDY] + 0.02 * np.eye(3)[WORST]
    found = lj.compare(with_choices(), gamma=GAMMA, targets={"b": of_states(nearly), "a": "good"})
    assert found.table["high"]["b"] > found.table["value"]["a"]
    assert found.best == ["a"]
    assert found.summary.splitlines()[2].startswith("**`a` is the best.**")


@pytest.mark.slow
def test_differences_cover_and_a_tie_is_seldom_broken():
    """Nothing pays more than anything else, so each target is as good as the best."""
    targets, truth = {"good": "good", "bad": "bad", "pi": "pi"}, np.eye(3)[[GREEDY, WORST]]
    kept, covered = [], []
    for seed in range(60):
        frame = with_choices(seed, rows=2000)
        row = lj.compare(frame, gamma=GAMMA, targets=targets).differences.iloc[0]
        covered.append(row["low"] < (exact(truth[0]) - exact(truth[1])).mean() < row["high"])
        frame["reward"] -= PAY[frame.state, frame.action]
        kept.append("good" in lj.compare(frame, gamma=GAMMA, targets=targets).best)
    assert min(np.mean(kept), np.mean(covered)) >= 0.87


def test_a_target_that_the_log_cannot_judge_is_not_ruled_out():
    logged = LOGGED.copy()
    logged[2] = (1 - np.eye(3)[WORST[2]]) / 2
    with pytest.warns(UserWarning, match="'bad': The log does not cover"):
        found = lj.compare(
            with_choices(logged=logged), gamma=GAMMA, targets={"bad": "bad", 1: "good"}
        )
    assert found.table["trusted"].tolist() == [False, True]
    assert found.best == [1, "bad"]


@pytest.mark.parametrize("actions", [np.array(["low", "mid", "high"]), np.array([0.99, 1.5, 2.25])])
def test_chosen_actions_may_be_names_or_amounts(actions):
    frame, targets = with_choices(), {"good": "good", "bad": of_states(actions[WORST])}
    named = frame.assign(action=actions[frame.action], good=actions[frame.good])
    found = lj.compare(named, gamma=GAMMA, targets=targets, behaviour="mu")
    expected = lj.compare(frame, gamma=GAMMA, targets=targets | {"bad": "bad"}, behaviour="mu")
    pd.testing.assert_frame_equal(found.table, expected.table)


@pytest.mark.parametrize("prices", [np.array([9.99, 14.99, 20]), np.array([10, 15, 20])])
def test_probabilities_may_be_of_amounts(prices):
    frame = log().assign(action=lambda x: prices[x.action])
    frame = frame.rename(columns={f"pi_{i}": f"pi_{x}" for i, x in enumerate(prices)})
    with pytest.warns(UserWarning, match="taken in this order"):
        found = lj.compare(frame, gamma=GAMMA, targets={"a": "pi", "b": of_states(TARGET)})
    expected = lj.evaluate(log(), gamma=GAMMA, target="pi").start_value
    np.testing.assert_allclose(found.table["value"], expected)


def test_a_target_may_always_choose_the_action_called_none():
    frame = log().assign(action=lambda x: np.array(["none", "call", "mail"])[x.action], rule="none")
    found = lj.evaluate(frame, gamma=GAMMA, target="rule").start_value
    assert found == pytest.approx(
        lj.evaluate(log().assign(a=0), gamma=GAMMA, target="a").start_value
    )


def test_the_command_writes_the_report_and_keeps_names_as_text(tmp_path):
    with_choices().to_csv(tmp_path / "log.csv", index=False)
    options = f"--gamma {GAMMA} --horizon 5 --target @<b>=good --target pi --out {tmp_path / 'out'}"
    result = CliRunner().invoke(app, ["compare", str(tmp_path / "log.csv"), *options.split()])
    assert result.exit_code == 0, result.exception
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert table[["target", "best"]].to_numpy().tolist() == [["'@<b>", True], ["pi", False]]
    found = lj.compare(with_choices(), gamma=GAMMA, horizon=5, targets={"a": "good", "b": "pi"})
    np.testing.assert_allclose(table["value"], found.table["value"])
    assert "<b>" not in re.sub("`.+?`", "", result.stdout)
    written = {x.name for x in (tmp_path / "out").iterdir()}
    assert written >= {"summary.md", "differences.csv", "targets.png"}


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({}, "dict from names"),
        (["pi"], "dict from names"),
        ({"a": TARGET}, "a policy or the names of columns"),
        ({"a": "pi", "b": "absent"}, "target 2 names 'absent'"),
        ({"a": "mu"}, "or the action it chooses"),
        ({"a": lambda x: TARGET[0]}, "for each of the 50 observations"),
        ({"a": lambda x: np.ones((len(x), 3))}, "sum to 3"),
        ({"a": lambda x: ["left"] * len(x)}, "chooses 'left'"),
        ({"a": lambda x: np.full(len(x), 0.5)}, "whole numbers"),
    ],
)
def test_refusals(targets, message):
    with pytest.raises(ValueError, match=message):
        lj.compare(log(rows=50), gamma=GAMMA, targets=targets)
