"""From a row for each episode, or an axis of environments, to a row for each step.

Columns are only described anew here. Unused ones are never loaded, so they need not fit the rest.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lstd_jax.core.episodes import last_rows, positions
from lstd_jax.io.logs import names, padding
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.layouts import CLEANRL, IMITATION, Layout, has_any
from lstd_jax.io.logs.names import END_FLAGS, Roles, option
from lstd_jax.io.logs.table import Column, Table, joined, shown, within_limit

TIME_FIRST, ENVS_FIRST = ORDERS = ("time,envs", "envs,time")


def episodes_end_to_end(format: str, episodes: Mapping[int, Mapping[str, Column]]) -> Table:
    """Numbered episodes, each with its arrays under the names of Minari and d3rlpy."""
    ordered, absent = dict(sorted(episodes.items())), Column.of("", None)
    wanted = dict.fromkeys(x for each in ordered.values() for x in each if x[:5] != "infos")
    parts = {x: {i: ordered[i].get(x, absent) for i in ordered} for x in [*wanted, "rewards"]}
    if lacking := [number for number, rewards in parts["rewards"].items() if not rewards.shape]:
        raise ValueError(f"episode {lacking[0]} has no 'rewards', as a {format} episode has")
    lengths = np.array([rewards.shape[0] for rewards in parts["rewards"].values()])
    return by_step(Table(format, [_concatenated(x, parts[x], lengths) for x in wanted]), lengths)


def by_step(table: Table, lengths: Any, roles: Roles | None = None, whole: bool = True) -> Table:
    """Stretches whose columns lie end to end, with a row for each step. `whole` ones are episodes.

    A column may also have one entry a stretch, or one more than steps. Its role says what that
    means. Without `roles`, the names are Minari's and d3rlpy's.
    """
    usual = {c.name: "state" if c.name[:3] == "obs" else c.name for c in table.columns}
    kinds = {c.name: role for role in roles for c in roles[role]} if roles else usual
    number, columns, line = np.repeat(np.arange(len(lengths)), lengths), list[Column](), table.line
    steps, first = np.arange(len(number)), np.diff(number, prepend=-1) != 0

    def on_last_step(flags: np.ndarray) -> np.ndarray:
        masks = [c.load().ravel() for c in columns if kinds.get(c.name) in ("valid", "weight")]
        return np.where(last_rows(first, np.all([steps >= 0, *masks], 0)), np.ravel(flags), 0)

    for column in table.columns:
        role, is_longer = kinds.get(column.name), column.shape[:1] == (len(steps) + len(lengths),)
        if is_longer and role == "state" and "next_state" not in (roles or {}):
            columns += [column.at(steps + number), column.at(steps + number + 1, "next_")]
        elif is_longer and (role in ("valid", "continues") or "mask" in column.name):
            columns.append(column.at(steps + number + 1))  # It is about the state that is reached.
        elif column.shape[:1] != lengths.shape or len(lengths) == len(steps):
            columns.append(column)
        elif role == "valid":
            columns.append(padding.as_mask(column, lengths, number, positions(first)))
        elif role in END_FLAGS:
            columns.append(column.at(number).changed(steps.shape, on_last_step))
        elif names.is_usual("episode", column.name) and whole:
            columns.append(Column.of(column.name, number))  # Two in a row could have the same id.
        elif not names.is_usual("step", column.name):  # One for a whole episode counts nothing.
            columns.append(column.at(number))
    if whole and not any(c.shape and names.is_usual("episode", c.name) for c in columns):
        columns.insert(0, Column.of("episode", number))
    return replace(table, columns=columns, line=line and (lambda row: line(int(number[row]))))


def stacked(table: Table, reward: Column) -> Table:
    """If rows hold lists of rewards, then with all lists of one length as arrays."""
    if not (reward.lists and any(np.size(x) > 1 for x in reward.load() if is_list_like(x))):
        return table
    within_limit(sum(c.numbers for c in table.columns if c.lists), limits.MAX_NUMBERS, "numbers")
    columns = [Column.of(c.name, list(c.load())) if c.lists else c for c in table.columns]
    return replace(table, columns=columns)


def one_step_a_row(table: Table, roles: Roles, layout: Layout, order: str | None) -> Table:
    """The table as it is, or else with its episodes or environments laid end to end."""
    (reward,), state, columns, lane = roles["reward"], roles["state"][0], table.columns, None
    if layout is IMITATION and (splits := [c for c in columns if c.name == "indices"]):
        within_limit(splits[0].numbers, limits.MAX_ROWS, "episodes")
        lengths = np.diff(splits[0].load().ravel(), prepend=0, append=reward.shape[:1])
        if lengths.min() <= 0 or (lengths % 1).any():
            raise ValueError("'indices' must hold the rows at which later episodes begin, in order")
        return by_step(table, lengths.astype(int), roles)
    if not (reward.lists or reward.shape[1:]) or not (state.lists or state.shape[1:]):
        return table
    lengths = np.full(reward.shape[0], math.prod(reward.shape[1:2]))
    if reward.lists:
        lengths = np.array([len(x) if is_list_like(x) else 1 for x in reward.load()])
    # Rows with one reward are steps, unless the user says that they are episodes.
    is_nested = reward.shape[1:] or any(map(is_list_like, reward.load()[:1]))
    are_episodes = is_nested and (order == ENVS_FIRST or layout is IMITATION) and len(lengths)
    if lengths.max(initial=0) <= 1 and not are_episodes:
        return table
    are_batches = layout.axes == "batches" or (len(lengths) == 1 and order != TIME_FIRST)
    if not (np.ptp(lengths) or are_batches):
        grid = len(lengths), int(lengths[0])
        with_final = [grid, (grid[0] + 1, grid[1]), (grid[0], grid[1] + 1)]
        if not state.lists and state.shape[:2] not in with_final:
            return table  # The rewards are vectors, which are refused when they are read.
        proofs = (ORDERS[int(y)] for x, y in _evidence(columns, roles, grid) if x != y)
        usual = CLEANRL.axes if has_any(columns, CLEANRL.hint) else layout.axes
        if not (order := order or next(proofs, usual)):
            remedy = f"use {option('axes', ' or '.join(ORDERS))}. Episodes count as envs"
            fault = f"{shown(reward.name)} has shape {grid}, and nothing shows which axis is time"
            raise ValueError(f"{fault}; {remedy}, and a step can have only one reward")
        if order == TIME_FIRST:
            columns = [c.swapped() if c.shape[:2] in with_final[:2] else c for c in columns]
            table, lengths = replace(table, line=None), np.full(grid[1], grid[0])
        lane = Column.of(f"(axes {order})", np.arange(len(lengths)).repeat(lengths))
    columns = [_unnested(column, lengths) for column in columns]
    for column in roles.get("next_state", []):
        if columns[table.columns.index(column)].shape[:1] != (lengths.sum(),):
            fault = f"{shown(column.name)} must hold a next state for each step"
            raise ValueError(f"{fault}; if it holds only final states, say next_state=False")
    table.remarks.notes.append(f"{len(lengths):,} stretches of steps were laid end to end.")
    whole = not (are_batches or lane)
    return by_step(replace(table, columns=columns, lane=lane), lengths, roles, whole)


def _evidence(columns: Sequence[Column], roles: Roles, grid: tuple[int, int]) -> Iterator[Any]:
    """For each sign in turn, whether it fits time running along the first axis, and the second."""

    def arrays(*kinds: str) -> list[np.ndarray]:
        found = [c for role in kinds for c in roles.get(role, []) if c.shape in (grid, (*grid, 1))]
        return [column.load().reshape(grid) for column in found]

    def leads(after: np.ndarray, before: np.ndarray) -> np.ndarray:
        breaks = np.zeros(2)
        for axis in (0, 1):
            here, there, over = (x.swapaxes(0, axis)[:300, :300] for x in (after, before, ended))
            differs = (here[:-1] != there[1:]).any(tuple(range(2, here.ndim))) & ~over[:-1]
            breaks[axis] = differs.sum() / max(1, (~over[:-1]).sum())
        return 2 * breaks < breaks[::-1]

    flags = arrays(*END_FLAGS)
    state, ended = roles["state"][0], np.any([np.zeros(grid), *(x == 1 for x in flags)], axis=0)
    yield [len(state.shape) > 2 and state.shape[i] == grid[i] + 1 for i in (0, 1)]
    yield from ([c.shape == (lanes,) for lanes in grid[::-1]] for c in roles.get("valid", []))
    # Next states show the order also where the user does not want them.
    following = [*roles.get("next_state", []), *(c for c in columns if c.name[:8] == "next_obs")]
    yield from (leads(c.load(), state.load()) for c in following if c.shape == state.shape)
    yield from (leads(step + 1, step) for step in arrays("step") if step.dtype.kind in "iuf")
    # What is the same in every environment, and changes, goes by the place in an episode.
    for mark in [ended, *flags, *arrays("start", "step"), *map(pd.isna, arrays("reward"))]:
        yield [(x == x[:, :1]).all() for x in (mark, mark.T)]
    for mask in arrays("valid"):  # Padding comes last.
        yield [(x[1:] <= x[:-1]).all() for x in (mask, mask.T)]


def _unnested(column: Column, lengths: np.ndarray) -> Column:
    """A column that has a row for each episode, with their contents end to end."""
    if column.shape[:1] != lengths.shape or not (column.lists or column.shape[1:]):
        return column
    if not column.lists and not np.ptp(lengths):
        shape = (math.prod(column.shape[:2]), *column.shape[2:])
        fits = column.shape[1] - lengths[0] in (0, 1)
        return column.changed(shape, lambda cells: cells.reshape(shape)) if fits else column
    parts = {i: Column.of(column.name, cell) for i, cell in enumerate(column.load())}
    return _concatenated(column.name, parts, lengths)


def _concatenated(name: str, parts: Mapping[int, Column], lengths: np.ndarray) -> Column:
    """Each episode's part of a column as one: a value, or one a step, or one more than that."""
    more = [x.shape[0] == n + 1 for x, n in zip(parts.values(), lengths, strict=True) if x.shape]
    # One state too few is the likelier fault. In any other column, most episodes are right.
    longer = any(more) if names.resembles_state(name) else 2 * sum(more) > len(more)
    sizes = lengths + longer if more else np.ones_like(lengths)

    def stretch(episode: int, steps: int, size: int) -> np.ndarray:
        if (part := parts[episode]).shape[:1] == (size,):
            return part.load()
        if not part.shape and (size == 1 or pd.isna(part.load())):
            return np.full(size, part.load())
        fault = f"has {steps} rewards, but its {shown(name)} has shape {part.shape}"
        raise ValueError(f"episode {episode} (counting from 0) {fault}, and not {size} entries")

    widths = {part.shape[1:] for part in parts.values() if part.shape}
    shape = (int(sizes.sum()), *(widths.pop() if len(widths) == 1 else ()))
    load = functools.cache(lambda: joined(list(map(stretch, parts, lengths, sizes))))
    return Column(name, shape, load, sum(part.numbers for part in parts.values()))
