"""The feature that is always 1."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.features.base import FeatureMap


class Constant(FeatureMap):
    """φ(x) = 1 in any dimension: an intercept, to `Join` with other maps."""

    dim: ClassVar[Any] = None
    capacity: ClassVar[int] = 1

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " 1"]:
        return jnp.ones(1, observation.dtype)

    def for_dimension(self, dim: int) -> Self:
        return self
