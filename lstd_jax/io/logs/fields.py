"""From the chosen columns to one array for each role."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lstd_jax.core.narrowing import require_distinct
from lstd_jax.io.logs import cells
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.names import END_FLAGS, ROLES, Roles, kind, option
from lstd_jax.io.logs.table import Column, Table, listed, shown, within_limit

_NAMES = ("text", "amounts")


class Rows(SimpleNamespace):
    """A log's numbers by role, with `None` for a role that has no column.

    `row` is each one's position in the table, and `gap` is where padding followed it. A missing
    next state, reward, action or probability is NaN: only the episodes tell where one is needed.
    """

    def __getattr__(self, role: str) -> Any:
        return None if role in (*ROLES, "gap") else super().__getattribute__(role)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> "Rows":
        # Where each column lies in one piece, indexing is several times slower than `take`.
        def taken(x: np.ndarray) -> np.ndarray:
            by_column = x.flags.f_contiguous and not isinstance(rows, slice)
            return x.T.take(rows, -1, mode="wrap").T if by_column else x[rows]

        return Rows(**{role: taken(values) for role, values in vars(self).items()})

    def but(self, **changes: Any) -> "Rows":
        return Rows(**{role: x for role, x in (vars(self) | changes).items() if x is not None})


def read(table: Table, roles: Roles, indicate: bool) -> tuple[Rows, list[str], Any]:
    """The rows, the names of the state's dimensions, and by role those of actions that are text."""
    found, names = dict[str, Any](), dict[str, list[str]]()
    ids = functools.cache(functools.partial(cells.ids, table))  # A person's serve twice.
    is_named = [cells.contents(x) in _NAMES for x in roles.get("action", [])[:2]] == [True]
    for role, (column, *others) in roles.items():
        texts = (*_NAMES, "none") if is_named else _NAMES  # An action may be called "none".
        if kind(role) in ("action", "target") and not others and cells.contents(column) in texts:
            (found[role],), names[role] = cells.numbered(table, [column])
        elif kind(role) in ("action", "target"):
            parts = [cells.numbers(table, each) for each in roles[role]]
            found[role] = _side_by_side(parts, None if role == "action" else float)
        elif role in ("episode", "lane"):
            found[role] = ids(column)
        elif role in (*END_FLAGS, "start", "gap"):
            found[role] = cells.flags(table, column)
        elif role == "step_type":
            types = step_types(table, column)
            found = {"start": types == 0, "last": types == 2} | found
        elif role not in ("state", "next_state"):
            parse = cells.times if role == "step" else cells.scalars
            found[role] = np.asarray(parse(table, column), float)
            cells.require_finite(table, column, found[role], role in ("step", "weight"))
    found |= {"terminated": found["continues"] == 0} if "continues" in found else {}
    goes_on = ~found.get("terminated", found.get("done", np.False_))
    states, dimensions = _states(table, roles, goes_on if indicate else None)
    return Rows(row=np.arange(len(states["state"])), **found, **states), dimensions, names


def step_types(table: Table, column: Column) -> np.ndarray:
    """A column of dm_env's 0, 1 and 2, which may be spelled out."""
    if column.load().dtype.kind in "OU":
        words = {"FIRST": 0, "MID": 1, "LAST": 2}
        kinds = [words.get(str(cell).strip().split(".")[-1], cell) for cell in column.load()]
        column = Column.of(column.name, kinds)
    return cells.flags(table, column, most=2)


def require(table: Table, roles: Roles, rows: Rows, role: str, needed: np.ndarray) -> None:
    """Refuse the first of the needed rows in which a role lacks a number."""
    if (x := getattr(rows, role)) is None or np.isfinite(x).all() or np.isfinite(x[needed]).all():
        return
    for column in roles[role]:
        own = _encoded(table, [column], alone=True)[0][0]
        cells.require_finite(table, column, own, needed[np.argsort(rows.row)])


def _states(table: Table, roles: Roles, fill: Any) -> tuple[dict[str, np.ndarray], list[str]]:
    """The states and next states, and a name for each dimension.

    If `fill` says where next states count, empty cells are filled, and flagged after the rest.
    """
    here, there = roles["state"], roles.get("next_state", [])
    parts, names, flags, flag_names = list[Any](), list[str](), [], list[str]()
    for pair in zip(here, there, strict=True) if len(here) == len(there) else zip(here):
        values, own, is_text = _encoded(table, pair, alone=len(here) == 1)
        if fill is not None and values[0].shape == values[-1].shape:
            empty = [np.isnan(x[:, :1] if is_text else x) for x in values]
            if (lacks := (empty[0] | empty[-1] & np.reshape(fill, (-1, 1))).any(0)).any():
                usual = np.ma.median(np.ma.masked_invalid(values[0]), 0).filled(0) * (not is_text)
                values = [np.where(np.isnan(x), usual, x) for x in values]
                flags.append([x[:, lacks] for x in empty])
                labels = np.array([pair[0].name] if is_text else own)[lacks]
                flag_names += [f"{label} missing" for label in labels]
        hint = f"; to fill and flag such cells, use {option('missing', 'indicate')}"
        cells.require_finite(table, pair[0], values[0], hint=hint)
        parts, names = [*parts, values], names + own
        within_limit(len(names), limits.MAX_DIMENSIONS, "dimensions in its state")
    arrays = [_side_by_side(each) for each in zip(*parts, *flags, strict=True)]
    if there and len(arrays) == 1:
        arrays.append(_side_by_side([cells.numbers(table, column) for column in there]))
    if arrays[-1].shape != arrays[0].shape:
        size = 0 if np.isnan(arrays[1]).all() else arrays[1].shape[1]
        fault = f"the state in {listed(here)} has {arrays[0].shape[1]} dimensions"
        raise ValueError(f"{fault}, but the next state in {listed(there)} has {size}")
    return dict(zip(("state", "next_state"), arrays, strict=False)), names + flag_names


def _encoded(table: Table, pair: Sequence[Column], alone: bool) -> tuple[Any, list[str], bool]:
    """A state that is one category is its number. Beside other columns, a category is one-hot."""
    name = pair[0].name
    if cells.contents(pair[0]) != "text":
        x, *_ = values = [cells.numbers(table, column) for column in pair]
        if x.dtype.kind in "iu" and (x.max() > 2**53 or x.min() < -(2**53)):
            require_distinct(f"column {shown(name)}", np.dtype(float), (x, np.ones(len(x), bool)))
        return values, [f"{name}[{i}]" for i in range(len(x.T))] if len(x.T) > 1 else [name], False
    codes, kinds = cells.numbered(table, pair)
    table.remarks.notes.append(f"The categories of {shown(name)} are, in order, {listed(kinds)}.")
    if alone and not np.isnan(codes[0]).any():
        return codes, [name], True
    within_limit(len(kinds), limits.MAX_DIMENSIONS, f"categories in {shown(name)}")
    within_limit(len(kinds) * len(codes[0]) * len(pair), limits.MAX_NUMBERS, "numbers")
    ones = [(np.arange(len(kinds))[:, None] == x.T).T for x in codes]
    ones = [y + 0 * x if np.isnan(x).any() else y for x, y in zip(codes, ones, strict=True)]
    return ones, [f"{name}={each}" for each in kinds], True


def _side_by_side(parts: Sequence[np.ndarray], dtype: Any = float) -> np.ndarray:
    """One part is not copied, since the states are most of a log. Columns stay in one piece."""
    rows = [part.T for part in parts]
    return (np.concatenate(rows, dtype=dtype) if rows[1:] else np.asarray(rows[0], dtype)).T
