"""The commands that write a policy."""

import sys

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax import cli
from tests.control.test_train import Aiming
from tests.evaluation.test_improve import bandit, chosen


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lstd-jax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    spec = gymnasium.envs.registration.EnvSpec("Aiming-v0", Aiming, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    yield run
    jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize("interrupted", [False, True])
def test_train_writes_a_policy_a_figure_and_its_score(run, tmp_path, monkeypatch, interrupted):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Aiming, "failure", interrupt)
    monkeypatch.setattr(Aiming, "fails_at", 1500 if interrupted else None)
    status, printed, _ = run("train", "Aiming-v0", "--steps", 2000, "--episodes", 400)
    folder = tmp_path / "results/Aiming-v0"
    assert (status, "1,400 of 2,000" in printed) == (0, interrupted)
    assert float(printed.split("Score: ")[1].split()[0]) == pytest.approx(0.5, abs=0.06)
    assert len(pd.read_csv(folder / "results.csv")) == (1400 if interrupted else 2000)
    assert (folder / "returns.png").exists()
    policy = lj.load(folder / "policy.npz")
    np.testing.assert_array_equal(policy(jax.random.key(0), [2.5]), [2, 1])


def test_train_names_an_unknown_task(run):
    status, _, error = run("train", "CartPol-v1")
    assert (status, error.count("\n")) == (2, 1)
    assert "CartPole" in error


def test_improve_writes_a_policy_a_figure_and_its_gain(run, tmp_path):
    bandit().to_csv(tmp_path / "log.csv", index=False)
    status, printed, _ = run("improve", "log.csv", "--gamma", 1, "--ends", "every_row")
    assert (status, "earns more than the logged one" in printed) == (0, True)
    assert (tmp_path / "results/log/gain.png").exists()
    assert chosen(lj.load(tmp_path / "results/log/policy.npz")) == [0, 1, 2]
