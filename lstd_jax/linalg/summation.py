"""Kahan's sum, by which a float32 weight keeps steps that are smaller than its rounding."""

from typing import Any

import jax
import jax.numpy as jnp


def compensated_add(total: Any, compensation: Any, term: Any) -> tuple[Any, Any]:
    """One step of Kahan's sum on whole pytrees, or of the plain sum if `compensation` is `None`."""
    if compensation is None:
        return jax.tree.map(jnp.add, total, term), None
    due = jax.tree.map(jnp.add, term, compensation)
    after = jax.tree.map(jnp.add, total, due)
    return after, jax.tree.map(lambda due, new, old: due - (new - old), due, after, total)
