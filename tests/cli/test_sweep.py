import sys

import jax
import jax.numpy as jnp
import pandas as pd
import pytest
from markdown_it import MarkdownIt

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
    def command(text, *options, name="star.toml"):
        (tmp_path / name).write_text(text)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["lstd-jax", "sweep", name, *options])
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


ON_A_LOG = """
seeds = 1
[log]
path = "results.csv"
[features]
name = "ELM"
size = [2, 4]
[learner]
name = "LSTD"
gamma = 0.9
ridge = [0.1, 1]
"""


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (ON_A_LOG, "results.csv"),
        (ON_A_LOG, "score.pdf"),
        (ON_A_LOG, "sensitivity.png"),
        (FILE, "mae.png"),
    ],
    ids=["log", "score", "sensitivity", "mae"],
)
def test_a_file_in_the_way_is_found_before_the_runs(command, tmp_path, text, name):
    log = "obs,reward,terminated\n" + "0,1,0\n1,2,0\n2,4,1\n" * 60
    (tmp_path / name).write_text(log)
    code, out, errors = command(text, "--out", ".")
    assert (code, out, errors.count("\n")) == (2, "", 1)
    assert f"since: {name};" in errors
    assert (tmp_path / name).read_text() == log
    assert {path.name for path in tmp_path.iterdir()} == {name, "star.toml"}


def test_a_sweep_replaces_its_own_report_among_the_users_files(command, tmp_path):
    # With one axis, the sweep draws no such figure.
    (tmp_path / "sensitivity.png").write_text("mine")
    for seeds in (2, 3):
        assert command(FILE.replace("seeds = 2", f"seeds = {seeds}"), "--out", ".")[0] == 0
        assert len(pd.read_csv(tmp_path / "results.csv")) == 2 * seeds
    assert (tmp_path / "sensitivity.png").read_text() == "mine"


def test_the_files_name_and_text_stay_text(command, tmp_path):
    title = "_a_ [b](c) `d` &amp; #"
    text = ON_A_LOG.replace("seeds = 1", "seeds = 1 # ````").replace(
        "[features]", 'state = """\n```\n<b>x</b>"""\n[features]'
    )
    rows = '"```\n<b>x</b>",reward,terminated\n' + "0,1,0\n2,4,1\n" * 60 + "0,1,0\n0,1,0\n2,4,1\n"
    (tmp_path / "results.csv").write_text(rows)
    assert command(text, "--out", "out", name=f"{title}.toml")[0] == 0
    tokens = MarkdownIt().parse((tmp_path / "out" / "summary.md").read_text(encoding="utf-8"))
    assert [(each.type, each.content) for each in tokens[1].children] == [("code_inline", title)]
    assert (tokens[-1].type, tokens[-1].content.strip()) == ("fence", text.strip())


def test_a_mistake_is_one_line_and_leaves_no_folder(command, tmp_path):
    line = "lstd-jax: unknown key 'stepsize' in [learner]; did you mean 'step_size'?\n"
    assert command(FILE.replace("step_size", "stepsize")) == (2, "", line)
    assert not (tmp_path / "results").exists()
