"""What a state was learned under, so that no learner with other features or settings uses it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.axes import varying_like
from lstd_jax.core.padding import is_eager
from lstd_jax.core.stored import stored_as
from lstd_jax.features.witness import Witness, differ
from lstd_jax.learners.blocks import Stream

SETTINGS = ("gamma", "trace_decay", "forgetting", "noise", "drift", "ridge", "size")
POINTS = 16

_NUDGE = 0.00137

Mismatches = Int[Array, ""]
"""A bit for each of `SETTINGS` that differs, and then one for the features."""


@stored_as("provenance")
class Provenance(eqx.Module):
    """The learner as it was at its first transition. NaN is "not recorded", and matches any.

    Attributes:
        settings: The values of those `SETTINGS` that the state depends on.
        points: States of the data. Those in even places are nudged off any edge of a tile, where
            rounding would decide their features.
        features: A witness of the features at each point.
    """

    settings: Float[Array, " settings"]
    points: Float[Array, "points dim"]
    features: Float[Array, "points 2"]

    @classmethod
    def empty(cls, dim: int, dtype: Any) -> Self:
        """With nothing recorded."""
        settings, features = (np.full(x, np.nan, dtype) for x in (len(SETTINGS), (POINTS, 2)))
        return cls(settings, np.zeros((POINTS, dim), dtype), features)  # type: ignore[arg-type]

    def with_settings(
        self, settings: Mapping[str, Any], started: Bool[Array, ""]
    ) -> tuple[Self, Mismatches]:
        """With any that were yet to be recorded, and which of the others differ."""
        dtype = self.settings.dtype
        given = jnp.stack([jnp.asarray(settings.get(name, np.nan), dtype) for name in SETTINGS])
        given = jax.lax.stop_gradient(given)
        recorded = jnp.where(started & ~jnp.isnan(self.settings), self.settings, given)
        # A setting may have passed through float32 on its way.
        unlike = abs(given - recorded) > 2 * np.finfo(np.float32).eps * abs(given)
        bits = np.int32(1) << np.arange(len(SETTINGS), dtype=np.int32)
        return type(self)(recorded, self.points, self.features), (unlike * bits).sum(dtype="int32")

    def with_features(
        self,
        witness: Callable[[Array], Witness],
        started: Bool[Array, ""],
        states: Float[Array, "points dim"],
        offered: Bool[Array, " points"],
    ) -> tuple[Self, Mismatches]:
        """Likewise. Until a learner has `started`, any `offered` states become the points."""
        is_nudged = np.arange(POINTS) % 2 == 0
        # Places that no state fills get points around the first one.
        first = states[offered.argmax()]
        waves = np.sin(np.arange(1, self.points.size + 1) ** 2).reshape(self.points.shape)
        spread = jnp.asarray(np.logspace(-2, 0, POINTS)[:, None] * waves, states.dtype)
        states = jnp.where(offered[:, None], states, first + spread * (1 + abs(first)))
        states += is_nudged[:, None] * (_NUDGE * (1 + states / 1000))
        is_new = ~started & (offered | offered.any() & jnp.isnan(self.features[:, 0]))
        points = jnp.where(is_new[:, None], states.astype(self.points.dtype), self.points)

        found = jax.lax.stop_gradient(witness(points := jax.lax.stop_gradient(points)))
        recorded = jnp.where(started & ~jnp.isnan(self.features), self.features, found)
        # Features such as x == 3 are 0 at all nudged points. Only then do the others count.
        counts = is_nudged | ((is_nudged * recorded[:, 1]).max() == 0)
        unlike = (differ(found, recorded, recorded[:, 1].max()) & counts).any()
        return type(self)(self.settings, points, recorded), jnp.int32(unlike) << len(SETTINGS)


def compared(
    learner: Any, state: Any, sample: Any = None, *, features: bool = True
) -> tuple[Stream, Any, Mismatches]:
    """A state's stream and provenance once this learner has used it, and how the two differ."""
    stream, provenance = state.stream, state.provenance
    if provenance is None:
        return stream, provenance, jnp.int32(0)
    owners = {"size": getattr(learner, "features", None)}
    given = {name: getattr(owners.get(name, learner), name, np.nan) for name in learner._fixed}
    settings = {name: -1 if x is None else x for name, x in given.items()}
    provenance, mismatches = provenance.with_settings(settings, stream.started)
    if features:
        states, weight = sample or (provenance.points, jnp.zeros(POINTS))
        if states.shape != provenance.points.shape:  # `update` refuses them.
            states = provenance.points
        witness = functools.partial(learner._witness, state)
        provenance, others = provenance.with_features(witness, stream.started, states, weight != 0)
        mismatches |= others
    return *varying_like((stream.requiring(mismatches == 0), provenance)), mismatches


def refuse(mismatches: Mismatches, which: str = "state") -> None:
    """Outside `jit`, raise if a state was made by another learner."""
    if is_eager(mismatches) and (bits := int(mismatches)):
        wrong = [name for i, name in enumerate([*SETTINGS, "features"]) if bits >> i & 1]
        raise ValueError(
            f"{which} was made with other {' and '.join(wrong)} than this learner has. Use the "
            "learner that made it, or begin again with init"
        )
