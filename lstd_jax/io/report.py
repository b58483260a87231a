"""What every command leaves behind: a table, figures and a summary, in one folder."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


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
        """Write everything into `folder`, replacing nothing there until all of it is ready."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as name:
            staging = Path(name)
            self.results.to_csv(staging / "results.csv", index=False)
            (staging / "summary.md").write_text(self.summary, encoding="utf-8")
            for stem, figure in self.figures.items():
                figure.savefig(staging / f"{stem}.png", dpi=150)
                figure.savefig(staging / f"{stem}.pdf", metadata={"CreationDate": None})
            for filename, write in self.files.items():
                write(staging / filename)
            moves = {path: folder / path.name for path in staging.iterdir()}
            for target in moves.values():
                if target.is_dir():
                    raise IsADirectoryError(f"{target} is a folder, so it cannot be replaced")
            for path, target in moves.items():
                path.replace(target)


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table for a summary, with floats to three significant digits."""

    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "| " + " | ".join(texts) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
