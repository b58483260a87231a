"""What `evaluate`, `compare` and `improve` give back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.evaluation.reading import Reading
from lstd_jax.io.report import Report, as_csv
from lstd_jax.io.storage import save
from lstd_jax.value import ValueFunction


@dataclass(frozen=True, kw_only=True)
class OffPolicy:
    """What `evaluate` found of a target policy, besides its value.

    Attributes:
        trusted: Whether the interval can be relied on to cover. If not, the warnings say why.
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
        warnings: The statistical reasons for doubt, which are in the summary too.
        notes: What may have gone wrong in reading the log.
        horizon: The number of steps that count, as given or as found in the log, or `None`.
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
    notes: tuple[str, ...]
    horizon: int | None
    dimensions: Sequence[str]
    actions: Sequence[str]
    off_policy: OffPolicy | None = None

    def __repr__(self) -> str:
        return self.summary


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Report):
    """What `compare` found. `write(folder)` saves all of it.

    Attributes:
        table: A row for each target, by name: its `value` from `low` to `high`, its `gain` over the
            logged policy from `gain_low` to `gain_high`, and whether these are `trusted`.
        best: The names that cannot be ruled out as the best, at 95%, by falling value. A target
            that is not trusted is never ruled out, and rules out no other.
        differences: For each pair of a `target` and a `rival`, the `difference` of their values
            from `low` to `high`, and whether both are `trusted`.
        logged_value: The start value of the policy that made the log.
        warnings: The statistical reasons for doubt, which are in the summary too.
        notes: What may have gone wrong in reading the log.
        horizon: The number of steps that count, as given or as found in the log, or `None`.
        results: The table, with the names as a column.
        summary: All this in Markdown, with how the log was read.
        figures: Matplotlib figures, by name.
    """

    table: pd.DataFrame
    best: list[str]
    differences: pd.DataFrame
    logged_value: float
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    horizon: int | None

    def __repr__(self) -> str:
        return self.summary


@dataclass(frozen=True, kw_only=True, repr=False)
class Improvement(Report):
    """What `improve` found. `write(folder)` saves all of it.

    Attributes:
        policy: `policy(key, observation)` gives one of the log's actions, or a named one's number.
        gain: Its start value less the logged policy's, on episodes that it did not learn from.
        gain_interval: A 95% interval for `gain`.
        trusted: Whether that interval can be relied on, and lies above 0.
        logged_value: The start value of the policy that made the log.
        choices: For each transition in the log's order, its `row`, its `episode`, whether it was
            `learned_from`, the `logged` action and the `chosen` one.
        warnings: The statistical reasons for doubt, which are in the summary too.
        notes: What may have gone wrong in reading the log.
        horizon: The number of steps that count, as given or as found in the log, or `None`.
        dimensions: A name for each dimension of the observations that `policy` takes.
        actions: The name of each action by its number, if the log named them.
        results: The numbers, as a table of one row.
        summary: All this in Markdown, with how the log was read.
        figures: Matplotlib figures, by name.
    """

    policy: Any
    gain: float
    gain_interval: tuple[float, float]
    trusted: bool
    logged_value: float
    choices: pd.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    horizon: int | None
    dimensions: Sequence[str]
    actions: Sequence[str]

    def __repr__(self) -> str:
        return self.summary


def of_values(read: Reading, value: np.ndarray, function: ValueFunction, **tables: Any) -> Any:
    """What every evaluation has, given each row's value and any further tables."""
    log, columns = read.log, {"episode": read.steps.episode, "reward": read.steps.reward}
    values = pd.DataFrame({"row": log.fields["row"], **columns, "value": value})
    values = values.sort_values("row", ignore_index=True)
    files = {f"{name}.csv": as_csv(x) for name, x in {"values": values, **tables}.items()}
    files["value.npz"] = lambda path: save(path, function)
    named = {"dimensions": log.dimensions, "actions": log.actions, "horizon": read.horizon}
    return dict(value=function, values=values, files=files, notes=(*log.remarks.warnings,), **named)
