"""What every command leaves behind: a table, figures and a summary, in one folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lstd_jax.io.lock import locked
from lstd_jax.io.ownership import (
    CHECKSUMS,
    SUMMARY,
    TABLE,
    checksum_line,
    replaceable,
    result_names,
)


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

        Only files that an earlier report wrote, and that are unchanged, are replaced or removed.
        Two reports' files are never there together, and all of one are if `summary.md` is. A
        second writer waits for the first.

        Raises:
            FileExistsError: If any other file has the name of a new result. Nothing is changed.
        """
        folder, names = Path(folder).expanduser(), result_names(self.figures, self.files)
        if paths := [name for name in names if Path(name).name != name]:
            raise ValueError(f"a result needs a file's name with no folder, not {min(paths)!r}")
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, "report", wait=True) as claim:
            staging, earlier = claim / "new", claim / "earlier"
            staging.mkdir()
            earlier.mkdir()
            self.results.to_csv(staging / TABLE, index=False)
            (staging / SUMMARY).write_text(self.summary, encoding="utf-8")
            for stem, figure in self.figures.items():
                figure.savefig(staging / f"{stem}.png", dpi=150)
                figure.savefig(staging / f"{stem}.pdf", metadata={"CreationDate": None})
            for filename, write in self.files.items():
                write(staging / filename)
            lines = [checksum_line(staging / name) for name in sorted(names - {CHECKSUMS})]
            (staging / CHECKSUMS).write_text("".join(lines), encoding="utf-8")
            # The folder itself cannot be swapped: it may hold other files, or be the current one.
            old = _in_order(replaceable(folder, names))
            _move_all_or_none(
                [(folder / name, earlier / name) for name in reversed(old)]
                + [(staging / name, folder / name) for name in _in_order(names)]
            )


def _in_order(names: Iterable[str]) -> list[str]:
    """The checksums come first, so that whatever a kill leaves is known to be ours."""
    return sorted(names, key=lambda name: (name != CHECKSUMS, name == SUMMARY, name))


def _move_all_or_none(moves: Sequence[tuple[Path, Path]]) -> None:
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.replace(source)
        raise


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table for a summary, with floats to three significant digits. Its cells are Markdown."""

    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def as_csv(table: pd.DataFrame) -> Callable[[Path], object]:
    """A function that writes the table."""
    return lambda path: as_text(table).to_csv(path, index=False)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before any name that a spreadsheet would run as a formula."""

    def kept(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in (*"=+-@",) else cell

    is_text = any(x.kind not in "biuf" for x in table.dtypes)
    return (table.map(kept) if is_text else table).rename(columns=kept)
