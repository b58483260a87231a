import sys

import jax
import jax.numpy as jnp
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.cli import main

FILE = """
seeds = 2
[env]
name = "Baird"
[features]
name = "task"
[learner]
name = "TD"
gamma = 0.99
step_size = [0.01, 1e30]
initial_weights = 1
[rollout]
steps = 200
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def command(text):
        (tmp_path / "star.toml").write_text(text)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["lstd-jax", "sweep", "star.toml"])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return command


def test_a_file_gives_what_the_library_gives_and_guards_its_folder(command, tmp_path):
    code, out, progress = command(FILE)
    folder = tmp_path / "results" / "star"
    assert (code, out.splitlines()[-1]) == (0, f"Results are in {folder.relative_to(tmp_path)}")
    assert "4/4" in progress
    assert FILE.strip() in out
    assert "In 2 of 4 runs, status is NONFINITE" in out
    assert (folder / "summary.md").read_text(encoding="utf-8") in out
    assert {"results.nc", "mae.png", "mae.pdf"} <= {path.name for path in folder.iterdir()}

    env = lj.envs.Baird()

    @jax.jit
    def plain(key):
        policies = {"policy": env.behaviour_policy(), "target": env.target_policy()}
        data = lj.rollout(jax.random.split(key)[0], env, steps=200, **policies)
        value = lj.TD(env.features(), gamma=0.99, step_size=0.01, initial_weights=1).fit(data)
        return jnp.abs(value(env.evaluation_states())).mean()

    rows = pd.read_csv(folder / "results.csv")
    assert list(rows) == ["seed", "step_size", "mae", "status"]
    assert rows.status.tolist() == ["OK", "NONFINITE"] * 2
    assert rows.mae[2] == pytest.approx(plain(jax.random.key(1)).item(), rel=1e-9)

    code, _, errors = command(FILE.replace("200", "300"))
    assert code == 2
    assert "holds a different sweep" in errors


def test_a_mistake_is_one_line_and_leaves_no_folder(command, tmp_path):
    line = "lstd-jax: unknown key 'stepsize' in [learner]; did you mean 'step_size'?\n"
    assert command(FILE.replace("step_size", "stepsize")) == (2, "", line)
    assert not (tmp_path / "results").exists()
