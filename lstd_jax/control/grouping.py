"""Transitions sorted into blocks that each hold a single action.

Features of a state and an action are zero outside that action's share of the weights. A block of
one action can leave the zeros out, and still be summed by a matrix product.
"""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from lstd_jax.core.arguments import MAX_CAPACITY, is_traced
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.linalg.loops import for_blocks, group_length, repeat_while

Carry = TypeVar("Carry")

_MOST_REMEMBERED = 2**23


OfBlock = Callable[[Int[Array, ""]], Any]


class Groups(eqx.Module):
    """The weighted rows of some data, by action.

    Attributes:
        blocks: As many as any data of this length could need, along a first axis.
        rows: Where each of their steps is in the data.
        places: The reverse: where each of the data's rows is, counting through all blocks.
        action: The action of each block.
        filled: How many of them hold rows. They come first.
        counts: How many rows each action has.
    """

    blocks: TransitionBlock
    rows: Int[Array, "blocks steps"]
    places: Int[Array, " rows"]
    action: Int[Array, " blocks"]
    filled: Int[Array, ""]
    counts: Int[Array, " actions"]

    @classmethod
    def of(cls, data: TransitionBlock, action: Int[Array, " rows"], num_actions: int) -> Self:
        """Sort transitions by action. Those with an unknown action are left out."""
        rows = len(data.weight)
        size = group_length(-(-rows // num_actions))
        room = rows // size + num_actions
        taken = (action == jnp.arange(num_actions)[:, None]) & (data.weight != 0)
        rank = jnp.cumsum(taken, axis=1, dtype=jnp.int32)
        counts = rank[:, -1]
        spans = -(-counts // size)
        ends = jnp.cumsum(spans)

        slots = jnp.where(taken, ((ends - spans) * size)[:, None] + rank - 1, room * size).min(0)
        row = jnp.full(room * size, rows, jnp.int32)
        row = row.at[slots].set(jnp.arange(rows, dtype=jnp.int32), mode="drop").reshape(room, size)
        # Spare places repeat a real transition, with weight 0.
        blocks = jax.tree.map(lambda column: column.at[row].get(mode="clip"), data)
        blocks = eqx.tree_at(lambda x: x.weight, blocks, jnp.where(row < rows, blocks.weight, 0))
        actions = (jnp.arange(room)[:, None] >= ends[:-1]).sum(1, dtype=jnp.int32)
        return cls(blocks, row, slots, actions, ends[-1], counts)

    def sorted(self, column: Array) -> Array:
        """A column of the data, in blocks."""
        return column.at[self.rows].get(mode="clip")

    def unsorted(self, blocks: Any) -> Any:
        """Arrays in blocks, as columns of the data. Rows that are in no block get 0."""
        return jax.tree.map(
            lambda x: x.ravel().at[self.places].get(mode="fill", fill_value=0), blocks
        )

    def mapped(self, fn: Callable[[Int[Array, ""], TransitionBlock], Any]) -> Any:
        """`fn(index, block)` for each filled block, along a first axis."""
        like = jax.eval_shape(lambda: fn(self.filled, get_at(self.blocks, self.filled)))
        empty = jax.tree.map(lambda x: jnp.zeros((len(self.action), *x.shape), x.dtype), like)
        return self.fold(lambda all, index, _, block: set_at(all, index, fn(index, block)), empty)

    def remembering(self, fn: Callable[[TransitionBlock], Any], most: int | None = None) -> OfBlock:
        """`fn(block)` by the block's index, computed beforehand if it takes few numbers."""
        numbers = sum(x.size for x in jax.tree.leaves(jax.eval_shape(jax.vmap(fn), self.blocks)))
        if numbers > (most or _MOST_REMEMBERED):
            return lambda index: fn(get_at(self.blocks, index))
        each = for_blocks(
            lambda: self.mapped(lambda _, block: fn(block)), lambda: jax.vmap(fn)(self.blocks)
        )
        return functools.partial(get_at, each)

    def fold(
        self, step: Callable[[Carry, Array, Array, TransitionBlock], Carry], carry: Carry
    ) -> Carry:
        """`carry = step(carry, index, action, block)` for the filled blocks, and maybe more."""

        def advance(progress: tuple[Array, Carry]) -> tuple[Array, Carry]:
            index, carry = progress
            return index + 1, step(carry, index, *get_at((self.action, self.blocks), index))

        start, room = (jnp.int32(0), carry), len(self.action)
        return repeat_while(lambda now: now[0] < self.filled, advance, start, at_most=room)[1]


def check_actions(data: Transitions, num_actions: int | None) -> None:
    """Refuse actions that are missing or out of range. Continuous ones need only be finite."""
    if data.action is None:
        raise ValueError("data has no action, and LSTD-Q needs the one taken in each row")
    if not len(data):
        raise ValueError("data has no rows")
    if num_actions and data.action.shape[1:] not in [(), (1,)]:
        raise ValueError(f"action must be one whole number a row, not shape {data.action.shape}")
    if is_traced((data.action, data.weight)):
        return
    action = np.asarray(data.action).reshape(len(data), -1)
    known = np.isin(action, np.arange(num_actions)) if num_actions else np.isfinite(action)
    if (unknown := (np.asarray(data.weight) != 0)[:, None] & ~known).any():
        wanted = "finite"
        if num_actions:
            wanted = f"a whole number from 0 to {num_actions - 1}, as num_actions is {num_actions}"
        raise ValueError(
            f"action must be {wanted}, but is {action[unknown][0]} in row {unknown.any(1).argmax()}"
        )


def check_capacity(features: FeatureMap, num_actions: int, *, coupled: bool = True) -> None:
    """Refuse more weights than a matrix can be held for: one for all actions, or one for each."""
    if num_actions ** (1 + coupled) * features.capacity**2 > MAX_CAPACITY**2:
        limit = f"their product, which may be at most {MAX_CAPACITY:,}"
        if not coupled:
            limit = f"the features for each action, and at most {MAX_CAPACITY:,}² numbers in all"
        raise ValueError(
            f"{features.capacity:,} features for each of {num_actions} actions are too many: "
            f"the fit holds the square of {limit}"
        )


def get_at(stacks: Any, index: Int[Array, ""]) -> Any:
    """`stack[index]` for each array of a pytree."""
    return jax.tree.map(lambda stack: stack[index.astype(jnp.uint32)], stacks)


def set_at(stacks: Any, index: Int[Array, ""], entries: Any) -> Any:
    """`stack.at[index].set(entry)` for each, without the kernels that check a scatter's bounds."""
    put = functools.partial(
        jax.lax.dynamic_update_index_in_dim, index=index.astype(jnp.uint32), axis=0
    )
    return jax.tree.map(put, stacks, entries)
