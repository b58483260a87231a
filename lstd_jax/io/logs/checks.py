"""Signs that rows are not plain steps. Each gives a layout, a question or a warning."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from lstd_jax.io.logs import cells, episodes, names
from lstd_jax.io.logs.episodes import Ends
from lstd_jax.io.logs.fields import Rows
from lstd_jax.io.logs.layouts import CLEANRL, DM_ENV, PLAIN, RLDS, Layout, has_any
from lstd_jax.io.logs.names import END_FLAGS, Roles, option
from lstd_jax.io.logs.table import Column, Remarks, Table, listed, shown

_ROWS, _EPISODES = 5_000, 30  # Signs are sought in as many of each at the start of a log.
_LATE, _FINAL, _ARRIVAL = (f"use {option('layout', x)}." for x in ("cleanrl", "rlds", "dm_env"))
_RESETS = "The rows after an episode's end look like resets, as in Gymnasium's vector environments."
_NO_STEPS = f"Leave them out, or give them weight 0 with {option('weight')}."
_ASK = f"the names fit more than one layout; use {option('layout')}: {{}}, or else plain"
_NO_NEXT = "leave them out with --next-state '' (next_state=False in Python)."


def layout_of(columns: Sequence[Column], rows: Rows) -> Layout:
    """The layout of a log whose names fit several, or which lacks some rewards."""
    if rows.next_state is not None:
        return PLAIN
    if has_any(columns, CLEANRL.hint) and rows.done is not None and rows.done.any():
        if (offset := _flag_offset(rows)) is None:
            raise ValueError(_ASK.format("cleanrl if `dones` marks the next episode's first row"))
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
    signs = [(unpaid, first), *((episodes.lacks_action(rows), edge) for edge in (first, last))]
    if is_empty and any(_line_up(*sign) for sign in signs):
        return DM_ENV
    raise ValueError(_ASK.format("rlds if last rows are no steps, dm_env if rewards come late too"))


def of_names(unused: Sequence[Column], roles: Roles, given: Collection[str]) -> Iterator[str]:
    """Columns whose names suggest that the log is misread without them."""
    usual = {"weight": "weight", "ratio": "" if "behaviour" in roles else "ratio", "valid": "valid"}
    if not roles.keys() & {"terminated", "done"}:
        usual["continues"] = "notdones?|nonterminals?|discounts?"
    for role in sorted(usual.keys() - {*roles, *given}):
        if found := [c for c in unused if re.fullmatch(usual[role], names.key(c.name) or "?")]:
            yield f"Not used: {listed(found)}. It counts only if named with {option(role)}."
    # A lone S may be one variable of several, as in an epidemic's S, I and R.
    lone = "next_state" not in roles and names.key(roles["state"][0].name) == "s"
    others = [c for c in unused if (names.may_be_state if lone else names.resembles_state)(c.name)]
    if others and not {"state", "next_state"} & set(given):
        taken = f"{listed(roles['state'])} alone was taken as the state, and not {listed(others)}"
        yield f"{taken}. If that is wrong, use {option('state')} and {option('next_state')}."
    if not roles.keys() & {*names.MARKS, "next_state"}:
        remedy = f"Use {option('episode')}, or --ends every_row if each row is one."
        yield f"Nothing marks episodes, so the log was read as one long one. {remedy}"


def of_rows(rows: Rows, ends: Ends, layout: Layout) -> str:
    """The first sign that rows mean something else than they were read as, or else ""."""
    tail = [x[-20:] for x in (rows.state, rows.reward, rows.next_state) if x is not None]
    is_unfilled = len(rows) > 20 and len(tail) == 3 and not any(map(np.any, tail))
    rows, ends = _head(rows, ends)
    inside, unpaid = ~episodes.lane_ends(rows), np.nan_to_num(rows.reward) == 0
    starts, offset = ends.first & np.roll(inside, 1), _flag_offset(rows)
    counts = rows.weight is None or rows.weight[starts].any()
    later = starts.cumsum() > np.maximum.accumulate(starts.cumsum() * ~np.roll(inside, 1))
    still = (rows.state == np.roll(rows.state, -1, axis=0)).all(1) | ~inside
    if is_unfilled or (counts and (later & inside).sum() >= 10 and (unpaid & still)[later].all()):
        return f"The log or its episodes end in blank rows. If they pad it, use {option('valid')}."
    if offset == -1:
        return f"The state jumps a row before the ends. If flags mark first rows, {_LATE}"
    first, last = ends.first, ends.last & (inside | unpaid | ends.terminated)
    are_resets = _line_up(unpaid, starts, rare=0.45)
    if layout.final_row:
        dropped, kept = (first, last) if layout.late_reward else (last, first)
        if not unpaid[dropped].all() and (unpaid[~dropped].all() or _line_up(unpaid, kept)):
            remedy = _FINAL if layout.late_reward else _ARRIVAL
            return f"The {layout.name} layout drops rewards here. If that is wrong, {remedy}"
    elif offset == 1 or (offset is None and are_resets and not unpaid[first & ~starts].all()):
        other = f"For CleanRL's, {_FINAL}" if layout.late_flags else "Or are the flags a row early?"
        return f"{_RESETS} {_NO_STEPS} {other}" if counts else ""
    elif rows.next_state is not None:
        broken, going_on = episodes.breaks(rows), ~ends.terminated & inside
        if (rows.next_state == rows.state)[going_on].all() and broken[going_on].any():
            return f"Every next state equals its own row's state. If that is a slip, {_NO_NEXT}"
        if (cuts := np.roll(first, -1) & going_on).sum() > 1 and not broken[cuts].any():
            return f"Truncated rows' next states are starts. If it had already reset, {_NO_NEXT}"
    elif layout is PLAIN:
        # A first state may pay nothing at every visit, and a goal may end a run of equal costs.
        again = (rows.state == rows.state[0]).all(1) & ~first
        if _line_up(unpaid, first) and not (again.any() and unpaid[again].all()):
            return f"Each episode's first row has no reward. If it is a placeholder, {_ARRIVAL}"
        is_cost = rows.reward[0] < 0 and (rows.reward[~last] == rows.reward[0]).all()
        idle = not is_cost if rows.action is None else ~np.nan_to_num(rows.action).any(1)
        if _line_up(unpaid & idle, last):
            return f"Each episode's last row has no reward. If it is a placeholder, {_FINAL}"
    return ""


def of_unused(unused: Sequence[Column], rows: Rows, ends: Ends) -> Iterator[str]:
    """Unused flags that mark where the state jumps, and ids that change within episodes."""
    rows, ends = _head(rows, ends)
    unsure = (~ends.last | ends.unexplained) & ~episodes.lane_ends(rows)
    jumped = _jumps(rows, ordinary=~ends.last | ends.last.all())
    for column in [c for c in unused if c.numbers <= 2 * c.shape[0] and c.shape[1:] in [(), (1,)]]:
        with contextlib.suppress(ValueError):  # Any other column is of no concern.
            head = Column.of(column.name, column.load()[rows.row])
            key, name, table = names.key(column.name), shown(column.name), Table("", [])
            if re.fullmatch(r".*ids?|file", key) and rows.episode is None:
                rises = np.diff(head.distinct[0], append=head.distinct[0].max())
                if rises.min() >= 0 and rises.mean() < 0.5 and rises[unsure].any():
                    yield f"If {name} tells episodes apart, use {option('episode')}."
            if re.fullmatch(r".*date|(date)?time(stamp)?|week|month", key) and rows.step is None:
                falls = np.diff(cells.times(table, head), append=np.inf)[unsure] < 0
                if 4 * falls.sum() > len(falls):
                    yield f"{name} runs backwards. To sort the rows by it, use {option('step')}."
            flag = cells.flags(table, head)
            is_hint = re.fullmatch("discounts?|badmasks?", key) and rows.terminated is None
            if is_hint and flag[~ends.last].all() and len(set(flag[ends.terminated])) > 1:
                yield f"{name} shows two kinds of end. Flag time limits with {option('truncated')}."
            for role, x in {"last": flag, "start": np.roll(flag, -1), "continues": ~flag}.items():
                if _line_up(jumped[unsure], x[unsure], share=0.6, rare=0.45):
                    fault = f"Column {name} was not used, but lines up with jumps"
                    yield f"{fault} in the state. Is it {option(role)}, or --terminated?"
                    break


def _flag_offset(rows: Rows) -> int | None:
    """0 if the state jumps at the flagged ends, -1 if a row before, and 1 if a row after."""
    flags, jumped, stops = vars(rows), _jumps(rows), episodes.lane_ends(rows)
    marks = [np.roll(flags[r], -(r == "start")) for r in (*END_FLAGS, "start") if r in flags]
    flagged = np.any(marks, axis=0) & ~stops & ~np.roll(stops, 1) & ~np.roll(stops, -1)
    offset = max((0, -1, 1), key=lambda x: jumped[np.roll(flagged, x)].sum() * (1 + (x == 0)))
    return offset if _line_up(jumped, np.roll(flagged, offset), share=0.6, rare=0.45) else None


def _head(rows: Rows, ends: Ends) -> tuple[Rows, Ends]:
    size = max(_ROWS, np.flatnonzero(ends.first)[:_EPISODES][-1])
    return rows[:size], Ends(*(x[:size] for x in ends))


def _line_up(sign: np.ndarray, marked: np.ndarray, share: float = 0.9, rare: float = 0.2) -> bool:
    """Whether this share of the marked rows show a sign that is too rare elsewhere to be luck."""
    hits, usual = sign[marked].sum(), (sign[~marked].sum() + 1) / ((~marked).sum() + 1)
    is_common = hits >= max(share, 2 * usual) * marked.sum()
    return bool(hits > 1 and is_common and usual < rare and usual**hits < 1e-3)


def _jumps(rows: Rows, ordinary: Any = ...) -> np.ndarray:
    """Where rows do not meet, or else the state moves twice as far as usual, or to the first."""
    if (broken := episodes.breaks(rows) & ~episodes.lane_ends(rows)).any():
        return broken
    change = np.diff(rows.state, axis=0, append=rows.state[-1:])
    size = np.abs(change - np.median(change[:200], axis=0))  # A steady drift is no jump.
    usual, at_start = size[ordinary].mean(0), (rows.state == rows.state[0]).all(1)
    is_far = (size / np.where(usual > 0, usual, 1)).sum(1) > 2 * np.count_nonzero(usual)
    return is_far | np.roll(at_start, -1) & ~at_start
