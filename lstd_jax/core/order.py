"""Whether transitions are in time order, for whatever reads along their episodes."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from lstd_jax.core.arguments import is_concrete, replaced
from lstd_jax.core.episodes import Flags, Path, namespace
from lstd_jax.core.transitions import Transitions

_FEWEST, _FEW = 8, 32
_SAMPLE = 512


class Need(NamedTuple):
    """Why time order matters, how to do without it, and whether it matters with these settings."""

    reason: str
    alternative: str
    applies: Any = True


class _Judged(Transitions):
    """Rows whose order was judged as a whole. A part of them could seem worse than it is."""


def judged(data: Transitions, *needs: Need | None) -> tuple[Transitions, Any]:
    """Transitions whose parts are not judged again, and `require_order` of the whole."""
    return replaced(data, _Judged) if any(needs) else data, require_order(data, *needs)


def plain(data: Transitions) -> Transitions:
    """Without the mark of `judged`, which would be a reason to compile again."""
    return replaced(data, Transitions)


def require_order(data: Transitions, *needs: Need | None) -> Any:
    """Whether the `needs` are met: `True` if that is known, and a flag if only run time can tell.

    Raises:
        ValueError: If one is known not to be.
    """
    possible = [x for x in needs if x and (not is_concrete(x.applies) or x.applies)]
    if not possible or len(data) < _FEWEST or isinstance(data, _Judged):
        return True
    shuffled = is_shuffled(Path.of(data))
    if is_concrete(shuffled) and not shuffled:
        return True
    need = next((x for x in possible if is_concrete((shuffled, x.applies))), None)
    if need is None:
        return ~(shuffled & functools.reduce(operator.or_, (x.applies for x in possible)))
    raise ValueError(
        f"{need.reason}, but the transitions are not in time order: too few start at the "
        "next_state of the one before. Put them in time order: for arrays shaped (time, envs, "
        f"...), use lj.Transitions.from_time_major. Or {need.alternative}. If they are episodes of "
        "one step, give truncated=True"
    )


def is_shuffled(path: Path) -> Bool[Any, ""]:
    """Whether many rows are cut off on both sides: over half as many as in a random order.

    No row of an episode of two steps or more is, nor one that a flag ends. With few states, rows
    often meet by chance, and the comparison with a random order allows for that. Fewer rows
    will do if all are cut off, as one step of a vector environment is.
    """
    return (_is_shuffled if is_concrete(path) else _compiled)(path)


def _is_shuffled(path: Path) -> Bool[Any, ""]:
    xp, end = namespace(path), len(path.live) - 1
    (before, row, after, other), counts = sample(path.live, _SAMPLE)
    # A neighbour of weight 0 may be a masked step of the same episode.
    earlier = xp.stack([before, (row - 1).clip(0), row, row, other, row])
    later = xp.stack([row, row, after, (row + 1).clip(0, end), row, xp.roll(other, 1)])
    cut = ~path.leads(earlier, later)
    counts &= ~path.stops[row]
    alone, by_chance = ((counts & each.all(0)).sum() for each in (cut[:4], cut[4:]))
    return (alone >= _FEW) & (2 * alone > by_chance) | (alone >= _FEWEST) & (alone == counts.sum())


_compiled = jax.jit(_is_shuffled)


def sample(live: Flags, size: int) -> tuple[Int[Array, "4 size"], Bool[Array, " size"]]:
    """Up to `size` of the live rows, spread over them all, and the same whatever the padding.

    Returns:
        The live rows before them, the rows, the live rows after them, and as many random ones.
        And where an entry counts: with too few live rows, the rest are repeats.
    """
    xp, slot = namespace(live), np.arange(min(size, len(live)), dtype=np.int32)
    total = live.sum(dtype=np.int32)
    # An even stride could fall in step with episodes of a fixed length.
    within, anywhere = np.random.default_rng(0).integers(2**31, size=(2, size), dtype=np.int32)
    stride, longer = total // size, total % size
    width = stride + (slot < longer)
    rank = slot * stride + xp.minimum(slot, longer) + within[slot] % xp.maximum(width, 1)
    ranks = xp.stack([rank - 1, rank, rank + 1, anywhere[slot] % xp.maximum(total, 1)])
    return _live_rows(live)[xp.minimum(ranks, total - 1).clip(0)], width > 0


def _live_rows(live: Flags) -> Int[Any, " rows"]:
    """Their numbers, and then zeros."""
    if is_concrete(live):
        return np.append(np.flatnonzero(live), 0)
    row = jnp.arange(len(live), dtype=np.int32)
    place = jnp.where(live, live.cumsum(dtype=np.int32) - 1, len(live))
    return jnp.zeros_like(row).at[place].set(row, mode="drop")
