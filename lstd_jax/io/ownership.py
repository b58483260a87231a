"""Which files in a results folder are ours to replace. The commands ask before NumPy loads."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

TABLE, SUMMARY, CHECKSUMS = "results.csv", "summary.md", ".results.sha256"


def result_names(figures: Iterable[str] = (), files: Iterable[str] = ()) -> set[str]:
    """The files of a report with these figures and further files."""
    drawn = [f"{stem}.{kind}" for stem in figures for kind in ("png", "pdf")]
    return {TABLE, SUMMARY, CHECKSUMS, *drawn, *files}


def replaceable(folder: Path, names: Iterable[str]) -> set[str]:
    """The files of the last report in `folder`. One that was edited since is the user's.

    Raises:
        FileExistsError: If anything else there has one of these names.
    """
    ours = _unchanged_results(folder)
    if taken := sorted(name for name in set(names) - ours if os.path.lexists(folder / name)):
        raise FileExistsError(
            "the results would replace what lstd-jax did not write, or what was changed since: "
            f"{', '.join(str(folder / name) for name in taken)}; choose another folder, or move "
            "or delete what is in the way"
        )
    return ours


def checksum_line(path: Path) -> str:
    """As `sha256sum` prints it."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def _unchanged_results(folder: Path) -> set[str]:
    if not (folder / CHECKSUMS).is_file():
        return set()
    lines = (folder / CHECKSUMS).read_text("utf-8", "replace").splitlines(keepends=True)
    names = {line.partition("  ")[2].rstrip("\n") for line in lines}
    if SUMMARY not in names:  # Then the list is not ours either.
        return set()
    listed = [path for path in folder.iterdir() if path.name in names]
    files = [path for path in listed if path.is_file() and not path.is_symlink()]
    return {CHECKSUMS, *(path.name for path in files if checksum_line(path) in lines)}
