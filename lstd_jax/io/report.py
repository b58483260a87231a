"""What every command leaves behind: a table, figures and a summary, in one folder."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

_SUMMARY = "summary.md"
_CHECKSUMS = ".results.sha256"


@dataclass(frozen=True)
class Report:
    """The results of a study, a sweep or an evaluation.

    Attributes:
        results: One row per run, for `results.csv`.
        summary: Markdown, for `summary.md`.
        figures: Each is written under its name as PNG and as PDF.
        files: Further files, as a function that writes each to a given path.
    """

    results: pd.DataFrame
    summary: str
    figures: Mapping[str, Figure] = field(default_factory=dict)
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)

    def write(self, folder: Path | str) -> None:
        """Write everything into `folder`, in place of the results that it held before.

        Old and new results are never there together, and all of them are if `summary.md` is.
        Other files stay, unless they have the name of a new result.
        """
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as name:
            staging = Path(name)
            self.results.to_csv(staging / "results.csv", index=False)
            (staging / _SUMMARY).write_text(self.summary, encoding="utf-8")
            for stem, figure in self.figures.items():
                figure.savefig(staging / f"{stem}.png", dpi=150)
                figure.savefig(staging / f"{stem}.pdf", metadata={"CreationDate": None})
            for filename, write in self.files.items():
                write(staging / filename)
            checksums = "".join(map(_checksum_line, sorted(staging.iterdir())))
            (staging / _CHECKSUMS).write_text(checksums, encoding="utf-8")
            _exchange(folder, staging)


def _exchange(folder: Path, staging: Path) -> None:
    """Move the earlier results out and the new ones in, or on any failure put everything back.

    The folder itself cannot be swapped: it may hold other files, or be the working directory.
    """

    def in_order(names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (name != _CHECKSUMS, name == _SUMMARY, name))

    new = {path.name for path in staging.iterdir()}
    old = {name for name in new if (folder / name).exists()} | _unchanged_results(folder)
    for name in old:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder, so it cannot be replaced")
    # Not a TemporaryDirectory, which would take the files with it if they could not be put back.
    earlier = Path(tempfile.mkdtemp(prefix=".earlier-", dir=folder))
    moves = [(folder / name, earlier / name) for name in reversed(in_order(old))]
    moves += [(staging / name, folder / name) for name in in_order(new)]
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.replace(source)
        earlier.rmdir()
        raise
    shutil.rmtree(earlier)


def _unchanged_results(folder: Path) -> set[str]:
    """The files of the last report in a folder. One that was edited since is the user's."""
    lines = []
    with contextlib.suppress(FileNotFoundError):
        lines = (folder / _CHECKSUMS).read_text("utf-8", "replace").splitlines(keepends=True)
    names = {line.partition("  ")[2].rstrip("\n") for line in lines}
    listed = [path for path in folder.iterdir() if path.name in names and path.is_file()]
    return {path.name for path in listed if _checksum_line(path) in lines}


def _checksum_line(path: Path) -> str:
    """As `sha256sum` prints it."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table for a summary, with floats to three significant digits."""

    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "| " + " | ".join(texts) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
