"""A results folder holds the files of one run, and loses nobody else's."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.io import lock
from lstd_jax.io.report import Report


def report(run, *names):
    files = dict.fromkeys(names, lambda path: path.write_text(run))
    return Report(pd.DataFrame(columns=[run]), run, files=files)


def contents(folder):
    files = [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
    return {path.name: path.read_text().strip() for path in files}


OLD = dict.fromkeys(["results.csv", "summary.md", "both.txt", "was.txt"], "old")
NEW = dict.fromkeys(["results.csv", "summary.md", "both.txt", "will.txt"], "new")


def test_stale_results_go_and_the_users_files_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report("old", "both.txt", "was.txt", "edited.txt").write(".")
    mine = {"edited.txt": "mine", "notes.txt": "old"}
    for name, text in mine.items():
        Path(name).write_text(text)
    Path("chunks").mkdir()
    report("new", "both.txt", "will.txt").write(".")
    assert contents(tmp_path) == NEW | mine
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["chunks"]


@pytest.mark.parametrize("fatal_move", range(11))
def test_an_interruption_at_any_move_leaves_one_run(fatal_move, tmp_path, monkeypatch):
    report("old", "both.txt", "was.txt").write(tmp_path)
    seen, replace = [], Path.replace

    def watched(source, target):
        replace(source, target)
        seen.append(contents(tmp_path))
        if len(seen) == fatal_move:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", watched)
    if fatal_move:
        with pytest.raises(KeyboardInterrupt):
            report("new", "both.txt", "will.txt").write(tmp_path)
    else:
        report("new", "both.txt", "will.txt").write(tmp_path)
    assert contents(tmp_path) == (OLD if fatal_move else NEW)
    assert not any(path.is_dir() for path in tmp_path.iterdir())
    # What a kill would have left at each moment.
    for files in seen:
        assert len(set(files.values())) <= 1
        assert "summary.md" not in files or files in (OLD, NEW)


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_log_called_results_csv_survives_its_own_report(tmp_path):
    log = tmp_path / "results.csv"
    log.write_text("obs,reward,terminated\n" + "0,1,0\n1,2,0\n2,4,1\n1,2,0\n2,3,1\n" * 60)
    before, found = everything(tmp_path), lj.evaluate(log, gamma=0.9)
    with pytest.raises(FileExistsError, match=r"results\.csv"):
        found.write(tmp_path)
    assert everything(tmp_path) == before


def link_to_the_result(path):
    path.symlink_to(path.rename(path.with_name("kept")))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("will.txt", lambda path: path.write_text("mine")),
        ("will.txt", Path.mkdir),
        ("will.txt", lambda path: path.symlink_to("nowhere")),
        ("both.txt", lambda path: path.write_text("edited")),
        ("both.txt", link_to_the_result),
        ("summary.md", lambda path: path.write_text("old, with my remarks")),
        (".results.sha256", lambda path: path.write_text("mine")),
    ],
)
def test_what_is_the_users_is_named_and_nothing_moves(tmp_path, name, make):
    report("old", "both.txt", "was.txt").write(tmp_path)
    make(tmp_path / name)
    before = everything(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        report("new", "both.txt", "will.txt").write(tmp_path)
    assert everything(tmp_path) == before


def test_a_result_cannot_name_a_path(tmp_path):
    with pytest.raises(ValueError, match="with no folder"):
        report("new", str(tmp_path / "mine.txt")).write(tmp_path / "out")
    assert not everything(tmp_path)


def test_writers_at_once_take_turns(tmp_path, monkeypatch):
    seen, replace, together = [], Path.replace, threading.Barrier(4)

    def watched(source, target):
        replace(source, target)
        seen.append(contents(tmp_path))

    def write(run):
        for _ in range(5):
            together.wait(60)
            report(run, "both.txt", f"{run}.txt").write(tmp_path)

    monkeypatch.setattr(Path, "replace", watched)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert all(len(set(files.values())) <= 1 for files in seen)
    assert len(contents(tmp_path)) + 1 == len(os.listdir(tmp_path)) == 5


@pytest.mark.parametrize("earlier", [[], ["old"]])
@pytest.mark.parametrize("paused_move", range(5))
def test_a_paused_writer_that_lost_its_turn_changes_nothing(
    tmp_path, monkeypatch, earlier, paused_move
):
    for run in earlier:
        report(run).write(tmp_path)
    moves, replace = [], Path.replace

    def pausing(source, target):
        moves.append(source)
        if len(moves) == paused_move + 1:
            report("new", "both.txt", "will.txt").write(tmp_path)
        replace(source, target)

    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.01)
    monkeypatch.setattr(lock, "_beat", lambda *given: None)
    monkeypatch.setattr(Path, "replace", pausing)
    with pytest.raises(FileNotFoundError, match="another report took it over"):
        report("paused", "both.txt", "was.txt").write(tmp_path)
    assert contents(tmp_path) == NEW
    assert len(os.listdir(tmp_path)) == 5


def in_another_process(program, *arguments):
    start = "import os, pathlib, sys\nfrom tests.io.test_report import contents, report\n"
    command = [sys.executable, "-c", start + program, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)


@pytest.mark.slow
def test_processes_at_once_take_turns(tmp_path):
    program = """
folder, run, replace = pathlib.Path(sys.argv[1]), sys.argv[2], pathlib.Path.replace
def watched(source, target):
    replace(source, target)
    assert len(set(contents(folder).values())) <= 1
pathlib.Path.replace = watched
print(flush=True)
sys.stdin.read()
for _ in range(100):
    report(run, "both.txt", run + ".txt").write(folder)
"""
    with (
        in_another_process(program, tmp_path, "a") as a,
        in_another_process(program, tmp_path, "b") as b,
    ):
        a.stdout.readline(), b.stdout.readline()
        a.stdin.close(), b.stdin.close()
    assert (a.returncode, b.returncode) == (0, 0)
    assert len(contents(tmp_path)) + 1 == len(os.listdir(tmp_path)) == 5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_the_next_writer_clears_up_after_a_kill_at_any_move(tmp_path, monkeypatch):
    program = f"""
moves, replace = [], pathlib.Path.replace
def killing(source, target):
    if len(moves) == fatal:
        os.kill(os.getpid(), {signal.SIGKILL})
    moves.append(replace(source, target))
pathlib.Path.replace = killing
for fatal in range(10):
    if not os.fork():
        report("killed", "both.txt", "other.txt").write(f"{{sys.argv[1]}}/{{fatal}}")
    assert os.WIFSIGNALED(os.wait()[1])
"""
    folders = [tmp_path / str(fatal) for fatal in range(10)]
    for folder in folders:
        report("old", "both.txt", "was.txt").write(folder)
    with in_another_process(program, tmp_path) as process:
        assert process.wait() == 0
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.05)
    for folder in folders:
        report("new", "both.txt", "will.txt").write(folder)
        assert contents(folder) == NEW
        assert len(os.listdir(folder)) == 5
