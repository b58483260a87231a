"""Where the target goes that the log seldom or never does, in the log's own names."""

from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.evaluation.summary import protected
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.actions import called
from lstd_jax.io.logs.table import shown
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import markdown_table
from lstd_jax.ope.coverage import Gaps

_TAIL, _CROWDED = 0.05, 2
_MOST_DIMENSIONS, _MOST_BANDS = 64, 3
_GAPS_SHOWN, _MOST_COLUMNS = 5, 8


def gaps(log: Log, found: Gaps, labels: np.ndarray | None) -> pd.DataFrame:
    """The states and actions that the log does not cover, each with its share of them all."""
    pairs, place = np.unique(np.column_stack(found[:2]), axis=0, return_inverse=True)
    state, action = np.hsplit(pairs, [len(log.dimensions)])
    names, share = log.columns.get("action", []), np.bincount(place, found.share, len(pairs))
    parts: list[Any] = [log.named(state)]
    if labels is None:
        names = (
            names if len(names) == len(action.T) else [f"action_{i}" for i in range(len(action.T))]
        )
        parts.append(pd.DataFrame(action, columns=names))
    elif len(labels):
        chosen = labels[action[:, 0].astype(int)]
        chosen = np.array(log.actions)[chosen] if log.actions else chosen
        parts.append(pd.Series(chosen, name=names[0] if len(names) == 1 else "action"))
    table = pd.concat([*parts, pd.Series(share / (share.sum() or 1), name="share")], axis=1)
    return table.iloc[np.argsort(-share, kind="stable")].reset_index(drop=True)


def paragraphs(log: Log, visits: np.ndarray, gaps: pd.DataFrame) -> list[str]:
    """A section of the summary, if any place stands out. `visits` are the rows' shares."""
    found = []
    if bands := _crowded_bands(log, visits):
        lines = (
            f"- {protected(x)}: {own:.1%} of its steps, {y:.1%} of the log's" for x, y, own in bands
        )
        found += ["The target is here much more often than the log is:", "\n".join(lines)]
    if len(gaps):
        top = gaps.head(_GAPS_SHOWN).iloc[:, -_MOST_COLUMNS:]
        top = top.map(lambda x: code_span(x) if isinstance(x, str) else x)
        found += [
            "It meets states and actions with nothing like them in the log. `gaps.csv` lists "
            f"them all ({len(gaps):,}). The commonest come first:",
            markdown_table([*map(code_span, top.columns)], top.itertuples(index=False)),
        ]
    return ["## Where the target goes that the log does not", *found] if found else []


def _crowded_bands(log: Log, visits: np.ndarray) -> list[tuple[str, float, float]]:
    """The coordinates' tails and the actions that the target visits twice as much as the log does.

    Each comes with its share of the log, and of the target's visits.
    """
    bands = []
    for name, column in zip(log.dimensions[:_MOST_DIMENSIONS], log.fields["state"].T, strict=False):
        low, high = np.quantile(column, [_TAIL, 1 - _TAIL], method="nearest")
        bands.append((f"{shown(name)} up to {low:.4g}", column <= low))
        bands.append((f"{shown(name)} from {high:.4g} up", column >= high))
    action = log.fields.get("action", np.zeros(0))
    if action.dtype.kind == "i" and action.ndim == 1:
        numbers = np.unique(action)[:_MOST_DIMENSIONS]
        bands += [(f"action {called(number, log.actions)}", action == number) for number in numbers]
    shares = [(name, rows.mean(), visits[rows].sum()) for name, rows in bands]
    crowded = [each for each in shares if each[2] > max(_CROWDED * each[1], _TAIL)]
    return sorted(crowded, key=lambda each: each[1] / each[2])[:_MOST_BANDS]
