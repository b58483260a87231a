"""From a table as it was saved to its real steps, with its columns by role."""

from typing import Any

import numpy as np

from lstd_jax.io.logs import layouts, names, nesting, padding
from lstd_jax.io.logs.cells import contents
from lstd_jax.io.logs.layouts import LAYOUTS, Layout
from lstd_jax.io.logs.names import Roles, option
from lstd_jax.io.logs.table import Column, Table, listed, shown


def choose(table: Table, given: dict[str, Any], options: Any) -> tuple[Table, Roles, Layout]:
    """The table with a row for each step, its columns by role, and its layout."""
    named = LAYOUTS.get(options.layout)
    if named and (named.final_row or named.late_flags):
        given["next_state"] = False  # The following row has it.
    roles, _ = names.assign(table.columns, given)
    layout = named or layouts.proved_by_names(table, roles)
    given |= {} if "valid" in given else padding.marker(table, roles["reward"][0])
    names.check_sizes(roles := layouts.assign(table.columns, given, layout)[0])
    order = options.axes or ("envs,time" if options.ends == "every_row" else None)
    table = nesting.one_step_a_row(table, roles, layout, order)
    roles, guessed = layouts.assign(table.columns, given, layout)
    names.check_sizes(roles := roles | ({"lane": [table.lane]} if table.lane else {}))
    if not all(rows := roles["reward"][0].shape[:1] or (0,)):
        raise ValueError("the log has no rows")
    for role, c in [(x, c) for x in roles if x != "valid" for c in roles[x] if c.shape[:1] != rows]:
        fault = f"{shown(c.name)} has shape {c.shape}, but the rewards have shape {rows}"
        raise ValueError(f"{fault}; if it means something else, say {role}=False in Python")
    if given.get("valid") is not False:
        table, roles = padding.real_rows(table, roles)

    # Some columns have a usual name, or none, but not the contents to go with it.
    for role in sorted({"action", "step", "lane", "person", "episode"} & roles.keys() - set(given)):
        column, unfit = roles[role][0], ["nothing", "text" if role == "step" else ""]
        must_recur = role == "person" or names.key(column.name) == "id"
        if (must_recur and len(column.distinct[1]) == column.shape[0]) or contents(column) in unfit:
            table.remarks.notes.append(f"Column {listed(roles.pop(role))} holds no {role}.")
        elif role == "action" and contents(column) == "text" and _is_loose(column):
            fault = f"Column {listed(roles.pop(role))} has empty cells or free text"
            table.remarks.warnings.append(f"{fault}. It is read only with {option(role)}.")
    for column in roles.pop("person", []):
        roles |= {role: [column] for role in {"lane", "episode"} - roles.keys() - given.keys()}
    roles |= {"state": _numeric_state(table, roles)} if guessed else {}
    if options.ends == "every_row":
        roles = {role: each for role, each in roles.items() if role not in names.MARKS}
        roles["terminated"] = [Column.of("every row", np.ones(roles["reward"][0].shape[0], bool))]
    elif given.get("valid") is not False:
        padding.refuse_open_mask(table, roles)
    return table, roles, layout


def _is_loose(column: Column) -> bool:
    return column.distinct[0].min() < 0 or len(column.distinct[1]) > max(50, column.shape[0] / 2)


def _numeric_state(table: Table, roles: Roles) -> list[Column]:
    """Of the columns that have no other role, those with numbers, but not one that counts rows."""
    state = [column for column in roles["state"] if contents(column) == "numbers"] or roles["state"]
    text = [column for column in roles["state"] if column not in state]
    if state[1:] and "next_state" not in roles and state[0] is table.columns[0]:
        head = state[0].load()[:10_000]
        is_counter = head.dtype.kind in "iuf" and head.ndim == 1 and (np.diff(head) == 1).all()
        state = state[1:] if is_counter and len(head) > 2 else state
    fault = f"No column is named as the state, so it was taken to be {listed(state)}"
    remedy = f"If that is wrong{f', or to add {listed(text)}' * bool(text)}, use {option('state')}."
    table.remarks.warnings.append(f"{fault}. {remedy}")
    return state
