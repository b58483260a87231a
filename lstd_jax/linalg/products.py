"""Matrix products in the form that XLA multiplies fastest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def product(left: Array, right: Array) -> Array:
    """`jnp.dot`, at full precision on every device."""
    return jnp.dot(left, right, precision="highest")


def summed_outer(
    left: Float[Array, "rows m"], right: Float[Array, "rows n"]
) -> Float[Array, "m n"]:
    """leftᵀ·right."""
    # On a CPU, transposing first takes a third less time than a product that transposes as it goes.
    return product(jax.lax.optimization_barrier(left.T), right)


def summed_squares(
    weight: Float[Array, "... rows"], rows: Float[Array, "rows m"]
) -> Float[Array, "... m"]:
    """Σ weight·row² for each column. It only ever sets a scale, so it has no gradient."""
    weight, rows = jax.lax.stop_gradient((weight, rows))
    # Without the barrier, XLA would turn the square of an exponential into a second exponential.
    return product(weight, jax.lax.optimization_barrier(rows) ** 2)
