"""Rows sorted into blocks that each hold a single action.

Features of a state and an action are zero outside that action's share of the weights. A block of
one action can leave the zeros out, and still be summed by a matrix product.
"""

import functools
from collections.abc import Callable
from typing import Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.tracing import in_any_run
from lstd_jax.transitions import Transitions

Carry = TypeVar("Carry")

_BLOCK = 512
_MOST_REMEMBERED = 2**21


class Block(eqx.Module):
    """Rows in which one action was taken. Spare places repeat a real state, with weight 0."""

    action: Int[Array, ""]
    state: Float[Array, "rows dim"]
    next_state: Float[Array, "rows dim"]
    reward: Float[Array, " rows"]
    weight: Float[Array, " rows"]
    bootstraps: Bool[Array, " rows"]


OfBlock = Callable[[Int[Array, ""], Block], Array]


class Groups(eqx.Module):
    """The weighted rows of some data, by action.

    Attributes:
        blocks: As many as any data of this length could need, along a first axis.
        filled: How many of them hold rows. They come first.
        counts: How many rows each action has.
    """

    blocks: Block
    filled: Int[Array, ""]
    counts: Int[Array, " actions"]

    @classmethod
    def of(cls, data: Transitions, action: Int[Array, " rows"], num_actions: int) -> Self:
        """Sort rows whose states are all real. Those with an unknown action are left out."""
        rows = len(data)
        size = min(_BLOCK, -(-rows // num_actions))
        room = rows // size + num_actions
        taken = (action == jnp.arange(num_actions)[:, None]) & (data.weight != 0)
        rank = jnp.cumsum(taken, axis=1, dtype=jnp.int32)
        counts = rank[:, -1]
        spans = -(-counts // size)
        ends = jnp.cumsum(spans)

        slots = jnp.where(taken, ((ends - spans) * size)[:, None] + rank - 1, room * size).min(0)
        row = jnp.full(room * size, rows, jnp.int32)
        row = row.at[slots].set(jnp.arange(rows, dtype=jnp.int32), mode="drop").reshape(room, size)
        blocks = Block(
            action=(jnp.arange(room)[:, None] >= ends[:-1]).sum(1, dtype=jnp.int32),
            state=data.state.at[row].get(mode="clip"),
            next_state=data.next_state.at[row].get(mode="clip"),
            reward=data.reward.at[row].get(mode="clip"),
            weight=data.weight.at[row].get(mode="fill", fill_value=0),
            bootstraps=~data.terminated.at[row].get(mode="fill", fill_value=True),
        )
        return cls(blocks, ends[-1], counts)

    def remembering(self, fn: OfBlock) -> OfBlock:
        """`fn(index, block)`, computed for all blocks at once if the results are few to hold."""
        for_all = functools.partial(jax.vmap(fn), jnp.arange(len(self.blocks.action)), self.blocks)
        if jax.eval_shape(for_all).size > _MOST_REMEMBERED:
            return fn
        results = for_all()
        return lambda index, block: results[index]

    def fold(self, step: Callable[[Carry, Int[Array, ""], Block], Carry], carry: Carry) -> Carry:
        """`carry = step(carry, index, block)` for the filled blocks, and maybe some empty ones."""

        def advance(progress: tuple[Array, Carry]) -> tuple[Array, Carry]:
            index, carry = progress
            return index + 1, step(carry, index, jax.tree.map(lambda x: x[index], self.blocks))

        return jax.lax.while_loop(
            lambda progress: in_any_run(progress[0] < self.filled), advance, (jnp.int32(0), carry)
        )[1]


def set_at(stack: Array, index: Int[Array, ""], entry: Array) -> Array:
    """`stack.at[index].set(entry)`, without the three kernels that check a scatter's bounds."""
    return jax.lax.dynamic_update_index_in_dim(stack, entry, index, 0, allow_negative_indices=False)


def added_at(stack: Array, index: Int[Array, ""], term: Array) -> Array:
    """Likewise `stack.at[index].add(term)`."""
    return set_at(stack, index, stack[index] + term)
