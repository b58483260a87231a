"""The sums A and b of (A + ridge·I)β = b, for all features up to the capacity and with no ridge.

Everything here runs inside `in_float64`. Between calls, each array of a float32 fit is a `Wide`.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.float64 import callers_precision
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import affine_in_first
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.equations import td_features
from lstd_jax.learners.sketch import Ends, Sketch, Vector
from lstd_jax.linalg.products import summed_outer
from lstd_jax.linalg.sparse import Rows, SparseRows, column_sums, plus_outer

EPS = 2.0**-52

Steps = Float[Array, " steps"]


@stored_as("sums")
class Sums(eqx.Module):
    """Sums over transitions, in float64.

    Attributes:
        transposed: Aᵀ, in which a sparse φ − γφ′ reaches whole rows.
        vector: b.
        sketch: What the default ridge and the estimate of the error need to know of the data.
    """

    transposed: Float[Array, "m m"]
    vector: Vector
    sketch: Sketch

    @classmethod
    def empty(cls, m: int, sketch: type[Sketch] = Sketch) -> Self:
        """The sums of no transitions, for m features."""
        return cls(jnp.zeros((m, m), jnp.float64), jnp.zeros(m, jnp.float64), sketch.empty(m))

    def add(
        self, block: TransitionBlock, ends: Ends, gamma: Any, traces: Rows, weight: Steps
    ) -> Self:
        """With Σ weight·z·r added to b, for a block whose φ and φ′ are `ends`. A is left."""
        vector = self.vector + column_sums(block.reward, traces, weight)
        sketch = self.sketch.add(block, ends, gamma, traces, weight)
        return type(self)(self.transposed, vector, sketch)

    def plus(self, differences: Rows, traces: Rows, weight: Steps) -> Self:
        """With Σ weight·z·dᵀ added to A."""
        transposed = plus_outer(self.transposed, differences, traces, weight)
        return type(self)(transposed, self.vector, self.sketch)

    def add_td(
        self, block: TransitionBlock, ends: Ends, gamma: Any, traces: Rows, weight: Steps
    ) -> Self:
        """Both, for d = φ − γφ′. If `vmap` maps nothing but γ, two products serve all values."""
        added = self.add(block, ends, gamma, traces, weight)
        if isinstance(ends[0], SparseRows):
            return added.plus(td_features(*ends, block.discount), traces, weight)
        terms = _td_outer(jnp.float64(gamma), block.survival, ends, traces, weight)
        return type(self)(self.transposed + terms, added.vector, added.sketch)

    def scaled(self, factor: Float[Array, ""] | None) -> Self:
        """All the sums times a factor, if there is one."""
        return self if factor is None else jax.tree.map(lambda x: factor * x, self)

    def merge(self, other: Self) -> Self:
        """The sums over the transitions of both."""
        return jax.tree.map(jnp.add, self, other)

    @property
    def finite(self) -> Bool[Array, ""]:
        """Whether all the features and rewards were numbers, and nothing has overflowed."""
        return jnp.isfinite(self.vector + self.sketch.squares + self.transposed.sum(0)).all()

    @property
    def scales(self) -> Vector:
        """The size of the entries in each feature's row and column of A."""
        diagonal = 0 if self.transposed is None else jnp.abs(jnp.diagonal(self.transposed))
        return jnp.maximum(self.sketch.squares, diagonal)

    def rounding(self, weights: Vector, dtype: Any) -> Vector:
        """About how far the rounding of A has moved each entry of Aβ."""
        # A block's own sum counts for about 16. Equal terms round alike, which does not cancel.
        count = self.sketch.additions + 16 + (self.sketch.additions / 128) ** 2
        squares = count * ((weights[:, None] * self.transposed) ** 2).sum(0)
        # A `Wide` has no digits below the smallest float32.
        underflow = jnp.finfo(dtype).tiny * (self.sketch.squares > 0) * jnp.abs(weights).max()
        return EPS / 2 * jnp.sqrt(squares) + underflow


@affine_in_first
def _td_outer(gamma: Array, survival: Steps, ends: Ends, traces: Any, weight: Steps) -> Array:
    return summed_outer(td_features(*ends, gamma * survival), traces, weight)


def encode_rows(features: FeatureMap, states: Float[Array, "rows dim"]) -> Any:
    """The features of each state, in the states' dtype, and sparse if the map is."""
    with callers_precision():
        if not isinstance(features, SparseFeatureMap):
            return jax.vmap(features.encode)(states)
        indices, covered = jax.vmap(features.active)(states), jax.vmap(features.covers)(states)
    values = jnp.where(covered[:, None], jnp.ones(indices.shape, states.dtype), jnp.nan)
    return SparseRows(indices, values, features.capacity)
