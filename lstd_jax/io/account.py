"""How a log was understood, in Markdown. Whatever came from the log goes into code spans."""

import re
from collections.abc import Sequence

import numpy as np

from lstd_jax.io.logs import Log
from lstd_jax.io.logs.table import listed
from lstd_jax.io.markup import code_span

# A name in a remark, as `shown` quotes it. An apostrophe within a word opens nothing.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_ESCAPED = re.compile(r"\\([\\'])")


def account(log: Log, doubts: Sequence[str]) -> list[str]:
    """The paragraphs of a summary's section, with these `doubts` about the reading first."""
    columns = log.columns | {"actions, in order": log.actions}
    roles = [f"- {x.replace('_', ' ')}: {protected(listed(y))}" for x, y in columns.items() if y]
    checks, notes = (map(protected, x) for x in (doubts, log.remarks.notes))
    heads = ["## What was read", *(f"**Check:** {x}" for x in checks)]
    return [*heads, _counts(log), "\n".join(roles), *notes]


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
