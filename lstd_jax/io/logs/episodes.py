"""From rows in a file to transitions in time order: where episodes end, and how."""

from typing import Any, NamedTuple

import numpy as np

from lstd_jax.core.episodes import last_rows, positions
from lstd_jax.io.logs.fields import Rows, require
from lstd_jax.io.logs.layouts import Layout
from lstd_jax.io.logs.names import END_FLAGS, Roles, kind, option
from lstd_jax.io.logs.table import Remarks, Table

Fields = dict[str, np.ndarray]
AT_A_LIMIT = "which looks like a time limit. That is right if nothing counts after it"
_MANY_CUTS, _SLIGHT = 10, 0.01
_AS_IS, _WITH_ACTION = slice(None), ("action", "ratio", "behaviour")


class Ends(NamedTuple):
    """Where episodes begin and end, as flags on the rows. A gap is `truncated` too.

    Nothing says whether `unexplained` ends are terminal. Only the following state shows `jumps`.
    """

    first: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    unexplained: np.ndarray
    jumps: np.ndarray

    def at(self, horizon: int) -> "Ends":
        """Where nothing counts after this many steps, the last needs no flag and no next state."""
        ends = self.last & (positions(self.first) >= horizon - 1)
        open_ = {name: getattr(self, name) & ~ends for name in ("truncated", "unexplained")}
        return self._replace(terminated=self.terminated | ends, **open_)

    @property
    def last(self) -> np.ndarray:
        """Where the following row, if any, does not hold the next state."""
        return np.append((self.terminated | self.truncated)[:-1], True)


def counts_steps(rows: Rows) -> bool:
    """Whether `step` behaves like a counter or a clock, in the file or once sorted."""
    step = rows.step[order := _sorted(rows.lane)]
    rises = (step[1:] > step[:-1]) | _changes(rows, order, rows.lane, rows.episode)[:-1]
    if np.count_nonzero(rises) >= 0.8 * len(rises):
        return True
    order = _AS_IS if rows.episode is None else _sorted(rows.lane, rows.episode, rows.step)
    strides = np.diff(rows.step[order])
    strides = strides[strides > 0]
    return len(strides) > 0 and np.isclose(strides, np.median(strides)).mean() > 0.9


def in_time_order(rows: Rows, remarks: Remarks) -> Rows:
    """The rows with each lane and each episode in one piece."""
    ids, order = (rows.lane, rows.episode), _sorted(rows.lane)
    if rows.episode is not None:
        by_episode, by_step = _sorted(*ids), _sorted(*ids, rows.step)
        runs, episodes = (_changes(rows, each, *ids).sum() + 1 for each in (order, by_episode))
        # Ids that recur belong to interleaved episodes, or to logs that were put end to end.
        if rows.step is not None and _changes(rows, by_step, *ids, rows.step)[:-1].all():
            order = by_step
        elif runs > episodes and rows.step is None and runs > len(rows) / 2:
            order = by_episode
        elif runs > episodes:
            fault = "Episode ids recur after other episodes, and each stretch was read as one"
            remarks.warnings.append(f"{fault}. If they interleave, use {option('lane')}.")
    remarks.notes += ["Rows were sorted by lane, episode and step."] * (order is not _AS_IS)
    return rows[order] if rows.next_state is None else _without_rounding(rows[order])


def _without_rounding(rows: Rows) -> Rows:
    """Closes breaks that are no larger than rounding to float32, since learners compare exactly."""
    at = np.flatnonzero(breaks(rows))
    apart = abs(rows.next_state[at] - rows.state[at + 1])
    if (small := (apart <= 2e-7 * abs(rows.state[at + 1])).all(1)).any():
        at = at[small & (apart <= 1e-6 * np.ptp(rows.state, axis=0)).all(1)]
        rows = rows.but(next_state=rows.next_state.copy())
        rows.next_state[at] = rows.state[at + 1]
    return rows


def lane_ends(rows: Rows) -> np.ndarray:
    """The last row of each lane."""
    return np.append(_changes(rows, _AS_IS, rows.lane)[:-1], True)


def breaks(rows: Rows) -> np.ndarray:
    """Where a row's next state is not the following row's state, or that row is padding."""
    if rows.next_state is not None:
        return np.append((rows.next_state[:-1] != rows.state[1:]).any(1), False)
    gap = np.zeros(len(rows), bool) if rows.gap is None else rows.gap
    if rows.weight is None:
        return gap
    first = np.roll(_changes(rows, _AS_IS, rows.lane, rows.episode), 1)
    return gap | last_rows(first, rows.weight != 0) & (np.append(rows.weight[1:], 1) == 0)


def find_ends(rows: Rows, layout: Layout, ends: Any, time_limit: Any, remarks: Remarks) -> Ends:
    """What the flags, ids, counters and next states say, and then the user's two options."""
    never, stops = np.zeros(len(rows), bool), lane_ends(rows)
    timeout, done, last = (vars(rows).get(role, never) for role in ("truncated", "done", "last"))
    terminal, final = vars(rows).get("terminated", done & ~timeout), np.append(never[1:], True)
    marked, skips, repeats = _marks(rows)
    marked, broken = marked & ~stops | last, breaks(rows) & ~stops
    is_marked, inner = marked.any() or rows.last is not None, ~marked & ~stops
    is_outcome = rows.episode is not None and (terminal & inner).any() and not terminal.all()
    if is_outcome and (terminal == np.roll(terminal, -1))[inner].all():
        remarks.notes.append("The terminal flag is on all of an episode's rows. The last counts.")
        terminal, done = terminal & ~inner, done & ~inner
    # Where something else shows the episodes, a break within one is a gap and no end.
    ended = terminal | timeout | done | (marked if is_marked else broken)
    if time_limit and not is_marked and rows.next_state is None:
        taken = positions(np.roll(ended | stops, 1)) + 1
        ended |= (timeout := timeout | (taken % (time_limit + layout.final_row) == 0))
    if (gaps := (broken | skips) & ~ended & ~stops).any():
        remarks.notes.append(f"Within episodes, {gaps.sum():,} rows do not lead to the next.")
    if (skips := skips & gaps).any():
        fault = f"{skips.sum():,} rows were dropped, since the step skips after them"
        remarks.warnings.append(f"{fault}. If no row is missing, use --step '' (step=False).")
    if (repeats := repeats & ~ended & ~stops).any():
        fault = f"{repeats.sum():,} rows have the same step as the row before"
        remarks.warnings.append(f"{fault}. If they are other agents', use {option('lane')}.")
    if is_marked and (early := terminal & inner).any():
        fault = f"{early.sum():,} terminal rows are not the last by the log's ids or counters"
        remedy = f"If flags are a row late, use {option('layout', 'cleanrl')}; for padding, --valid"
        remarks.warnings.append(f"{fault}. {remedy}.")

    first, steps = np.roll(ended | stops, 1), _lengths(ended | stops) - layout.final_row
    unexplained, longest = never, steps.max()
    if rows.terminated is None and rows.done is None:
        # A lane's last row ends an episode too, unless a flag for ends says that it does not.
        ended |= stops & (rows.last is None) & (~final | (ends is not None))
        unexplained, terminal = (ended & ~timeout & (ends == x) for x in (None, "terminated"))
        remarks.notes += [f"Ends that no flag explains were read as {ends}."] * bool(ends)
    elif ends and (ended & ~timeout & (terminal != (ends == "terminated"))).any():
        fault = f"The log's own flags say how episodes end, so they were not all read as {ends}"
        remarks.warnings.append(f"{fault}. To overrule a flag, name it with {option('last')}.")
    if time_limit:
        if longest + layout.final_row > time_limit + 1:  # One more may hold the final state.
            raise ValueError(f"the time limit is {time_limit} steps, but an episode has {longest}")
        terminal = terminal & (steps < time_limit)
        remarks.notes.append(f"Episodes that reach {time_limit:,} steps were read as truncated.")
    alike, count = (np.count_nonzero(x) for x in (terminal & (steps == longest), terminal))
    if alike > max(1, count / 2) and longest > 1:
        fault = f"{alike:,} of the {count:,} terminal episodes share the greatest length"
        remedy = f"Only if rewards would have gone on, use {option('time_limit', str(longest))}"
        remarks.warnings.append(f"{fault}, {AT_A_LIMIT}. {remedy}.")
    jumps = broken & ~(timeout | done | marked) & (steps != time_limit if time_limit else True)
    return Ends(first, terminal, (ended | gaps | stops & ~final) & ~terminal, unexplained, jumps)


def with_flags_on_time(rows: Rows) -> Rows:
    """Flags that stood on the first row of the following episode, a row earlier."""
    late = {role: flag for role, flag in vars(rows).items() if role in END_FLAGS}
    if not late:
        raise ValueError(f"this layout needs a column of end flags; name it with {option('done')}")
    return rows.but(**{r: np.roll(x, -1) & ~lane_ends(rows) for r, x in late.items()})


def with_all_numbers(table: Table, roles: Roles, rows: Rows, ends: Ends, layout: Layout) -> Rows:
    """The rows with each action beside its state, if no number is missing that a step needs."""
    steps = ~ends.last if layout.final_row else np.ones(len(rows), bool)
    arrivals, late, remarks = np.roll(steps, 1), False, table.remarks
    if layout.late_reward and rows.action is not None:
        # Some who log the reward on arrival do the same with the action, and so begin without one.
        blank = lacks_action(rows)
        late = blank[ends.first].all() and 5 * blank[arrivals].sum() < steps.sum()
        is_rare = (rows.action == 0).mean() ** ends.first.sum() < 1e-3
        if not (late or rows.action[ends.first].any()) and is_rare:
            remarks.warnings.append("Every first action is 0. If that is none, move them up a row.")
    needs = dict.fromkeys(_WITH_ACTION, arrivals if late else steps)
    needs |= {"reward": arrivals if layout.late_reward else steps, "continues": arrivals}
    needs |= {role: steps for role in roles if kind(role) == "target"}
    for role, needed in (needs | {"next_state": ~ends.terminated}).items():
        require(table, roles, rows, role, needed)
    moved = {role: x for role, x in vars(rows).items() if late and role in _WITH_ACTION}
    remarks.notes += ["No first row has an action, so actions were moved up a row."] * bool(late)
    return rows.but(**{role: np.roll(x, -1, axis=0) for role, x in moved.items()})


def lacks_action(rows: Rows) -> Any:
    """Where the action is missing, or is zero and not a numbered one."""
    action = np.ones((len(rows), 1)) if rows.action is None else rows.action
    numbered = action.shape[1] == 1 and not np.nan_to_num(action % 1).any()
    return np.isnan(action).any(1) | (~action.any(1) & (not numbered))


def transitions(rows: Rows, ends: Ends, layout: Layout, remarks: Remarks) -> Fields:
    """The final arrays. A row without a next state takes it from the following row."""
    if rows.next_state is not None:
        return vars(rows) | {x: y for x, y in ends._asdict().items() if x != "unexplained"}
    dropped, terminated = ends.last, np.append(ends.terminated[1:], False)
    if not layout.final_row:
        dropped = ends.last & ~ends.terminated | _ended_at_limit(rows, ends, remarks)
        terminated = ends.terminated
        if rows.weight is not None:  # Without next states, a reset would seem a masked first step.
            dropped |= ends.first & ~np.roll(lane_ends(rows), 1) & (rows.weight == 0)
    if not len(kept := np.flatnonzero(~dropped)):
        raise ValueError(f"no row has a next state or a successor; is {option('episode')} right?")
    if rows.episode is not None and (lone := (dropped & ends.first)[:-1] & ends.first[1:]).any():
        fault = f"{lone.sum():,} episodes were left out, since they have one row and no next state"
        row = rows.row[lone.argmax()]
        remarks.warnings.append(f"{fault}. Is the id right in row {row} (counting from 0)?")
    if count := len(rows) - len(kept):
        remarks.notes.append(f"Rows dropped for lack of a successor: {count:,}.")
    truncated, later = np.append(dropped[1:], False) & ~terminated, kept + 1
    flagged = rows.but(terminated=terminated, truncated=truncated, step=None, episode=None)
    found = flagged[kept if dropped[:-1].any() else slice(len(kept))]
    later[-1] %= len(rows)
    found.next_state = Rows(state=rows.state)[later].state
    found.next_state[np.flatnonzero(found.terminated & (not layout.final_row))] = np.nan
    found.reward = rows.reward[later] if layout.late_reward else found.reward
    first = np.zeros(len(kept) + 1, bool)  # An episode whose first row is dropped still begins.
    first[np.searchsorted(kept, np.flatnonzero(ends.first))] = True
    return vars(found) | {"first": first[:-1]}


def _marks(rows: Rows) -> tuple[np.ndarray, Any, Any]:
    """Where ids, starts or the counter show an end, where the counter skips, and where it stays."""
    marked = _changes(rows, _AS_IS, rows.episode)
    marked |= False if rows.start is None else np.append(rows.start[1:], False)
    if rows.step is None:
        return marked, False, False
    stride, is_bare = np.diff(rows.step, append=np.nan), rows.next_state is None
    # A coarse clock may stand still, but a counter at its start does so only between episodes.
    marked |= (stride < 0) | (stride == 0) & (rows.episode is None and rows.step == rows.step.min())
    counts = is_bare and np.count_nonzero(stride == 1) > np.count_nonzero(stride > 1)
    return marked, (stride > 1) & counts, (stride == 0) & is_bare


def _ended_at_limit(rows: Rows, ends: Ends, remarks: Remarks) -> np.ndarray:
    """The terminal rows at a length at which many are cut. Kept alone, they would be too many."""
    found = np.zeros(len(rows), bool)
    for ended in (ends.last, lane_ends(rows)):
        if np.count_nonzero(cut := ended & ~ends.terminated) >= _MANY_CUTS:
            at_limit = (length := _lengths(ended)) == length.max()
            found |= at_limit & ends.terminated & (np.count_nonzero(at_limit & cut) >= _MANY_CUTS)
    share = (count := np.count_nonzero(found)) / (np.count_nonzero(ends.terminated) or 1)
    if share > _SLIGHT:
        fault = f"{count:,} terminal rows were dropped, since others are cut at that step"
        (remarks.warnings if share > 0.5 else remarks.notes).append(f"{fault} with no next state.")
    return found & (share > _SLIGHT)


def _lengths(ended: np.ndarray) -> np.ndarray:
    """Each episode's length in its last row, and 0 in the others."""
    lengths, at = np.zeros(len(ended), np.int32), np.flatnonzero(ended)
    lengths[at] = np.diff(at, prepend=-1)
    return lengths


def _sorted(*keys: np.ndarray | None) -> Any:
    """The order by those of the keys that the log has, and then as in the file."""
    present, rises = [key for key in keys[::-1] if key is not None], np.True_
    for key in present:
        rises = (key[1:] > key[:-1]) | (key[1:] == key[:-1]) & rises
    return _AS_IS if rises.all() else np.lexsort(present)


def _changes(rows: Rows, order: Any, *keys: np.ndarray | None) -> np.ndarray:
    """The rows after which any of the keys changes."""
    changes = np.zeros(len(rows), bool)
    for key in [key[order] for key in keys if key is not None]:
        changes[:-1] |= key[1:] != key[:-1]
    return changes
