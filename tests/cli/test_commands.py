"""The help, and what `reproduce` passes to the studies."""

import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from lstd_jax import cli
from lstd_jax.cli import reproduce
from lstd_jax.io.report import Report


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lstd_jax", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas", "matplotlib", "xarray"}
    assert all(name in done.stdout for name in ["reproduce", "sweep", "evaluate"])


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
    studies = ["hopworld", "puddle", "control", "lspi", "baselines", "tuning"]
    assert found == {name: f"lstd_jax.studies.{name} {{'quick': True}}" for name in studies}


def test_dimensions_are_separated_by_commas_or_spaces(run):
    assert "'dims': [1, 2, 6]" in run("hopworld", "--dims", "1,2", "6")[1]
    line = "lstd-jax: --dims must be whole numbers, such as 1,2,6, not two\n"
    assert run("hopworld", "--dims", "two") == (2, "", line)
