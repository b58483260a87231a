"""What `evaluate` gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs.episodes import Fields
from lstd_jax.io.report import Report
from lstd_jax.io.storage import save
from lstd_jax.value import ValueFunction


@dataclass(frozen=True, kw_only=True)
class OffPolicy:
    """What `evaluate` found of a target policy, besides its value.

    Attributes:
        trusted: Whether the log supports the estimate. If not, the warnings say why.
        estimator: Which of the `estimates` is the start value.
        estimates: For each estimator, its `value`, `low`, `high`, `standard_error`, `support`,
            `effective_episodes` and `status`.
        logged_value: The start value of the policy that made the log.
        gain: The target's start value less the logged policy's.
        gain_interval: A 95% interval for `gain`.
        support: Near 1 if the log covers what the target does, and less if it does not.
        effective_episodes: How many episodes of equal weight would be worth as much.
        gaps: Where the target goes that the log does not: a state and an action in each row, with
            its `share` of the target's visits, largest first.
    """

    trusted: bool
    estimator: str
    estimates: pd.DataFrame
    logged_value: float
    gain: float
    gain_interval: tuple[float, float]
    support: float
    effective_episodes: float
    gaps: pd.DataFrame


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Report):
    """What `evaluate` found. `write(folder)` saves all of it.

    Attributes:
        value: The chosen value function, fitted to the whole log.
        values: For each transition in the log's order, its `row`, `episode`, `reward` and `value`.
        start_value: The mean value of the states at which episodes start. For the logged policy it
            rests on the returns, and so holds even where the features are poor.
        interval: A 95% interval for `start_value`.
        error: The root-mean-square difference between values and held-out returns. A target has
            no returns in the log, so its error is the root-mean-square TD error.
        constant_error: The same for a constant.
        warnings: The reasons for doubt, which are in the summary too.
        dimensions: A name for each dimension of the states that `value` takes.
        actions: The name of each action by its number, if the log named them.
        off_policy: For a target, the verdict, the gain over the logged policy and the diagnostics.
        results: Every candidate with its error, best first.
        summary: All this in Markdown, with how the log was read.
        figures: Matplotlib figures, by name.
    """

    value: ValueFunction
    values: pd.DataFrame
    start_value: float
    interval: tuple[float, float]
    error: float
    constant_error: float
    warnings: tuple[str, ...]
    dimensions: Sequence[str] = ()
    actions: Sequence[str] = ()
    off_policy: OffPolicy | None = None

    def __repr__(self) -> str:
        return self.summary


def of_values(
    fields: Fields,
    value: np.ndarray,
    function: ValueFunction,
    tables: Mapping[str, pd.DataFrame] = {},
) -> dict[str, Any]:
    """An evaluation's `value`, `values` and `files`, given each row's value and further tables."""
    columns = {"episode": np.cumsum(fields["first"]) - 1, "reward": fields["reward"]}
    values = pd.DataFrame({"row": fields["row"], **columns, "value": value})
    values = values.sort_values("row", ignore_index=True)

    def as_csv(table: pd.DataFrame) -> Callable[[Path], object]:
        return lambda path: table.to_csv(path, index=False)

    files = {f"{name}.csv": as_csv(x) for name, x in {"values": values, **tables}.items()}
    files["value.npz"] = lambda path: save(path, function)
    return {"value": function, "values": values, "files": files}
