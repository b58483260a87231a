"""Where a log's episodes end, and how; and the signs that it was misread."""

import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import read_log
from tests.io.test_logs import BARE, CLEAN, ENDS, EPISODE, STEP, assert_reads_as, flat, shifted

pytestmark = pytest.mark.filterwarnings("error")

MARKERS = {
    "episode": EPISODE,
    "episode_id": np.array(["b", "a", "c"])[EPISODE],
    "step": STEP + 1,
    "time": 0.02 * STEP,
    "episode_starts": STEP == 0,
    "last": ENDS,
    "seed": 40 + EPISODE,
    "next_state": CLEAN["next_state"],
}


@pytest.mark.parametrize("name", [*list(MARKERS)[:-1], "timeouts"])
def test_shifts_within_episodes_only(name):
    marker = {name: MARKERS.get(name, CLEAN["truncated"])}
    assert_reads_as(shifted(), BARE | marker | {"terminals": CLEAN["terminated"]})


@pytest.mark.parametrize("name", MARKERS)
def test_unexplained_ends_need_a_word(name):
    arrays = BARE | {name: MARKERS[name]}
    with pytest.raises(ValueError, match=r"--ends terminated\|truncated \(ends= in Python\)"):
        lj.read_transitions(arrays)
    assert_reads_as({"terminated": ENDS, "truncated": np.zeros(9)}, arrays, ends="terminated")
    data = read_log(arrays, ends="truncated").fields
    expected = [2, 6, 8] if name == "next_state" else [1, 5, 7]
    assert data["row"][data["truncated"]].tolist() == expected
    assert not data["terminated"].any()


def test_one_unbroken_stream_needs_no_word():
    assert (
        len(read_log({name: CLEAN[name][:3] for name in [*BARE, "next_state"]}).fields["row"]) == 3
    )


def test_missing_rows_are_not_bridged():
    steps = np.array([0, 1, 2, 3, 7, 8, 9, 10])
    data = read_log({"obs": steps * 1.5, "reward": steps, "step": steps}).fields
    assert data["reward"].tolist() == [0, 1, 2, 7, 8, 9]
    np.testing.assert_array_equal(data["next_state"], data["state"] + 1.5)


def test_an_episode_that_loses_its_first_row_still_begins():
    steps = np.tile([0, 5, 6, 7, 8], 2)
    data = read_log({"obs": steps, "reward": steps, "step": steps}, ends="truncated").fields
    assert data["row"][data["first"]].tolist() == [1, 6]


def test_interleaved_and_shuffled_episodes_are_put_in_order():
    frame = flat(BARE).assign(done=CLEAN["terminated"], episode=EPISODE, step=STEP)
    interleaved = frame.sort_values("step", kind="stable")
    assert_reads_as(shifted(), interleaved.drop(columns="step"))
    for lane in ["env_id", "agent"]:
        assert_reads_as(shifted(), interleaved.rename(columns={"episode": lane}))
    assert_reads_as(
        shifted(), frame.iloc[[2, 5, 0, 8, 3, 1, 7, 6, 4]].set_index(["episode", "step"])
    )


def test_reused_episode_ids_stay_apart():
    with pytest.warns(UserWarning, match="ids recur"):
        assert_reads_as(shifted(), BARE | {"done": CLEAN["terminated"], "episode": EPISODE % 2})


def test_a_temperature_is_no_step_counter():
    arrays = CLEAN | {"episode": EPISODE, "T": np.array([5, 3, 4.2, 9, 1, 0.3, 7, 6.5, 2])}
    with pytest.warns(UserWarning, match="'T' does not count steps"):
        assert_reads_as(CLEAN, arrays)


def test_rounding_to_float32_ends_no_episode():
    arrays = BARE | {"next_state": CLEAN["next_state"].astype(np.float32)}
    assert_reads_as({"terminated": ENDS}, arrays, ends="terminated")


def test_warns_of_a_hidden_time_limit():
    steps = np.concatenate([np.arange(n) for n in [5, 5, 2, 5]])
    arrays = {"obs": np.arange(17.0), "reward": np.ones(17), "episode_starts": steps == 0}
    with pytest.warns(UserWarning, match="3 of the 4 terminal episodes .* --time-limit 5"):
        lj.read_transitions(arrays, ends="terminated")
    data = read_log(arrays, ends="terminated", time_limit=5).fields
    assert data["row"][data["terminated"]].tolist() == [11]
    assert data["row"][data["truncated"]].tolist() == [3, 8, 15]


def test_a_time_limit_ends_episodes_that_nothing_else_marks():
    """As in D4RL's files that have no `timeouts`."""
    assert_reads_as(shifted(), BARE | {"terminals": CLEAN["terminated"]}, time_limit=4)


@pytest.mark.parametrize(
    ("arrays", "warning"),
    [
        ({"S": STEP, "I": STEP, "reward": STEP, "done": ENDS}, "'S' alone.* not 'I'"),
        (BARE | {"prev_state": CLEAN["state"], "done": ENDS}, "not 'prev_state'"),
        (BARE | {"to_state": CLEAN["next_state"], "done": ENDS}, "not 'to_state'"),
        (flat().assign(state_speed=STEP), "not 'state_speed'"),
        (BARE | {"not_done": ~ENDS, "step": np.arange(9)}, "'not_done'.*--continues"),
        (BARE | {"done": np.roll(ENDS, 1), "episode": EPISODE}, "3 terminal rows are not the last"),
        (BARE | {"step": [0, 1, 2, 3, 3, 4, 5, 6, 7]}, "same step as the row before"),
        (
            pd.concat([flat(), *[flat().astype(float) * 0] * 3]).astype(float),
            "end in blank rows.*--valid",
        ),
    ],
)
def test_signs_of_a_misreading_are_warned_of(arrays, warning):
    with pytest.warns(UserWarning, match=warning):
        lj.read_transitions(arrays)


@pytest.mark.parametrize("cut", ["episode", "lane"])
def test_cuts_without_next_states_leave_the_chance_of_ending_as_it_is(cut):
    ends = np.random.default_rng(0).random((20_000, 3)) < 0.2
    number, step = np.indices(ends.shape)
    columns = {cut: number, "state": 0 * step, "reward": 1 + 0 * step, "terminated": ends}
    frame = pd.DataFrame({name: x.ravel() for name, x in columns.items()})
    if cut == "episode":
        frame = frame[(ends.cumsum(1) - ends == 0).ravel()]
    assert lj.read_transitions(frame).terminated.mean() == pytest.approx(0.2, abs=0.01)
