"""A linear solve that knows when its answer means nothing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Float

_POWER_STEPS = 3


def guarded_solve(
    matrix: Float[Array, "m m"], vector: Float[Array, " m"], noise: Float[Array, "m m"]
) -> tuple[Float[Array, " m"], Float[Array, ""]]:
    """Solve `matrix @ x = vector`, and say how far rounding could have decided the answer.

    A singular solve in floating point usually returns finite nonsense, so NaN is no test.

    Args:
        matrix: Any square matrix, best scaled to a diagonal near 1. It is factored with pivoting.
        vector: The right-hand side.
        noise: A positive semi-definite matrix of the size of the errors in `matrix`.

    Returns:
        x, and the spectral radius of matrix⁻¹·noise by power iteration. At 1 or more, there is a
        direction in which the errors outweigh the matrix.
    """
    factors = lu_factor(jax.lax.stop_gradient(matrix))
    solution = jax.lax.custom_linear_solve(
        lambda x: jnp.dot(matrix, x, precision="highest"),
        vector,
        solve=lambda _, y: lu_solve(factors, y),
        transpose_solve=lambda _, y: lu_solve(factors, y, trans=1),
    )

    noise = jax.lax.stop_gradient(noise)

    def amplify(push: Array, _: None) -> tuple[Array, Array]:
        x = lu_solve(factors, push)
        push = jnp.dot(noise, x, precision="highest")
        length = jnp.sqrt(jnp.abs(jnp.dot(x, push, precision="highest")))
        return push / length, length

    # Any start will do that follows no pattern which dependent features might share.
    probe = jnp.asarray(np.sin(np.arange(1, len(vector) + 1) ** 2), vector.dtype)
    doubt = jax.lax.scan(amplify, probe, length=_POWER_STEPS)[1][-1]
    return solution, jnp.where(jnp.isnan(doubt), jnp.inf, doubt)
