"""Rows that are not plain steps: how the rows show it, and what then moves by a row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lstd_jax.io.logs import checks, episodes, fields
from lstd_jax.io.logs.episodes import Ends
from lstd_jax.io.logs.fields import Rows
from lstd_jax.io.logs.layouts import CLEANRL, DM_ENV, PLAIN, RLDS, Layout, has_any
from lstd_jax.io.logs.names import END_FLAGS, Roles, option
from lstd_jax.io.logs.table import Column, Remarks, Table

_WITH_ACTION = ("action", "ratio", "behaviour")


def shown_by_rows(columns: Sequence[Column], rows: Rows) -> Layout:
    """The layout of a log whose names fit several, or which lacks some rewards."""
    if rows.next_state is not None:
        return PLAIN
    if has_any(columns, CLEANRL.hint) and rows.done is not None and rows.done.any():
        if (offset := checks.flag_offset(rows)) is None:
            raise _question("cleanrl if `dones` marks the first row of the next episode")
        return CLEANRL if offset < 0 else PLAIN
    missing, hinted = np.isnan(rows.reward), has_any(columns, RLDS.hint)
    if not (hinted or missing.any()):
        return PLAIN
    ends = episodes.find_ends(rows, PLAIN, None, None, Remarks())
    unpaid = missing | (rows.reward == 0)
    first = ends.first if rows.start is None else rows.start
    last = ends.last & (unpaid | ~episodes.lane_ends(rows)) if rows.last is None else rows.last
    for layout, edge in [(DM_ENV, first), (RLDS, last)]:
        if edge.sum() > 1 and (missing == edge).all():
            return layout
    begins, finishes = (edge.any() and unpaid[edge].all() for edge in (first, last))
    if not hinted or not (begins or (last.any() and not np.ptp(rows.reward[last]))):
        return PLAIN
    # A whole step may pay 0 too, but a state too many leaves a row without an action.
    idle = np.True_ if rows.action is None else ~np.nan_to_num(rows.action).any(1)
    if finishes and not begins and (idle | ~last).all():
        return RLDS
    is_empty = any((idle | ~edge).all() for edge in (first, last)) and begins and not finishes
    signs = [(unpaid, first), (_lacks_action(rows), first), (_lacks_action(rows), last)]
    if is_empty and any(checks.are_blank(*sign) for sign in signs):
        return DM_ENV
    raise _question("rlds if last rows hold only a final state, dm_env if rewards are a row late")


def with_flags_on_time(rows: Rows) -> Rows:
    """Flags that stood on the first row of the following episode, a row earlier."""
    late = {role: flag for role, flag in vars(rows).items() if role in END_FLAGS}
    if not late:
        raise ValueError("this layout needs a column of end flags; name it with --done (done=)")
    return rows.but(**{r: np.roll(x, -1) & ~episodes.lane_ends(rows) for r, x in late.items()})


def with_all_numbers(table: Table, roles: Roles, rows: Rows, ends: Ends, layout: Layout) -> Rows:
    """The rows with each action beside its state, if no number is missing that a step needs."""
    steps = ~ends.last if layout.final_row else np.ones(len(rows), bool)
    arrivals, late, remarks = np.roll(steps, 1), False, table.remarks
    if layout.late_reward and rows.action is not None:
        # Some who log the reward on arrival do the same with the action, and so begin without one.
        blank = _lacks_action(rows)
        late = blank[ends.first].all() and 5 * blank[arrivals].sum() < steps.sum()
        if not (late or rows.action[ends.first].any()) and np.ptp(rows.action[ends.last]) > 0:
            remarks.warnings.append("Every first action is 0. If that is none, move them up a row.")
    needs = dict.fromkeys(_WITH_ACTION, arrivals if late else steps)
    needs |= {"reward": arrivals if layout.late_reward else steps, "continues": arrivals}
    for role, needed in (needs | {"target": steps, "next_state": ~ends.terminated}).items():
        fields.require(table, roles, rows, role, needed)
    moved = {role: x for role, x in vars(rows).items() if late and role in _WITH_ACTION}
    remarks.notes += ["No first row has an action, so actions were moved up a row."] * bool(late)
    return rows.but(**{role: np.roll(x, -1, axis=0) for role, x in moved.items()})


def _lacks_action(rows: Rows) -> Any:
    """Where the action is missing, or is zero and not a numbered one."""
    action = np.ones((len(rows), 1)) if rows.action is None else rows.action
    numbered = action.shape[1] == 1 and not np.nan_to_num(action % 1).any()
    return np.isnan(action).any(1) | (~action.any(1) & (not numbered))


def _question(options: str) -> ValueError:
    fault = f"the log's names fit more than one layout; use {option('layout')}"
    return ValueError(f"{fault}: {options}, or plain if each row is a step with its own flags")
