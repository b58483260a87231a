"""Every learner on Boyan's chain, the random walk and Baird's star, each with tuned settings."""

import pandas as pd

from lstd_jax.io.report import Report
from lstd_jax.studies.baselines.figures import learning_curves, sensitivity
from lstd_jax.studies.baselines.method import measure
from lstd_jax.studies.baselines.summary import summarise
from lstd_jax.studies.reporting import status_names


def run(*, quick: bool = False) -> Report:
    """Run the study. `quick` takes 4 seeds of 500 steps, with two learners on two tasks."""
    runs = measure(quick)
    results = pd.concat(
        each[["area", "final", "status"]].to_dataframe().reset_index().assign(learner=name)
        for name, each in runs.items()
    )
    results["status"] = status_names(results["status"])
    figures = {"learning_curves": learning_curves(runs), "sensitivity": sensitivity(runs)}
    return Report(results, summarise(runs), figures)
