"""From rows in a file to transitions in time order: where episodes end, and how."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

Fields = dict[str, np.ndarray]


@dataclass
class Remarks:
    """How a log was understood, and what about it may be wrong."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def counts_steps(fields: Fields) -> bool:
    """Whether the `step` column behaves like a counter or a clock, in the file or once sorted."""
    step = fields["step"]
    rises = np.diff(step[_grouped(fields, ["lane"], len(step))]) > 0
    if rises.sum() >= 0.8 * len(rises):
        return True
    order = np.lexsort([fields[role] for role in ("step", "episode", "lane") if role in fields])
    strides = np.diff(step[order] if "episode" in fields else step)
    strides = strides[strides > 0]
    return len(strides) > 0 and np.isclose(strides, np.median(strides)).mean() > 0.9


def in_time_order(fields: Fields, remarks: Remarks) -> Fields:
    """The rows with each lane and each episode in one piece."""
    rows = len(fields["reward"])
    order = _grouped(fields, ["lane"], rows)
    if "episode" in fields:
        ids = [role for role in ("lane", "episode") if role in fields]
        by_episode = _grouped(fields, ids, rows)
        runs, episodes = (_changes(fields, ids, each).sum() + 1 for each in (order, by_episode))
        if "step" in fields:
            by_step = np.lexsort([fields[role] for role in ("step", *ids[::-1])])
            if _changes(fields, [*ids, "step"], by_step).all():
                by_episode, runs = by_step, episodes
        # Ids that recur belong to interleaved episodes, or to logs that were put end to end.
        if runs == episodes or ("step" not in fields and runs > rows / 2):
            order = by_episode
        else:
            remarks.warnings.append(
                "Episode ids recur after other episodes, and each stretch was read as an episode "
                "of its own. If they interleave, name the column that tells them apart with "
                "--lane (lane= in Python)."
            )
    if (order == np.arange(rows)).all():
        return fields
    remarks.notes.append("Rows were put in time order by their lane, episode and step.")
    return {role: values[order] for role, values in fields.items()}


def mark_ends(fields: Fields, ends: str | None, time_limit: int | None, remarks: Remarks) -> None:
    """Set `terminated`, `truncated`, and `first` for the rows that begin an episode."""
    rows = len(fields["reward"])
    never, final = np.zeros(rows, bool), np.arange(rows) == rows - 1
    timeout = fields.get("truncated", never)
    terminal = fields.get("terminated", fields.get("done", never) & ~timeout)
    flagged = "terminated" in fields or "done" in fields

    stops = final | _before(_changes(fields, ["lane"], slice(None)))
    marked = _marked_ends(fields) & ~stops | fields.get("last", never)
    is_marked = marked.any() or "last" in fields
    jumps = _jumps(fields) & ~stops
    # Where something else shows the episodes, a jump within one is a gap and no end.
    ended = terminal | timeout | fields.get("done", never) | (marked if is_marked else jumps)
    if time_limit is not None and not is_marked and "next_state" not in fields:
        timeout = timeout | (_positions(ended | stops) % time_limit == 0)
        ended |= timeout
    gaps = (jumps | _skipped_steps(fields)) & ~ended & ~stops
    if is_marked and (early := terminal & ~marked & ~stops).any():
        remarks.warnings.append(
            f"By the log's ids, counters or starts, {early.sum():,} terminal rows are not the last "
            "of their episodes. Each was read as an end. Are the flags a row late, are episodes "
            "padded, or does the counter run backwards?"
        )

    position = _positions(ended | stops)
    if not flagged:
        # A lane's last row ends an episode too, unless a flag for ends says that it does not.
        ended |= stops & ("last" not in fields) & (~final | (ends is not None))
        unexplained = ended & ~timeout
        if ends is None and unexplained.any():
            raise ValueError(
                f"episodes end in this log ({unexplained.sum():,} times), but nothing says whether "
                "by termination or by a time limit; say which with --ends terminated|truncated "
                "(ends= in Python)"
            )
        if ends is not None:
            terminal = unexplained & (ends == "terminated")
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
                f"the time limit is {time_limit:,} steps, but an episode has {position.max():,}"
            )
        terminal = terminal & (position < time_limit)
        remarks.notes.append(f"Episodes that reach {time_limit:,} steps were read as truncated.")

    _warn_of_time_limit(position[terminal], position.max(), remarks)
    if "step" in fields and "next_state" not in fields:
        _warn_of_repeated_steps(fields["step"], ended | stops, remarks)
    if gaps.any():
        remarks.notes.append(f"The stream breaks within an episode in {gaps.sum():,} places.")
    fields["terminated"], fields["first"] = terminal, position == 1
    fields["truncated"] = (ended | gaps | stops & ~final) & ~terminal


def with_next_states(fields: Fields, remarks: Remarks) -> Fields:
    """Take each next state from the following row of the same episode."""
    terminated = fields["terminated"]
    dropped = fields["truncated"].copy()
    dropped[-1] = not terminated[-1]
    next_state = np.roll(fields["state"], -1, axis=0)
    next_state[terminated] = np.nan
    truncated = _before(dropped[1:]) & ~terminated
    remarks.notes.append(
        "Next states were taken from the following rows. "
        f"Truncated rows with no successor were dropped: {dropped.sum():,}."
    )
    shifted = fields | {"next_state": next_state, "truncated": truncated}
    kept = {role: values[~dropped] for role, values in shifted.items()}
    # An episode whose first row is dropped still begins somewhere.
    return kept | {"first": np.diff(np.cumsum(fields["first"])[~dropped], prepend=0) > 0}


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


def _positions(ended: np.ndarray) -> np.ndarray:
    """Each row's place in its episode, from 1."""
    rows = np.arange(len(ended))
    return rows - np.maximum.accumulate(np.where(np.roll(ended, 1), rows, 0)) + 1


def _before(changes: np.ndarray) -> np.ndarray:
    """What holds between neighbouring rows, as a flag on the earlier one."""
    return np.append(changes, False)


def _grouped(fields: Fields, roles: Sequence[str], rows: int) -> np.ndarray:
    return np.lexsort([np.arange(rows), *(fields[role] for role in roles[::-1] if role in fields)])


def _changes(fields: Fields, roles: Sequence[str], order: np.ndarray | slice) -> np.ndarray:
    changes = np.zeros(len(fields["reward"]) - 1, bool)
    for role in fields.keys() & roles:
        changes |= np.diff(fields[role][order]) != 0
    return changes


def _marked_ends(fields: Fields) -> np.ndarray:
    ends = _changes(fields, ["episode"], slice(None))
    if "step" in fields:
        stride = np.diff(fields["step"])
        # A coarse clock may stand still, but a counter at its start does so only between episodes.
        ends |= (stride < 0) | (stride == 0) & (fields["step"][1:] == fields["step"].min())
    if "start" in fields:
        ends |= fields["start"][1:]
    return _before(ends)


def _skipped_steps(fields: Fields) -> np.ndarray:
    """Where a counter that mostly rises by 1 shows that rows are missing."""
    if "step" not in fields or "next_state" in fields:
        return np.zeros(len(fields["reward"]), bool)
    stride = np.diff(fields["step"])
    return _before((stride > 1) & ((stride == 1).sum() > (stride > 1).sum()))


def _jumps(fields: Fields) -> np.ndarray:
    """Where a row's next state is not the following row's state.

    Differences no larger than rounding to float32 are closed, since learners compare exactly.
    """
    if "next_state" not in fields:
        return np.zeros(len(fields["reward"]), bool)
    state, next_state = fields["state"], fields["next_state"]
    joins = np.ones(len(state) - 1, bool)
    for here, there in zip(state.T, next_state.T, strict=True):
        tolerance = np.minimum(2e-7 * np.abs(here[1:]), 1e-6 * np.ptp(here))
        joins &= np.abs(there[:-1] - here[1:]) <= tolerance
    np.copyto(next_state[:-1], state[1:], where=joins[:, None])
    return _before(~joins)
