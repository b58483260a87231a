"""The report on the policy that made a log."""

from typing import Any

import numpy as np

from lstd_jax.evaluation import summary
from lstd_jax.evaluation.reading import Reading
from lstd_jax.evaluation.result import Evaluation, of_values
from lstd_jax.io.logs.table import shown
from lstd_jax.io.report import markdown_table
from lstd_jax.ope import logged_checks as checks
from lstd_jax.ope.fitted import Fitted
from lstd_jax.ope.limits import limits
from lstd_jax.ope.logged import logged_value
from lstd_jax.ope.model import Model
from lstd_jax.plots import reports as figures
from lstd_jax.selection.choosing import for_logged_policy, plain
from lstd_jax.selection.families import Table, label, smooth_families


def report(read: Reading, features: Any, random: np.random.Generator) -> Evaluation:
    """Choose among the `features`, or else our own, fit the best and test it."""
    log, steps = read.log, read.steps
    own = [*filter(None, [read.table]), *smooth_families(steps.state, random)]
    next_value = Fitted(steps, plain(own[0])).model().next_values
    found = for_logged_policy(own, features, steps, next_value, random)
    fitted = Fitted(steps, found.candidates[found.best])
    model, (family, size, ridge, decay) = fitted.model(), fitted.candidate
    weights, value, next_value = fitted.values(model)
    logged, completed = logged_value(model), steps.completed(next_value)
    cells = family.cells(steps.state) if isinstance(family, Table) else None
    coordinates = dict(zip(map(shown, log.dimensions), steps.state.T, strict=True))
    verdict, holds = "", True
    if isinstance(model, Model):
        verdict, holds = checks.against_a_constant(found, model, random)
    weak = (
        f"Episodes are cut off so soon that {steps.remaining.mean():.0%} of each return is a "
        "fitted value, so the held-out error is a weak test."
    )
    possible = [
        *limits(steps, read.table),
        weak if steps.remaining.mean() > 0.5 else None,
        *logged.doubts,
        checks.change_of_policy(steps, log.fields, cells, value, completed, random),
        checks.contradiction(
            steps, coordinates if cells is None else {}, value, completed, logged.estimate
        ),
        verdict * (not holds),
    ]
    reasons = [x for x in possible if x]

    chosen = f"{label(family.kind, family.scale)}, size {size}, trace decay {decay:g}"
    results = [
        ("Start-state value", summary.with_interval(logged.estimate)),
        ("Mean return from the start states", f"{completed[steps.first].mean():.5g}"),
        ("Mean fitted value of the start states", f"{value[steps.first].mean():.5g}"),
        ("Held-out error (RMSE against returns)", f"{found.error:.4g}"),
        ("Held-out error of a constant", f"{found.constant_error:.4g}"),
        (f"Chosen from {len(found.table)} candidates", f"{chosen}, ridge {ridge:g} per row"),
    ]
    paragraphs = [
        *summary.as_warnings(reasons),
        summary.what_counts(read),
        markdown_table(["Result", "Value"], results),
        logged.method,
        f"Candidates were scored on {len(found.goal):,} held-out rows, and the chosen one was then "
        "fitted to all rows. Held-out errors include the randomness of the returns themselves."
        + f" {verdict}"
        * (holds and bool(verdict)),
    ]
    if cells is not None:
        visits = np.bincount(cells)[:size]
        paragraphs.append(
            f"The table has {size:,} states, of which {(visits < 10).sum():,} were visited under "
            "10 times. A state seen only as terminal is worth 0. The log says nothing of any other "
            f"state: the value function gives each the typical value, {weights[-1]:.4g}."
        )
    states = log.named(steps.state)
    table = found.table.assign(chosen=found.table.index == found.best)
    return Evaluation(
        results=table.sort_values("held_out_rmse", kind="stable", ignore_index=True),
        summary=summary.page("Value of the logged policy", read, paragraphs),
        figures={"values": figures.values(states, value), "held_out": figures.held_out(found)},
        **of_values(read, value, family.exported(weights)),
        start_value=logged.estimate.value,
        interval=logged.estimate.interval(),
        error=found.error,
        constant_error=found.constant_error,
        warnings=tuple(reasons),
    )
