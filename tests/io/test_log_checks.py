"""The numbers show that a log is misread, whatever its columns are called; sound logs are quiet."""

import functools

import gymnasium
import numpy as np
import pandas as pd
import pytest
from pyarrow import dataset

import lstd_jax as lj
from lstd_jax.io.logs import read_log
from tests.io.test_log_layouts import (
    STEPS,
    assert_is_the_chain,
    cleanrl,
    end_to_end,
    renamed,
    with_final_row,
)

pytestmark = pytest.mark.filterwarnings("error")


@functools.cache
def played(name, limit=40, episodes=25):
    env = gymnasium.make(name, max_episode_steps=limit)
    env.action_space.seed(0)
    rows = []
    for seed in range(episodes):
        state, ended = env.reset(seed=seed)[0], False
        while not ended:
            action = env.action_space.sample()
            rows.append((state, action, *env.step(action)[:4]))
            state, ended = rows[-1][2], any(rows[-1][4:])
    names = ["obs", "action", "next_obs", "reward", "terminated", "truncated"]
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def warnings_of(log, *arguments, **options):
    return " ".join(read_log(log, *arguments, **options).remarks.warnings)


def plain(name="CartPole-v1"):
    log = played(name)
    return renamed(log, obs="obs", reward="reward"), log["terminated"] | log["truncated"]


@pytest.mark.parametrize("next_state", [None, False])
@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "CliffWalking-v1", "Blackjack-v1"]
)
def test_sound_logs_are_quiet(name, next_state):
    log = played(name)
    chance = np.random.default_rng(0).random(len(log["reward"]))
    others = {
        "explored": chance < 0.1,
        "coin": chance < 0.5,
        "won": log["terminated"] & (chance < 0.5),
    }
    assert not warnings_of(log | others, next_state=next_state)


def test_a_start_that_never_pays_is_no_placeholder():
    state = np.concatenate([np.arange(n) for n in [9, 8, 9, 7, 6]] + [[0, 1, 0, 1, 2, 3]])
    ended = np.isin(np.arange(len(state)), [8, 16, 25, 32, 38, 44])
    assert not warnings_of({"obs": state, "reward": state, "done": ended})


def test_a_task_may_pay_nothing_for_its_last_step():
    log, ended = plain()
    assert not warnings_of(log | {"done": ended, "reward": ended - 1.0})
    action = played("CartPole-v1")["action"]
    assert not warnings_of(log | {"done": ended, "reward": 1.0 - ended, "action": action})


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_unused_flags_that_line_up_with_jumps(name):
    log, ended = plain(name)
    log |= {"terminated": np.zeros(len(ended))}
    for flag, advice in [(ended, "last"), (np.roll(ended, 1), "start"), (~ended, "continues")]:
        with pytest.warns(UserWarning, match=f"'mark' was not used, but lines up .*--{advice}"):
            lj.read_transitions(log | {"mark": flag})
    assert not warnings_of(log | {"mark": ended}, last="mark")


def test_unused_flags_are_found_in_text_and_beside_other_flags(tmp_path):
    log = renamed(STEPS, obs="obs", reward="reward", terminals="terminated")
    log = end_to_end([log | {"cut": np.where(STEPS["last"], "yes", "no")}] * 2)
    pd.DataFrame(log).to_csv(tmp_path / "log.csv")
    assert "'cut' was not used, but lines up with jumps" in warnings_of(tmp_path / "log.csv")
    assert_is_the_chain(tmp_path / "log.csv", last="cut")


def test_a_refusal_names_the_flags_that_would_explain_the_ends():
    log = renamed(STEPS, obs="obs", reward="reward", next_obs="next_obs", fell="terminated")
    with pytest.raises(ValueError, match=r"--ends.*'fell' was not used.*--terminated"):
        lj.read_transitions(log)
    assert_is_the_chain(log, terminated="fell")


@pytest.mark.parametrize("more", [[], ["next_obs"]])
def test_flags_that_are_a_row_late(more):
    log, ended = plain()
    log |= {name: played("CartPole-v1")[name] for name in more}
    log |= {"done": np.append(False, ended[:-1])}
    with pytest.warns(UserWarning, match="a row before the ends.*--layout cleanrl"):
        lj.read_transitions(log)
    np.testing.assert_array_equal(lj.read_transitions(log, "cleanrl").terminated, ended[:-1])


def test_late_flags_among_a_few_numbered_states():
    state = np.array([0, 1, 2, 1, 2, 2, 1, 2, 0, 1, 2, 0, 1, 2, 1, 2, 1])
    log = {"obs": state, "reward": state + 1}
    assert "a row before the ends" in warnings_of(log | {"done": np.roll(state == 2, 1)})
    assert not warnings_of(log | {"done": state == 2})


def test_flags_that_are_a_row_early():
    log, ended = plain()
    assert "flags a row early" in warnings_of(log | {"done": np.roll(ended, -1)})
    assert "rows after an episode's end" in warnings_of(log | {"done": ended}, "cleanrl")


def test_cleanrls_names_raise_a_question_where_the_rows_are_too_few():
    log = {name: values[:12, 0] for name, values in cleanrl().items()}
    with pytest.raises(ValueError, match=r"--layout.*cleanrl if .* or else plain"):
        lj.read_transitions(log)
    assert not warnings_of(log, "cleanrl")


def test_next_states_that_are_the_states():
    log = STEPS | {"next_obs": STEPS["obs"]}
    with pytest.warns(UserWarning, match="next state equals its own row's state.*--next-state"):
        lj.read_transitions(log)
    assert_is_the_chain(log, next_state=False)
    assert not warnings_of(log | {"terminated": np.ones(45), "last": np.ones(45)})  # a bandit


@pytest.mark.parametrize(("edge", "layout"), [("first", "dm_env"), ("last", "rlds")])
def test_placeholder_rows(edge, layout):
    log = with_final_row(arrival=edge == "first")
    log = renamed(log, obs="observation", pay="reward", last="is_last", terminated="is_terminal")
    with pytest.warns(UserWarning, match=f"{edge} row .* placeholder.*--layout {layout}"):
        lj.read_transitions(log, reward="pay")
    assert_is_the_chain(log, layout, reward="pay")
    wrong = {"dm_env": "rlds", "rlds": "dm_env"}[layout]
    assert f"use --layout {layout}" in warnings_of(log, wrong, reward="pay")


@pytest.mark.parametrize("arrival", [True, False])
def test_sparse_rewards_leave_the_layout_open(arrival):
    log = with_final_row(arrival=arrival) | {"action": None}
    log["reward"] = log["reward"] == 9
    with pytest.raises(ValueError, match=r"more than one layout.*rlds.*dm_env.*plain"):
        lj.read_transitions(log)
    data = lj.read_transitions(log, "dm_env" if arrival else "rlds")
    np.testing.assert_array_equal(data.reward, data.terminated)


def test_a_layout_that_drops_the_only_rewards_is_warned_of():
    log = with_final_row(arrival=True)
    assert "drops rewards" in warnings_of(log | {"reward": log["is_terminal"]}, "rlds")


def test_whole_steps_may_have_the_names_of_rlds():
    log = renamed(
        STEPS, observation="obs", reward="reward", is_terminal="terminated", is_last="last"
    )
    assert_is_the_chain(log)


@pytest.mark.parametrize("unpaid", ["first", "last"])
def test_a_step_that_pays_nothing_but_has_an_action_is_kept(unpaid):
    log = renamed(STEPS, observation="obs", action="action", is_last="last")
    edge = np.roll(STEPS["last"], unpaid == "first")
    log |= {"reward": STEPS["reward"] * ~edge, "is_terminal": STEPS["last"]}
    with pytest.raises(ValueError, match="or else plain"):
        lj.read_transitions(log)
    np.testing.assert_array_equal(lj.read_transitions(log, "plain").reward, log["reward"])


def test_unused_flags_where_the_start_is_often_visited_again():
    state = np.tile([0, 1, 0, 2, 0, 3], 30)
    log = {"obs": state, "reward": state + 1, "t": np.arange(180), "fell": state == 3}
    assert "'fell' was not used, but lines up with jumps" in warnings_of(log)


def test_unused_images_are_not_unpacked(tmp_path, monkeypatch):
    pd.DataFrame(STEPS | {"image": [np.zeros(50)] * 45}).to_parquet(tmp_path / "log.parquet")
    loaded, field = [], dataset.field
    monkeypatch.setattr(dataset, "field", lambda name: loaded.append(name) or field(name))
    assert_is_the_chain(tmp_path / "log.parquet")
    assert "obs" in loaded
    assert "image" not in loaded


def test_numbered_actions_that_may_be_late():
    log = with_final_row(arrival=True, late_action=True)
    assert "first action is 0" in warnings_of(log | {"action": np.ceil(log["action"])})
