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


def rows_product(rows: Float[Array, "rows m"], matrix: Float[Array, "m n"]) -> Array:
    """`product`, for rows that may be just one. Under `vmap`, a CPU takes half as long over two."""
    return product(jnp.pad(rows, ((0, int(len(rows) == 1)), (0, 0))), matrix)[: len(rows)]


def summed_outer(
    left: Float[Array, "rows m"], right: Float[Array, "rows n"], weight: Array | float = 1
) -> Float[Array, "m n"]:
    """Σ weight·left·rightᵀ over the rows."""
    # On two CPU cores, transposing first is faster than a product that transposes as it goes.
    return product(jax.lax.optimization_barrier(weight * left.T), right)
