"""Sums of vectors that lose nothing to rounding in float32."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lstd_jax.core.float64 import via_float64, wide


def compensated_add(total: Any, compensation: Any, term: Any) -> tuple[Any, Any]:
    """One step of Kahan's sum on whole pytrees, or of the plain sum if `compensation` is `None`."""
    if compensation is None:
        return jax.tree.map(jnp.add, total, term), None
    due = jax.tree.map(jnp.add, term, compensation)
    after = jax.tree.map(jnp.add, total, due)
    return after, jax.tree.map(lambda due, new, old: due - (new - old), due, after, total)


def segment_sum(terms: Float[Array, "rows ..."], segment: Int[Array, " rows"], count: int) -> Array:
    """The sum of the terms in each of `count` segments."""
    return via_float64(lambda: jax.ops.segment_sum(wide(terms), segment, count), terms.dtype)()
