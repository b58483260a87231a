"""Telling whether two functions are the same, from two numbers for each point that they were given.

Saved files hold these numbers, so how they are computed must not change.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from lstd_jax.core.float64 import callers_precision
from lstd_jax.features.base import FeatureMap, SparseFeatureMap

Witness = Float[Array, "*points 2"]

_TOLERANCE = 1e-3


def witness_of(values: Float[Array, "*points n"], indices: Any = None) -> Witness:
    """A fixed random projection of the values, which lie at these `indices`, and their length."""
    # Large values would hide a change in the others.
    values = jnp.where(jnp.isfinite(values), values, 0)
    squashed = values * jax.lax.rsqrt(1 + abs(values))
    mixed = jnp.uint32(np.arange(values.shape[-1]) if indices is None else indices) + 1
    for odd in np.array([0x9E3779B1, 0x85EBCA77], np.uint32):
        mixed = (mixed ^ mixed >> 15) * odd
    projection = (squashed * ((mixed >> 8).astype(values.dtype) / 2**23 - 1)).sum(-1)
    return jnp.stack([projection, jnp.sqrt((squashed**2).sum(-1))], -1)


def witness_of_features(features: FeatureMap, points: Float[Array, "points dim"]) -> Witness:
    """`witness_of` all the features, in use or not."""
    with callers_precision():
        if not isinstance(features, SparseFeatureMap):
            return witness_of(jax.vmap(features.encode)(points))
        indices = jax.vmap(features.active)(points)
        return witness_of(jnp.ones(indices.shape, points.dtype), indices)


def differ(found: Any, recorded: Any, length: Any) -> Bool[Array, "*points"]:
    """Where two witnesses differ by more than rounding, for values of about this `length`.

    NaN stands for one that was not recorded, and differs from none.
    """
    return (abs(found - recorded) > _TOLERANCE * length + 1e-18).any(-1)
