"""Matrix products in the form that XLA multiplies fastest."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_in_full = functools.partial(jnp.dot, precision="highest")


def product(left: Array, right: Array) -> Array:
    """`jnp.dot`, at full precision on every device."""
    if min(jnp.ndim(left), jnp.ndim(right)) > 1:
        return _in_full(left, right)
    # A CPU is at full precision anyway. Asked for it, JAX 0.12 sums a product with a vector term by
    # term, which takes ten times as long.
    return jax.lax.platform_dependent(left, right, cpu=jnp.dot, default=_in_full)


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
