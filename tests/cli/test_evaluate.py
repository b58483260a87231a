import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import lstd_jax as lj
from lstd_jax import cli
from lstd_jax.cli import evaluate
from lstd_jax.evaluation import result
from lstd_jax.io.report import Report

NAMES = ["=cmd|'/c calc'!A1 $\\nope$", "<b>`x`</b> [a](b)\n# title\x1b[2J", "@SUM(1)"]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lstd-jax", "evaluate", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def log(tmp_path):
    """Thirty interleaved episodes of 3 to 12 steps, whose state says how many are left."""
    random = np.random.default_rng(0)
    rows = [
        (episode, step, length - step, random.random(), 1, -1)
        for episode, length in enumerate(random.integers(3, 13, 30))
        for step in range(length)
    ]
    frame = pd.DataFrame(rows, columns=["episode", "step", *NAMES, "reward"])
    frame.sort_values("step", kind="stable").to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_writes_values_in_the_logs_order_and_keeps_names_as_text(run, log, tmp_path):
    out = tmp_path / "out"
    status, printed, _ = run(log, "--gamma", 1, "--ends", "terminated", "--out", out)
    assert (status, printed.splitlines()[-1]) == (0, f"Results are in {out}")
    values, states = pd.read_csv(out / "values.csv"), pd.read_csv(log)[NAMES].to_numpy()
    np.testing.assert_allclose(values["value"], -states[:, 0], atol=0.05)
    np.testing.assert_allclose(lj.load(out / "value.npz")(states), values["value"], atol=1e-8)
    assert {path.name for path in out.glob("*.png")} == {"values.png", "held_out.png"}

    summary = (out / "summary.md").read_text(encoding="utf-8")
    assert summary in printed
    assert "\x1b" not in summary
    assert f"`{NAMES[0]}`" in summary
    outside_code = re.sub(r"(`+).+?(?<!`)\1(?!`)", "", summary)
    tables = "".join(path.read_text() for path in out.glob("*.csv"))
    for text in ["calc", "<b>", "# title", "SUM"]:
        assert text not in outside_code + tables


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--target", "<i>pi"]])
def test_every_result_was_foreseen_and_shows_names_as_text(
    run, log, tmp_path, monkeypatch, options
):
    frame, foreseen = pd.read_csv(log), []
    frame["action"], frame["<i>pi0"], frame["<i>pi1"] = frame["step"] % 2, 0.1, 0.9
    frame.to_csv(log, index=False)
    monkeypatch.setattr(evaluate, "require_writable", lambda out, names: foreseen.extend(names))
    states = [word for name in NAMES for word in ("--state", name)]
    out = tmp_path / "out"
    assert run(log, "--gamma", 0.9, "--ends", "terminated", *states, *options, "--out", out)[0] == 0
    assert {path.name for path in out.iterdir()} == set(foreseen)
    page = MarkdownIt().render((out / "summary.md").read_text(encoding="utf-8"))
    assert set(re.findall(r"<(\w+)", page)) <= {"h1", "h2", "p", "strong", "code", "ul", "li"}


def test_a_failure_leaves_earlier_results_whole(run, log, tmp_path, monkeypatch):
    def full(path, value):
        raise OSError("No space left on device")

    monkeypatch.setattr(result, "save", full)
    Report(pd.DataFrame(), "earlier").write(tmp_path)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir() if path != log}
    status, _, error = run(log, "--gamma", 1, "--ends", "terminated", "--out", tmp_path)
    assert (status, error.splitlines()[-1]) == (2, "lstd-jax: No space left on device")
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path != log} == earlier


@pytest.mark.parametrize(
    ("name", "options"),
    [("summary.md", []), ("held_out.png", []), ("gaps.csv", ["--target", "pi"])],
)
def test_a_file_in_the_way_is_found_before_the_work(run, log, tmp_path, monkeypatch, name, options):
    monkeypatch.setattr("lstd_jax.evaluation.evaluate", None)
    (tmp_path / name).write_text("mine")
    status, printed, error = run(log, "--gamma", 1, *options, "--out", tmp_path)
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert f"since: {tmp_path / name};" in error


def test_mistakes_are_one_line(run, log, tmp_path):
    Report(pd.DataFrame(), "", files={"values.csv": lambda path: shutil.copy(log, path)}).write(
        tmp_path
    )
    for arguments, cause in [
        ([log], "--ends terminated|truncated"),
        ([log, "--reward", "profit"], "'profit'"),
        ([log, "--ends", "maybe"], "ends must be one of"),
        ([tmp_path / "absent.csv"], "no log at"),
        ([tmp_path / "values.csv"], "would replace the log"),
    ]:
        status, printed, error = run(*arguments, "--gamma", 0.9, "--out", tmp_path)
        assert (status, printed, error.count("\n")) == (2, "", 1)
        assert cause in error


def test_a_tilde_that_the_shell_left_does_not_hide_the_log(run, log, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (own := tmp_path / "results.csv").write_bytes(log.read_bytes())
    for paths in [(own, "--out=~"), ("~/results.csv", f"--out={tmp_path}")]:
        status, _, error = run(*paths, "--gamma", 0.9, "--ends", "terminated")
        assert (status, own.read_bytes()) == (2, log.read_bytes())
        assert "would replace the log" in error
