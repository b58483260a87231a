"""LSTD-Q (Lagoudakis and Parr, 2003): LSTD on features with a copy for each action.

With a row of weights βₐ for each action, and sums over the transitions in which a was taken,

    Σ w·φ·(φ·βₐ − γ·Σ_b π(b|s′)·φ′·β_b) + ridge·βₐ = Σ w·φ·r

Only the differences depend on the policy π. The rest is done once, for any number of policies.
All of it runs inside `in_float64`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lstd_jax.control.grouping import Groups, OfBlock, get_at, set_at
from lstd_jax.core.float64 import wide
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.equations import td_features
from lstd_jax.learners.sketch import Ends
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.linalg.sparse import Rows, SparseRows, plus_outer

Carry = TypeVar("Carry")
Shares = Float[Array, "actions steps"]


@dataclasses.dataclass(frozen=True)
class LSTDQ:
    """All of the equations that does not depend on the policy.

    Attributes:
        groups: The transitions.
        sums: With the features of all actions end to end, but without A.
        encoded: For a block, φ and φ′ transposed, and φ as it is.
    """

    groups: Groups
    sums: Sums
    encoded: OfBlock

    @classmethod
    def of(cls, feature_map: FeatureMap, groups: Groups, gamma: Array) -> Self:
        """The equations of these transitions."""
        encode = functools.partial(encode_rows, feature_map)

        def encoded(block: TransitionBlock) -> tuple[Any, Rows]:
            features = encode(block.state)
            columns = jax.tree.map(jnp.transpose, (features, encode(block.next_state)))
            # XLA would otherwise transpose them again for each action.
            return jax.lax.optimization_barrier(columns), features

        of_block = groups.remembering(encoded)

        def learn(each: Sums, index: Array, action: Array, block: TransitionBlock) -> Sums:
            (_, successors), features = of_block(index)
            ends = features, jax.tree.map(jnp.transpose, successors)
            own = get_at(each, action).add(block, ends, gamma, features, block.weight)
            return set_at(each, action, own)

        no_matrix: Any = None
        empty = dataclasses.replace(Sums.empty(feature_map.capacity), transposed=no_matrix)
        each = groups.fold(
            learn, jax.tree.map(lambda x: jax.lax.broadcast(x, groups.counts.shape), empty)
        )
        return cls(
            groups, Sums(each.transposed, each.vector.ravel(), each.sketch.joined()), of_block
        )

    def summed(
        self,
        policy: Callable[[Carry, Int[Array, ""], TransitionBlock, Ends], tuple[Carry, Shares]],
        carry: Carry,
    ) -> tuple[Sums, Carry]:
        """The sums of a policy.

        `policy(carry, index, block, (φ, φ′))` gives a new carry, and π at the next states.
        """
        actions, size = len(self.groups.counts), len(self.sums.vector)

        def learn(
            progress: tuple[Array, Carry], index: Array, action: Array, block: TransitionBlock
        ) -> Any:
            each, carry = progress
            columns, traces = self.encoded(index)
            features, next_features = wide(jax.tree.map(jnp.transpose, columns))
            carry, shares = policy(carry, index, block, (features, next_features))
            # Shares that were rounded would discount by more or less than γ.
            shares = wide(shares) / jnp.maximum(wide(shares).sum(0), 0.5)
            differences = _differences(features, action, next_features, shares, block.discount)
            own = plus_outer(get_at(each, action), differences, traces, block.weight)
            return set_at(each, action, own), carry

        empty = jnp.zeros((actions, size, size // actions), jnp.float64)
        each, carry = self.groups.fold(learn, (empty, carry))
        return dataclasses.replace(self.sums, transposed=jnp.hstack(each)), carry


def _differences(
    features: Any, action: Array, next_features: Any, shares: Shares, discount: Array
) -> Rows:
    """φ(s, a) − γ·E φ(s′, a′), where φ(s, a) is φ(s) in the copy for a, and 0 in the others."""
    actions, (steps, m) = len(shares), features.shape
    if isinstance(features, SparseRows):
        indices = (
            m * jnp.arange(actions, dtype=jnp.int32)[:, None] + next_features.indices[:, None]
        ).reshape(steps, -1)
        values = (shares.T[:, :, None] * next_features.values[:, None]).reshape(steps, -1)
        taken = SparseRows(m * action + features.indices, features.values, actions * m)
        return td_features(taken, SparseRows(indices, values, actions * m), discount)

    # With steps along the last axis in memory, a CPU has long rows to work on however small m is.
    taken = (jnp.arange(actions) == action)[:, None, None] * features.T
    expected = shares[:, None] * next_features.T
    each_feature = jax.vmap(lambda x, y: td_features(x[:, None], y[:, None], discount)[:, 0])
    return each_feature(taken.reshape(-1, steps), expected.reshape(-1, steps)).T
