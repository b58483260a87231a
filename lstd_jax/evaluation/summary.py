"""What all summaries say."""

from collections.abc import Sequence

import numpy as np

from lstd_jax.evaluation.reading import Reading
from lstd_jax.io.account import account, protected
from lstd_jax.io.logs.episodes import AT_A_LIMIT
from lstd_jax.io.logs.names import option
from lstd_jax.ope.linearised import Linearised


def page(title: str, read: Reading, paragraphs: Sequence[str]) -> str:
    """The Markdown for `summary.md`: the paragraphs that apply, and then how the log was read."""
    parts = [f"# {title} at γ = {read.gamma:g}", *paragraphs, *account(read.log, _to_check(read))]
    return "\n\n".join(filter(None, parts)) + "\n"


def what_counts(read: Reading) -> str:
    """Which rewards a value includes, and whether the log may have been misread."""
    sentences = []
    if read.horizon:
        sentences.append(f"Only the first {read.horizon:,} steps of an episode count.")
    if (longest := read.steps.time.max() + 1) < (read.horizon or 0) and read.steps.remaining.any():
        sentences.append(f"The log shows only {longest:,}, and later ones are taken to be alike.")
    if read.is_found:
        sentences.append(
            "That horizon was found in the log, where all episodes that reach it terminate. Only "
            f"if rewards would have gone on, use {option('time_limit', str(read.horizon))}."
        )
    if not read.horizon and read.steps.remaining.any():
        sentences.append("Values include what would have followed where an episode was cut off.")
    if _to_check(read):
        sentences.append("There is something to check in how the log was read, at the end.")
    return " ".join(sentences)


def with_interval(estimate: Linearised) -> str:
    """An estimate and its 95% interval."""
    size = abs(estimate.value) / estimate.half_width if estimate.half_width > 0 else 0
    digits = int(np.clip(np.log10(np.nan_to_num(size) + 1) + 3, 5, 12))
    value, low, high = (f"{x:.{digits}g}" for x in (estimate.value, *estimate.interval()))
    return f"{value} (95% interval {low} to {high})"


def _to_check(read: Reading) -> list[str]:
    return [x for x in read.log.remarks.warnings if not (read.is_found and AT_A_LIMIT in x)]


def as_warnings(warnings: Sequence[str]) -> list[str]:
    """A paragraph for each."""
    return [f"**Warning:** {protected(warning)}" for warning in warnings]
