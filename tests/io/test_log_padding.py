"""Padded episodes, ring buffers, and arrays whose axes may be in either order."""

import h5py
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import read_log
from tests.io.test_log_layouts import PATHS, STEPS, VALUES, assert_is_the_chain, renamed, steps
from tests.io.test_logs import assert_reads_as, write_hdf5

NAMES = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
FLAT = {name: STEPS[name] for name in NAMES}
LENGTHS = np.array([len(path) - 1 for path in PATHS])
MASK = np.arange(10) < LENGTHS[:, None]
WHOLE = {"state": STEPS["obs"][:, None], "reward": STEPS["reward"]}


def padded(fill=0.0, without=()):
    arrays = {name: np.full(MASK.shape, fill) for name in NAMES if name not in without}
    for name, array in arrays.items():
        array[MASK] = STEPS[name]
    return arrays


def swapped(arrays):
    return {name: x.swapaxes(0, 1) if np.ndim(x) > 1 else x for name, x in arrays.items()}


def ring(size, stream=FLAT):
    """What a buffer of this size holds after the stream, and how many rows it has had."""
    buffer = {name: np.zeros(size, x.dtype) for name, x in stream.items()}
    for row in range(count := len(stream["reward"])):
        for name in buffer:
            buffer[name][row % size] = stream[name][row]
    return buffer, count


@pytest.mark.parametrize("turn", [dict, swapped])
@pytest.mark.parametrize("without", [(), ("next_obs",)])
@pytest.mark.parametrize("fill", [0.0, np.nan, 7.0])
@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ({"lengths": LENGTHS}, {}),
        ({"filled": MASK}, {}),
        ({"mask": MASK}, {"valid": "mask"}),
        ({"n": LENGTHS}, {"valid": "n"}),
    ],
)
def test_padding_is_left_out(extra, options, fill, without, turn):
    starts = assert_is_the_chain(turn(padded(fill, without) | extra), **options)
    assert starts == [path[0] for path in PATHS]


@pytest.mark.parametrize("mask", ["mask", "collector/mask"])
def test_torchrls_mask_is_known_by_its_layout(mask):
    arrays = {name: x[..., None] for name, x in padded().items()}
    later = renamed(arrays, observation="next_obs", reward="reward", terminated="terminated")
    later["done"] = arrays["terminated"] + arrays["truncated"]
    log = {"observation": arrays["obs"], "done": 0 * later["done"], "next": later, mask: MASK}
    assert_reads_as(WHOLE, log)
    assert_reads_as(WHOLE, log, weight=mask)
    assert read_log(log).fields["row"].tolist() == np.flatnonzero(MASK).tolist()


def test_a_bad_cell_is_placed_among_all_the_rows():
    log = padded() | {"lengths": LENGTHS}
    log["reward"][1, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 12 .*'reward' is empty"):
        lj.read_transitions(log)


def test_a_mask_that_may_mean_either_raises_a_question():
    for log in [padded() | {"mask": MASK}, FLAT | {"masks": np.arange(45) < 40}]:
        with pytest.raises(ValueError, match=r"may be 0 in padding.*--valid.*--continues"):
            lj.read_transitions(log)
    assert len(lj.read_transitions(log, valid=False)) == 45


def test_masks_may_mean_not_terminal():
    log = renamed(STEPS, obs="obs", reward="reward", next_obs="next_obs", dones="last")
    log["masks"] = 1.0 - STEPS["terminated"]
    with pytest.raises(ValueError, match="--continues"):
        lj.read_transitions(log)
    assert_is_the_chain(log, continues="masks")
    assert_is_the_chain(FLAT | {"masks": log["masks"]})  # It only repeats a flag.
    assert_is_the_chain(FLAT | {"mask": np.ones((45, 3))})  # of actions


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_masked_row_is_not_bridged(lanes):
    state = np.arange(8.0).repeat(lanes)
    lane = np.arange(len(state)) % lanes
    log = {"obs": state, "reward": state + 1, "done": state == 7, "env": lane}
    data = lj.read_transitions(log | {"real": (state != 3) | (lane == 1)}, valid="real")
    assert data.state[:, 0].tolist() == [0, 1, 4, 5, 6, 7, *range(8 * (lanes - 1))]
    np.testing.assert_array_equal(
        data.next_state[~data.terminated], data.state[~data.terminated] + 1
    )


@pytest.mark.parametrize("without", [(), ("next_obs",)])
def test_padding_may_have_weight_0(without):
    log = padded(without=(*without, "truncated")) | {"mask": MASK}
    data = lj.read_transitions(log, weight="mask", axes="envs,time")
    value = lj.LSTD(lj.features.OneHot(10), gamma=0.9).fit(data)
    np.testing.assert_allclose(value(np.arange(9)), VALUES, rtol=1e-4)


def test_padding_that_nothing_marks_is_warned_of():
    with pytest.warns(UserWarning, match="blank rows.*--valid"):
        lj.read_transitions(padded())


@pytest.mark.parametrize("size", [60, 45, 31])
@pytest.mark.parametrize("style", ["pos", "ptr", "tianshou"])
def test_ring_buffers(style, size, tmp_path):
    buffer, count = ring(size)
    at, filled = count % size, min(count, size)
    if style == "tianshou":
        own = renamed(buffer, obs="obs", rew="reward", obs_next="next_obs", done="terminated")
        arrays = {f"_meta/{name}": x for name, x in own.items()}
        write_hdf5(log := tmp_path / "log.h5", arrays | {"last_index": [(count - 1) % size]})
        with h5py.File(log, "a") as file:
            file.attrs.update({"_size": filled, "maxsize": size})
    else:
        counters = {"pos": at, "full": count >= size} if style == "pos" else {"size": filled}
        np.savez(log := tmp_path / "log.npz", **buffer, **{style: at} | counters)
    assert_reads_as({name: x[-filled:] for name, x in WHOLE.items()}, log)


def test_tianshou_has_a_ring_for_each_environment(tmp_path):
    (first, _), (second, _) = ring(31), ring(31, steps(PATHS[0]))
    arrays = {f"_meta/{name}": np.append(first[name], second[name]) for name in NAMES}
    counters = {"_offset": [0, 31], "_lengths": [31, 9], "last_index": [13, 39], "_size": 0}
    write_hdf5(tmp_path / "log.h5", arrays | counters)
    assert_reads_as({"reward": [*STEPS["reward"][14:], *range(1, 10)]}, tmp_path / "log.h5")


@pytest.mark.parametrize("size", [60, 31])
def test_flashbax_has_a_row_for_each_environment(size):
    buffer, count = ring(size)
    experience = {name: np.stack([x, x]) for name, x in buffer.items() if name != "next_obs"}
    log = {"experience": experience, "current_index": count % size, "is_full": count >= size}
    kept = STEPS["obs"][-size:][~STEPS["truncated"][-size:]]
    assert_reads_as({"state": np.tile(kept, 2)[:, None]}, log)


def test_a_lone_count_needs_blank_rows_or_a_word():
    buffer, count = ring(60)
    assert_reads_as(WHOLE, buffer | {"size": count})
    with pytest.warns(UserWarning, match="If 'size' counts the filled rows, use --valid"):
        assert_reads_as(WHOLE, FLAT | {"size": 10})
    assert len(lj.read_transitions(FLAT | {"size": 9}, valid="size")) == 9
    for wrong in [{"n": 99}, {"n": np.ones(3)}]:
        with pytest.raises(ValueError, match="'n' holds no mask, lengths or count"):
            lj.read_transitions(FLAT | wrong, valid="n")


def side_by_side(*names, shift=9):
    both = STEPS | {"t": np.arange(45)}
    return {
        name: np.stack([both[name], np.roll(both[name], -shift * (name != "t"))]) for name in names
    }


@pytest.mark.parametrize(("turn", "axes"), [(dict, "envs,time"), (swapped, "time,envs")])
def test_axes_are_proved_or_asked_for(turn, axes):
    bare = ["obs", "reward", "terminated", "truncated"]
    with pytest.raises(ValueError, match=r"which axis is time.*--axes"):
        lj.read_transitions(turn(side_by_side(*bare)))
    assert_is_the_chain(turn(side_by_side(*bare)), axes=axes)
    assert_is_the_chain(turn(side_by_side(*bare, "t")))
    assert_is_the_chain(turn(side_by_side(*bare, "next_obs")))
    assert_is_the_chain(turn(side_by_side(*bare, "next_obs")), next_state=False)
    assert_is_the_chain(turn(side_by_side(*bare, shift=0)))  # The episodes end in step.


@pytest.mark.parametrize("turn", [dict, swapped])
def test_a_state_more_than_rewards_shows_time(turn):
    log = {"obs": np.arange(12.0).reshape(3, 4, 1), "reward": np.ones((3, 3))}
    data = lj.read_transitions(turn(log), ends="truncated")
    assert len(data) == 9
    np.testing.assert_array_equal(data.next_state, data.state + 1)


def test_next_states_that_fit_both_axes_prove_nothing():
    still = np.zeros((3, 5))
    with pytest.raises(ValueError, match="--axes"):
        lj.read_transitions(
            {"obs": still, "next_obs": still, "reward": still, "done": np.eye(3, 5)}
        )


def test_stable_baselines_rollouts_hide_a_value_in_the_reward():
    step = np.array([0, 1, 2, 0, 1, 0, 1, 2, 0])
    reward = np.where(step == 2, 1 + 0.99 * 50, 1.0)
    log = {
        "observations": step,
        "rewards": reward,
        "episode_starts": step == 0,
        "advantages": reward,
    }
    log = pd.DataFrame(log)
    with pytest.warns(UserWarning, match="adds γ·V to the reward.*--time-limit"):
        lj.read_transitions(log, ends="terminated")
    assert set(lj.read_transitions(log, ends="terminated", time_limit=3).reward.tolist()) == {1}


@pytest.mark.parametrize("hold", [dict, lambda x: pd.DataFrame({k: list(v) for k, v in x.items()})])
@pytest.mark.parametrize("marker", [{"lengths": LENGTHS}, {"valid": MASK}])
def test_one_flag_for_a_padded_episode_is_about_its_last_real_step(marker, hold):
    log = padded(without=("terminated", "truncated", "next_obs")) | marker
    starts = assert_is_the_chain(hold(log | {"terminated": np.array([x[-1] == 9 for x in PATHS])}))
    assert starts == [path[0] for path in PATHS]


@pytest.mark.parametrize("turn", [dict, swapped])
def test_a_mask_may_be_as_long_as_the_observations(turn):
    real = np.arange(11) <= LENGTHS[:, None]
    log = padded(without=("obs", "next_obs")) | {"obs": np.zeros((*real.shape, 1))}
    log["obs"][real, 0] = np.concatenate(PATHS)
    assert_reads_as(WHOLE, turn(log | {"valid": real}))
    with pytest.raises(ValueError, match="'masks' may be 0 in padding"):
        lj.read_transitions(turn(log | {"masks": real}))


def test_lengths_that_may_be_a_statistic_are_warned_of():
    log = side_by_side("obs", "reward", "next_obs", "terminated") | {"episode_lengths": [9, 7]}
    with pytest.warns(UserWarning, match="left out, though they are not blank.*valid=False"):
        lj.read_transitions(log)
    assert len(lj.read_transitions(log, valid="episode_lengths")) == 16


@pytest.mark.parametrize(
    "others", [{"index": 3}, {"position": 5}, {"pos": 5}, {"idx": 3, "count": 45}]
)
def test_other_numbers_turn_no_log_around(others):
    assert_reads_as(WHOLE, FLAT | others)


def test_stable_baselines_may_keep_the_newest_next_state_in_the_oldest_row():
    log = {"observations": [5, 6, 7, 3, 4], "rewards": [5, 6, 2, 3, 4], "dones": np.zeros(5)}
    expected = {"state": [[3], [4], [5]], "reward": [3, 4, 5], "next_state": [[4], [5], [6]]}
    assert_reads_as(expected, log | {"pos": 2, "full": True})
