"""`lstd-jax reproduce`: one subcommand for each study."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from lstd_jax.cli.running import RESULTS, Float32, Out, require_writable, run_and_report
from lstd_jax.io.ownership import result_names

app = typer.Typer(help="Run a study, and write its table, figures and summary.")

Quick = Annotated[bool, typer.Option("--quick", help="A small version, to see that it works.")]

_PLAIN_STUDIES = {
    "puddle": "Online sparse LS-SVM against CMAC and RBFs, in policy evaluation.",
    "control": "Optimistic policy iteration: LS-SVM against sarsa(λ).",
    "lspi": "Least-squares policy iteration on ELM, Nyström and hand-placed features.",
    "baselines": "Every learner on eight classic tasks, and which to use when.",
    "tuning": "ELM features tuned through the solve, against random ones.",
    "sparse": "Ridge, OMP-TD and LARS-TD among irrelevant features.",
    "ope": "Off-policy evaluation: errors, and whether intervals and warnings hold.",
    "train": "Control with no step size on Gymnasium's tasks, and a better policy from a log.",
}
# Known here, so that a file in the way is found before the study runs.
WRITTEN = {
    "hopworld": result_names(["figure2"]),
    "puddle": result_names(
        ["dictionary", "errors", "selection", "stability", "values"],
        ["selection.csv", "stability.csv"],
    ),
    "control": result_names(["curves", "exploration", "surfaces"]),
    "lspi": result_names(["chains", "steps"]),
    "baselines": result_names(["learning_curves", "ranking", "sensitivity"]),
    "tuning": result_names(["tuning"]),
    "sparse": result_names(["errors"]),
    "ope": result_names(["intervals"]),
    "train": result_names(["returns"], ["improve.csv"]),
}


def _run(study: str, out: Path | None, float32: bool, **options: Any) -> None:
    out = out or RESULTS / study
    require_writable(out, WRITTEN[study])
    run_and_report(
        lambda: import_module(f"lstd_jax.studies.{study}").run(**options), out, float32=float32
    )


class Truth(StrEnum):
    EXACT = "exact"
    MONTE_CARLO = "monte-carlo"


class Reading(StrEnum):
    STANDARD = "standard"
    NARROW = "narrow"


# Numbers left over after `--dims 1` are further dimensions.
@app.command(context_settings={"allow_extra_args": True})
def hopworld(
    context: typer.Context,
    dims: Annotated[
        list[str] | None,
        typer.Option(metavar="D,D,...", help="The dimensions; by default 1,2,3,4."),
    ] = None,
    truth: Annotated[
        Truth, typer.Option(help="The exact values, or the paper's Monte Carlo estimates.")
    ] = Truth.EXACT,
    datasets: Annotated[
        int | None, typer.Option(metavar="N", help="Data sets per dimension; by default 5.")
    ] = None,
    rbf: Annotated[
        Reading, typer.Option(help="The RBF of width σ: exp(−d²/2σ²), or the narrow exp(−d²/σ²).")
    ] = Reading.STANDARD,
    out: Out = None,
    quick: Quick = False,
    float32: Float32 = False,
) -> None:
    """LSTD on ELM features against RBFs, as the dimension grows."""
    if context.args and not dims:
        raise ValueError(f"unexpected argument {context.args[0]}")
    words = " ".join([*(dims or ["1,2,3,4"]), *context.args]).replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"--dims must be whole numbers, such as 1,2,6, not {','.join(words)}")
    chosen = [int(word) for word in words]
    options = {"dims": chosen, "truth": truth.value, "datasets": datasets, "rbf": rbf.value}
    _run("hopworld", out, float32, quick=quick, **options)


def _add(study: str, description: str) -> None:
    @app.command(study, help=description, short_help=description)
    def command(out: Out = None, quick: Quick = False, float32: Float32 = False) -> None:
        _run(study, out, float32, quick=quick)


for _study, _description in _PLAIN_STUDIES.items():
    _add(_study, _description)


@app.command("all")
def everything(out: Out = None, quick: Quick = False, float32: Float32 = False) -> None:
    """Every study, each into its own folder."""
    out = out or RESULTS
    for study, names in WRITTEN.items():
        require_writable(out / study, names)
    for study in WRITTEN:
        _run(study, out / study, float32, quick=quick)
    print(f"The results of all studies are in {out}")
