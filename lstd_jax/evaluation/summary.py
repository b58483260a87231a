"""An evaluation in words. Whatever came from the user's log goes into code spans."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lstd_jax.evaluation.candidates import label
from lstd_jax.evaluation.estimate import Estimate
from lstd_jax.evaluation.fitting import Fit
from lstd_jax.evaluation.search import Search
from lstd_jax.evaluation.table import Table
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.table import listed
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import markdown_table

# A name in a remark, as `shown` quotes it. An apostrophe within a word opens nothing.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_ESCAPED = re.compile(r"\\([\\'])")


def write(
    log: Log,
    found: Search,
    choice: Any,
    fit: Fit,
    start: Estimate,
    means: tuple[float, float],
    *,
    warnings: Sequence[str],
    notes: Sequence[str],
) -> str:
    """The Markdown for `summary.md`. `means` are the start states' mean value and return."""
    chosen = (
        f"{label(choice['features'], choice['scale'])}, size {choice['size']}, "
        f"trace decay {choice['trace_decay']:g}, ridge {float(fit.value.ridge):.3g}"
    )
    results = [
        ("Start-state value", with_interval(start.value, start.interval)),
        ("Mean return from the start states", f"{means[1]:.5g}"),
        ("Mean fitted value of the start states", f"{means[0]:.5g}"),
        ("Held-out error (RMSE against returns)", f"{found.error:.4g}"),
        ("Held-out error of a constant", f"{found.constant_error:.4g}"),
        (f"Chosen from {len(found.table)} candidates", chosen),
    ]
    paragraphs = [
        f"# Value of the logged policy at γ = {fit.family.gamma:g}",
        *as_warnings(warnings),
        markdown_table(["Result", "Value"], results),
        start.method,
        " ".join(notes),
        *([_table(fit.family, fit)] if isinstance(fit.family, Table) else []),
        *what_was_read(log),
    ]
    return "\n\n".join(paragraphs) + "\n"


def with_interval(value: Any, interval: tuple[Any, Any]) -> str:
    """An estimate and its 95% interval."""
    return f"{value:.5g} (95% interval {interval[0]:.5g} to {interval[1]:.5g})"


def as_warnings(warnings: Sequence[str]) -> list[str]:
    """A paragraph for each."""
    return [f"**Warning:** {protected(warning)}" for warning in warnings]


def what_was_read(log: Log) -> list[str]:
    """The paragraphs of the section that says how the log was understood."""
    roles = [
        f"- {role.replace('_', ' ')}: {protected(listed(names))}"
        for role, names in log.columns.items()
        if names
    ]
    roles += [f"- actions, in order: {protected(listed(log.actions))}"] if log.actions else []
    return ["## What was read", _counts(log), "\n".join(roles), *map(protected, log.remarks.notes)]


def _table(table: Table, fit: Fit) -> str:
    visits = np.bincount(table.fields["state"][:, 0].astype(int))[: len(table.states)]
    other = table.offset + np.asarray(fit.value.weights)[len(table.states)]
    return (
        f"The table has {len(visits):,} states, of which {(visits < 10).sum():,} were visited "
        "under 10 times. A state seen only as terminal is worth 0. The log says nothing of any "
        f"other state: the value function gives each the typical value, {other:.4g}."
    )


def _counts(log: Log) -> str:
    fields = log.fields
    (rows, dim), episodes = fields["state"].shape, fields["first"].sum()
    terminated = fields["terminated"].sum()
    constant = [
        name for name, x in zip(log.dimensions, fields["state"].T, strict=True) if not np.ptp(x)
    ]
    return (
        f"Format: {log.format}. Transitions: {rows:,}. State dimensions: {dim}. "
        f"Episodes: {episodes:,} ({terminated:,} terminated, {episodes - terminated:,} cut off). "
        f"Rewards run from {fields['reward'].min():.4g} to {fields['reward'].max():.4g}."
        + (f" Constant in the state: {protected(listed(constant))}." if constant else "")
    )


def protected(remark: str) -> str:
    """The remark, with each name that it quotes in a code span."""
    return _QUOTED.sub(lambda match: code_span(_ESCAPED.sub(r"\1", match[0][1:-1])), remark)
