"""From the chosen columns to one array for each role."""

import dataclasses
import functools
import math

import numpy as np

from lstd_jax.io.logs import cells
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.episodes import Fields, Remarks
from lstd_jax.io.logs.names import Roles, option
from lstd_jax.io.logs.table import Column, Table, listed, shown, within_limit

_MANY_BLANK_ROWS = 20


def check_sizes(roles: Roles) -> None:
    """Refuse columns that are too large or of unequal length, before any is unpacked."""
    (reward,) = roles["reward"]
    used = [column for columns in roles.values() for column in columns]
    within_limit(math.prod(reward.shape[:2]), limits.MAX_ROWS, "rows")
    within_limit(sum(column.numbers for column in used), limits.MAX_NUMBERS, "numbers")
    for column in used:
        if not column.shape or column.shape[0] != reward.shape[0]:
            raise ValueError(
                f"{shown(column.name)} has shape {column.shape} and {shown(reward.name)} has "
                f"shape {reward.shape}, but both must have one entry a row"
            )
    if not math.prod(reward.shape):
        raise ValueError("the log has no rows")
    leading = 2 if _has_lanes(roles) else 1
    dimensions = sum(math.prod(column.shape[leading:]) for column in roles["state"])
    within_limit(dimensions, limits.MAX_DIMENSIONS, "dimensions in its state")


def lanes_end_to_end(roles: Roles, remarks: Remarks) -> Roles:
    """Arrays of shape `(steps, envs, ...)` as rows, one environment after another."""
    if not _has_lanes(roles):
        return roles
    grid = roles["reward"][0].shape[:2]
    time_first = True
    if "next_state" in roles and roles["next_state"][0].shape == roles["state"][0].shape:
        here, there = roles["state"][0].load(), roles["next_state"][0].load()
        down, across = (there[:-1] == here[1:]), (there[:, :-1] == here[:, 1:])
        time_first = down.size > 0 and down.mean() >= across.mean()
    else:
        remarks.warnings.append(
            f"Arrays of shape {grid} were read as (steps, environments). If they are the other "
            "way round, swap their first two axes."
        )
    steps, lanes = grid if time_first else grid[::-1]
    remarks.notes.append(f"{lanes:,} environments of {steps:,} steps were laid end to end.")

    def flat(column: Column) -> Column:
        if column.shape[:2] != grid:
            raise ValueError(
                f"{shown(column.name)} has shape {column.shape}, but the rewards have shape {grid}"
            )
        values = column.load().swapaxes(0, 1) if time_first else column.load()
        return Column.of(column.name, values.reshape(steps * lanes, *column.shape[2:]))

    lane = Column.of(
        "the second axis" if time_first else "the first axis", np.arange(lanes).repeat(steps)
    )
    return {role: list(map(flat, columns)) for role, columns in roles.items()} | {"lane": [lane]}


def read_fields(table: Table, roles: Roles) -> tuple[Fields, list[str]]:
    """The arrays, and a name for each dimension of the state. `next_state` may hold NaN."""
    parts = [cells.numbers(table, column) for column in roles["state"]]
    within_limit(sum(part.shape[1] for part in parts), limits.MAX_DIMENSIONS, "dimensions")
    names = [
        column.name if part.shape[1] == 1 else f"{column.name}[{i}]"
        for column, part in zip(roles["state"], parts, strict=True)
        for i in range(part.shape[1])
    ]
    fields = {"state": np.concatenate(parts, axis=1, dtype=float)}
    fields["row"] = np.arange(len(parts[0]))
    if "next_state" in roles:
        read = functools.partial(cells.numbers, table, may_be_missing=True)
        parts = list(map(read, roles["next_state"]))
        fields["next_state"] = np.concatenate(parts, axis=1, dtype=float)
        if fields["next_state"].shape != fields["state"].shape:
            if np.isnan(parts[0]).all():
                raise ValueError(f"column {listed(roles['next_state'][:1])} is empty")
            raise ValueError(
                f"the state in {listed(roles['state'])} has {len(names)} dimensions, but the next "
                f"state in {listed(roles['next_state'])} has {fields['next_state'].shape[1]}"
            )
    if "action" in roles:
        fields["action"] = _actions(table, roles["action"])
    for role in [role for role in roles if role not in fields]:
        (column,) = roles[role]
        if role in ("episode", "lane"):
            fields[role] = cells.labels(table, column)
        elif role in ("reward", "step", "weight", "ratio"):
            fields[role] = cells.scalars(table, column).astype(float)
        else:
            fields[role] = cells.flags(table, column)
    return fields, names


def require_next_states(table: Table, roles: Roles, fields: Fields) -> None:
    """Refuse a missing next state, unless it is terminal."""
    missing = ~np.isfinite(fields["next_state"]).all(1) & ~fields["terminated"]
    if missing.any():
        needed = np.arange(len(missing)) == fields["row"][missing].min()
        for column in roles["next_state"]:
            values = cells.numbers(table, column, may_be_missing=True)
            cells.require_finite(table, column, values, needed)


def warn_of_unfilled_rows(fields: Fields, remarks: Remarks) -> None:
    """A replay buffer that was saved before it was full ends in rows of zeros."""
    state = fields["state"]
    filled = state.any(1) | fields["next_state"].any(1) | (fields["reward"] != 0)
    blank = len(state) - 1 - fields["row"][filled | fields["terminated"]].max(initial=-1)
    if blank >= _MANY_BLANK_ROWS:
        remarks.warnings.append(
            f"The last {blank:,} rows hold only zeros. If they are the unfilled part of a replay "
            "buffer, leave them out."
        )


def refuse_hidden_next_state(state: np.ndarray, names: list[str]) -> None:
    """Refuse columns taken as the state if one of them is another's next value."""
    sample = state[:200, :64]
    moves = sample[1:] != sample[:-1]
    leads = (sample[:-1, :, None] == sample[1:, None, :]) & moves[:, None, :]
    later, earlier = np.nonzero((leads.sum(0) > 0.7 * moves.sum(0)) & (moves.sum(0) >= 20))
    for i, j in zip(later, earlier, strict=True):
        # Two flags can do that by alternating.
        if len(np.unique(sample[:, j])) > 2:
            raise ValueError(
                f"column {shown(names[i])} holds the next row's {shown(names[j])}, so it may be a "
                f"next state; name the columns with {option('state')} and {option('next_state')}"
            )


def repeats(table: Table, column: Column) -> bool:
    """Whether any two rows have the same label."""
    return len(column.shape) == 1 and cells.labels(table, column).max() < column.shape[0] - 1


def is_counter(table: Table, column: Column) -> bool:
    """Whether a column only numbers the rows."""
    values = column.load()
    if values.ndim > 1 or len(values) < 3 or not cells.holds_numbers(table, column):
        return False
    head = dataclasses.replace(column, load=lambda: values[:10_000])
    return bool((np.diff(cells.numbers(table, head).astype(float), axis=0) == 1).all())


def _has_lanes(roles: Roles) -> bool:
    shape = roles["reward"][0].shape
    return len(shape) > 1 and shape[1] > 1 and roles["state"][0].shape[:2] == shape[:2]


def _actions(table: Table, columns: list[Column]) -> np.ndarray:
    """One column of whole numbers is discrete, and anything else continuous."""
    values = np.concatenate([cells.numbers(table, column) for column in columns], axis=1)
    flat = values.shape[1] == 1 and (len(columns[0].shape) == 1 or values.dtype.kind != "f")
    whole = flat and (values == np.round(values.astype(float))).all() and abs(values).max() < 2**31
    return values[:, 0].astype(np.int32) if whole else values[:, 0] if flat else values
