"""`lstd-jax reproduce`: one subcommand for each study."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from lstd_jax.cli.running import Float32, Out, run_and_report

app = typer.Typer(help="Run a study, and write its table, figures and summary.")

Quick = Annotated[bool, typer.Option("--quick", help="A small version, to see that it works.")]

_PLAIN_STUDIES = {
    "puddle": "Online sparse LS-SVM against CMAC and RBFs, in policy evaluation.",
    "control": "Optimistic policy iteration: LS-SVM against sarsa(λ).",
    "lspi": "Least-squares policy iteration on ELM, Nyström and hand-placed features.",
    "baselines": "Every learner on Boyan's chain, the random walk and Baird's star.",
    "tuning": "ELM features tuned through the solve, against random ones.",
}


def _run(study: str, out: Path | None, float32: bool, **options: Any) -> None:
    run_and_report(
        lambda: import_module(f"lstd_jax.studies.{study}").run(**options),
        out or Path("results", study),
        float32=float32,
    )


def _add(study: str, description: str) -> None:
    @app.command(study, help=description)
    def command(out: Out = None, quick: Quick = False, float32: Float32 = False) -> None:
        _run(study, out, float32, quick=quick)


for _study, _description in _PLAIN_STUDIES.items():
    _add(_study, _description)


@app.command("all")
def everything(out: Out = None, quick: Quick = False, float32: Float32 = False) -> None:
    """Every study, each into its own folder."""
    for study in ["hopworld", *_PLAIN_STUDIES]:
        _run(study, out and out / study, float32, quick=quick)
