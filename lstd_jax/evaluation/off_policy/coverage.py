"""Where the target goes that the log seldom or never does."""

import numpy as np
import pandas as pd

from lstd_jax.evaluation.off_policy.choosing import Candidate
from lstd_jax.evaluation.off_policy.question import Question
from lstd_jax.evaluation.table import Table
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.actions import called
from lstd_jax.io.logs.table import shown

_BY_CHANCE = 0.03
"""Of visits from the log's own distribution, up to this share seem far from it."""

_TAIL, _CROWDED = 0.05, 2
_MOST_DIMENSIONS, _MOST_BANDS = 64, 3


def visits(chosen: Candidate) -> np.ndarray:
    """The share of the target's discounted steps that each transition stands for."""
    weights = np.nan_to_num(chosen.direct.visits[: chosen.rows].astype(float)).clip(min=1e-300)
    return weights / weights.sum()


def crowded_bands(log: Log, visits: np.ndarray) -> list[tuple[str, float, float]]:
    """The coordinates' tails and the actions that the target visits twice as much as the log does.

    Each comes with its share of the log, and of the target's visits.
    """
    bands = []
    for name, column in zip(log.dimensions[:_MOST_DIMENSIONS], log.fields["state"].T, strict=False):
        low, high = np.quantile(column, [_TAIL, 1 - _TAIL], method="nearest")
        bands.append((f"{shown(name)} up to {low:.4g}", column <= low))
        bands.append((f"{shown(name)} from {high:.4g} up", column >= high))
    if (
        (action := log.fields.get("action")) is not None
        and action.dtype.kind == "i"
        and action.ndim == 1
    ):
        numbers = np.unique(action)[:_MOST_DIMENSIONS]
        bands += [(f"action {called(number, log.actions)}", action == number) for number in numbers]
    shares = [(name, rows.mean(), visits[rows].sum()) for name, rows in bands]
    crowded = [each for each in shares if each[2] > max(_CROWDED * each[1], _TAIL)]
    return sorted(crowded, key=lambda each: each[1] / each[2])[:_MOST_BANDS]


def gaps(question: Question, chosen: Candidate) -> pd.DataFrame:
    """The states and actions that the log does not cover, each with its share of them all."""
    found, table = chosen.direct.gaps, chosen.family
    real = isinstance(table, Table) or found.share.sum() > _BY_CHANCE
    state, action, share = (x[real & (found.share > 0)] for x in found)
    if isinstance(table, Table):
        other = np.full_like(table.states[:1], np.nan)
        state = np.vstack([table.states, other])[state[:, 0].astype(int)]
    # The log's own names stay out of the header, where a spreadsheet could run them.
    columns = {f"state_{i}": x for i, x in enumerate(state.T)}
    if question.labels is None:
        columns |= {f"action_{i}": x for i, x in enumerate(action.T)}
    elif not question.by_ratio:
        columns["action"] = question.labels[action]
    rows = pd.DataFrame(columns | {"share": share / (share.sum() or 1)})
    summed = rows.groupby(list(columns), as_index=False, dropna=False, sort=False).sum()
    return summed.sort_values("share", ascending=False, kind="stable", ignore_index=True)
