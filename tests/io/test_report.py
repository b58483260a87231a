"""A results folder holds the files of one run, and loses nobody else's."""

from pathlib import Path

import pandas as pd
import pytest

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


def test_a_folder_is_never_replaced_by_a_result(tmp_path):
    report("old", "both.txt", "was.txt").write(tmp_path)
    (tmp_path / "will.txt").mkdir()
    with pytest.raises(IsADirectoryError, match="is a folder"):
        report("new", "both.txt", "will.txt").write(tmp_path)
    assert contents(tmp_path) == OLD
