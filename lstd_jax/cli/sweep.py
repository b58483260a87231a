"""`lstd-jax sweep`: the sweep that a TOML file describes."""

import contextlib
import signal
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lstd_jax.cli.running import RESULTS, Float32, Out, require_writable, run_and_report
from lstd_jax.io.ownership import result_names

if TYPE_CHECKING:
    from lstd_jax.io.report import Report

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE.toml",
        help="A file with seeds, [features], [learner], and either [env] with [rollout], or [log].",
    ),
]
MaxMemory = Annotated[
    float | None,
    typer.Option(
        metavar="BYTES",
        help="The memory limit, such as 1e9. By default 2e9, or most of a GPU's memory.",
    ),
]
Recheck = Annotated[
    int | None,
    typer.Option(
        metavar="SEEDS",
        help="When resuming, how many finished seeds to compute again and compare with the saved "
        "results. By default 3 after an upgrade.",
    ),
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        metavar="FRACTION",
        help="The largest relative difference that --recheck accepts. By default only rounding.",
    ),
]


def command(
    file: File,
    out: Out = None,
    max_memory: MaxMemory = None,
    float32: Float32 = False,
    recheck: Recheck = None,
    tolerance: Tolerance = None,
) -> None:
    """Run or resume the sweep in a TOML file. Each list in the file is an axis to sweep over."""
    folder = out or RESULTS / file.stem

    def work() -> "Report":
        from lstd_jax.sweeps.files import figures
        from lstd_jax.sweeps.files.experiment import Experiment
        from lstd_jax.sweeps.files.summary import report
        from lstd_jax.sweeps.files.tables import Tables

        tables = Tables.read(file)
        output = "score" if "score" in tables.written else "mae"
        varied = sum(len(axis.values) > 1 for axis in tables.axes.values())
        require_writable(folder, result_names(figures.names(output, varied)))
        with warnings.catch_warnings(), _ended_by_ctrl_c():
            # The summary counts the failed runs.
            warnings.filterwarnings("ignore", r"In \S+ of \S+ runs", RuntimeWarning)
            result = Experiment(tables).sweep(
                out=folder, max_memory=max_memory, recheck=recheck, tolerance=tolerance
            )
        return report(file.stem, result, tables.source, tables.problem_axes)

    run_and_report(work, folder, float32=float32)


@contextlib.contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Python's own exit would wait for the compiler or the chunk, and a sweep survives any kill."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if callable(handler) else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
