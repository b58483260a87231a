"""From rows in a file to transitions in time order: where episodes end, and how."""

from dataclasses import dataclass, replace

import numpy as np

from lstd_jax.core.episodes import positions
from lstd_jax.io.logs.fields import Rows
from lstd_jax.io.logs.layouts import Layout
from lstd_jax.io.logs.names import END_FLAGS
from lstd_jax.io.logs.table import Remarks

Fields = dict[str, np.ndarray]

_MANY_CUTS, _SLIGHT = 10, 0.01


@dataclass(frozen=True)
class Ends:
    """Where episodes begin and end, as flags on the rows.

    Attributes:
        truncated: Also where rows are missing, though the episode goes on.
        unexplained: Ends of which nothing says whether they are terminal.
        jumps: Where nothing but the state of the following row shows an end or a gap.
    """

    first: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    unexplained: np.ndarray
    jumps: np.ndarray

    @property
    def last(self) -> np.ndarray:
        """Where the following row, if any, does not hold the next state."""
        return np.append((self.terminated | self.truncated)[:-1], True)


def counts_steps(rows: Rows, step: np.ndarray) -> bool:
    """Whether `step` behaves like a counter or a clock, in the file or once sorted."""
    rises = np.diff(step[_sorted(rows, rows.lane)]) > 0
    if rises.sum() >= 0.8 * len(rises):
        return True
    if rows.episode is not None:
        step = step[_sorted(rows, rows.lane, rows.episode, step)]
    strides = np.diff(step)
    strides = strides[strides > 0]
    return len(strides) > 0 and np.isclose(strides, np.median(strides)).mean() > 0.9


def in_time_order(rows: Rows, remarks: Remarks) -> Rows:
    """The rows with each lane and each episode in one piece."""
    order = _sorted(rows, rows.lane)
    if rows.episode is not None:
        ids = rows.lane, rows.episode
        by_episode = _sorted(rows, *ids)
        runs, episodes = (_changes(each, *ids).sum() + 1 for each in (order, by_episode))
        if rows.step is not None:
            by_step = _sorted(rows, *ids, rows.step)
            if _changes(by_step, *ids, rows.step)[:-1].all():
                by_episode, runs = by_step, episodes
        # Ids that recur belong to interleaved episodes, or to logs that were put end to end.
        if runs == episodes or (rows.step is None and runs > len(rows) / 2):
            order = by_episode
        else:
            remarks.warnings.append(
                "Episode ids recur after other episodes, and each stretch was read as an episode "
                "of its own. If they interleave, name the column that tells them apart with "
                "--lane (lane= in Python)."
            )
    if (order != rows.row).any():
        remarks.notes.append("Rows were put in time order by their lane, episode and step.")
        rows = rows[order]
    return rows


def without_rounding(rows: Rows) -> Rows:
    """Closes breaks that are no larger than rounding to float32, since learners compare exactly."""
    if rows.next_state is None:
        return rows
    small = breaks(rows)[:-1]
    for here, there in zip(rows.state.T, rows.next_state.T, strict=True):
        tolerance = np.minimum(2e-7 * np.abs(here[1:]), 1e-6 * np.ptp(here))
        small &= np.abs(there[:-1] - here[1:]) <= tolerance
    if not small.any():
        return rows
    following = np.roll(rows.state, -1, axis=0)
    np.copyto(following, rows.next_state, where=~_before(small)[:, None])
    return replace(rows, next_state=following)


def with_flags_on_time(rows: Rows) -> Rows:
    """Flags that stood on the first row of the following episode, a row earlier."""
    late = {role: flag for role, flag in rows.arrays().items() if role in END_FLAGS}
    if not late:
        raise ValueError("this layout needs a column of end flags; name it with --done (done=)")
    return replace(rows, **{r: _before(flag[1:]) & ~lane_ends(rows) for r, flag in late.items()})


def lane_ends(rows: Rows) -> np.ndarray:
    """The last row of each lane."""
    return np.append(_changes(np.arange(len(rows)), rows.lane)[:-1], True)


def breaks(rows: Rows) -> np.ndarray:
    """Where a row's next state is not the following row's state."""
    if rows.next_state is None:
        return np.zeros(len(rows), bool)
    return _before((rows.next_state[:-1] != rows.state[1:]).any(1))


def find_ends(
    rows: Rows, layout: Layout, ends: str | None, time_limit: int | None, remarks: Remarks
) -> Ends:
    """What the flags, ids, counters and next states say, and then the user's two options."""
    never: np.ndarray = np.zeros(len(rows), bool)
    final = np.arange(len(rows)) == len(rows) - 1
    timeout, done, last = (
        never if x is None else x for x in (rows.truncated, rows.done, rows.last)
    )
    terminal = done & ~timeout if rows.terminated is None else rows.terminated

    stops = lane_ends(rows)
    marked = _marked_ends(rows) & ~stops | last
    is_marked = marked.any() or rows.last is not None
    broken = breaks(rows) & ~stops
    # Where something else shows the episodes, a break within one is a gap and no end.
    ended = terminal | timeout | done | (marked if is_marked else broken)
    if time_limit is not None and not is_marked and rows.next_state is None:
        timeout = timeout | (_steps_taken(ended | stops) % (time_limit + layout.final_row) == 0)
        ended |= timeout
    gaps = (broken | _skipped_steps(rows)) & ~ended & ~stops
    if is_marked and (early := terminal & ~marked & ~stops).any():
        remarks.warnings.append(
            f"By the log's ids, counters or starts, {early.sum():,} terminal rows are not the last "
            "of their episodes. Each was read as an end. Are episodes padded, or does the counter "
            "run backwards? If flags are a row late, use --layout cleanrl (layout= in Python)."
        )

    position, unexplained = _steps_taken(ended | stops), never
    steps = position - layout.final_row
    if rows.terminated is None and rows.done is None:
        # A lane's last row ends an episode too, unless a flag for ends says that it does not.
        ended |= stops & (rows.last is None) & (~final | (ends is not None))
        if ends is None:
            unexplained = ended & ~timeout
        else:
            terminal = ended & ~timeout & (ends == "terminated")
            remarks.notes.append(f"Ends that no flag explains were read as {ends}.")
    elif ends is not None and (ended & ~timeout & (terminal != (ends == "terminated"))).any():
        remarks.warnings.append(
            f"The log's own flags say how episodes end, so they were not all read as {ends}. To "
            "overrule a flag, name its column with --last (last= in Python)."
        )
    if time_limit is not None:
        # One row more is an episode's final state, logged as a row of its own.
        if position.max() > time_limit + 1:
            raise ValueError(
                f"the time limit is {time_limit:,} steps, but an episode has {steps.max():,}"
            )
        terminal = terminal & (steps < time_limit)
        remarks.notes.append(f"Episodes that reach {time_limit:,} steps were read as truncated.")

    _warn_of_time_limit(steps[terminal], steps.max(), remarks)
    if rows.step is not None and rows.next_state is None:
        _warn_of_repeated_steps(rows.step, ended | stops, remarks)
    if gaps.any():
        remarks.notes.append(
            f"There are {gaps.sum():,} gaps within episodes, where a row does not lead to the next."
        )
    truncated = (ended | gaps | stops & ~final) & ~terminal
    jumps = broken & ~(timeout | done | marked) & (steps != time_limit)
    return Ends(position == 1, terminal, truncated, unexplained, jumps)


def transitions(rows: Rows, ends: Ends, layout: Layout, remarks: Remarks) -> Fields:
    """The final arrays. A row without a next state takes it from the following row."""
    if rows.next_state is not None:
        marked = replace(rows, terminated=ends.terminated, truncated=ends.truncated)
        return marked.arrays() | {"first": ends.first, "jumps": ends.jumps}
    next_state = np.roll(rows.state, -1, axis=0)
    if layout.final_row:
        dropped, terminated = ends.last, _before(ends.terminated[1:])
        which = "Rows that hold only a final state"
    else:
        dropped, terminated = ends.last & ~ends.terminated, ends.terminated
        next_state[terminated] = np.nan
        which = "Truncated rows with no successor"
        if (alike := _ended_at_limit(rows, ends)).any():
            dropped = dropped | alike
            remarks.notes.append(
                f"{alike.sum():,} terminal rows at the step where other episodes are cut off were "
                "read as truncated. Keeping only them would make episodes seem to end too often."
            )
    if dropped.all():
        raise ValueError("no row of the log has a next state or a successor in its episode")
    remarks.notes.append(
        f"Next states were taken from the following rows. {which} were dropped: {dropped.sum():,}."
    )
    truncated = _before(dropped[1:]) & ~terminated
    reward = np.roll(rows.reward, -1) if layout.late_reward else rows.reward
    rows = replace(
        rows, next_state=next_state, reward=reward, terminated=terminated, truncated=truncated
    )
    # An episode whose first row is dropped still begins somewhere.
    first = np.diff(np.cumsum(ends.first)[~dropped], prepend=0) > 0
    return rows[~dropped].arrays() | {"first": first}


def _ended_at_limit(rows: Rows, ends: Ends) -> np.ndarray:
    """The terminal rows at a length at which many episodes or lanes are cut, if they matter."""
    found = np.zeros(len(rows), bool)
    for position in map(_steps_taken, (ends.last, lane_ends(rows))):
        at_limit = position == position.max()
        if (at_limit & ~ends.terminated).sum() >= _MANY_CUTS:
            found |= at_limit & ends.terminated
    return found & (found.sum() > _SLIGHT * ends.terminated.sum())


def _warn_of_repeated_steps(step: np.ndarray, ended: np.ndarray, remarks: Remarks) -> None:
    if repeats := (_before(np.diff(step) == 0) & ~ended).sum():
        remarks.warnings.append(
            f"{repeats:,} rows have the same step as the row before, and were read as following "
            "it. If they are other agents' or environments', name the column that tells them "
            "apart with --lane (lane= in Python)."
        )


def _warn_of_time_limit(lengths: np.ndarray, longest: int, remarks: Remarks) -> None:
    at_longest = (lengths == longest).sum()
    if at_longest > max(1, len(lengths) / 2) and longest > 1:
        remarks.warnings.append(
            f"{at_longest:,} of the {len(lengths):,} terminal episodes share the greatest "
            f"length, {longest:,} steps, which looks like a time limit. If it is one, say "
            f"--time-limit {longest} (time_limit= in Python)."
        )


def _steps_taken(ended: np.ndarray) -> np.ndarray:
    """How many steps each row's episode has had, with this one."""
    return positions(np.append(True, ended[:-1])) + 1


def _before(changes: np.ndarray) -> np.ndarray:
    """What holds between neighbouring rows, as a flag on the earlier one."""
    return np.append(changes, False)


def _sorted(rows: Rows, *keys: np.ndarray | None) -> np.ndarray:
    """The order by those of the keys that the log has, and then as in the file."""
    return np.lexsort([rows.row, *(key for key in keys[::-1] if key is not None)])


def _changes(order: np.ndarray, *keys: np.ndarray | None) -> np.ndarray:
    """The rows after which any of the keys changes."""
    changes = np.zeros(len(order), bool)
    for key in keys:
        if key is not None:
            changes[:-1] |= np.diff(key[order]) != 0
    return changes


def _marked_ends(rows: Rows) -> np.ndarray:
    ends = _changes(np.arange(len(rows)), rows.episode)
    if rows.step is not None:
        stride = np.diff(rows.step)
        # A coarse clock may stand still, but a counter at its start does so only between episodes.
        ends |= _before((stride < 0) | (stride == 0) & (rows.step[1:] == rows.step.min()))
    return ends if rows.start is None else ends | _before(rows.start[1:])


def _skipped_steps(rows: Rows) -> np.ndarray:
    """Where a counter that mostly rises by 1 shows that rows are missing."""
    if rows.step is None or rows.next_state is not None:
        return np.zeros(len(rows), bool)
    stride = np.diff(rows.step)
    return _before((stride > 1) & ((stride == 1).sum() > (stride > 1).sum()))
