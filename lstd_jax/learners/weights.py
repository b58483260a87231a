"""The weights that a learner starts from or is pulled to, and the features of one observation."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers, real
from lstd_jax.core.float64 import callers_precision
from lstd_jax.features.base import FeatureMap

Vector = Float[Array, " capacity"]


def encode_in_use(features: FeatureMap, observation: Float[Array, " dim"]) -> Vector:
    """The features of one observation, with 0 for those not in use."""
    # A product, since a `where` around the one in sparse features crashes jaxlib 0.9's compiler.
    with callers_precision():
        return features.in_use * features.encode(observation)


def checked_weights(name: str, weights: Numbers | None, features: FeatureMap) -> Any:
    """`None`, one number for all the features or, as far as their count is known, one for each."""
    if weights is None:
        return None
    array = real(name, weights)
    if array.ndim > 1 or (array.ndim and features.capacity not in (None, len(array))):
        raise ValueError(
            f"{name} must be one number, or one for each of {features.capacity or 'the'} features, "
            f"but has shape {array.shape}"
        )
    return array


def checked_initial_weights(weights: Numbers | None, features: FeatureMap) -> Any:
    """`checked_weights` that start at 0 by default."""
    return checked_weights("initial_weights", 0.0 if weights is None else weights, features)


def first_weights(initial_weights: Numbers, features: FeatureMap, dtype: Any) -> Vector:
    """The weights before any row, once the features are ready for the data."""
    weights = checked_initial_weights(initial_weights, features)
    return jnp.where(features.in_use, jnp.asarray(weights, dtype), 0)
