"""A folder of Parquet files as one log."""

import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from tests.io.test_log_layouts import STEPS, assert_is_the_chain


def chain():
    frame = pd.DataFrame(STEPS)[["obs", "reward", "terminated"]]
    return frame.assign(episode=5 * np.append(0, STEPS["last"].cumsum()[:-1]))


def test_a_folder_of_parquet_files_goes_in_numeric_order(tmp_path):
    for folder in ["data/chunk-0", "data/_temporary", "meta"]:
        (tmp_path / folder).mkdir(parents=True)
        chain()[:1].to_parquet(tmp_path / folder / ".part.parquet")
    chain()[:1].to_parquet(tmp_path / "meta" / "tasks.parquet")
    for number, part in chain().groupby("episode"):
        part = part.astype({"reward": int}) if number == 0 else part
        part.to_parquet(tmp_path / "data" / "chunk-0" / f"episode_{number}.parquet")
    assert assert_is_the_chain(tmp_path) == [0, 2, 1, 3, 1, 0, 4]


def test_a_partition_is_a_column(tmp_path):
    chain().to_parquet(tmp_path / "log", partition_cols=["episode"])
    assert assert_is_the_chain(tmp_path / "log") == [0, 2, 1, 3, 1, 0, 4]


def test_files_that_may_be_episodes_are_pointed_out(tmp_path):
    for number, part in chain().groupby("episode"):
        part.drop(columns="episode").to_parquet(tmp_path / f"{number}.parquet")
    with pytest.warns(UserWarning, match="If 'file' tells episodes apart"):
        lj.read_transitions(tmp_path)
    assert_is_the_chain(tmp_path, episode="file")


def test_what_is_no_log_in_a_folder_is_told(tmp_path):
    with pytest.raises(ValueError, match="neither Parquet files nor Minari"):
        lj.read_transitions(tmp_path)
    pd.DataFrame({"item": [b"\x8a\xa3id_"]}).to_parquet(tmp_path / "0.parquet")
    with pytest.raises(ValueError, match="output_write_episodes=False"):
        lj.read_transitions(tmp_path)
