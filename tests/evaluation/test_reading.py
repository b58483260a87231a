"""`evaluate` and the commands take all that the reader does."""

import inspect

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import lstd_jax as lj
from lstd_jax.cli import app
from lstd_jax.cli.evaluate import command
from lstd_jax.io.counted import counted_log
from lstd_jax.io.logs import OPTIONS
from tests.io.test_log_layouts import PATHS, VALUES
from tests.io.test_log_padding import MASK, padded
from tests.io.test_log_resets import recorded


def test_the_command_has_every_option():
    assert set(OPTIONS) <= inspect.signature(command).parameters.keys()
    assert inspect.signature(lj.read_transitions).parameters.keys() - {"source", "columns"} <= {
        *OPTIONS
    }


@pytest.mark.parametrize("masked", [[], [(0, 4)], [(1, 0)], [(6, 4)]])
def test_weights_of_a_log_count_as_those_of_transitions(masked):
    weight = 2.0 * MASK
    for place in masked:
        weight[place] = 0
    log, none = padded() | {"w": weight}, {"target": None, "behaviour": None}
    ours = counted_log(log, {"weight": "w"}).fields
    theirs = counted_log(lj.read_transitions(log, weight="w"), none).fields
    for name in ["row", "state", "first", "terminated"]:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
    np.testing.assert_array_equal(ours["truncated"][:-1], theirs["truncated"][:-1])


@pytest.mark.parametrize("next_state", [None, False])
def test_an_episode_still_starts_after_a_reset_of_weight_0(next_state):
    log = recorded("CartPole-v1")
    ended = log["terminated"] | log["truncated"]
    real = np.insert(~ended[:-1], 0, True, axis=0)
    fields = counted_log(log | {"real": real}, {"weight": "real", "next_state": next_state}).fields
    starts = np.insert(~real[:-1], 0, True, axis=0).T.ravel()
    assert fields["row"][fields["first"]].tolist() == np.flatnonzero(starts).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--weight", "--valid"])
def test_the_command_leaves_padding_out(option, tmp_path):
    log = {name: np.tile(x, (20, 1)) for name, x in (padded() | {"mask": MASK}).items()}
    np.savez(tmp_path / "log.npz", **log)
    arguments = [str(tmp_path / "log.npz"), "--gamma", "0.9", "--axes", "envs,time", option, "mask"]
    result = CliRunner().invoke(app, ["evaluate", *arguments, "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.exception
    values = pd.read_csv(tmp_path / "out" / "values.csv")
    assert values["row"].tolist() == np.flatnonzero(log["mask"]).tolist()
    states = np.tile(np.concatenate([path[:-1] for path in PATHS]), 20).astype(int)
    np.testing.assert_allclose(values["value"], np.array(VALUES)[states], rtol=1e-3)


@pytest.mark.slow
def test_an_analysts_table_keeps_its_names():
    random = np.random.default_rng(0)
    region, offer = random.choice(["north", "south"], 3000), random.choice(["low", "high"], 3000)
    suits = (offer == "high") == (region == "north")
    frame = pd.DataFrame({"region": region, "kids": random.choice([0, 1, np.nan], 3000)})
    frame = frame.assign(action=offer, reward=suits + random.normal(0, 0.3, 3000), mu=0.5)
    frame = frame.assign(pi_low=region == "south", pi_high=region == "north")
    reading = {"state": ["region", "kids"], "ends": "every_row", "missing": "indicate"}
    found = lj.evaluate(frame, gamma=0.9, target="pi", behaviour="mu", **reading)
    assert found.start_value == pytest.approx(1, abs=0.03)
    assert found.dimensions == ["region=north", "region=south", "kids", "kids missing"]
    assert found.actions == ["high", "low"]
    assert "`low` with `pi_low`" in found.summary
