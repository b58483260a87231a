"""Episodes: where they end, where they start, and how long ones are cut.

`Transitions` hold only what was logged. What follows from the order of their rows is worked out
here, in NumPy for concrete rows, so that a new length compiles nothing.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import is_concrete

if TYPE_CHECKING:
    from lstd_jax.core.transitions import Transitions

Flags = Bool[Any, " rows"]
Rows = Int[Any, " rows"]

_HORIZONS = 5


def is_terminal(data: "Transitions") -> Flags:
    """Where nothing after a transition counts: it terminates, or its discount is 0."""
    xp = namespace(data.terminated, data.discount)
    terminated = xp.asarray(data.terminated)
    return terminated if data.discount is None else terminated | (xp.asarray(data.discount) == 0)


class Path(NamedTuple):
    """All that episodes depend on. The arrays are all NumPy's or all JAX's.

    Attributes:
        live: Where the weight is not 0.
        terminal: Where `is_terminal` holds.
        stops: Where a row is terminal or truncated.
    """

    state: Float[Any, "rows dim"]
    next_state: Float[Any, "rows dim"]
    live: Flags
    terminal: Flags
    stops: Flags

    @classmethod
    def of(cls, data: "Transitions") -> Self:
        """Concrete if these columns are, whatever the rewards and actions."""
        columns = data.state, data.next_state, data.weight, is_terminal(data), data.truncated
        xp = namespace(columns)
        state, next_state, weight, terminal, truncated = map(xp.asarray, columns)
        flags = weight != 0, terminal, terminal | truncated
        # Given constant weights, XLA would spend seconds working through them as it compiles.
        return cls(state, next_state, *(flags if xp is np else jax.lax.optimization_barrier(flags)))

    def leads(self, earlier: Any, later: Any) -> Any:
        """Whether each `earlier` row goes on, and does so in its `later` row."""
        return ~self.stops[earlier] & (self.next_state[earlier] == self.state[later]).all(-1)


class Boundaries(NamedTuple):
    """Flags on the weighted rows.

    An episode ends where it is terminal or truncated, or where the next row starts somewhere else.
    Rows of weight 0 that lie on its way mask a part of it. All others are padding, and are ignored.

    Attributes:
        continues: Where a row follows the weighted row before it, with no step masked in between.
        first: The first weighted row of each episode.
        starts: Those of `first` that are at the episode's true start, and not after masked steps.
    """

    continues: Flags
    first: Flags
    starts: Flags

    @classmethod
    def of(cls, path: Path) -> Self:
        """For at least one row."""
        xp, live = namespace(path.live), path.live
        row = xp.arange(len(live))
        previous = _shifted(_running_max(xp.where(live, row, -1)), -1)
        continues = live & (previous >= 0) & path.leads(previous, row)

        meets = _shifted((path.next_state[:-1] == path.state[1:]).all(-1), False, len(live))
        stopped = _shifted(path.stops, True)
        # Gymnasium's vector environments take a step from the final state to the next start.
        resets = ~live & stopped & meets
        origin = _running_max(xp.where(meets & ~stopped & ~_shifted(resets, False), 0, row))
        first = live & ~continues & (origin > previous)
        starts = first & ((origin == row) | (path.state[origin] == path.state).all(-1))
        return cls(continues, first, starts)


def numbers(first: Flags) -> Rows:
    """Each row's episode or stretch, from 0, given the rows at which one begins."""
    return (first.cumsum(dtype=np.int32) - 1).clip(0)


def last_rows(first: Flags, live: Flags) -> Flags:
    """The last `live` row of each episode or stretch."""
    xp = namespace(first, live)
    backwards = _running_max(xp.where(live[::-1], xp.arange(len(live)), -1))
    following = len(live) - 1 - _shifted(backwards, -1)[::-1]
    return live & xp.append(first, True)[following]


def positions(first: Flags, live: Any = True) -> Rows:
    """Each row's place among the `live` rows of its episode, from 0."""
    xp = namespace(first, live)
    count = xp.broadcast_to(live, first.shape).cumsum(dtype=np.int32)
    return count - _running_max(xp.where(first, count, 0))


def totals(first: Flags, flags: Flags) -> Rows:
    """For each row, how many of the `flags` are set in its episode."""
    episode = numbers(first)
    if is_concrete((first, flags)):
        return np.bincount(episode[flags], minlength=len(first))[episode]
    return jnp.zeros_like(episode).at[episode].add(flags)[episode]


def episode_returns(data: "Transitions") -> tuple[Any, Any]:
    """The sum of rewards and the length of each episode that a flag ends.

    Unless the data are NumPy's there is an entry for each row, and the spare ones are NaN and 0.
    """
    ends = data.terminated | data.truncated
    episode, columns = ends.cumsum() - ends, (data.reward, np.ones(len(ends), np.int32))
    if isinstance(ends, np.ndarray):
        return tuple(np.bincount(episode, x)[: ends.sum()].astype(x.dtype) for x in columns)
    returns, lengths = (jax.ops.segment_sum(x, episode, len(ends)) for x in columns)
    ended = jnp.arange(len(ends)) < ends.sum()
    return jnp.where(ended, returns, jnp.nan), ended * lengths


def stretches(first: Flags, live: Any = True, *, length: Any, only: Any = True) -> Rows:
    """Each row's stretch: episodes are cut every `length` rows, if `only` holds for their rows."""
    return numbers(first | live & only & (positions(first, live) % length == 0))


def stretch_length(rows: Any, shares: Any, gamma: Any = 0) -> Int[Any, ""]:
    """The length of the stretches that stand in for episodes, as nearly independent units.

    That is five horizons, or √rows if it is more, so that slow mixing matters less as the data
    grow. It is never more than one of this many equal `shares` of the rows.
    """
    xp = namespace(rows, gamma)
    reach = xp.maximum(_HORIZONS / xp.maximum(1 - gamma, 1e-9) - 1e-3, xp.sqrt(rows))
    return xp.maximum(xp.minimum(xp.ceil(reach), rows // shares), 1).astype(np.int32)


def namespace(*arrays: Any) -> Any:
    """NumPy if that can read the arrays, and otherwise JAX's."""
    return np if is_concrete(arrays) else jnp


def _shifted(column: Any, opening: Any, rows: int | None = None) -> Any:
    """Each row has the entry of the row before it, and the first has `opening`."""
    return namespace(column).pad(column, (1, 0), constant_values=opening)[: rows or -1]


def _running_max(column: Any) -> Int[Array | np.ndarray, " rows"]:
    return np.maximum.accumulate(column) if is_concrete(column) else jax.lax.cummax(column)
