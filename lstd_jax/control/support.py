"""Which actions the data speak of at a state, so that a greedy policy can keep to those.

It goes by the Gram matrix G = Σ φφᵀ of the rows in which each action was taken. The data fix an
action's value at a state as far as φ lies in the span of those rows.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.control.grouping import get_at, set_at
from lstd_jax.control.lstdq import LSTDQ
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.level import constant_on_states
from lstd_jax.learners.ridge import pooled
from lstd_jax.learners.sketch import Vector
from lstd_jax.linalg.noise import probes
from lstd_jax.linalg.products import product
from lstd_jax.linalg.solve import inverse_of
from lstd_jax.linalg.sparse import Rows, SparseRows, column_sums, dense, plus_outer

_FAINT = 1e-4
"""Features under 1% of the usual size, and so with under this share of its square, say nothing."""

_VAGUE = 100
"""A value is open if its variance is this many times that of one row, and of another action's."""


@stored_as("support")
class Support(eqx.Module):
    """What the data say of each action.

    Attributes:
        tried: Whether each feature was ever active when each action was taken.
        samples: Draws of the weights that G leaves to the ridge, in units of one row's noise.
    """

    tried: Bool[Array, "actions m"]
    samples: Float[Array, "actions draws m"]

    def __call__(self, features: Rows, allowed: Any = None) -> Bool[Array, "actions rows"]:
        """The actions to choose from at states with these features: some, if any is allowed."""
        allowed = True if allowed is None else allowed
        overlap = allowed * values_at(self.tried.astype(self.samples.dtype), _squared(features))
        met = allowed & ~(overlap < _FAINT * overlap.max(0))
        variance = (jax.vmap(values_at, (0, None))(self.samples, features) ** 2).mean(1)
        least = jnp.where(met, variance, jnp.inf).min(0)
        return met & ~(variance > _VAGUE * jnp.maximum(least, 1))


def values_at(weights: Float[Array, "n m"], features: Rows) -> Float[Array, "n rows"]:
    """φ·β, for each row β of the weights."""
    if isinstance(features, SparseRows):
        return (weights[:, features.indices] * features.values).sum(-1)
    return product(weights, dense(features).T)


def _squared(features: Rows) -> Rows:
    # Sparse features are 0 or 1.
    return features if isinstance(features, SparseRows) else dense(features) ** 2


def survey(equations: LSTDQ, features: FeatureMap, ridge: Array | None) -> tuple[Support, Vector]:
    """The support, and weights for all actions whose value is nearest 1 at all the data's states.

    A row counts as one whatever its weight. Runs inside `in_float64`.
    """
    groups, used = equations.groups, features.in_use
    grams, total = _grams(equations, features.capacity)
    grams = jnp.where(used[:, None] & used, grams, 0)
    squares, rows = jnp.diagonal(grams, axis1=1, axis2=2), groups.counts.sum()
    mean = squares[:-1].sum(0) / rows
    usual = pooled(mean, used, features.same_units | (mean == 0))
    # By default, a value is open once 1% of φ lies outside the span. A larger ridge says that
    # the weights are small, and so settles it.
    given = 0 if ridge is None else ridge * rows / groups.blocks.weight.sum()
    ridges = jnp.maximum(_FAINT / _VAGUE * usual, given)
    noise = jnp.sqrt(ridges)[:, None] * probes(len(used))

    pooled_gram, actions = grams.sum(0), len(groups.counts)
    guess = constant_on_states(equations.sums.sketch, features)
    missing = used * total - product(pooled_gram, guess)

    # The regression of 1 joins the batch, since a solve of its own would take long to compile.
    last = jnp.arange(actions + 1)[:, None, None] == actions
    solved = jax.vmap(_regressed)(
        jnp.where(last, pooled_gram, grams),
        jnp.where(last[:, 0], 1e-14 * rows * usual, ridges),
        jnp.where(last, missing[:, None], noise),
    )
    support = Support(squares[:-1] > _FAINT * usual, used * solved[:-1].mT)
    return support, jnp.tile(guess + solved[-1, :, 0], actions)


def _grams(equations: LSTDQ, m: int) -> tuple[Float[Array, "actions+1 m m"], Vector]:
    """G for each action and then for the next states, and Σ φ over all of those."""

    def add(sums: Any, index: Array, action: Array, block: TransitionBlock) -> tuple[Array, Array]:
        (grams, total), ((_, successors), here) = sums, equations.encoded(index)
        live, there = block.weight != 0, jax.tree.map(jnp.transpose, successors)
        ends = (action, here, live), (jnp.int32(last), there, live & (block.discount > 0))
        for place, rows, counts in ends:
            weight = jnp.float64(counts)
            grams = set_at(grams, place, plus_outer(get_at(grams, place), rows, rows, weight))
            total += column_sums(weight, rows)
        return grams, total

    last = len(equations.groups.counts)
    empty = jnp.zeros((last + 1, m, m), jnp.float64)
    return equations.groups.fold(add, (empty, empty[0, 0]))


def _regressed(gram: Float[Array, "m m"], ridges: Vector, columns: Array) -> Array:
    """(G + ridges)⁻¹·columns."""
    scale = jax.lax.rsqrt(ridges)[:, None]
    inverse = inverse_of(scale * gram * scale.T + jnp.eye(len(ridges), dtype=gram.dtype))
    return scale * inverse(scale * columns)
