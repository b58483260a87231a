"""An evaluation in words. Whatever came from the user's log goes into code spans."""

import re
from collections.abc import Sequence

import numpy as np

from lstd_jax.evaluation.candidates import label
from lstd_jax.evaluation.estimate import RESAMPLES, Estimate
from lstd_jax.evaluation.search import Search
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.table import listed
from lstd_jax.io.report import markdown_table

# A name in a remark, as `shown` quotes it. An apostrophe within a word opens nothing.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def write(
    log: Log, found: Search, fit: Estimate, *, gamma: float, warnings: Sequence[str], split: str
) -> str:
    """The Markdown for `summary.md`."""
    low, high = fit.interval
    choice = fit.choice
    chosen = (
        f"{label(choice['features'], choice['scale'])}, size {choice['size']}, "
        f"trace decay {choice['trace_decay']:g}, ridge {float(fit.value.ridge):.3g}"
    )
    results = [
        ("Start-state value", f"{fit.start_value:.5g} (95% interval {low:.5g} to {high:.5g})"),
        ("Mean return from the start states", f"{found.starting_return:.5g}"),
        ("Held-out error (RMSE against returns)", f"{found.error:.4g}"),
        ("Held-out error of a constant", f"{found.constant_error:.4g}"),
        (f"Chosen from {len(found.table)} candidates", chosen),
    ]
    paragraphs = [
        f"# Value of the logged policy at γ = {gamma:g}",
        *(f"**Warning:** {_protected(warning)}" for warning in warnings),
        markdown_table(["Result", "Value"], results),
        f"{split} The chosen one was then fitted to all rows. The interval comes from "
        f"{RESAMPLES - fit.failures} refits on resampled episodes: it covers chance in the log, "
        "and not what the features cannot represent. Held-out errors include the randomness of "
        "the returns themselves.",
        "## What was read",
        _what_was_read(log),
        "\n".join(
            f"- {role.replace('_', ' ')}: {_protected(listed(names))}"
            for role, names in log.columns.items()
            if names
        ),
        *map(_protected, log.remarks.notes),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _what_was_read(log: Log) -> str:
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
        + (f" Constant in the state: {_protected(listed(constant))}." if constant else "")
    )


def _protected(remark: str) -> str:
    return _QUOTED.sub(lambda match: _code(match[0]), remark)


def _code(quoted: str) -> str:
    """A code span, fenced by more backticks than the text has in a row."""
    text = quoted[1:-1]
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
