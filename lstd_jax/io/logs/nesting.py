"""From a row for each episode, or an axis of environments, to a row for each step.

Columns are only described anew here. Unused ones are never loaded, so they need not fit the rest.
"""

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lstd_jax.io.logs import names, padding
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.layouts import CLEANRL, IMITATION, Layout, has_any
from lstd_jax.io.logs.names import END_FLAGS, Roles, option
from lstd_jax.io.logs.table import Column, Table, joined, shown, within_limit

Names = Collection[str]
ORDERS = ("time,envs", "envs,time")


def episodes_end_to_end(format: str, episodes: Mapping[int, Mapping[str, Column]]) -> Table:
    """Numbered episodes, each with its arrays under the names of Minari and d3rlpy."""
    ordered, absent = dict(sorted(episodes.items())), Column.of("", None)
    wanted = dict.fromkeys(x for each in ordered.values() for x in each if x[:5] != "infos")
    parts = {x: {i: ordered[i].get(x, absent) for i in ordered} for x in [*wanted, "rewards"]}
    for number in [i for i, rewards in parts["rewards"].items() if not rewards.shape][:1]:
        raise ValueError(f"episode {number} has no 'rewards', as a {format} episode has")
    lengths = np.array([rewards.shape[0] for rewards in parts["rewards"].values()])
    table = Table(format, [_concatenated(name, parts[name], lengths) for name in wanted])
    return by_step(table, lengths, [x for x in wanted if x[:3] == "obs"], ["terminated"])


def by_step(table: Table, lengths: Any, states: Names, flags: Names, whole: bool = True) -> Table:
    """Stretches of these lengths, whose columns lie end to end, with a row for each step.

    The `states` may hold each one's final state too. One entry a stretch in `flags` is about its
    last step. `whole` stretches are episodes.
    """
    number, columns, line = np.repeat(np.arange(len(lengths)), lengths), list[Column](), table.line
    steps, is_last = np.arange(len(number)), np.diff(number, append=-1) != 0
    for column in table.columns:
        if column.name in states and column.shape[:1] == (len(steps) + len(lengths),):
            columns += [column.at(steps + number), column.at(steps + number + 1, "next_")]
        elif column.shape[:1] != lengths.shape or len(lengths) == len(steps):
            columns.append(column)
        elif names.is_usual("episode", column.name) and whole:
            columns.append(Column.of(column.name, number))  # Two in a row could have the same id.
        elif column.name in flags:
            spread = column.at(number)
            columns.append(spread.changed(spread.shape, lambda x: np.where(is_last, x.T, 0).T))
        elif not names.is_usual("step", column.name):  # One for a whole episode counts nothing.
            columns.append(column.at(number))
    if whole and not any(c.shape and names.is_usual("episode", c.name) for c in columns):
        columns.insert(0, Column.of("episode", number))
    return replace(table, columns=columns, line=line and (lambda row: line(int(number[row]))))


def one_step_a_row(table: Table, roles: Roles, layout: Layout, order: str | None) -> Table:
    """The table as it is, or else with its episodes or environments laid end to end."""
    (reward,), state = roles["reward"], roles["state"][0]
    states = [] if "next_state" in roles else [column.name for column in roles["state"]]
    flags = [roles[role][0].name for role in END_FLAGS if role in roles]
    for splits in [c for c in table.columns if c.name == "indices" and layout is IMITATION]:
        lengths = np.diff(splits.load().ravel().astype(int), prepend=0, append=reward.shape[:1])
        if lengths.min() <= 0:
            raise ValueError("'indices' must hold the rows at which later episodes begin, in order")
        return by_step(table, lengths, states, flags)
    if not (reward.lists or reward.shape[1:]) or not (state.lists or state.shape[1:]):
        return table
    lengths = np.full(reward.shape[0], math.prod(reward.shape[1:2]))
    if reward.lists:
        lengths = np.array([len(x) if is_list_like(x) else 1 for x in reward.load()])
    # Lists of one reward are steps, unless the user says that they are episodes.
    is_nested = bool(reward.shape[1:]) or any(map(is_list_like, reward.load()[:1]))
    if lengths.max(initial=0) <= (not (is_nested and (layout is IMITATION or order == ORDERS[1]))):
        return table
    within_limit(sum(c.numbers for c in table.columns if c.lists), limits.MAX_NUMBERS, "numbers")
    for c in roles.get("next_state", []):
        if c.shape[:1] != lengths.shape or _unnested(c, lengths).shape[:1] != (lengths.sum(),):
            fault = f"{shown(c.name)} must hold a next state for each step"
            raise ValueError(f"{fault}; if it holds only final states, say next_state=False")
    are_batches = layout.axes == "batches" or (len(lengths) == 1 and order != ORDERS[0])
    if np.ptp(lengths) or are_batches:
        columns = [_unnested(column, lengths) for column in table.columns]
        table.remarks.notes.append(f"{len(lengths):,} stretches of steps were laid end to end.")
        return by_step(replace(table, columns=columns), lengths, states, flags, not are_batches)

    arrays = {c: Column.of(c.name, list(c.load())) if c.lists else c for c in table.columns}
    roles = {role: [arrays[column] for column in each] for role, each in roles.items()}
    grid, shape = (len(lengths), int(lengths[0])), (*roles["state"][0].shape, 0)
    if sorted(np.subtract(shape[:2], grid)) not in ([0, 0], [0, 1]):
        return table  # The rewards are vectors, which are refused when they are read.
    proofs = (ORDERS[int(y)] for x, y in _evidence(list(arrays.values()), roles, grid) if x != y)
    hinted = CLEANRL.axes if has_any(table.columns, CLEANRL.hint) else None
    if not (order := order or next(proofs, None) or layout.axes or hinted):
        raise ValueError(
            f"{shown(reward.name)} has shape {grid}, and nothing shows which axis is time; use "
            f"{option('axes', 'time,envs')}, or envs,time if each row is an environment or an "
            "episode. A step can have only one reward"
        )
    lanes, steps = grid[:: -1 if (axis := int(order == ORDERS[0])) else 1]
    table.remarks.notes.append(f"{lanes:,} runs of {steps:,} steps were laid end to end.")

    def flat(column: Column) -> Column:
        if column in roles.get("valid", []) and column.shape == (lanes,):
            return padding.as_mask(column, steps)
        if column.shape[:2][:: -1 if axis else 1] not in [(lanes, steps), (lanes, steps + 1)]:
            return column
        shape = (math.prod(column.shape[:2]), *column.shape[2:])
        return column.changed(shape, lambda x: x.swapaxes(0, axis).reshape(shape))

    lane = Column.of(f"the {('first', 'second')[axis]} axis", np.arange(lanes).repeat(steps))
    table = replace(table, columns=[*map(flat, arrays.values())], line=None, lane=lane)
    return by_step(table, np.full(lanes, steps), states, flags, whole=False)


def _evidence(columns: Sequence[Column], roles: Roles, grid: tuple[int, int]) -> Iterator[Any]:
    """For each sign in turn, whether it fits time running along the first axis, and the second."""

    def arrays(*kinds: str) -> list[np.ndarray]:
        found = [column for role in kinds for column in roles.get(role, [])]
        return [c.load().reshape(grid) for c in found if c.shape in (grid, (*grid, 1))]

    def leads(after: np.ndarray, before: np.ndarray) -> np.ndarray:
        breaks = np.zeros(2)
        for axis in (0, 1):
            here, there, over = (x.swapaxes(0, axis)[:300, :300] for x in (after, before, ended))
            differs = (here[:-1] != there[1:]).any(tuple(range(2, here.ndim))) & ~over[:-1]
            breaks[axis] = differs.sum() / max(1, (~over[:-1]).sum())
        return 2 * breaks < breaks[::-1]

    state, ended = roles["state"][0], np.any([np.zeros(grid), *arrays(*END_FLAGS)], axis=0)
    yield [len(state.shape) > 2 and state.shape[i] == grid[i] + 1 for i in (0, 1)]
    yield from ([c.shape == (lanes,) for lanes in grid[::-1]] for c in roles.get("valid", []))
    # Next states show the order also where the user does not want them.
    following = [*roles.get("next_state", []), *(c for c in columns if "next" in c.name)]
    yield from (leads(c.load(), state.load()) for c in following if c.shape == state.shape)
    yield from (leads(step + 1, step) for step in arrays("step") if step.dtype.kind in "iuf")
    # What is the same in every environment, and changes, goes by the place in an episode.
    for mark in [ended, *arrays("start", "step"), *map(pd.isna, arrays("reward"))]:
        yield [(x == x[:, :1]).all() for x in (mark, mark.T)]
    for mask in arrays("valid"):  # Padding comes last.
        yield [(x[1:] <= x[:-1]).all() for x in (mask, mask.T)]


def _unnested(column: Column, lengths: np.ndarray) -> Column:
    """A column that has a row for each episode, with their contents end to end."""
    if column.shape[:1] != lengths.shape or not (column.lists or column.shape[1:]):
        return column
    if not column.lists and (lengths == column.shape[1]).all():
        shape = (lengths.sum(), *column.shape[2:])
        return column.changed(shape, lambda cells: cells.reshape(shape))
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
