"""Starting weights and features, for the learners that take one transition at a time."""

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


def checked_initial_weights(weights: Numbers | None, features: FeatureMap) -> Any:
    """One number for all the features or, as far as their count is known yet, one for each."""
    array = real("initial_weights", 0.0 if weights is None else weights)
    if features.capacity is not None and array.shape not in [(), (features.capacity,)]:
        raise ValueError(
            f"initial_weights must be one number, or one for each of {features.capacity} "
            f"features, but has shape {array.shape}"
        )
    return array


def first_weights(initial_weights: Numbers, features: FeatureMap, dtype: Any) -> Vector:
    """The weights before any row, once the features are ready for the data."""
    weights = checked_initial_weights(initial_weights, features)
    return jnp.where(features.in_use, jnp.asarray(weights, dtype), 0)
