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
_OPEN = re.compile(r"(pad|padding|loss)?masks?")
_CURSORS, _COUNTS = "pos|ptr|idx|(current|insert|insertion)(idx|index)", "size|count|filled"
_NONE = "if it does not say which rows are real, use --valid '' (valid=False in Python)"


def marker(table: Table, reward: Column) -> dict[str, str]:
    """As an option, the lengths or the mask of real rows beside arrays with two leading axes."""
    for column in table.columns if np.prod(reward.shape[1:]) > 1 else []:
        is_mask = len(column.shape) > 1 and np.prod(column.shape[2:]) == 1
        fits = is_mask or column.shape in [reward.shape[:1], reward.shape[1:2]]
        if fits and (_VALID if is_mask else _LENGTHS).fullmatch(names.key(column.name)):
            return {"valid": column.name}
    return {}


def as_mask(column: Column, room: np.ndarray, stretch: np.ndarray, place: np.ndarray) -> Column:
    """From a length for each stretch, a flag for each row, given its stretch and place in it."""
    lengths = np.ravel(column.load()) * (room if column.load().dtype == bool else 1)
    if not ((lengths == room + 1).all() or np.isin(lengths, range(room.max() + 1)).all()):
        raise ValueError(f"{shown(column.name)} must hold lengths up to {room.max():,}; {_NONE}")
    return Column.of(column.name, place < lengths[stretch])


def real_rows(table: Table, roles: Roles, is_named: bool) -> tuple[Table, Roles]:
    """Without padding, and with the oldest rows of a ring buffer first."""
    total, (valid,) = roles["reward"][0].shape[0], roles.pop("valid", [None])
    if valid and valid.shape[:1] == (total,):
        keys = [roles[role][0].distinct[0] for role in ("lane", "episode") if role in roles]
        mask = pd.Series(cells.flags(table, valid))
        followed = mask.groupby(keys or np.zeros(total)).shift(-1, fill_value=True)
        kept, roles["gap"] = np.flatnonzero(mask), [Column.of(valid.name, ~followed)]
        may_be_statistic = not is_named and _LENGTHS.fullmatch(names.key(valid.name))
        if may_be_statistic and len(pd.unique(roles["state"][0].load()[~mask].ravel())) > 1:
            fault = f"The rows beyond {shown(valid.name)} were left out, though they are not blank"
            table.remarks.warnings.append(f"{fault}; {_NONE}.")
    elif (kept := _ring(table, roles, valid, total)) is None:
        return table, roles
    if not len(kept):
        raise ValueError("the log has no rows but padding")
    table.remarks.notes.append(f"Rows of padding that were left out: {total - len(kept):,}.")
    every = set(table.columns).union(*roles.values())
    cut = {c: c.at(kept) if c.shape[:1] == (total,) else c for c in every}
    table = replace(table, columns=[cut[c] for c in table.columns if c is not valid], origin=kept)
    return table, {role: [cut[column] for column in each] for role, each in roles.items()}


def _tianshou(table: Table, roles: Roles, total: int) -> np.ndarray:
    """Its buffer has a ring for each environment."""
    load = {column.name: column.load for column in table.columns if column.numbers <= total}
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
        for column in table.columns:
            if column.numbers == 1 < total and re.fullmatch(usual, names.key(column.name)):
                with contextlib.suppress(ValueError):  # It may be any other number, or a pickle.
                    return column.name, range(size + 1).index(column.load().item())
        return "", None

    (_, at), (_, full) = number(_CURSORS), number("(is)?full")
    name, count = number(re.escape(names.key(valid.name)) if valid else _COUNTS)
    if valid and not name:
        raise ValueError(f"{shown(valid.name)} holds no mask, lengths or count that fits; {_NONE}")
    if (filled := size if full and not valid else count if name else at) is None:
        return None
    rows = np.arange(total).reshape(-1, size)
    has_partner = full is not None or (names.key(name) == "size" and count in (at, size))
    if valid or (at is not None and has_partner):
        # Without next states, Stable-Baselines3 keeps the newest one in the oldest row.
        spoilt = bool(full and "next_state" not in roles and number("pos")[1] in range(size))
        return np.roll(rows[:, :filled], -(at or 0), axis=1)[:, int(spoilt) :].ravel()
    # Alone, such a number could be the size of a maze. Then the rest must be blank.
    if not np.any(np.nan_to_num(cells.numbers(table, roles["state"][0])[rows[:, filled:]])):
        return rows[:, :filled].ravel()
    remedy = f"If {shown(name)} counts the filled rows, use {option('valid')}."
    table.remarks.warnings += [remedy] * bool(name)
    return None


def refuse_open_mask(table: Table, roles: Roles) -> None:
    """Ask what a mask means, unless it only repeats the log's flags."""
    never = zero = np.zeros(roles["reward"][0].shape[0], bool)
    ends = [never] * len(END_FLAGS)
    for column in set(table.columns).difference(*roles.values()):
        if _OPEN.fullmatch(names.key(column.name)) and column.numbers == len(never):
            with contextlib.suppress(ValueError):  # It may be one of actions, or a flag be NaN.
                zero = ~cells.flags(table, column)
                ends = [cells.flags(table, roles[x][0]) if x in roles else never for x in END_FLAGS]
            terminal = ends[0] if "terminated" in roles else ends[2] > ends[1]
            if not any((zero == x).all() for x in (never, terminal, np.any(ends, 0))):
                fault = f"{shown(column.name)} may be 0 in padding, or where episodes terminate"
                remedy = f"Name it with {option('valid')} or {option('continues')}"
                raise ValueError(f"{fault}. {remedy}; or {_NONE}")
