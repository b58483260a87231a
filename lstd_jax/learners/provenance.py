"""What a state was learned under, so that no learner with other features or settings uses it."""

import dataclasses
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.padding import is_eager
from lstd_jax.core.stored import stored_as
from lstd_jax.features.witness import Witness, differ

SETTINGS = ("gamma", "trace_decay", "forgetting", "noise", "drift", "ridge", "size")
POINTS = 16

_NUDGE = 0.00137

Mismatches = Int[Array, ""]
"""A bit for each of `SETTINGS` that differs, and then one for the features."""


@stored_as("provenance")
class Provenance(eqx.Module):
    """The learner as it was when it first saw data. NaN is "not recorded", and matches any.

    Attributes:
        settings: The values of those `SETTINGS` that the state depends on.
        points: States of the data. Those in even places are nudged off any edge of a tile, where
            rounding would decide their features.
        features: A witness of the features at each point.
        turn: The place of the next point. A single step attends to that one alone.
        steps: In a state that can merge, how many weighted transitions there have been.
        shared: A few bits for each axis along which all shards hold these same sums.
    """

    settings: Float[Array, " settings"]
    points: Float[Array, "points dim"]
    features: Float[Array, "points 2"]
    turn: Int[Array, ""]
    steps: Float[Array, ""] | None = None
    shared: Int[Array, ""] | None = None

    @classmethod
    def empty(cls, states: Float[Array, "rows dim"], *, mergeable: bool = False) -> Self:
        """Before any transition, for states of this dimension and dtype."""
        settings, features = (
            jnp.full(x, np.nan, states.dtype) for x in (len(SETTINGS), (POINTS, 2))
        )
        counts = (jnp.float64(0), jnp.int32(0)) if mergeable else ()
        points = jnp.zeros((POINTS, states.shape[1]), states.dtype)
        return cls(settings, points, features, jnp.int32(0), *counts)

    def compared(
        self,
        settings: Mapping[str, Any],
        witness: Callable[[Array], Witness],
        states: Float[Array, "places dim"],
        offered: Bool[Array, " places"],
    ) -> tuple[Self, Mismatches]:
        """With any gaps filled from the `offered` states, and how a learner differs from the rest.

        It attends to as many places as there are `states`: one, or all.
        """
        dtype = self.points.dtype
        given = jnp.stack([jnp.asarray(settings.get(x, np.nan), dtype) for x in SETTINGS])
        given, states = jax.lax.stop_gradient((given, states.astype(dtype)))
        # A setting may have passed through float32 on its way.
        unlike = abs(given - self.settings) > 2 * np.finfo(np.float32).eps * abs(given)

        first = self.turn if len(states) == 1 else 0
        places = first + np.arange(len(states), dtype=np.int32)
        points, known = (
            jax.lax.dynamic_slice_in_dim(x, first, len(states))
            for x in (self.points, self.features)
        )
        is_new = jnp.isnan(known[:, :1]) & jnp.roll(offered, self.turn)[:, None]
        is_nudged = places % 2 == 0
        states = jnp.roll(states, self.turn, 0)
        states += is_nudged[:, None] * (_NUDGE * (1 + states / 1000))
        points = jnp.where(is_new, states, points)
        found = jax.lax.stop_gradient(witness(points))
        # Features such as x == 3 are 0 at all nudged points. Only then do the others count.
        lengths = jnp.nan_to_num(self.features[:, 1])
        counts = is_nudged | (lengths[::2].max() == 0)
        unlike = jnp.append(unlike, (differ(found, known, lengths.max()) & counts).any())

        def written(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, first, 0)

        recorded = dataclasses.replace(
            self,
            settings=jnp.where(jnp.isnan(self.settings) & offered.any(), given, self.settings),
            points=written(self.points, points),
            features=written(self.features, jnp.where(is_new, found, known)),
            turn=(self.turn + offered.sum(dtype=jnp.int32)) % POINTS,
        )
        return recorded, (unlike << np.arange(len(unlike), dtype=np.int32)).sum(dtype=jnp.int32)

    def kept(self, forgetting: Any) -> Float[Array, ""]:
        """The share that forgetting would leave of what came before all these transitions."""
        return jnp.float64(forgetting) ** self.steps


def axis_bits(axis_name: Hashable) -> list[int]:
    """For each named axis, the bits of `Provenance.shared` that stand for it."""
    names = axis_name if isinstance(axis_name, tuple) else [axis_name]
    digests = (zlib.crc32(repr(name).encode()) for name in names)
    return [sum(1 << 6 * i + digest // 6**i % 6 for i in range(5)) for digest in digests]


def refuse(mismatches: Mismatches, which: str = "state") -> None:
    """Outside `jit`, raise if a state was made by another learner."""
    if is_eager(mismatches) and (bits := int(mismatches)):
        wrong = [name for i, name in enumerate([*SETTINGS, "features"]) if bits >> i & 1]
        raise ValueError(
            f"{which} was made with other {' and '.join(wrong)} than this learner has. Use the "
            "learner that made it, or begin again with init"
        )
