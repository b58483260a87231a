"""The pass over the data: transitions in blocks, with one discount and trace decay for each step.

This is the only place that knows about padding, terminal states and where traces break.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import NON_NEGATIVE, ZERO_TO_ONE
from lstd_jax.core.episodes import is_terminal
from lstd_jax.core.float64 import cast
from lstd_jax.core.settings import RIDGE, settings_hold
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import is_differentiated, select
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.linalg.devices import unfolded
from lstd_jax.linalg.loops import BLOCK, block_length, if_needed, in_turns, scan, shortcut

Carry = TypeVar("Carry")

_BLOCKS_PER_CHECKPOINT = 40
_STEPS_PER_JUMP = 16


class TransitionBlock(eqx.Module):
    """Transitions as the equations take them.

    A state that must be ignored is replaced by a real one, since 0 × NaN is NaN in values and
    gradients alike. Padding has weight, reward and ratio 0, and hands the trace on unchanged.

    Attributes:
        survival: The transition's own discount, as a chance of going on: 0 if it terminates.
        discount: γ times `survival`.
        trace_decay: ρλ times `previous_discount`. `None` if λ is known to be 0.
        previous_discount: The `discount` of the step that this one continues, 0 if it starts a new
            trace, and 1 on padding. `None` unless λ or the caller needs it.
    """

    state: Float[Array, "steps dim"]
    next_state: Float[Array, "steps dim"]
    reward: Float[Array, " steps"]
    weight: Float[Array, " steps"]
    ratio: Float[Array, " steps"]
    survival: Float[Array, " steps"]
    discount: Float[Array, " steps"]
    trace_decay: Float[Array, " steps"] | None
    previous_discount: Float[Array, " steps"] | None = None

    def encode(self, encode: Callable[[Array], Any]) -> tuple[Any, Any]:
        """`encode` of the states and of the next states, which are mostly the same one step on."""
        features, room = encode(self.state), len(self.state) // _STEPS_PER_JUMP
        # States that are features already cost nothing to encode.
        if room < _STEPS_PER_JUMP or not isinstance(features, jax.Array) or features is self.state:
            return features, encode(self.next_state)
        jumps = (self.next_state != jnp.roll(self.state, -1, 0)).any(-1)
        is_jump, places = jax.lax.top_k(jumps.astype(jnp.float32), room)

        def shifted() -> Array:
            return jnp.roll(features, -1, 0).at[places].set(encode(self.next_state[places]))

        return features, shortcut(is_jump[-1] > 0, lambda: encode(self.next_state), shifted)


@stored_as("stream")
class Stream(eqx.Module):
    """Where a learner's transitions have got to, and whether they were sound.

    Attributes:
        position: The `next_state` of the last weighted transition.
        unbroken: Whether a trace may run on from `position`.
        started: Whether there has been a weighted transition.
        fault: The most severe fault so far.
        discount: The last weighted transition's own discount, without γ.
    """

    position: Float[Array, " dim"]
    unbroken: Bool[Array, ""]
    started: Bool[Array, ""]
    fault: Int[Array, ""]
    discount: Float[Array, ""]

    @classmethod
    def before(cls, states: Float[Array, "rows dim"]) -> Self:
        """The stream before its first transition, for states of this dimension and dtype."""
        position, no = jnp.zeros(states.shape[1], states.dtype), jnp.asarray(False)
        return cls(position, no, no, jnp.int32(Status.OK), jnp.ones((), states.dtype))

    @property
    def status(self) -> Int[Array, ""]:
        """What the transitions alone say about a fit."""
        return most_severe(self.fault, flag(Status.NO_DATA, ~self.started))

    def requiring(self, valid: Bool[Array, ""] | bool) -> Self:
        """Marked `INVALID` for good unless what it was learned under is `valid`."""
        if valid is True:
            return self
        return dataclasses.replace(
            self, fault=most_severe(self.fault, flag(Status.INVALID, jnp.logical_not(valid)))
        )

    def merge(self, other: Self) -> Self:
        """This stream followed by the other."""
        fault = most_severe(self.fault, other.fault)
        return dataclasses.replace(select(other.started, other, self), fault=fault)

    def accept(self, data: Transitions) -> Transitions:
        """`data` in this stream's dtype, after refusing states of another dimension."""
        data = require_rows(data)
        if data.state.shape[1] != len(self.position):
            raise ValueError(
                f"the states have dimension {data.state.shape[1]}, "
                f"but the learner was initialised for dimension {len(self.position)}"
            )
        return cast(data, self.position.dtype)

    def read(
        self,
        data: Transitions,
        gamma: Array,
        trace_decay: Array | None = None,
        *,
        linked: bool = False,
        dtype: Any = None,
    ) -> tuple[TransitionBlock, Self]:
        """At least one accepted transition as a block, and the stream after it.

        If `linked`, the block has a `previous_discount` even without a `trace_decay`. All but
        its states are in `dtype`, if one is given.
        """
        live = data.weight != 0
        bootstraps, last = live & ~is_terminal(data), len(data) - 1 - live[::-1].argmax()
        stand_in = jnp.where(live[last], data.state[last], self.position)
        state = jnp.where(live[:, None], data.state, stand_in)
        next_state = jnp.where(bootstraps[:, None], data.next_state, jnp.roll(state, -1, 0))
        columns = data.reward, data.weight, data.ratio
        reward, weight, ratio = (jnp.where(live, x, 0).astype(dtype or x.dtype) for x in columns)
        unbroken = bootstraps & ~data.truncated

        factor = jnp.ones_like(data.ratio)
        if data.discount is not None:
            factor = jnp.where(live, data.discount, 1)

        decay = previous_discount = None
        if trace_decay is not None or linked:
            # Entry 0 is the stream as it stands, and entry i + 1 is step i.
            own = jnp.where(live, jnp.arange(1, len(data) + 1, dtype=jnp.int32), 0)
            previous = jax.lax.cummax(jnp.pad(own[:-1], (1, 0)))
            joined = (jnp.vstack([self.position, next_state])[previous] == state).all(-1)
            kept = joined * jnp.append(self.unbroken * self.discount, unbroken * factor)[previous]
            previous_discount = jnp.where(live, kept * gamma.astype(ratio.dtype), 1)
            if trace_decay is not None:
                decay = jnp.where(live, kept * ratio * (gamma * trace_decay).astype(ratio.dtype), 1)
        survival = (bootstraps * factor).astype(ratio.dtype)
        discounts = survival, survival * gamma.astype(ratio.dtype), decay, previous_discount
        block = TransitionBlock(state, next_state, reward, weight, ratio, *discounts)

        finite = (jnp.isfinite(state) & jnp.isfinite(next_state)).all(-1) & jnp.isfinite(reward)
        valid = NON_NEGATIVE.contains(data.weight) & NON_NEGATIVE.contains(ratio)
        if data.discount is not None:
            valid &= ZERO_TO_ONE.contains(factor)
        # INVALID is both more severe than NONFINITE and larger.
        fault = jnp.max(jnp.maximum(flag(Status.NONFINITE, ~finite), flag(Status.INVALID, ~valid)))
        after = type(self)(next_state[last], unbroken[last], live[last], fault, factor[last])
        return block, self.merge(after)


def is_off_policy(ratio: Any, weight: Any) -> Any:
    """Whether any weighted transition has a ratio that differs from 1 by more than rounding."""
    return ((weight != 0) & (abs(ratio - 1) > 1e-6)).any()


def scan_blocks(
    learn: Callable[[Carry, TransitionBlock], Carry],
    carry: Carry,
    stream: Stream,
    data: Transitions,
    learner: Any,
    *,
    size: int | None = None,
    skip_padding: bool = True,
    linked: bool = False,
) -> tuple[Carry, Stream]:
    """Fold `learn` over the data in blocks, under the learner's `gamma` and any `trace_decay`.

    Blocks suit the device, unless their `size` is given. Memory does not grow with the data, and
    for gradients only one carry in many blocks is kept.
    A block that is all padding has no real state to encode, so it is left out. If there is only one
    block, a `learn` that can take it anyway says `skip_padding=False`, and saves the test.
    If `linked`, blocks have a `previous_discount` whatever the learner's `trace_decay`.
    A learner that runs `_in_float64` gets all but the states in float64.
    """
    # The pass must not depend on a ridge that only the solve reads, or `vmap` would repeat it.
    stream = stream.requiring(settings_hold(learner, besides=RIDGE))
    data = unfolded(stream.accept(data))
    if getattr(learner, "on_policy_only", False):
        stream = stream.requiring(~is_off_policy(data.ratio, data.weight))
    trace_decay = getattr(learner, "trace_decay", None)
    dtype = jnp.float64 if getattr(learner, "_in_float64", False) else None
    if not len(data):
        return carry, stream
    if len(data) > 1:
        # An accelerator computes a block of padding too, and needs a real state to stand in there.
        first = data.state[(data.weight != 0).argmax()]
        kept = stream.started | ~jnp.isfinite(first).all()
        stream = dataclasses.replace(stream, position=jnp.where(kept, stream.position, first))

    def read(rows: Transitions, carry: Carry, stream: Stream) -> tuple[Carry, Stream]:
        block, stream = stream.read(rows, learner.gamma, trace_decay, linked=linked, dtype=dtype)
        return learn(carry, block), stream

    def unless_padding(rows: Transitions, progress: tuple[Carry, Stream]) -> tuple[Carry, Stream]:
        return if_needed(jnp.any(rows.weight != 0), lambda: read(rows, *progress), progress)

    longest = size or block_length(len(data), lambda rows: read(data[:rows], carry, stream))
    blocks = -(-len(data) // longest)
    length = -(-len(data) // blocks)

    def block_at(progress: tuple[Carry, Stream], cursor: Array) -> tuple[Carry, Stream]:
        # The last block ends where the data do, and gives no weight to what it repeats.
        start = jnp.minimum(cursor, len(data) - length)
        rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, length), data)
        weight = jnp.where(start + jnp.arange(length) >= cursor, rows.weight, 0)
        return unless_padding(eqx.tree_at(lambda x: x.weight, rows, weight), progress)

    def whole_pass() -> tuple[Carry, Stream]:
        start = carry, stream
        if blocks == 1:
            return unless_padding(data, start) if skip_padding else read(data, *start)
        if blocks <= _BLOCKS_PER_CHECKPOINT:
            return _fold(block_at, start, length * jnp.arange(blocks))
        side = math.isqrt(blocks - 1) + 1
        cursors = length * jnp.arange(side * -(-blocks // side)).reshape(-1, side)
        return _fold(functools.partial(_fold, block_at), start, cursors)

    return whole_pass() if size or len(data) == 1 else in_turns(whole_pass)


def _fold(step: Callable[[Any, Array], Any], carry: Any, inputs: Array) -> Any:
    body = jax.checkpoint(lambda carry, each: (step(carry, each), None), prevent_cse=False)
    return jax.lax.scan(body, carry, inputs)[0]


def scan_steps(
    learn: Callable[[Carry, TransitionBlock], Carry],
    carry: Carry,
    stream: Stream,
    data: Transitions,
    learner: Any,
    *,
    linked: bool = False,
) -> tuple[Carry, Stream]:
    """`scan_blocks`, but `learn` gets one step at a time. It must ignore those of weight 0."""

    def learn_block(carry: Carry, block: TransitionBlock) -> Carry:
        return scan(lambda carry, step: (learn(carry, step), None), carry, block)[0]

    # A step of padding costs as much as a real one, unless its whole block is skipped.
    size = min(BLOCK, max(32, len(data) // 8))
    return scan_blocks(
        learn_block, carry, stream, data, learner, size=size, skip_padding=False, linked=linked
    )


def sparing_traces(
    learn: Callable[[Carry, TransitionBlock], Carry], trace_decay: Array | None
) -> Callable[[Carry, TransitionBlock], Carry]:
    """`learn`, but given blocks without a trace decay if λ turns out to be 0 at run time."""
    if trace_decay is None:
        return learn
    needed = (trace_decay > 0) | is_differentiated(trace_decay)
    return lambda carry, block: shortcut(
        needed,
        lambda: learn(carry, block),
        lambda: learn(carry, dataclasses.replace(block, trace_decay=None)),
    )
