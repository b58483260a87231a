"""Reading a log of transitions, in whatever shape its owner saved it."""

import contextlib
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.core.arguments import choice, count
from lstd_jax.core.transitions import Transitions
from lstd_jax.io.logs import actions, checks, episodes, fields, nesting, roles, sources
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.io.logs.layouts import LAYOUTS, PLAIN, SB3
from lstd_jax.io.logs.names import ROLES, kind, option
from lstd_jax.io.logs.table import Remarks, listed

__all__ = ["read_transitions"]

_STORED = ("state", "reward", "next_state", "terminated", "truncated", "action", "weight", "ratio")
CHOICES: dict[str, Any] = {"layout": LAYOUTS, "ends": ["terminated", "truncated", "every_row"]}
CHOICES |= {"axes": nesting.ORDERS, "missing": ["indicate"], "decimal": [".", ","]}
OPTIONS = (*CHOICES, "time_limit", *ROLES)


@dataclass(frozen=True)
class Log:
    """Transitions in NumPy, with an account of where they came from.

    Attributes:
        fields: Those of `Transitions`, each one's `row` in the log, and `Ends.first` and `jumps`.
        dimensions: A name for each dimension of the state.
        actions: The name of each action, if they have names.
        labels: For each target, the action that each of its columns is about, unless continuous.
        columns: The names of the columns in each role, and under "not used" the others.
    """

    format: str
    fields: Fields
    dimensions: list[str]
    actions: list[str]
    labels: dict[str, Any]
    columns: dict[str, list[str]]
    remarks: Remarks

    def transitions(self) -> Transitions:
        """Without the ends that only the order of the rows shows, which stay free to change."""
        stored = {name: self.fields[name] for name in _STORED if name in self.fields}
        stored["truncated"] = stored["truncated"] & ~self.fields.get("jumps", np.False_)
        return Transitions(**stored)

    def named(self, states: np.ndarray) -> pd.DataFrame:
        """States as the log had them: one-hot dimensions are one category again."""
        stems = pd.Series([name.partition("=")[0] or name for name in self.dimensions])
        found = []
        for stem, group in stems.groupby(stems, sort=False):
            names, part = [self.dimensions[i] for i in group.index], states[:, group.index]
            if len(set(names)) == len(names) > 1 and np.isin(part, [0, 1]).all():
                kinds = [name.partition("=")[2] for name in names]
                codes = np.where(part.any(1), part.argmax(1), -1)
                found.append(pd.Series(pd.Categorical.from_codes(codes, kinds), name=stem))
            else:
                found += [pd.Series(x, name=name) for name, x in zip(names, part.T, strict=True)]
        return pd.concat(found, axis=1)


def read_transitions(
    source: Any,
    layout: str | None = None,
    *,
    ends: str | None = None,
    time_limit: int | None = None,
    axes: str | None = None,
    missing: str | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Transitions:
    """Read transitions in time order from a log, recognising its columns by their usual names.

    If the log has no next states, each is taken from the following row of its episode. A terminal
    row then has a next state of NaN. A truncated row is dropped, because its next state is unknown,
    and the row before it becomes truncated. Padding is left out. Text is read as categories.

    Args:
        source: A DataFrame, a dict of arrays, the path of a CSV, TSV, Parquet, JSON, NPZ or HDF5
            file, or a folder from Minari or of Parquet files.
        layout: The library whose conventions the rows follow, such as `"rlds"`, or `"plain"` if
            each row is a step from that row's state. `None` goes by the log's names and structure.
        ends: How episodes end if no flag in the log says: `"terminated"` or `"truncated"`. With
            `"every_row"`, each row is a whole episode, as in a bandit's log.
        time_limit: Episodes that reach this many steps are truncated, whatever the flags say. If
            only flags mark the episodes, a new episode also begins there.
        axes: `"time,envs"` or `"envs,time"`, for arrays with two leading axes.
        missing: With `"indicate"`, an empty cell of the state is filled with its column's median,
            and flagged in a new dimension.
        decimal: The decimal mark of a text file, `"."` or `","`, if its numbers are ambiguous.
        **columns: The name of the column that holds `state`, `next_state`, `action`, `reward`,
            `terminated`, `continues`, `truncated`, `done`, `last`, `start`, `episode`, `step`,
            `lane`, `valid`, `weight` or `ratio`. In place of `ratio`, you can give `target` and
            `behaviour`, as for `evaluate`. For a vector, give a list of names, or their prefix.
            `False` means that there is no such column.

    Raises:
        ValueError: If the log is ambiguous, damaged or too large. If it may have been misread,
            there is a `UserWarning`. Each message gives a remedy.

    Example:
        >>> import lstd_jax as lj
        >>> log = {"obs": [0.0, 1.0, 2.0], "pay": [-1, -1, 10], "terminated": [False, False, True]}
        >>> data = lj.read_transitions(log, reward="pay")
        >>> print(data.next_state[:, 0], data.reward)
        [ 1.  2. nan] [-1. -1. 10.]
    """
    options = {"ends": ends, "time_limit": time_limit, "axes": axes, "missing": missing}
    log = read_log(source, layout, 0, decimal=decimal, **options, **columns)
    if log.fields.keys() & {"target", "behaviour"} and "ratio" not in log.fields:
        raise ValueError("the ratio needs both target and behaviour, but only one was given")
    for warning in log.remarks.warnings:
        warnings.warn(warning, stacklevel=2)
    return log.transitions()


def read_log(source: Any, layout: str | None = None, horizon: int = 0, **options: Any) -> Log:
    """`read_transitions`, with an account of it. An episode's end at a `horizon` is terminal."""
    given = {name: x for name, x in (options | {"layout": layout}).items() if x is not None}
    for name, value in given.items():
        if choice("an option or a column's role", kind(name), OPTIONS) in CHOICES:
            choice(name, value, CHOICES[name])
    asked = SimpleNamespace(**{name: given.pop(name, None) for name in CHOICES})
    time_limit = count("time_limit", given.pop("time_limit")) if "time_limit" in given else None

    with contextlib.ExitStack() as files:
        table = sources.read(source, given, asked.decimal, files)
        table, used, chosen = roles.choose(table, given, asked)
        remarks, ends = table.remarks, None if asked.ends == "every_row" else asked.ends
        rows, dimensions, named = fields.read(table, used, asked.missing is not None)
        if "step" in used and "step" not in given and not episodes.counts_steps(rows):
            remarks.warnings.append(f"Column {listed(used.pop('step'))} does not count steps.")
            rows = rows.but(step=None)
        taken = set[Any]().union(*used.values())
        unused = [column for column in table.columns if column not in taken and column.name]
        rows = episodes.in_time_order(rows, remarks)
        chosen = checks.layout_of(table.columns, rows) if chosen is PLAIN else chosen
        remarks.notes += [f"The layout is {chosen.name}."] * (chosen is not PLAIN)
        rows = episodes.with_flags_on_time(rows) if chosen.late_flags else rows
        found = episodes.find_ends(rows, chosen, ends, time_limit, remarks)
        found = found.at(horizon) if horizon and not chosen.final_row else found
        rows = episodes.with_all_numbers(table, used, rows, found, chosen)
        beside = [column for column in unused if column.shape[:1] == (len(rows),)]
        doubts = [*checks.of_names(beside, used, given), *checks.of_unused(beside, rows, found)]
        doubts += filter(None, [checks.of_rows(rows, found, chosen)])

    if found.unexplained.any():
        fault = f"episodes end in this log ({found.unexplained.sum():,} times), but nothing says"
        remedy = " ".join([f"use {option('ends', 'terminated|truncated')}.", *doubts])
        raise ValueError(f"{fault} whether by termination or by a time limit; {remedy}")
    remarks.warnings += doubts
    if chosen is SB3 and "start" in used and ends == "terminated" and time_limit is None:
        fault = "At a time limit, Stable-Baselines3's rollout buffer adds γ·V to the reward"
        remarks.warnings.append(f"{fault}. Give {option('time_limit')}, or log your own rewards.")
    arrays = episodes.transitions(rows, found, chosen, remarks)
    arrays["row"] = arrays["row"] if table.origin is None else table.origin[arrays["row"]]
    arrays, named, labels = actions.with_ratios(arrays, used, named, remarks)
    listing = {x: used[x] for role in ROLES for x in used if kind(x) == role} | {"not used": unused}
    titles = {role: [column.name for column in each] for role, each in listing.items()}
    return Log(table.format, arrays, dimensions, named, labels, titles, remarks)
