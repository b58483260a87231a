"""Reading a log of transitions, in whatever shape its owner saved it."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lstd_jax.core.arguments import choice, count
from lstd_jax.core.transitions import Transitions
from lstd_jax.io.logs import (
    cells,
    checks,
    episodes,
    fields,
    layouts,
    names,
    nesting,
    probabilities,
    signs,
    sources,
)
from lstd_jax.io.logs.episodes import Ends, Fields
from lstd_jax.io.logs.fields import Rows
from lstd_jax.io.logs.layouts import LAYOUTS, PLAIN, Layout
from lstd_jax.io.logs.names import Roles
from lstd_jax.io.logs.table import Remarks, Table, listed

__all__ = ["read_transitions"]

_STORED = ("state", "reward", "next_state", "terminated", "truncated", "action", "weight", "ratio")
_WITH_ACTION = ("action", "ratio", "behaviour")


@dataclass(frozen=True)
class Log:
    """Transitions in NumPy, with an account of where they came from.

    Attributes:
        fields: Those of `Transitions`; `row`, each one's position among the log's rows; `first`,
            whether it begins an episode; and, if next states were logged, the `jumps` of `Ends`.
        dimensions: A name for each dimension of the state.
        columns: The names of the columns in each role, and under "not used" the others.
    """

    format: str
    fields: Fields
    dimensions: list[str]
    columns: dict[str, list[str]]
    remarks: Remarks

    def transitions(self) -> Transitions:
        """Without the ends that only the order of the rows shows, which stay free to change."""
        stored = {name: self.fields[name] for name in _STORED if name in self.fields}
        stored["truncated"] = stored["truncated"] & ~self.fields.get("jumps", np.False_)
        return Transitions(**stored)


def read_transitions(
    source: Any,
    layout: str | None = None,
    *,
    ends: str | None = None,
    time_limit: int | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Transitions:
    """Read transitions from a log, recognising its columns by their usual names.

    If the log has no next states, each is taken from the following row of its episode. A terminal
    row then has a next state of NaN. A truncated row is dropped, because its next state is unknown,
    and the row before it becomes truncated.

    Args:
        source: A DataFrame, a dict of arrays, or the path of a CSV, TSV, Parquet, JSON, NPZ or HDF5
            file or of a Minari folder.
        layout: The library whose conventions the rows follow: `"cleanrl"`, `"rlds"`, `"dm_env"`,
            `"rllib"`, `"d3rlpy"` or `"imitation"`. `None` picks a layout if the log leaves no
            doubt, and otherwise reads each row as one step from that row's state.
        ends: How episodes end if no flag in the log says: `"terminated"` or `"truncated"`.
        time_limit: Episodes that reach this many steps are truncated, whatever the flags say. If
            only flags mark the episodes, a new episode also begins there.
        decimal: The decimal mark of a text file, `"."` or `","`, if its numbers are ambiguous.
        **columns: The name of the column that holds `state`, `next_state`, `action`, `reward`,
            `terminated`, `truncated`, `done`, `last`, `start`, `episode`, `step`, `lane`, `weight`
            or `ratio`. In place of `ratio`, you can give `target` and `behaviour`, as for
            `evaluate`. For a vector, give a list of names, or the prefix of numbered columns.
            `False` means that there is no such column.

    Returns:
        The transitions, in time order.

    Warns:
        UserWarning: If the numbers suggest that the log was misread. The message gives a remedy.

    Raises:
        ValueError: If the log is ambiguous, damaged or too large. The message gives the cause and a
            remedy.

    Example:
        >>> import lstd_jax as lj
        >>> log = {"obs": [0.0, 1.0, 2.0], "pay": [-1, -1, 10], "terminated": [False, False, True]}
        >>> data = lj.read_transitions(log, reward="pay")
        >>> print(data.next_state[:, 0], data.reward)
        [ 1.  2. nan] [-1. -1. 10.]
    """
    log = read_log(source, layout, ends=ends, time_limit=time_limit, decimal=decimal, **columns)
    if log.fields.keys() & {"target", "behaviour"} and "ratio" not in log.fields:
        raise ValueError("the ratio needs both target and behaviour, but only one was given")
    for warning in log.remarks.warnings:
        warnings.warn(warning, stacklevel=2)
    return log.transitions()


def read_log(
    source: Any,
    layout: str | None = None,
    *,
    ends: str | None = None,
    time_limit: int | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Log:
    """`read_transitions`, keeping the account of what was done."""
    ends = None if ends is None else choice("ends", ends, ["terminated", "truncated"])
    time_limit = None if time_limit is None else count("time_limit", time_limit)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}")
    given = {role: name for role, name in columns.items() if name is not None}
    for role in given:
        choice("a column's role", role, names.ROLES)
    chosen = PLAIN if layout is None else LAYOUTS[choice("layout", layout, LAYOUTS)]
    if chosen.shifts:
        given["next_state"] = False  # The following row has it.

    remarks = Remarks()
    with contextlib.ExitStack() as files:
        table = sources.read(source, given, decimal, files)
        table, roles, chosen = _columns(table, given, chosen, remarks)
        rows, dimensions = fields.read(table, roles, chosen)
        if "state" not in given and "next_state" not in roles and len(roles["state"]) > 1:
            fields.refuse_hidden_next_state(rows.state, dimensions)
        step = None if "step" in given else rows.step
        if step is not None and not episodes.counts_steps(rows, step):
            name, rows = listed(roles.pop("step")), replace(rows, step=None)
            remarks.warnings.append(f"Column {name} does not count steps and was not used.")
        used = {column for each in roles.values() for column in each}
        unused = [column for column in table.columns if column not in used and column.name]

        rows = episodes.without_rounding(episodes.in_time_order(rows, remarks))
        chosen = signs.proved_by_numbers(table.columns, rows) if chosen == PLAIN else chosen
        if chosen.name:
            remarks.notes.append(f"The rows were read in the {chosen.name} layout.")
        rows = episodes.with_flags_on_time(rows) if chosen.late_flags else rows
        found = episodes.find_ends(rows, chosen, ends, time_limit, remarks)
        rows = _with_all_numbers(table, roles, rows, found, chosen, remarks)
        doubts = checks.doubts(table, roles, unused, given, rows, found, chosen)

    if found.unexplained.any():
        refusal = (
            f"episodes end in this log ({found.unexplained.sum():,} times), but nothing says "
            "whether by termination or by a time limit; say which with --ends "
            "terminated|truncated (ends= in Python)."
        )
        raise ValueError(" ".join([refusal, *doubts]))
    remarks.warnings += doubts
    arrays = episodes.transitions(rows, found, chosen, remarks)
    if "action" in roles:
        arrays["action"] = fields.as_actions(arrays["action"], roles["action"])
    arrays = probabilities.with_ratios(arrays, roles, remarks)
    listing = {role: roles[role] for role in names.ROLES if role in roles} | {"not used": unused}
    titles = {role: [column.name for column in each] for role, each in listing.items()}
    return Log(table.format, arrays, dimensions, titles, remarks)


def _columns(
    table: Table, given: Mapping[str, Any], layout: Layout, remarks: Remarks
) -> tuple[Table, Roles, Layout]:
    """The table with a row for each step, its columns by role, and the layout that they show."""
    if layout is PLAIN:
        layout = layouts.proved_by_names(table, names.assign(table.columns, given)[0])
    roles, _ = layouts.assign(table.columns, given, layout)
    fields.check_sizes(roles)
    table = nesting.one_step_a_row(table, roles, layout, remarks)
    roles, guessed = layouts.assign(table.columns, given, layout)
    roles |= {"lane": [table.lane]} if table.lane else {}
    fields.check_sizes(roles)
    fields.check_lengths(roles)

    # Some columns have a usual name, or none, but not the contents to go with it.
    for role in ("action", "step"):
        if role in roles and role not in given and not cells.holds_numbers(table, roles[role][0]):
            remarks.notes.append(f"The {role} holds no numbers and was not used.")
            del roles[role]
    for column in [] if "episode" in given else roles.get("episode", []):
        if names.key(column.name) == "id" and not fields.repeats(table, column):
            del roles["episode"]
    if "lane" in roles and "lane" not in given and cells.is_empty(roles["lane"][0]):
        del roles["lane"]  # RLlib's `agent_id`, with one agent
    if guessed:
        state = roles["state"]
        state = [column for column in state if cells.holds_numbers(table, column)] or state
        may_be_index = len(state) > 1 and "next_state" not in roles and state[0] is table.columns[0]
        is_index = may_be_index and fields.is_counter(table, state[0])
        roles["state"] = state[1:] if is_index else state
        remarks.warnings.append(
            f"No column is named as the state, so it was taken to be {listed(roles['state'])}. "
            f"If that is wrong, use {names.option('state')}."
        )
    return table, roles, layout


def _with_all_numbers(
    table: Table, roles: Roles, rows: Rows, ends: Ends, layout: Layout, remarks: Remarks
) -> Rows:
    """The rows with each action beside its state, if no number is missing that a step needs."""
    steps = ~ends.last if layout.final_row else np.ones(len(rows), bool)
    arrivals = np.roll(steps, 1)
    # Some who log the reward on arrival do the same with the action, and so begin without one.
    blank = signs.blank_actions(rows, discrete=False)
    begin_blank = (
        blank[signs.edges(rows, ends)[0]].all() and 5 * blank[arrivals].sum() < steps.sum()
    )
    late = layout.late_reward and begin_blank
    fields.require(table, roles, rows, "reward", arrivals if layout.late_reward else steps)
    for role in _WITH_ACTION:
        fields.require(table, roles, rows, role, arrivals if late else steps)
    fields.require(table, roles, rows, "target", steps)
    fields.require(table, roles, rows, "next_state", ~ends.terminated)
    if "terminated" in roles and layout.code("terminated", roles["terminated"][0]) is not None:
        fields.require(table, roles, rows, "terminated", arrivals)
    if not late:
        return rows
    remarks.notes.append("No episode's first row has an action, so actions were moved up a row.")
    moved = {role: x for role, x in rows.arrays().items() if role in _WITH_ACTION}
    return replace(rows, **{role: np.roll(x, -1, axis=0) for role, x in moved.items()})
