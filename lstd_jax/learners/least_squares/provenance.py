"""What a state's sums were made under, so that only like is merged with like."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.float64 import callers_precision
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import Stream

SETTINGS = {"gamma": 1.0, "trace_decay": 0.0, "forgetting": 1.0}
"""Those that the sums depend on, each with its value for a learner that has none."""

_NUDGE = 0.00137


@stored_as("provenance")
class Provenance(eqx.Module):
    """The learner as it was at the last update.

    Attributes:
        settings: The values of `SETTINGS`.
        features: Its features near the stream's position.
        steps: How many weighted transitions there have been, by which forgetting ages the past.

    Any of these may be NaN for "not recorded", which matches every learner.
    """

    settings: Float[Array, " settings"]
    features: Float[Array, " capacity"]
    steps: Float[Array, ""]

    @classmethod
    def empty(cls, m: int, dtype: Any) -> Self:
        """Before any transition, for m features of this dtype."""
        return cls(jnp.zeros(len(SETTINGS), dtype), jnp.zeros(m, dtype), jnp.zeros((), jnp.float64))

    @classmethod
    def of(cls, learner: Any, features: FeatureMap, stream: Stream, steps: Array) -> Self:
        """The provenance of a state with this stream, if `learner` made it."""
        dtype = stream.position.dtype
        given = {name: getattr(learner, name, None) for name in SETTINGS}
        settings = [jnp.asarray(SETTINGS[name] if x is None else x) for name, x in given.items()]
        # A state often lies on the edge of a tile, where rounding would decide its features.
        point = stream.position + _NUDGE * (1 + stream.position / 1000)
        with callers_precision():
            witness = jnp.nan_to_num(features.encode(point))
        return cls(*jax.lax.stop_gradient((jnp.stack(settings).astype(dtype), witness)), steps)

    def kept(self, forgetting: Any) -> Float[Array, ""]:
        """The share that forgetting would leave of what came before all these transitions."""
        return jnp.float64(forgetting) ** self.steps

    def matches(self, other: Self) -> dict[str, Bool[Array, ""]]:
        """For each setting, and for the features, whether the two agree to within rounding."""
        # A setting may have passed through float32 on its way.
        differ = jnp.abs(self.settings - other.settings) > jnp.finfo(jnp.float32).eps
        unlike = jnp.abs(self.features - other.features) > 1e-3 * jnp.abs(self.features).max()
        return dict(zip(SETTINGS, ~differ, strict=True)) | {"features": ~unlike.any()}
