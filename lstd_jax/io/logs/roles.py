"""From a table as it was saved to its real steps, with its columns by role."""

from typing import Any

import numpy as np

from lstd_jax.io.logs import layouts, names, nesting, padding
from lstd_jax.io.logs.cells import contents
from lstd_jax.io.logs.layouts import LAYOUTS, Layout
from lstd_jax.io.logs.names import Roles, option
from lstd_jax.io.logs.table import Column, Table, listed, shown

_MAY_BE_NAMESAKES = ("action", "step", "start", "last", "lane", "person", "episode")


def choose(table: Table, given: dict[str, Any], options: Any) -> tuple[Table, Roles, Layout]:
    """The table with a row for each step, its columns by role, and its layout."""
    named = LAYOUTS.get(options.layout)
    if named and (named.final_row or named.late_flags):
        given["next_state"] = False  # The following row has it.
    table = nesting.stacked(table, names.assign(table.columns, given)[0]["reward"][0])
    roles, is_named = names.assign(table.columns, given)[0], "valid" in given
    layout = named or layouts.proved_by_names(table, roles)
    given |= {} if is_named else padding.marker(table, roles["reward"][0])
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
        table, roles = padding.real_rows(table, roles, is_named)

    for role in [role for role in _MAY_BE_NAMESAKES if role in roles and role not in given]:
        if not _suits(role, column := roles[role][0]):
            remark = f"Not used: {listed(roles.pop(role))}, which has gaps or unsuitable cells."
            is_lost = role == "action" and contents(column) == "text"
            (table.remarks.warnings if is_lost else table.remarks.notes).append(remark)
    for column in roles.pop("person", []):
        # A person's agent is an adviser, and no environment.
        if "lane" not in given and names.key(roles.get("lane", [column])[0].name) == "agent":
            del roles["lane"]
        roles |= {role: [column] for role in {"lane", "episode"} - roles.keys() - given.keys()}
    roles |= {"state": _numeric_state(table, roles)} if guessed else {}
    if options.ends == "every_row":
        roles = {role: each for role, each in roles.items() if role not in names.MARKS}
        roles["terminated"] = [Column.of("(every row)", np.ones(roles["reward"][0].shape[0], bool))]
    elif given.get("valid") is not False:
        padding.refuse_open_mask(table, roles)
    return table, roles, layout


def _suits(role: str, column: Column) -> bool:
    """Whether a column with a role's usual name has the contents to go with it."""
    if (kind := contents(column)) == "none" or role in ("step", "start", "last"):
        return kind == "numbers"
    if role == "action" and kind == "numbers":
        return True
    (codes, cells), rows = column.distinct, column.shape[0]
    if role == "action":  # Not free text, or with gaps.
        return kind != "other" and codes.min() >= 0 and len(cells) <= max(50, rows / 2)
    is_vague = role == "person" or names.key(column.name) == "id"
    return not is_vague or (len(cells) < rows and codes.min() >= 0)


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
