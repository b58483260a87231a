"""`lstd-jax improve`: a better policy from a log."""

from typing import Any

from lstd_jax.cli import evaluate
from lstd_jax.io.ownership import result_names


@evaluate.with_its_options(without=["target", "ratio"])
def command(**options: Any) -> None:
    """Learn a better policy from half of a log, and estimate its gain on the other half.

    The log is read as by evaluate.
    """
    evaluate.run("improve", result_names(["gain"], ["choices.csv", "policy.npz"]), **options)
