"""The linear value function that a learner returns."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers, floats, is_traced
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Jittable
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features

__all__ = ["ValueFunction"]

_BATCH_NUMBERS = 2**20


@stored_as("value function")
class ValueFunction(Jittable):
    """A linear value function, V(x) = features(x) · weights.

    A learner's `fit` and `solve` return one. Call it on observations to get their values.

    Attributes:
        features: The feature map.
        weights: One weight per feature. They are 0 for features that are not in use, and NaN if the
            fit failed.
        ridge: The ridge (L2 regularisation) that the fit used.
        status: How the fit ended, as the integer code of a `Status`.

    Example:
        >>> import lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> value = lj.ValueFunction(env.features(), [-24.0, -16.0, -8.0, 0.0])
        >>> print(value.check()([[12.0], [3.0]]))
        [-24.  -6.]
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
            status = most_severe(status, self.features.status)
        overflowed = is_usable(status) & ~jnp.all(jnp.isfinite(weights))
        self.status = most_severe(status, flag(Status.NONFINITE, overflowed))
        self.weights = jnp.where(is_usable(self.status), weights, jnp.nan)
        self.ridge = jnp.asarray(ridge, weights.dtype)

    def __call__(self, observations: Numbers) -> Float[Array, "..."]:
        """Compute the value of one observation, or of a batch of them.

        Args:
            observations: An array of shape `(..., dim)`.

        Returns:
            The values, of shape `(...)`.
        """
        if self.weights.ndim > 1:
            raise ValueError(
                f"this holds a batch of {self.weights.shape[:-1]} value functions; "
                "call it under jax.vmap, like the fit that made it"
            )
        points = self.features.points(observations)
        ready = self.features.for_dimension(points.shape[-1]), self.weights
        return map_points(_values, ready, points)

    def check(self) -> "ValueFunction":
        """Return this value function if its status is `OK`, and otherwise raise.

        Raises:
            ValueError: If the status is not `OK`. The message gives the cause and a remedy.
        """
        raise_unless_ok(self.status)
        return self


def flagged(value: ValueFunction, status: Status, condition: Any) -> ValueFunction:
    """`value`, or if the condition holds a failed one with this status."""
    failed = jnp.where(condition, jnp.nan, value.weights)
    changed = failed, most_severe(value.status, flag(status, condition))
    return eqx.tree_at(lambda x: (x.weights, x.status), value, changed)


def raise_unless_ok(status: Int[Array, "..."]) -> None:
    """Raise for the first run that is not `OK`, outside `jit`."""
    if is_traced(status):
        raise ValueError("check() cannot run under jit or vmap; return the status instead")
    codes = np.ravel(status)
    if codes.any():
        first = Status(codes[codes != 0][0])
        share = f" in {(codes == first).sum()} of {codes.size} runs" if codes.size > 1 else ""
        raise ValueError(f"{first.name}{share}: {first.message}.")


@jit
def _values(value: tuple[FeatureMap, Array], rows: Float[Array, "rows dim"]) -> Array:
    features, weights = value
    # Large weights can cancel, so the features are never coarser than they were in the fit.
    rows = rows.astype(jnp.result_type(rows, weights))
    dot = functools.partial(features.dot, weights=weights.astype(rows.dtype))
    batch = 1 << max(0, (_BATCH_NUMBERS // features.capacity).bit_length() - 1)
    if len(rows) <= batch:
        return jax.vmap(dot)(rows).astype(weights.dtype)
    # A gradient would otherwise keep the features of every row.
    return jax.lax.map(jax.checkpoint(dot), rows, batch_size=batch).astype(weights.dtype)
