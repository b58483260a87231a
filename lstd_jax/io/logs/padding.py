"""Which rows are real: by a mask, by the lengths of episodes, or by a ring buffer's counters."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs import cells, names
from lstd_jax.io.logs.names import END_FLAGS, Roles, option
from lstd_jax.io.logs.table import Column, Table, shown

_LENGTHS = re.compile(r"(ep|episode|seq|sequence|traj|trajectory|valid)?(lens?|lengths?)")
_VALID = re.compile(r"(is)?valid|filled|(valid|attention)masks?")
_CURSORS, _COUNTS = "pos|position|ptr|cursor|idx|(current)?index", "(current)?size|count|filled"
_NONE = "if it does not say which rows are real, use --valid '' (valid=False in Python)"


def marker(table: Table, reward: Column) -> dict[str, str]:
    """As an option, the lengths or the mask of real rows beside arrays with two leading axes."""
    for column in table.columns if np.prod(reward.shape[1:]) > 1 else []:
        usual = _VALID if column.shape[:2] == reward.shape[:2] else _LENGTHS
        fits = usual is _VALID or column.shape in [reward.shape[:1], reward.shape[1:2]]
        if fits and usual.fullmatch(names.key(column.name)):
            return {"valid": column.name}
    return {}


def as_mask(column: Column, steps: int) -> Column:
    """From a length for each environment, a flag for each of their steps."""
    lengths = column.load() * (steps if column.load().dtype == bool else 1)
    if not np.isin(lengths, range(steps + 1)).all():
        raise ValueError(f"{shown(column.name)} must hold lengths from 0 to {steps:,}; {_NONE}")
    return Column.of(column.name, (np.arange(steps) < lengths[:, None]).ravel())


def real_rows(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """Without padding, and with the oldest rows of a ring buffer first."""
    total, (valid,) = roles["reward"][0].shape[0], roles.pop("valid", [None])
    if valid and valid.shape[:1] == (total,):
        keys = [roles[role][0].distinct[0] for role in ("lane", "episode") if role in roles]
        mask = pd.Series(cells.flags(table, valid))
        followed = mask.groupby(keys or np.zeros(total)).shift(-1, fill_value=True)
        kept, roles["gap"] = np.flatnonzero(mask), [Column.of(valid.name, ~followed)]
    elif (kept := _ring(table, roles, valid, total)) is None:
        return table, roles
    if not len(kept):
        raise ValueError("the log has no rows but padding")
    table.remarks.notes.append(f"Rows of padding that were left out: {total - len(kept):,}.")
    every = {*table.columns, *(column for each in roles.values() for column in each)}
    cut = {c: c.at(kept) if c.shape[:1] == (total,) else c for c in every}
    table = replace(table, columns=[cut[c] for c in table.columns if c is not valid], origin=kept)
    return table, {role: [cut[column] for column in each] for role, each in roles.items()}


def _tianshou(table: Table, roles: Roles, total: int) -> np.ndarray:
    """Its buffer has a ring for each environment."""
    load = {column.name: column.load for column in table.columns}
    starts = load["_offset"]() if "_offset" in load else np.zeros(1, int)
    counts = load["_lengths" if "_offset" in load else "_size"]().ravel()
    roles["lane"] = [Column.of("_offset", np.searchsorted(starts, np.arange(total), "right"))]
    rings = zip(starts, counts, load["last_index"]() + 1 - starts, strict=True)
    return np.concatenate([start + np.roll(np.arange(n), -at) for start, n, at in rings])


def _ring(table: Table, roles: Roles, valid: Column | None, total: int) -> Any:
    """The filled rows in time order, or `None` unless the log has the counters of a buffer."""
    if {"last_index", "_size"} <= {column.name for column in table.columns}:
        return _tianshou(table, roles, total)
    size = total // (table.lane.load()[-1] + 1 if table.lane else 1)

    def number(usual: str) -> tuple[str, Any]:
        found = [c for c in table.columns if re.fullmatch(usual, names.key(c.name))]
        pairs = [(c.name, c.load().item()) for c in found if c.numbers == 1 < total]
        return next(((name, int(x)) for name, x in pairs if x in range(size + 1)), ("", None))

    (cursor, at), (_, full) = number(_CURSORS), number("(is)?full")
    counter, count = number(re.escape(names.key(valid.name)) if valid else _COUNTS)
    if valid and not counter:
        raise ValueError(f"{shown(valid.name)} holds no mask, lengths or count; {_NONE}")
    if not (counter or cursor):
        return None
    starts = np.arange(0, total, size)
    filled = size if full and not valid else count if counter else at
    # Alone, such a number could be the size of a maze. Then the rest must be blank.
    if not (valid or (cursor and (full is not None or count in (at, size)))):
        states, at = cells.numbers(table, roles["state"][0]).reshape(len(starts), size, -1), 0
        if np.nan_to_num(states[:, filled:]).any():
            remedy = f"counts the filled rows, use {option('valid')}."
            table.remarks.warnings.append(f"If {shown(counter or cursor)} {remedy}")
            return None
    return (starts[:, None] + np.roll(np.arange(filled), -(at or 0))).ravel()


def refuse_open_mask(table: Table, roles: Roles) -> None:
    """Ask what a mask means, unless it only repeats the log's flags."""
    never = zero = np.zeros(roles["reward"][0].shape[0], bool)
    ends = [never] * len(END_FLAGS)
    for column in set(table.columns).difference(*roles.values()):
        if re.fullmatch(r"(pad|padding|loss)?masks?", names.key(column.name)):
            with contextlib.suppress(ValueError):  # It may be one of actions, or a flag be NaN.
                zero = ~cells.flags(table, column) if column.shape[:1] == never.shape else never
                ends = [cells.flags(table, roles[x][0]) if x in roles else never for x in END_FLAGS]
            terminal = ends[0] if "terminated" in roles else ends[2] > ends[1]
            if not any((zero == x).all() for x in (never, terminal, np.any(ends, 0))):
                raise ValueError(
                    f"{shown(column.name)} may be 0 in padding, or where episodes terminate. Name "
                    f"it with {option('valid')} or {option('continues')}; or {_NONE}"
                )
