"""What all summaries say. Whatever came from the user's log goes into code spans."""

import re
from collections.abc import Sequence

import numpy as np

from lstd_jax.evaluation.reading import Reading
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.names import option
from lstd_jax.io.logs.table import listed
from lstd_jax.io.markup import code_span
from lstd_jax.ope.linearised import Linearised

# A name in a remark, as `shown` quotes it. An apostrophe within a word opens nothing.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_ESCAPED = re.compile(r"\\([\\'])")


def page(title: str, read: Reading, paragraphs: Sequence[str]) -> str:
    """The Markdown for `summary.md`: the paragraphs that apply, and then how the log was read."""
    log = read.log
    roles = [
        f"- {role.replace('_', ' ')}: {protected(listed(names))}"
        for role, names in log.columns.items()
        if names
    ]
    roles += [f"- actions, in order: {protected(listed(log.actions))}"] if log.actions else []
    parts = [
        f"# {title} at γ = {read.gamma:g}",
        *paragraphs,
        "## What was read",
        *(f"**Check:** {protected(x)}" for x in log.remarks.warnings),
        _counts(log),
        "\n".join(roles),
        *map(protected, log.remarks.notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def what_counts(read: Reading) -> str:
    """Which rewards a value includes, and whether the log may have been misread."""
    sentences = []
    if read.horizon:
        sentences.append(f"Only the first {read.horizon:,} steps of an episode count.")
    if read.is_found:
        sentences.append(
            "That horizon was found in the log, where all episodes that reach it terminate. Only "
            f"if rewards would have gone on, use {option('time_limit', str(read.horizon))}."
        )
    if not read.horizon and read.steps.remaining.any():
        sentences.append("Values include what would have followed where an episode was cut off.")
    if read.log.remarks.warnings:
        sentences.append("There is something to check in how the log was read, at the end.")
    return " ".join(sentences)


def with_interval(estimate: Linearised) -> str:
    """An estimate and its 95% interval."""
    return "{:.5g} (95% interval {:.5g} to {:.5g})".format(estimate.value, *estimate.interval())


def as_warnings(warnings: Sequence[str]) -> list[str]:
    """A paragraph for each."""
    return [f"**Warning:** {protected(warning)}" for warning in warnings]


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
