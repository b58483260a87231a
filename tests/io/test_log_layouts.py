"""One chain, as each library logs it, must always give the same values."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from typer.testing import CliRunner

import lstd_jax as lj
from lstd_jax.cli import app
from lstd_jax.io.logs import read_log
from tests.io.test_logs import write_hdf5

pytestmark = pytest.mark.filterwarnings("error")

# The chain 0 → 1 → … → 9, where leaving state s pays s + 1. Episodes that stop short are truncated.
PATHS = [np.arange(a, b + 1.0) for a, b in [(0, 9), (2, 9), (1, 6), (3, 9), (1, 9), (0, 5), (4, 9)]]
VALUES = [sum(0.9**k * (s + k + 1) for k in range(9 - s)) for s in range(9)]


def steps(path):
    """An episode with a row for each step."""
    last = path[1:] == path[-1]
    return {
        "obs": path[:-1],
        "action": path[:-1] + 0.5,
        "reward": path[1:],
        "next_obs": path[1:],
        "terminated": last & (path[-1] == 9),
        "truncated": last & (path[-1] != 9),
        "last": last,
    }


def end_to_end(episodes):
    episodes = list(episodes)
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


STEPS = end_to_end(map(steps, PATHS))


def renamed(arrays, **names):
    return {new: arrays[old] for new, old in names.items()}


def with_final_row(*, arrival, blank=0.0, late_action=False):
    """A row for each state, as in RLDS, or with the rewards on `arrival` as in Dreamer."""

    def padded(values, front):
        return np.insert(values, 0 if front else len(values), blank)

    return end_to_end(
        {
            "observation": path,
            "action": padded(path[:-1] + 0.5, late_action),
            "reward": padded(path[1:], arrival),
            "is_first": path == path[0],
            "is_last": path == path[-1],
            "is_terminal": path == 9,
        }
        for path in PATHS
    )


def time_steps():
    """dm_env's `TimeStep`s."""
    log = with_final_row(arrival=True, blank=np.nan)
    discount = np.where(log["is_first"], np.nan, ~log["is_terminal"])
    kind = 1 - log["is_first"] + log["is_last"]
    return pd.DataFrame(log)[["observation", "reward"]].assign(step_type=kind, discount=discount)


def cleanrl():
    """Two environments. Its `dones` do not tell a time limit from termination, so all terminate."""
    whole = [steps(path) for path in PATHS if path[-1] == 9]
    lanes = [end_to_end(whole), end_to_end(whole[::-1])]
    log = {name: np.stack([lane[name] for lane in lanes], 1) for name in STEPS}
    dones = np.insert(log["last"][:-1], 0, False, axis=0).astype(float)
    arrays = renamed(log, obs="obs", actions="action", rewards="reward")
    return arrays | {"dones": dones, "logprobs": -log["action"]}


def rllib(episode, number=None):
    batch = renamed(episode, obs="obs", actions="action", rewards="reward", new_obs="next_obs")
    batch |= renamed(episode, terminateds="terminated", truncateds="truncated")
    return batch if number is None else batch | {"eps_id": np.full(len(batch["obs"]), number)}


def imitation():
    return renamed(STEPS, acts="action", rews="reward") | {
        "obs": np.concatenate(PATHS)[:, None],
        "terminal": np.array([path[-1] == 9 for path in PATHS]),
        "indices": np.flatnonzero(STEPS["last"])[:-1] + 1,
    }


def as_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def write_lines(path, records):
    path.write_text("\n".join(map(as_json, records)))


def write_batches(path):
    """Of one size, so that episodes run on from one line to the next."""
    log = end_to_end(rllib(steps(each), 10**17 + i) for i, each in enumerate(PATHS))
    batches = [{name: x[i : i + 5] for name, x in log.items()} for i in range(0, 45, 5)]
    write_lines(path, [{"type": "SampleBatch", "infos": [{}] * 5} | each for each in batches])


def write_d3rlpy(path):
    arrays = {"num_episodes": len(PATHS), "version": "2.1"}
    for i, each in enumerate(map(steps, PATHS)):
        own = renamed(each, observations="obs", actions="action", rewards="reward")
        arrays |= {f"{name}_{5 * i}": values[:, None] for name, values in own.items()}
        arrays[f"terminated_{5 * i}"] = each["terminated"][-1]
    write_hdf5(path, arrays)


def write_minari(path, write):
    for i, each in enumerate(PATHS):
        own = renamed(steps(each), actions="action", rewards="reward", terminations="terminated")
        own["truncations"] = steps(each)["truncated"]
        padded = {name: np.pad(values, (0, 1)) for name, values in own.items()}
        table = pa.table(padded | {"observations": pa.FixedSizeListArray.from_arrays(each, 1)})
        (path / "data" / str(5 * i)).mkdir(parents=True)
        write(table, path / "data" / str(5 * i) / f"part-0.{path.name}")


def trajectories():
    """An episode a row, with one flag, and one state more than there are rewards."""
    return [{"obs": x[:, None].tolist(), "rews": x[1:], "terminal": x[-1] == 9} for x in PATHS]


def rlds_episodes():
    rows = pd.DataFrame(with_final_row(arrival=False))
    episodes = rows.groupby(rows["is_first"].cumsum())
    return [
        {"episode_id": "a", "time": 5, "steps": each.to_dict("records")} for _, each in episodes
    ]


def to_csv(log):
    return lambda path: pd.DataFrame(log).to_csv(path, index=False)


FILES = {
    "cleanrl/rollout.npz": lambda path: np.savez(path, **cleanrl()),
    "rlds/steps.csv": to_csv(with_final_row(arrival=False)),
    "rlds/empty cells.csv": to_csv(with_final_row(arrival=False, blank=np.nan)),
    "rlds/episodes.jsonl": lambda path: write_lines(path, rlds_episodes()),
    "dm_env/dreamer.csv": to_csv(with_final_row(arrival=True)),
    "dm_env/late actions.csv": to_csv(with_final_row(arrival=True, late_action=True)),
    "dm_env/td-mpc.csv": to_csv(with_final_row(arrival=True, late_action=True, blank=np.nan)),
    "dm_env/time steps.csv": to_csv(time_steps()),
    "dm_env/words.csv": to_csv(
        time_steps().replace({"step_type": {0: "StepType.FIRST", 1: "MID", 2: "LAST"}})
    ),
    "rllib/steps.csv": to_csv(rllib(STEPS) | {"agent_id": None}),
    "rllib/episodes.json": lambda path: write_lines(path, [rllib(steps(x)) for x in PATHS]),
    "rllib/batches.json": write_batches,
    "d3rlpy/old.h5": lambda path: write_hdf5(
        path,
        renamed(STEPS, observations="obs", rewards="reward", terminals="terminated")
        | {"episode_terminals": STEPS["last"], "discrete_action": True},
    ),
    "d3rlpy/new.h5": write_d3rlpy,
    "imitation/rollouts.npz": lambda path: np.savez(path, **imitation(), infos=np.full(45, {})),
    "imitation/trajectories.parquet": lambda path: pd.DataFrame(trajectories()).to_parquet(path),
    "imitation/trajectories.json": lambda path: path.write_text(as_json(trajectories())),
    "/records.jsonl": lambda path: pd.DataFrame(STEPS).to_json(path, orient="records", indent=1),
    "/one line.json": lambda path: pd.DataFrame(STEPS).to_json(path, orient="records"),
    "/columns.json": lambda path: path.write_text(as_json(STEPS).replace("{", "{\n")),
    "/arrow": lambda path: write_minari(path, feather.write_feather),
    "/parquet": lambda path: write_minari(path, parquet.write_table),
}


def assert_is_the_chain(source, *arguments, **options):
    data = lj.read_transitions(source, *arguments, **options)
    value = lj.LSTD(lj.features.OneHot(10), gamma=0.9).fit(data)
    np.testing.assert_allclose(value(np.arange(9)), VALUES, rtol=1e-4)
    np.testing.assert_array_equal(data.terminated, data.state[:, 0] == 8)
    if data.action is not None:
        np.testing.assert_array_equal(data.action.ravel(), data.state[:, 0] + 0.5)
    fields = read_log(source, *arguments, **options).fields
    return fields["state"][fields["first"], 0].tolist()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_layouts(name, named, tmp_path):
    layout, file = name.split("/")
    FILES[name](tmp_path / file)
    starts = assert_is_the_chain(tmp_path / file, layout if layout and named else None)
    expected = [0, 2, 3, 1, 4, 4, 1, 3, 2, 0] if layout == "cleanrl" else [x[0] for x in PATHS]
    assert starts == expected


@pytest.mark.parametrize("arrival", [True, False])
def test_a_final_state_is_kept_as_a_next_state(arrival):
    layout = "dm_env" if arrival else "rlds"
    data = lj.read_transitions(with_final_row(arrival=arrival, blank=-7), layout)
    for name in ["reward", "terminated", "truncated"]:
        np.testing.assert_array_equal(getattr(data, name), STEPS[name])
    np.testing.assert_array_equal(data.next_state[:, 0], STEPS["next_obs"])


def test_a_time_limit_counts_steps_and_not_rows():
    log = with_final_row(arrival=True)
    ends = read_log(log | {"is_terminal": log["is_last"]}, "dm_env", time_limit=9).fields
    assert ends["truncated"].nonzero()[0].tolist() == [8]
    assert ends["terminated"].sum() == len(PATHS) - 1


def test_rewards_of_nan_prove_a_layout_under_any_names():
    for arrival in [True, False]:
        log = with_final_row(arrival=arrival, blank=np.nan)
        arrays = renamed(log, obs="observation", reward="reward", terminated="is_terminal")
        assert_is_the_chain(arrays | {"episode": log["is_first"].cumsum()})


def test_cleanrl_may_save_what_follows_its_rollout():
    assert_is_the_chain(cleanrl() | {"next_obs": np.ones(2), "next_done": np.ones(2)}, "cleanrl")


def test_cleanrls_names_alone_move_no_flag():
    log = cleanrl()
    log = {name: values[:, 0] for name, values in (log | {"dones": log["obs"] == 8}).items()}
    assert_is_the_chain(log)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_rows_of_one_length_may_be_episodes_or_environments(suffix, tmp_path):
    episode = renamed(steps(PATHS[0]), obs="obs", reward="reward", done="last")
    lanes = {name: np.stack([x, np.roll(x, -9)], 1) for name, x in STEPS.items()}
    for name, arrays in [("lanes", lanes), ("episodes", {k: [x] * 3 for k, x in episode.items()})]:
        frame = pd.DataFrame({name: list(values) for name, values in arrays.items()})
        frame.to_parquet(tmp_path / f"{name}.parquet")
        write_lines(tmp_path / f"{name}.jsonl", frame.to_dict("records"))
    assert len(assert_is_the_chain(tmp_path / f"lanes.{suffix}")) == 2 * len(PATHS)
    with pytest.warns(UserWarning, match="looks like a time limit"):
        assert assert_is_the_chain(tmp_path / f"episodes.{suffix}") == [0, 0, 0]


def test_a_reward_for_each_agent_is_not_taken_for_an_episode():
    log = {"obs": np.arange(24.0).reshape(4, 3, 2), "reward": np.ones((4, 3)), "done": np.eye(4)[3]}
    with pytest.raises(ValueError, match=r"--axes .*only one reward"):
        lj.read_transitions(log)
    assert read_log(log, "imitation").fields["row"].tolist() == [0, 1, 3, 4, 6, 7, 9, 10, 11]
    longer = read_log(log | {"reward": np.ones((4, 2))}).fields
    np.testing.assert_array_equal(longer["next_state"], longer["state"] + 2)


def test_episodes_may_all_have_one_step():
    log = {"obs": np.arange(6.0).reshape(3, 2, 1), "rews": np.ones((3, 1)), "terminal": [True] * 3}
    data = lj.read_transitions(log, "imitation")
    assert data.state.tolist() == [[0], [2], [4]]
    assert data.next_state.tolist() == [[1], [3], [5]]


def test_the_command_takes_a_layout(tmp_path):
    FILES["rlds/steps.csv"](tmp_path / "log.csv")
    arguments = ["evaluate", str(tmp_path / "log.csv"), "--gamma", "0.9", "--layout", "acme"]
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")])
    assert "layout must be one of cleanrl, rlds" in str(result.exception)


def test_minari_keeps_no_dataset_open(tmp_path, monkeypatch):
    arrays = {"observations": np.arange(3.0), "rewards": np.ones(2), "terminations": [False, True]}
    write_hdf5(
        tmp_path / "log.h5", {f"episode_{i}/{k}": x for i in range(30) for k, x in arrays.items()}
    )
    read, open_at_once = h5py.Dataset.__getitem__, []

    def counting(dataset, index):
        open_at_once.append(h5py.h5f.get_obj_count(dataset.file.id, h5py.h5f.OBJ_DATASET))
        return read(dataset, index)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    assert len(read_log(tmp_path / "log.h5").fields["row"]) == 60
    assert max(open_at_once) == 1


@pytest.mark.parametrize(
    ("log", "layout", "message"),
    [
        (imitation() | {"indices": np.array([9, 5])}, None, "'indices' must hold the rows"),
        (imitation() | {"terminal": np.ones(3)}, None, r"'terminal' has shape \(3,\)"),
        (renamed(STEPS, obs="obs", reward="reward"), "cleanrl", "needs a column of end flags"),
        (time_steps().replace({"reward": {3: np.nan}}), None, "row 3 .*'reward' is empty"),
        (time_steps().replace({"step_type": {1: 3}}), None, "row 1 .*'step_type' is 3"),
        (time_steps().replace({"discount": {0: np.nan}}), None, "row 9 .*'discount' is empty"),
        (with_final_row(arrival=True, blank=np.nan), "rlds", "row 0 .*'reward' is empty"),
        (cleanrl() | {"next_obs": np.ones(2)}, None, "for each step.*next_state=False"),
        (
            {"obs": [[0, 1, 2], [1, 2]], "reward": [[1, 2, 3], [2, 3]], "next_obs": [3, 3]},
            None,
            "'next_obs' must hold a next state for each step",
        ),
        (rllib(STEPS) | {"obs": ["BCJNGGhA"] * 45}, None, r"pickle.*output_compress_columns=\[\]"),
        (
            {"obs": [[0, 1], [0, 1, 2, 3, 4]], "reward": [[1, 2], [1, 2, 3]]},
            None,
            r"episode 1 .* has 3 rewards, but its 'obs' has shape \(5,\)",
        ),
    ],
)
def test_mistakes_are_named(log, layout, message):
    with pytest.raises(ValueError, match=message):
        lj.read_transitions(log, layout)


@pytest.mark.parametrize(
    "others",
    [
        {"step_type": ["walk", "run", "run"], "discount": [0.1, 0.2, 0.1]},
        {"indices": [7, 8, 9]},
    ],
)
def test_columns_that_only_share_a_layouts_names_leave_a_log_plain(others):
    log = {"obs": [0, 1, 2], "next_obs": [1, 2, 3], "rews": [1, 2, 3], "terminal": [0, 0, 1]}
    for columns in (log, {name: x for name, x in log.items() if name != "next_obs"}):
        data = lj.read_transitions(columns | others)
        assert (data.state.ravel().tolist(), data.reward.tolist()) == ([0, 1, 2], [1, 2, 3])
