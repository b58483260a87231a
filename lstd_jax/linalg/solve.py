"""A linear solve that knows when its answer means nothing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float

from lstd_jax.linalg.products import product

_POWER_STEPS = 3
_RIDGE_STEP = 8

Attempt = Callable[[Any, Array, Array], tuple[Array, Array]]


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
        lambda x: product(matrix, x),
        vector,
        solve=lambda _, y: lu_solve(factors, y),
        transpose_solve=lambda _, y: lu_solve(factors, y, trans=1),
    )

    noise = jax.lax.stop_gradient(noise)

    def amplify(push: Array) -> tuple[Array, Array]:
        x = lu_solve(factors, push)
        push = product(noise, x)
        return push, jnp.sqrt(jnp.abs(product(x, push)))

    return solution, power_iteration(amplify, like=vector)


def power_iteration(
    amplify: Callable[[Array], tuple[Array, Array]], *, like: Float[Array, " m"]
) -> Float[Array, ""]:
    """Roughly the most that a linear map stretches, or ∞ if it gives NaN.

    `amplify` returns the image of a vector, and the length of that image.
    """

    def step(_: int, last: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, length = last
        # Dividing by a length that has overflowed would give 0, as if nothing were stretched.
        length = jnp.where(jnp.isinf(length), jnp.nan, length)
        return amplify(vector / jnp.where(length == 0, 1, length))

    # Any start will do that follows no pattern which dependent features might share.
    probe = jnp.asarray(np.sin(np.arange(1, len(like) + 1) ** 2), like.dtype)
    _, length = jax.lax.fori_loop(0, _POWER_STEPS, step, (probe, jnp.ones((), like.dtype)))
    return jnp.where(jnp.isnan(length), jnp.inf, length)


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def least_ridge(
    attempt: Attempt, problem: Any, used: Bool[Array, " m"], lowest: Array, highest: Array
) -> tuple[Float[Array, " m"], Float[Array, ""], Float[Array, ""]]:
    """Raise the ridge from `lowest` until rounding no longer decides the weights, or to `highest`.

    Args:
        attempt: `attempt(problem, used, ridge)` gives the weights and the doubt about them.
        problem: The equations. Derivatives with respect to them hold the ridge fixed.
        used: Which weights are solved for.
        lowest: The first ridge to try.
        highest: The search stops at or above this.

    Returns:
        The last attempt's weights, doubt and ridge.
    """

    def too_small(last: tuple[Array, Array, Array]) -> Bool[Array, ""]:
        _, doubt, ridge = last
        return (doubt > 0.25) & (ridge < highest) | (doubt < 0)

    def climb(last: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        ridge = jnp.where(last[1] < 0, lowest, _RIDGE_STEP * last[2])
        return *attempt(problem, used, ridge), ridge

    # A negative doubt marks the start, so that `attempt` is compiled only once.
    untried = jnp.zeros_like(used, lowest.dtype), -jnp.ones_like(lowest), lowest
    return jax.lax.while_loop(too_small, climb, untried)


@least_ridge.defjvp
def _(attempt: Attempt, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    problem, used = primals[:2]
    ridge = least_ridge(attempt, *jax.lax.stop_gradient(primals))[2]
    found, change = jax.jvp(lambda each: attempt(each, used, ridge), [problem], [tangents[0]])
    return (*found, ridge), (*change, jnp.zeros_like(ridge))
