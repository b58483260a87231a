"""What all commands do before and after their work."""

import os
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import platformdirs
import typer

from lstd_jax.io.lock import locked
from lstd_jax.io.ownership import replaceable

if TYPE_CHECKING:
    from lstd_jax.io.report import Report

RESULTS = Path("results")

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the results go; by default a folder under results/."),
]
Float32 = Annotated[bool, typer.Option("--float32", help="Compute in float32, not float64.")]


def require_writable(out: Path, names: Iterable[str]) -> None:
    """Find out now, not after minutes of work, if `out` cannot take files with these names."""
    out = out.expanduser()
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"--out must be a folder, but {existing} is a file")
    tempfile.TemporaryFile(dir=existing).close()
    if existing == out:
        # Halfway through another writer's moves, its files could seem to be the user's.
        with locked(out, "report", wait=True):
            replaceable(out, names)


def run_and_report(work: Callable[[], "Report"], out: Path, *, float32: bool) -> None:
    """Set JAX up, do the work, write its report to `out` and print the summary.

    `work` should import what it needs itself, so that nothing loads before this has run.
    """
    out = out.expanduser()
    # OpenBLAS's threads fight XLA's, which can slow factorisations many times over.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Compiling is most of a short command, and much of that is many small programs.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("lstd-jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # In JAX 0.9, XLA logs a false alarm for every program that it finds there. Faults still raise.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import jax

    jax.config.update("jax_enable_x64", not float32)
    with warnings.catch_warnings():
        # Where the cache cannot be read or written, JAX warns and then compiles as usual.
        warnings.filterwarnings("ignore", ".*compilation cache", module="jax")
        report = work()
    try:
        report.write(out)
    except FileExistsError as error:
        # The file came during the work, which should not be lost either.
        spare = out / f"results-{uuid.uuid4().hex[:8]}"
        report.write(spare)
        raise FileExistsError(f"{error}. This run's results are in {spare}") from None
    print(report.summary)
    print(f"Results are in {typer.format_filename(out)}")
