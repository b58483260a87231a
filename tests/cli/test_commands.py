"""The help, and what `reproduce` passes to the studies."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lstd_jax import cli
from lstd_jax.cli import reproduce
from lstd_jax.io.ownership import replaceable
from lstd_jax.io.report import Report
from lstd_jax.sweeps.results import Chunk, Results


@pytest.mark.slow
def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lstd_jax", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas", "matplotlib", "xarray"}
    assert all(name in done.stdout for name in ["reproduce", "sweep", "evaluate", "compare"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Each study only reports its name and its options."""

    def study(name):
        return SimpleNamespace(run=lambda **options: Report(pd.DataFrame(), f"{name} {options}"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lstd-jax", "reproduce", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    monkeypatch.setattr(reproduce, "import_module", study)
    monkeypatch.chdir(tmp_path)
    return run


def test_all_studies_get_their_own_folders_and_the_last_line_says_where(run, tmp_path):
    status, printed, _ = run("all", "--quick", "--out", "mine")
    assert (status, printed.splitlines()[-1]) == (0, "The results of all studies are in mine")
    found = {path.parent.name: path.read_text() for path in tmp_path.glob("mine/*/summary.md")}
    studies = ["hopworld", "puddle", "control", "lspi", "baselines", "tuning", "sparse", "ope"]
    studies.append("train")
    assert found == {name: f"lstd_jax.studies.{name} {{'quick': True}}" for name in studies}


@pytest.mark.parametrize(("study", "name"), [("puddle", "values.png"), ("all", "ope/results.csv")])
def test_a_file_in_the_way_is_found_before_any_study_runs(run, tmp_path, monkeypatch, study, name):
    monkeypatch.setattr(reproduce, "import_module", pytest.fail)
    (tmp_path / "ope").mkdir()
    (tmp_path / name).write_text("mine")
    status, printed, error = run(study, "--out", ".")
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert f"since: {Path(name)};" in error


def test_a_file_that_comes_during_the_work_loses_neither(run, tmp_path, monkeypatch):
    def work(**options):
        (tmp_path / "summary.md").write_text("mine")
        return Report(pd.DataFrame(), "hours of work")

    monkeypatch.setattr(reproduce, "import_module", lambda name: SimpleNamespace(run=work))
    status, _, error = run("ope", "--out", ".")
    assert (status, (tmp_path / "summary.md").read_text()) == (2, "mine")
    assert (tmp_path / error.split()[-1] / "summary.md").read_text() == "hours of work"


@pytest.mark.parametrize("study", [*reproduce.WRITTEN, "hopworld-narrow"])
def test_the_results_in_the_repository_can_be_refreshed(study):
    folder = Path(__file__).parents[2] / "experiments" / "results" / study
    # Too large for Git.
    ignored = {"results.csv"} if study == "baselines" else set()
    names = reproduce.WRITTEN[study.removesuffix("-narrow")] - ignored
    assert replaceable(folder, names) - ignored == names


def test_dimensions_are_separated_by_commas_or_spaces(run):
    assert "'dims': [1, 2, 6]" in run("hopworld", "--dims", "1,2", "6")[1]
    line = "lstd-jax: --dims must be whole numbers, such as 1,2,6, not two\n"
    assert run("hopworld", "--dims", "two") == (2, "", line)


@pytest.mark.parametrize(
    "bug",
    [
        lambda **options: np.ones(2) + np.ones(3),
        lambda **options: np.stack([]),
        # This one comes from a line of the package, but not from a `raise`.
        lambda **options: Results.describe(None, Chunk(0, None, ()), [0, 0]),
    ],
)
def test_a_bug_is_not_reported_as_the_users_mistake(run, monkeypatch, bug):
    monkeypatch.setattr(reproduce, "import_module", lambda name: SimpleNamespace(run=bug))
    with pytest.raises(ValueError, match=r"broadcast|at least one|longer"):
        run("puddle")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore XDG_CACHE_HOME")
@pytest.mark.parametrize("case", ["default", "chosen", "unwritable"])
def test_compiled_programs_are_cached_where_they_can_be(tmp_path, case):
    program = """
import pathlib, types
from lstd_jax.cli.running import run_and_report
def work():
    import jax
    return types.SimpleNamespace(summary=jax.numpy.square(3), write=id)
run_and_report(work, pathlib.Path("."), float32=True)
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "home")}
    # The tests set the first, and importing JAX the second.
    del environment["JAX_COMPILATION_CACHE_DIR"], environment["TF_CPP_MIN_LOG_LEVEL"]
    if case == "chosen":
        environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "mine")
    if case == "unwritable":
        # Unlike a folder's permissions, a file in its place stops root too.
        (tmp_path / "home").touch()
    command = [sys.executable, "-W", "error", "-c", program]
    for _ in ("cold", "warm"):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout[:2], done.stderr) == (0, "9\n", "")
    filled = {path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*-cache")}
    assert filled == {"default": {"home/lstd-jax"}, "chosen": {"mine"}, "unwritable": set()}[case]
