import numpy as np
import pandas as pd
import pytest

from lstd_jax.cli.reproduce import WRITTEN
from lstd_jax.studies import train
from lstd_jax.studies.train.summary import summarise


def test_verdicts_follow_the_runs():
    scores = {"a": [1, 5, 6], "b": [9, 9, np.nan], "c": [4, 4, 9]}
    rows = [(x, seed, score) for x, each in scores.items() for seed, score in enumerate(each)]
    runs = pd.DataFrame(rows, columns=["task", "seed", "score"])
    runs = runs.assign(steps=10, target=5, random=0, status="OK")
    logs = pd.DataFrame({"value": [220, 220, 220, 220, 180], "trusted": True})
    logs = logs.assign(logged_value=187, episodes=500, low=1, high=40)
    rows = [x for x in summarise(runs, logs).splitlines() if x.endswith(("holds |", "fails |"))]
    assert [x.split()[-2] for x in rows] == ["holds", "fails", "fails", "holds", "fails"]


@pytest.mark.slow
def test_the_quick_study_writes_what_the_command_expects(tmp_path):
    report = train.run(quick=True)
    report.write(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == WRITTEN["train"]
    assert report.results["status"].tolist() == ["OK", "OK"]
