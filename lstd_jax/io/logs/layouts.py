"""What each library means by a row, and which names and structure show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lstd_jax.io.logs import fields, names
from lstd_jax.io.logs.names import Roles
from lstd_jax.io.logs.table import Column, Table


@dataclass(frozen=True)
class Layout:
    """How a log differs from a plain one, whose every row is a step from that row's state.

    Attributes:
        proof: Sets of columns, of which any one shows that a log has this layout.
        hint: Sets of columns that plain logs have too, so that the rows must show it as well.
        axes: The order of two leading axes. "batches" are stretches of steps, and no episodes.
        final_row: Whether an episode's last row holds only its final state, and its flags.
        late_flags: Whether an episode's flags are on the first row of the next.
        late_reward: Whether a step's reward is in the row of the state that it led to.
        columns: The roles of columns whose names mean something only in this layout.
    """

    name: str
    proof: tuple[str, ...] = ()
    hint: tuple[str, ...] = ()
    axes: str | None = None
    final_row: bool = False
    late_flags: bool = False
    late_reward: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)


_STEP_TYPE, _MASK = {"steptype": "step_type"}, {"mask": "valid", "collectormask": "valid"}
PLAIN = Layout("")  # unless the rows show another
CLEANRL = Layout("cleanrl", hint=("logprobs dones",), axes="time,envs", late_flags=True)
# Dreamer, whose layout is dm_env's, has these names too.
_RLDS = ("is_first is_last", "is_last is_terminal")
RLDS = Layout("rlds", hint=_RLDS, final_row=True, columns=_STEP_TYPE)
_DM = _STEP_TYPE | {"discount": "continues"}
DM_ENV = Layout("dm_env", ("step_type discount",), final_row=True, late_reward=True, columns=_DM)
IMITATION = Layout("imitation", ("obs rews terminal indices",), axes="envs,time")
SB3 = Layout("sb3", ("episode_starts advantages", "dones pos full"), axes="time,envs")
_OTHERS = [
    Layout("rllib", ("new_obs eps_id", "new_obs terminateds"), axes="batches"),
    Layout("d3rlpy", ("episode_terminals",)),
    Layout("torchrl", ("next_reward next_done",), axes="envs,time", columns=_MASK),
    Layout("flashbax", ("current_index is_full",), axes="envs,time"),
]
LAYOUTS = {x.name: x for x in (CLEANRL, RLDS, DM_ENV, IMITATION, SB3, *_OTHERS, Layout("plain"))}


def has_any(columns: Sequence[Column], sets: Sequence[str]) -> bool:
    """Whether a log has all the columns of one of the sets."""
    keys = {names.key(column.name) for column in columns}
    return any(keys.issuperset(map(names.key, each.split())) for each in sets)


def proved_by_names(table: Table, roles: Roles) -> Layout:
    """The layout that the columns' names leave no doubt of."""
    rows = roles["reward"][0].shape[:1]
    columns = [c for c in table.columns if c.name != "indices" or c.shape[:1] != rows]
    # TF-Agents has dm_env's names beside `next_step_type`, but its rows are whole steps.
    whole_steps = "next_state" in roles or has_any(columns, ["next_step_type"])
    try:
        for column in [c for c in columns if names.key(c.name) == "steptype"]:
            fields.step_types(table, column)
    except ValueError:  # Beside flags, such a column may be about something else.
        whole_steps |= bool(roles.keys() & names.END_FLAGS)
    possible = [each for each in LAYOUTS.values() if not (each.final_row and whole_steps)]
    return next((each for each in possible if has_any(columns, each.proof)), PLAIN)


def assign(columns: Sequence[Column], given: dict[str, Any], layout: Layout) -> tuple[Roles, bool]:
    """`names.assign`, with the layout's own columns for the roles that have no other."""
    if layout.late_flags:  # CleanRL has one for the end of a rollout only.
        columns = [column for column in columns if names.key(column.name) != "nextdone"]
    roles, guessed = names.assign(columns, given)
    for column in columns:
        role = layout.columns.get(names.key(column.name))
        if role and role not in given and not (role == "continues" and "terminated" in roles):
            roles.setdefault(role, [column])
    return roles, guessed
