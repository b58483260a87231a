"""One small log, saved in every layout, must always give the same transitions."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import read_log

pytestmark = pytest.mark.filterwarnings("error")

LENGTHS = [3, 4, 2]
VISITED = [np.random.default_rng(n).normal(size=(n + 1, 2)).round(4) for n in LENGTHS]
CLEAN = {
    "state": np.concatenate([path[:-1] for path in VISITED]),
    "action": np.array([0, 1, 2, 1, 0, 2, 2, 0, 1]),
    "reward": np.arange(9) / 4 - 1,
    "next_state": np.concatenate([path[1:] for path in VISITED]),
    "terminated": np.isin(np.arange(9), [2, 8]),
    "truncated": np.arange(9) == 6,
}
EPISODE = np.repeat([0, 1, 2], LENGTHS)
STEP = np.concatenate([np.arange(n) for n in LENGTHS])
ENDS = CLEAN["terminated"] | CLEAN["truncated"]
BARE = {name: CLEAN[name] for name in ["state", "action", "reward"]}


def flat(arrays=CLEAN):
    """A DataFrame with a numbered column for each dimension."""
    columns = {}
    for name, values in arrays.items():
        parts = {f"{name}_{i}": x for i, x in enumerate(values.T)} if values.ndim > 1 else {}
        columns |= parts or {name: values}
    return pd.DataFrame(columns)


def assert_reads_as(expected, source, **options):
    data = lj.read_transitions(source, **options)
    for name, values in expected.items():
        np.testing.assert_array_equal(getattr(data, name), values, err_msg=name)


def shifted():
    """The truncated episode loses its last row, and terminal rows have no next state."""
    next_state = np.where(CLEAN["terminated"][:, None], np.nan, CLEAN["next_state"])
    expected = CLEAN | {"next_state": next_state, "truncated": np.arange(9) == 5}
    return {name: np.delete(values, 6, axis=0) for name, values in expected.items()}


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def as_lists():
    return pd.DataFrame({name: values.tolist() for name, values in CLEAN.items()})


FORMATS = {
    "log.csv": lambda path: flat().to_csv(path, index=False),
    "LOG.TSV": lambda path: flat().to_csv(path, sep="\t"),
    "columns.parquet": lambda path: flat().to_parquet(path),
    "lists.parquet": lambda path: as_lists().to_parquet(path),
    "printed.parquet": lambda path: as_lists().astype(str).to_parquet(path),
    "log.jsonl": lambda path: as_lists().to_json(path, orient="records", lines=True),
    "log.npz": lambda path: np.savez_compressed(path, **CLEAN, episode_returns=np.ones(3)),
    "log.hdf5": lambda path: write_hdf5(path, CLEAN | {"metadata/algorithm": "SAC"}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name, tmp_path):
    FORMATS[name](tmp_path / name)
    assert_reads_as(CLEAN, tmp_path / name)


def test_objects_in_memory():
    for source in [CLEAN, flat(), as_lists(), as_lists().to_dict("list"), flat().convert_dtypes()]:
        assert_reads_as(CLEAN, source)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_records(suffix, tmp_path):
    frame = as_lists().rename(columns={"state": "obs", "next_state": "next_obs"})
    for name in ["obs", "next_obs"]:
        frame[name] = [{"first": x, "rest": [y]} for x, y in frame[name]]
    frame.to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    assert_reads_as(CLEAN, tmp_path / f"log.{suffix}")


@pytest.mark.parametrize(
    "names",
    [
        "observations actions rewards next_observations terminals timeouts",
        "obs act rew obs2 done trunc",
        "s a r sp is_terminal TimeLimit.truncated",
        "s a r s' dones timeouts",
        "s a r ns done trunc",
        "state_t action reward_t state_t+1 done trunc",
        "state action reward state_after done trunc",
        "State Action Reward NextState Terminated Truncated",
        "state action reward new_obs terminations truncations",
        "obs action reward obs_next absorbing truncated",
    ],
)
def test_usual_names(names):
    assert_reads_as(CLEAN, dict(zip(names.split(), CLEAN.values(), strict=True)))


def test_last_is_any_end():
    arrays = BARE | {"next_state": CLEAN["next_state"], "last": ENDS}
    assert_reads_as(CLEAN, arrays | {"absorbing": CLEAN["terminated"]})


def test_done_is_not_terminal_at_a_timeout():
    arrays = BARE | {"next_state": CLEAN["next_state"], "timeouts": CLEAN["truncated"]}
    assert_reads_as(CLEAN, arrays | {"dones": ENDS})


def test_an_end_that_done_does_not_flag_still_begins_an_episode():
    arrays = BARE | {"next_state": CLEAN["next_state"], "done": CLEAN["terminated"]}
    np.testing.assert_array_equal(read_log(arrays).fields["first"], STEP == 0)
    assert_reads_as(CLEAN, arrays, time_limit=4)


def test_torchrl_keeps_its_flags_with_the_next_state():
    flags = {"done": ENDS, "terminated": CLEAN["terminated"]}
    following = {"observation": CLEAN["next_state"], "reward": CLEAN["reward"]} | flags
    arrays = {"observation": CLEAN["state"], "action": CLEAN["action"], "next": following}
    assert_reads_as(CLEAN, arrays | dict.fromkeys(flags, np.zeros(9)))


def test_gyms_info_names_a_time_limit_only_when_it_strikes(tmp_path):
    frame = as_lists().drop(columns=["terminated", "truncated"]).assign(done=ENDS)
    frame["info"] = [{"TimeLimit.truncated": True} if cut else {} for cut in CLEAN["truncated"]]
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    assert_reads_as(CLEAN, tmp_path / "log.jsonl")


def test_single_settings_are_no_columns(tmp_path):
    np.savez(tmp_path / "log.npz", **CLEAN, env="CartPole", seed=3, episodes=3, obs_dim=2)
    assert_reads_as(CLEAN, tmp_path / "log.npz")


def test_ends_that_the_flags_contradict_are_not_ignored_in_silence():
    arrays = BARE | {"next_state": CLEAN["next_state"], "done": ENDS}
    assert_reads_as({"terminated": ENDS}, arrays, ends="terminated")
    with pytest.warns(UserWarning, match="not all read as truncated.*--last"):
        assert_reads_as({"terminated": ENDS}, arrays, ends="truncated")
    assert_reads_as({"truncated": ENDS}, arrays, ends="truncated", last="done")


def test_columns_can_be_named():
    frame = flat().set_axis(["p", "q", "u", "pay", "P2", "Q2", "dead", "cut"], axis=1)
    names = {"state": ["p", "q"], "next_state": ["P2", "Q2"], "action": "u", "reward": "pay"}
    assert_reads_as(CLEAN, frame, **names, terminated="dead", truncated="cut")
    assert lj.read_transitions(CLEAN, action=False).action is None
    assert_reads_as({"ratio": np.full(9, 2)}, CLEAN | {"rho": np.full(9, 2)}, ratio="rho")


def test_numbered_columns_go_in_numeric_order():
    states = np.random.default_rng(0).normal(size=(4, 12))
    expected = {"state": states[:-1], "next_state": states[1:], "reward": np.ones(3)}
    assert_reads_as(expected, flat(expected).sort_index(axis=1))


def test_unnamed_state_is_what_is_left():
    frame = flat(BARE).rename(columns={"state_0": "angle", "state_1": "speed"})
    frame = frame.assign(done=CLEAN["terminated"], t=STEP, remark="ok", log_prob=-0.7)
    with pytest.warns(UserWarning, match="taken to be 'angle', 'speed'\\."):
        assert_reads_as(shifted(), frame.reset_index(names="n"))


def test_next_state_under_an_unknown_name_is_listed_with_the_state():
    walk = np.random.default_rng(0).normal(size=50).cumsum()
    log = {"before": walk[:-1], "after": walk[1:], "reward": np.ones(49), "t": np.arange(49)}
    with pytest.warns(UserWarning, match="taken to be 'before', 'after'.*--state"):
        lj.read_transitions(log)


def test_d4rl_with_column_vectors(tmp_path):
    arrays = {"observations": CLEAN["state"], "infos/qpos": CLEAN["state"]}
    names = {"actions": "action", "rewards": "reward", "terminals": "terminated"}
    arrays |= {theirs: CLEAN[ours][:, None] for theirs, ours in names.items()}
    write_hdf5(tmp_path / "log.hdf5", arrays | {"timeouts": CLEAN["truncated"]})
    assert_reads_as(shifted(), tmp_path / "log.hdf5")


@pytest.mark.parametrize("axis", [0, 1])
def test_environments_side_by_side(axis):
    other = CLEAN | {"state": -CLEAN["state"], "next_state": -CLEAN["next_state"]}
    arrays = {name: np.stack([CLEAN[name], other[name]], axis) for name in CLEAN}
    assert_reads_as({name: np.concatenate([CLEAN[name], other[name]]) for name in CLEAN}, arrays)


def test_minari_episodes_go_in_numeric_order(tmp_path):
    arrays = {}
    for episode, number in enumerate([1, 2, 10]):
        names = {"actions": "action", "rewards": "reward"}
        names |= {"terminations": "terminated", "truncations": "truncated"}
        own = {theirs: CLEAN[ours][episode == EPISODE] for theirs, ours in names.items()}
        own |= {"observations": VISITED[episode], "infos/success": np.ones(1)}
        arrays |= {f"episode_{number}/{name}": values for name, values in own.items()}
    (tmp_path / "data").mkdir()
    write_hdf5(tmp_path / "data" / "main_data.hdf5", arrays)
    assert_reads_as(CLEAN, tmp_path)


def test_only_a_terminal_next_state_may_be_missing():
    frame = as_lists()
    frame.loc[2, "next_state"] = None
    assert np.isnan(lj.read_transitions(frame).next_state[2]).all()
    frame.loc[6, "next_state"] = None
    with pytest.raises(ValueError, match=r"row 6 .* 'next_state' is empty"):
        lj.read_transitions(frame)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (CLEAN | {"rewards": STEP}, {}, "reward could be any of .*'reward', 'rewards'"),
        (CLEAN | {"reward": STEP[:5]}, {}, r"shape \(5,\)"),
        (CLEAN | {"terminated": STEP}, {}, "row 2 .*'terminated' is 2"),
        (CLEAN | {"reward": STEP * 1j}, {}, "complex128, not real"),
        (CLEAN | {"next_state": np.ones((9, 3))}, {}, "2 dimensions, but the next state"),
        (flat().drop(columns="next_state_1"), {}, "'next_state_0' look like a next state"),
        (flat()[:0], {}, "no rows"),
        ({"obs": STEP, "gain": STEP}, {}, "no reward among .*'gain'.*--reward"),
        ({"reward": STEP}, {}, "no state"),
        (CLEAN, {"reward": "profit"}, "'profit', but the log has only"),
        (CLEAN, {"rewards": "reward"}, "must be one of"),
        (CLEAN, {"ends": "done"}, "ends must be one of"),
        (CLEAN, {"time_limit": 2}, "time limit is 2 steps, but an episode has 4"),
        ([1, 2], {}, "not list"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(ValueError, match=message):
        lj.read_transitions(source, **options)
