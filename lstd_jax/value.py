"""What a learner gives back."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lstd_jax.arguments import Numbers, floats, is_traced
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.linalg.reductions import all_of
from lstd_jax.status import Status, flag, gravest, is_usable
from lstd_jax.tracing import Jittable

__all__ = ["ValueFunction"]

_BATCH_NUMBERS = 2**20


class ValueFunction(Jittable):
    """V(x) = features(x) · weights.

    Attributes:
        features: The feature map.
        weights: One per feature: 0 for those not in use, and NaN if the fit failed.
        ridge: The ridge that the fit used.
        status: How the fit ended, as the code of a `Status`.
    """

    features: FeatureMap
    weights: Float[Array, " capacity"]
    ridge: Float[Array, ""]
    status: Int[Array, ""]

    def __init__(
        self,
        features: Features,
        weights: Numbers,
        *,
        ridge: Numbers = 0.0,
        status: Numbers = Status.OK,
    ) -> None:
        self.features = as_features(features)
        weights = floats("weights", weights)
        if weights.ndim != 1 or self.features.capacity not in (None, len(weights)):
            raise ValueError(
                f"weights must have one entry for each of {self.features.capacity} features, "
                f"but has shape {weights.shape}"
            )
        if self.features.capacity is not None:
            weights = jnp.where(self.features.in_use, weights, 0)
            status = gravest(status, self.features.status)
        overflowed = is_usable(status) & ~all_of(jnp.isfinite(weights))
        self.status = gravest(status, flag(Status.NONFINITE, overflowed))
        self.weights = jnp.where(is_usable(self.status), weights, jnp.nan)
        self.ridge = jnp.asarray(ridge, weights.dtype)

    def __call__(self, observations: Numbers) -> Float[Array, "..."]:
        """The value of one observation, or of an array of them along its last axis."""
        if self.weights.ndim > 1:
            raise ValueError(
                f"this holds a batch of {self.weights.shape[:-1]} value functions; "
                "call it under jax.vmap, as it was made"
            )
        points = self.features.points(observations)
        return _values(self.features.for_dimension(points.shape[-1]), self.weights, points)

    def check(self) -> "ValueFunction":
        """Return this value function if its status is `OK`, and otherwise raise.

        Raises:
            ValueError: With the cause and a remedy.
        """
        raise_unless_ok(self.status)
        return self


def raise_unless_ok(status: Int[Array, "..."]) -> None:
    """Raise for the first run that is not `OK`, outside `jit`."""
    if is_traced(status):
        raise ValueError("check() cannot run under jit or vmap; return the status instead")
    codes = np.ravel(status)
    if codes.any():
        first = Status(codes[codes != 0][0])
        share = f" in {(codes == first).sum()} of {codes.size} runs" if codes.size > 1 else ""
        raise ValueError(f"{first.name}{share}: {first.message}.")


@jax.jit
def _values(
    features: FeatureMap, weights: Float[Array, " capacity"], points: Float[Array, "... dim"]
) -> Float[Array, "..."]:
    # Large weights can cancel, so the features are never coarser than they were in the fit.
    rows = points.reshape(-1, points.shape[-1]).astype(jnp.result_type(points, weights))
    value = functools.partial(features.dot, weights=weights.astype(rows.dtype))
    batch = max(1, _BATCH_NUMBERS // features.capacity)
    values = (
        jax.vmap(value)(rows) if len(rows) <= batch else jax.lax.map(value, rows, batch_size=batch)
    )
    return values.reshape(points.shape[:-1]).astype(weights.dtype)
