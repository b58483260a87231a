"""Matrix products in the form that XLA multiplies fastest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def summed_outer(
    left: Float[Array, "rows m"], right: Float[Array, "rows n"]
) -> Float[Array, "m n"]:
    """leftᵀ·right."""
    # On a CPU, transposing first takes a third less time than a product that transposes as it goes.
    return jnp.dot(jax.lax.optimization_barrier(left.T), right, precision="highest")


def summed_squares(
    weight: Float[Array, " rows"], rows: Float[Array, "rows m"]
) -> Float[Array, " m"]:
    """Σ weight·row² for each column. It only ever sets a scale, so it has no gradient."""
    weight, rows = jax.lax.stop_gradient((weight, rows))
    # Fused into the product, the squares would not be vectorised.
    return jnp.dot(weight, jax.lax.optimization_barrier(rows**2), precision="highest")
