"""From the chosen columns to one array for each role."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lstd_jax.core.narrowing import narrows, require_distinct
from lstd_jax.io.logs import cells
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.layouts import Layout
from lstd_jax.io.logs.names import Roles, option
from lstd_jax.io.logs.table import Column, Table, listed, shown, within_limit


@dataclass(frozen=True)
class Rows:
    """A log's numbers, with `None` for a role that has no column.

    `row` is each one's position in the log. A missing next state, reward, action or probability is
    NaN: only the layout and the episodes tell where one is needed.
    """

    row: np.ndarray
    state: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray | None = None
    action: np.ndarray | None = None
    weight: np.ndarray | None = None
    ratio: np.ndarray | None = None
    target: np.ndarray | None = None
    behaviour: np.ndarray | None = None
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None
    done: np.ndarray | None = None
    last: np.ndarray | None = None
    start: np.ndarray | None = None
    episode: np.ndarray | None = None
    step: np.ndarray | None = None
    lane: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(**{role: values[index] for role, values in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that the log has, by role."""
        return {role: values for role, values in vars(self).items() if values is not None}


def check_sizes(roles: Roles) -> None:
    """Refuse columns that are too large, before any is unpacked."""
    used = [column for columns in roles.values() for column in columns]
    within_limit(math.prod(roles["reward"][0].shape[:2]), limits.MAX_ROWS, "rows")
    within_limit(sum(column.numbers for column in used), limits.MAX_NUMBERS, "numbers")
    _check_dimensions(roles, leading=2 if len(roles["reward"][0].shape) > 1 else 1)


def _check_dimensions(roles: Roles, leading: int) -> None:
    """Refuse a state that is too wide, where the leading axes count steps."""
    dimensions = sum(math.prod(column.shape[leading:]) for column in roles["state"])
    within_limit(dimensions, limits.MAX_DIMENSIONS, "dimensions in its state")


def check_lengths(roles: Roles) -> None:
    """Refuse columns that have not one entry for each step."""
    (reward,) = roles["reward"]
    for column in [column for columns in roles.values() for column in columns]:
        if not column.shape or column.shape[0] != reward.shape[0]:
            raise ValueError(
                f"{shown(column.name)} has shape {column.shape} and {shown(reward.name)} has "
                f"shape {reward.shape}, but both must have one entry a row"
            )
    if not math.prod(reward.shape):
        raise ValueError("the log has no rows")
    _check_dimensions(roles, leading=1)


def read(table: Table, roles: Roles, layout: Layout) -> tuple[Rows, list[str]]:
    """The rows, and a name for each dimension of the state."""
    parts = [cells.numbers(table, column) for column in roles["state"]]
    within_limit(sum(part.shape[1] for part in parts), limits.MAX_DIMENSIONS, "dimensions")
    names = [
        column.name if part.shape[1] == 1 else f"{column.name}[{i}]"
        for column, part in zip(roles["state"], parts, strict=True)
        for i in range(part.shape[1])
    ]
    for column, part in zip(roles["state"], parts, strict=True):
        if narrows(part, wide := np.dtype(float)):
            require_distinct(f"column {shown(column.name)}", wide, (part, np.ones(len(part), bool)))
    state = _side_by_side(parts, float)

    def values(role: str, columns: list[Column]) -> np.ndarray:
        if (code := layout.code(role, columns[0])) is not None:
            if role == "terminated":  # The discount is missing where no step led to the row.
                return cells.scalars(table, columns[0], may_be_missing=True) == code
            return cells.step_types(table, columns[0]) == code
        if role in ("next_state", "action", "target"):
            parts = [cells.numbers(table, column, may_be_missing=True) for column in columns]
            return _side_by_side(parts, None if role == "action" else float)
        if role in ("episode", "lane"):
            return cells.labels(table, columns[0])
        if role in ("reward", "step", "weight", "ratio", "behaviour"):
            optional = role not in ("step", "weight")
            return cells.scalars(table, columns[0], may_be_missing=optional).astype(float)
        return cells.flags(table, columns[0])

    others = {role: values(role, columns) for role, columns in roles.items() if role != "state"}
    rows = Rows(np.arange(len(state)), state, **others)
    if rows.next_state is not None and rows.next_state.shape != state.shape:
        if np.isnan(rows.next_state[:, 0]).all():
            raise ValueError(f"column {listed(roles['next_state'][:1])} is empty")
        raise ValueError(
            f"the state in {listed(roles['state'])} has {len(names)} dimensions, but the next "
            f"state in {listed(roles['next_state'])} has {rows.next_state.shape[1]}"
        )
    return rows, names


def require(table: Table, roles: Roles, rows: Rows, role: str, needed: np.ndarray) -> None:
    """Refuse the first of the needed rows in which a role lacks a number."""
    values = getattr(rows, role)
    # A flag that is read from a number keeps no NaN.
    is_whole = values is None or (values.dtype != bool and np.isfinite(values)[needed].all())
    for column in [] if is_whole else roles[role]:
        values = cells.numbers(table, column, may_be_missing=True)
        cells.require_finite(table, column, values, np.isin(np.arange(len(rows)), rows.row[needed]))


def as_actions(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """One column of whole numbers is discrete, and anything else continuous."""
    flat = values.shape[1] == 1 and (len(columns[0].shape) == 1 or values.dtype.kind != "f")
    whole = flat and (values == np.round(values.astype(float))).all() and abs(values).max() < 2**31
    return values[:, 0].astype(np.int32) if whole else values[:, 0] if flat else values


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


def _side_by_side(parts: Sequence[np.ndarray], dtype: type | None) -> np.ndarray:
    """One part is not copied, since the states are most of a log."""
    return np.asarray(parts[0], dtype) if len(parts) == 1 else np.hstack(parts, dtype=dtype)
