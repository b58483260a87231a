"""What limits any estimate from a log, whatever the tests of its model say."""

from collections.abc import Iterator

import jax
import numpy as np

from lstd_jax.selection.families import MOST_STATES, Table, bounds_of, distinct
from lstd_jax.selection.steps import FEW_EPISODES, Steps


def limits(steps: Steps, table: Table | None) -> Iterator[str]:
    """The reasons for doubt that hold for every policy."""
    episodes = steps.first.sum()
    if episodes < FEW_EPISODES and (steps.horizon or not steps.is_stream):
        yield f"With only {episodes} episodes, the error and interval are rough."
    if not steps.reward.any():
        yield (
            "Every reward is 0. If rewards are only rare, the log is too short to show one. The "
            "interval takes their size to be 1."
        )
    if steps.gamma == 1 and not steps.horizon and _seem_endless(steps):
        yield (
            "Some episodes run on far longer than any that terminates, and may never end. At γ = 1 "
            "the values take it that they would, so they may be far off: the mean return is "
            f"{steps.observed[steps.first].mean():.4g} as observed. Lower gamma, or give horizon "
            "if nothing counts after the time limit."
        )
    if (steps.first & steps.ends & (steps.discount > 0)).sum() > episodes / 2:
        yield (
            "Most rows do not lead to the following one, so each counts as an episode, and the "
            "start-state value is a mean over all states. If rows are shuffled, put them in order."
        )

    low, high, _ = bounds_of(steps.state[:: 1 + len(steps) // 10_000])
    blurred = (high - low < 1e-4 * np.abs(low)).any()
    if table is not None:
        blurred |= len(distinct(table.states.astype(np.float32))) < len(table.states)
        pooled = np.mean(table.cells(steps.state) == len(table.states))
        if table.numbered and pooled > 0.01:
            yield (
                f"States are numbered, but a table holds only the {MOST_STATES:,} most visited. "
                f"The others, in {pooled:.0%} of the rows, get no value of their own. If a "
                "number stands for several variables, log those instead."
            )
    if blurred and jax.dtypes.canonicalize_dtype(float) == np.float32:
        yield "The states vary too little for their size to suit float32. Use float64."


def _seem_endless(steps: Steps) -> bool:
    """Whether steps beyond the longest episode that terminates should have seen several ends."""
    starts = np.flatnonzero(steps.first)
    lengths, ended = steps.last[starts] - starts + 1, steps.remaining[starts] == 0
    beyond = np.maximum(lengths - lengths[ended].max(initial=0), 0).sum()
    return bool(beyond * ended.sum() > 7 * (lengths.sum() - beyond))
