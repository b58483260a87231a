"""Where the target goes that the log seldom or never does, in the log's own names."""

from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs import Log
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import markdown_table
from lstd_jax.ope.coverage import Gaps

_GAPS_SHOWN, _MOST_COLUMNS = 5, 8


def gaps(log: Log, found: Gaps, labels: np.ndarray | None) -> pd.DataFrame:
    """The states and actions that the log does not cover, each with its share of them all."""
    pairs, place = np.unique(np.column_stack(found[:2]), axis=0, return_inverse=True)
    state, action = np.hsplit(pairs, [len(log.dimensions)])
    names, share = log.columns.get("action", []), np.bincount(place, found.share, len(pairs))
    parts: list[Any] = [log.named(state)]
    if labels is None:
        numbered = [f"action_{i}" for i in range(len(action.T))]
        names = names if len(names) == len(numbered) else numbered
        parts.append(pd.DataFrame(action, columns=names))
    elif len(labels):
        chosen = labels[action[:, 0].astype(int)]
        chosen = np.array(log.actions)[chosen] if log.actions else chosen
        parts.append(pd.Series(chosen, name=names[0] if len(names) == 1 else "action"))
    table = pd.concat([*parts, pd.Series(share / (share.sum() or 1), name="share")], axis=1)
    return table.iloc[np.argsort(-share, kind="stable")].reset_index(drop=True)


def paragraphs(gaps: pd.DataFrame) -> list[str]:
    """A section of the summary, if there are any gaps."""
    top = gaps.head(_GAPS_SHOWN).iloc[:, -_MOST_COLUMNS:]
    top = top.map(lambda x: code_span(x) if isinstance(x, str) else x)
    return [
        "## Where the target goes that the log does not",
        f"`gaps.csv` lists all such states and actions ({len(gaps):,}). The commonest come first:",
        markdown_table([*map(code_span, top.columns)], top.itertuples(index=False)),
    ] * (not gaps.empty)
