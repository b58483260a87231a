"""The pass over the data: rows in blocks, with each state's features computed once.

Along a trajectory a row's `next_state` is the following row's `state`. So a block is laid out as
a path of points in which step t leads from point t to point t + 1, and a learner evaluates its
features at the points alone. Where a row's `next_state` is not the next point already, it is
inserted, and followed by an idle step of weight 0. Padding rows get no step at all.
"""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.learners.base import Stream
from lstd_jax.linalg.reductions import any_of
from lstd_jax.tracing import when
from lstd_jax.transitions import Transitions

Carry = TypeVar("Carry")

BLOCK = 1024
_BLOCKS_PER_CHECKPOINT = 16


class Path(eqx.Module):
    """A block of rows as steps between points. Every point is a state from a weighted row.

    Attributes:
        points: Step t starts at point t. If it bootstraps, it does so from point t + 1.
        reward: 0 on idle steps.
        weight: 0 on idle steps, and only there.
        ratio: 1 on idle steps.
        bootstraps: False on idle steps, and on those that terminate.
        continues: Whether the step carries on the trace of the last step that was not idle.
    """

    points: Float[Array, "steps+1 dim"]
    reward: Float[Array, " steps"]
    weight: Float[Array, " steps"]
    ratio: Float[Array, " steps"]
    bootstraps: Bool[Array, " steps"]
    continues: Bool[Array, " steps"]

    @property
    def so_far(self) -> Int[Array, " steps"]:
        """How many steps that are not idle there have been, up to and including each."""
        return jnp.cumsum(self.weight != 0, dtype=jnp.int32)

    def fading(self, forgetting: Array) -> tuple[Float[Array, ""], Float[Array, " steps"]]:
        """What is left at the end of the block of all before it, and of each of its steps."""
        so_far = self.so_far.astype(self.weight.dtype)
        # The logarithm is taken before the cast, which would round a factor near 1.
        rate = jnp.log(forgetting).astype(so_far.dtype)
        return jnp.exp(rate * so_far[-1]), jnp.exp(rate * (so_far[-1] - so_far))


def walk(
    absorb: Callable[[Carry, Path], Carry],
    carry: Carry,
    stream: Stream,
    data: Transitions,
    *,
    block: int = BLOCK,
) -> tuple[Carry, Stream]:
    """Fold `absorb` over the rows, at most `block` steps at a time.

    Memory does not grow with the rows, and for gradients only one carry in several blocks is kept.
    """
    data = stream.accept(data)
    if not len(data):
        return carry, stream
    block = min(block, 2 * len(data) - 1)
    window = min(block, len(data))

    @jax.jit  # `vmap` traces the loops around this many times over, and then finds it cached.
    def absorb_rows(carry: Carry, stream: Stream, rows: Transitions) -> tuple[Carry, Stream, Array]:
        stream, path, taken = _lay_out(stream, rows, block)
        return absorb(carry, path), stream, taken

    def take_block(progress: tuple[Carry, Stream, Array]) -> tuple[Carry, Stream, Array]:
        carry, stream, cursor = progress
        start = jnp.minimum(cursor, len(data) - window)
        rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, window), data)
        rows = _keep(rows, start + jnp.arange(window) >= cursor)

        carry, stream, taken = when(
            any_of(rows.weight != 0),
            lambda: absorb_rows(carry, stream, rows),
            (carry, stream, jnp.int32(window)),
        )
        return carry, stream, start + taken

    def repeat(step: Callable[..., tuple], times: int) -> Callable[..., tuple]:
        body = jax.checkpoint(lambda progress, _: (step(progress), None), prevent_cse=False)
        return lambda progress: jax.lax.scan(body, progress, length=times)[0]

    # Even if every row needs two points, a block takes this many rows. Spare blocks are idle.
    blocks = -(-len(data) // ((block + 1) // 2))
    run = take_block if blocks == 1 else repeat(take_block, min(blocks, _BLOCKS_PER_CHECKPOINT))
    if blocks > _BLOCKS_PER_CHECKPOINT:
        run = repeat(run, -(-blocks // _BLOCKS_PER_CHECKPOINT))
    return run((carry, stream, jnp.int32(0)))[:2]


def _keep(rows: Transitions, wanted: Bool[Array, " rows"]) -> Transitions:
    return eqx.tree_at(lambda rows: rows.weight, rows, jnp.where(wanted, rows.weight, 0))


def _lay_out(stream: Stream, rows: Transitions, steps: int) -> tuple[Stream, Path, Int[Array, ""]]:
    """The stream and the path after as many leading rows as fit, and how many those are."""
    live = rows.weight != 0
    bootstraps = live & ~rows.terminated
    joined = jnp.append(live[1:] & (rows.next_state[:-1] == rows.state[1:]).all(-1), False)
    width = live.astype(jnp.int32) + (bootstraps & ~joined)
    slot = jnp.cumsum(width, dtype=jnp.int32) - width
    fits = slot < steps
    stream, rows, continues = stream.advance(_keep(rows, fits))

    slot = jnp.where(live & fits, slot, steps + 1)
    nowhere = len(rows)
    row = (
        jnp.full(steps + 1, nowhere, jnp.int32)
        .at[slot]
        .set(jnp.arange(len(rows), dtype=jnp.int32), mode="drop")
    )

    def per_step(column: Array, idle: float) -> Array:
        return column.at[row[:-1]].get(mode="fill", fill_value=idle)

    # A point at which no row starts is the successor of the step before it, or else unused.
    successor = rows.next_state.at[jnp.roll(row, 1)].get(mode="clip")
    points = jnp.where((row < nowhere)[:, None], rows.state.at[row].get(mode="clip"), successor)
    path = Path(
        points=points,
        reward=per_step(rows.reward, 0),
        weight=per_step(rows.weight, 0),
        ratio=per_step(rows.ratio, 1),
        bootstraps=per_step(bootstraps, False),
        continues=per_step(continues, False),
    )
    return stream, path, jnp.append(fits, False).argmin().astype(jnp.int32)
