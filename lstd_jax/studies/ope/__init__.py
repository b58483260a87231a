"""Off-policy evaluation: the error of its estimates, and whether trusted intervals hold."""

import warnings
from collections.abc import Callable
from functools import partial

from lstd_jax.io.report import Report
from lstd_jax.studies.jobs import in_threads
from lstd_jax.studies.ope import (
    cart_pole,
    decisions,
    everyday,
    figures,
    hard,
    inventory,
    sepsis,
    switching,
)
from lstd_jax.studies.ope.estimates import Case, table
from lstd_jax.studies.ope.summary import summarise


def run(*, quick: bool = False) -> Report:
    """Run the study. The quick form has the same tasks, and few logs of each."""
    # The logs of each part, in the full form and in the quick one.
    sizes: dict[Callable[[int], list[Case]], tuple[int, int]] = {
        switching.cases: (500, 20),
        sepsis.cases: (20, 1),
        cart_pole.cases: (5, 1),
        partial(inventory.cases, inventory.SMALL): (20, 1),
        partial(inventory.cases, inventory.LARGE): (10, 0),
        **{partial(decisions.cases, task.name): (100, 1) for task in hard.TASKS},
        **{partial(decisions.cases, task.name): (30, 1) for task in everyday.TASKS},
    }
    logs = {cases: each[quick] for cases, each in sizes.items() if each[quick]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # The study counts them.
        found = in_threads(lambda cases: cases(logs[cases]), logs, "ope", most=2)
    return report([case for cases in found.values() for case in cases])


def report(cases: list[Case]) -> Report:
    """The table, summary and figure of these cases."""
    return Report(table(cases), summarise(cases), {"intervals": figures.intervals(cases)})
