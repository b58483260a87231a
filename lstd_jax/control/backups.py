"""The steps of fitted Q iteration: values at the next states, λ-returns, and sums to regress on.

Only the targets change from one iteration to the next. So the features are computed once, and each
action's Gram matrix is factorised once. All of it runs inside `in_float64`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.control.grouping import Groups, OfBlock, get_at, set_at
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.sums import encode_rows
from lstd_jax.linalg.noise import share_of
from lstd_jax.linalg.recurrence import linear_recurrence
from lstd_jax.linalg.sparse import Rows, column_sums, plus_outer

Column = Float[Array, " rows"]

_MOST_REMEMBERED = 2**28


@dataclasses.dataclass(frozen=True)
class Backups:
    """Transitions with their features.

    Attributes:
        steps: The transitions in their own order, with their `previous_discount`.
        groups: The same by action.
        encoded: φ and φ′ for a block.
    """

    steps: TransitionBlock
    groups: Groups
    features: FeatureMap
    encoded: OfBlock

    @classmethod
    def of(cls, features: FeatureMap, steps: TransitionBlock, groups: Groups) -> Self:
        """Encode these transitions, unless their features would take over a gigabyte or two."""

        def encode(block: TransitionBlock) -> tuple[Rows, Rows]:
            return encode_rows(features, block.state), encode_rows(features, block.next_state)

        return cls(steps, groups, features, groups.remembering(encode, _MOST_REMEMBERED))

    @property
    def continued(self) -> Bool[Array, " rows"]:
        """Where the following row goes on from this one."""
        return jnp.roll((self.steps.weight != 0) & (self.steps.previous_discount != 0), -1)

    def grams(self) -> Float[Array, "actions m m"]:
        """Σ w·φφᵀ for each action."""

        def gram(index: Array, block: TransitionBlock, total: Array) -> Array:
            here, _ = self.encoded(index)
            return plus_outer(total, here, here, block.weight)

        used = self.features.in_use
        return self._by_action(gram, jnp.zeros((len(used),) * 2)) * (used[:, None] & used)

    def sums(self, targets: Callable[[Array, Rows], Array]) -> Float[Array, "actions few m"]:
        """Σ w·y·φ for each action, where `targets(index, φ)` gives a few y for a block's rows."""

        def add(index: Array, block: TransitionBlock, total: Any) -> Array:
            here, _ = self.encoded(index)
            columns = targets(index, here)
            return total + column_sums(columns, here, block.weight.astype(columns.dtype))

        like = jax.eval_shape(add, self.groups.filled, get_at(self.groups.blocks, jnp.int32(0)), 0)
        return self._by_action(add, jnp.zeros(like.shape)) * self.features.in_use

    def returns(self, next_values: Column, trace_decay: Any = None) -> Column:
        """G = r + γ·((1 − λ)·V(s′) + λ·G′), with a λ for each row or else with 0.

        V is clipped to what the rewards allow, since the errors of a regression can feed on
        themselves. No path earns more than the best row would if it were repeated until it ends.
        """
        reward, discount = self.steps.reward, self.steps.discount
        forever = share_of(reward, 1 - discount)
        values = next_values.clip(forever.min().clip(max=0), forever.max().clip(0))
        if trace_decay is None:
            return reward + discount * values
        terms, onward = reward + discount * (1 - trace_decay) * values, discount * trace_decay
        return linear_recurrence(onward[::-1], terms[::-1, None], jnp.zeros(1))[::-1, 0]

    def _by_action(self, add: Callable[[Array, TransitionBlock, Array], Array], zero: Array) -> Any:
        def step(each: Array, index: Array, action: Array, block: TransitionBlock) -> Array:
            return set_at(each, action, add(index, block, get_at(each, action)))

        return self.groups.fold(step, jax.lax.broadcast(zero, self.groups.counts.shape))


def solved(lower: Float[Array, "... m m"], sums: Float[Array, "... few m"]) -> Array:
    """The weights of a few regressions, given the Cholesky factor of their Gram matrix."""
    return jax.scipy.linalg.cho_solve((lower, True), sums.mT).mT
