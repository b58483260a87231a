"""The Bellman equations V(s) − γV(s′) = r, as rows of a least-squares problem."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.learners.walk import Path


def bellman_rows(
    path: Path, features: Float[Array, "steps+1 m"], gamma: Array, mass: Float[Array, " steps"]
) -> Float[Array, "steps m+1"]:
    """√mass·[φ(s) − γφ(s′) | r] for each step, from the features of the path's points."""
    discount = gamma.astype(features.dtype) * path.bootstraps
    differences = features[:-1] - discount[:, None] * features[1:]
    return root(mass)[:, None] * jnp.column_stack([differences, path.reward])


def root(mass: Float[Array, "..."]) -> Float[Array, "..."]:
    """√mass, with a finite derivative where there is none."""
    return jnp.where(mass > 0, jnp.sqrt(jnp.where(mass > 0, mass, 1)), 0)
