"""The Kalman filter's time update, for a whole block of steps at once.

An equation h·β ≈ r that was true some steps ago is one in today's weights too, but with the drift
since then in its noise. Two equations share the drift that came after both, which adds

    drift²·min(age, age′)·h·h′

to their covariance. The rows of the QR factor are such equations, as old as the block. Dividing all
the rows by a Cholesky factor of their covariance makes them independent again. That covariance is
the identity plus the drift, so it stays well conditioned while the posterior may not.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.learners.bayesian.noise import PendingEquation, decorrelate
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.equations import root
from lstd_jax.linalg.products import product


def drifted(
    factor: Float[Array, "m m+1"],
    pending: PendingEquation,
    rows: Float[Array, "steps m+1"],
    block: TransitionBlock,
    drift: Float[Array, ""],
) -> tuple[Float[Array, "m m+1"], Float[Array, "steps m+1"], PendingEquation]:
    """The factor and the equations of `decorrelate`, in the weights at the block's end.

    Those that are complete have noise of variance 1.
    """
    old, steps = len(factor), jnp.cumsum(block.weight != 0, dtype=rows.dtype)
    age = steps[-1] - jnp.pad(steps, (old + 1, 0))
    # Upside down, the factor stays a triangle when each row takes in those above it.
    rows = jnp.vstack([factor[::-1], pending.row, rows])
    shared = drift**2 * jnp.minimum(age[:, None], age) * product(rows[:, :-1], rows[:, :-1].T)

    # Decorrelating is linear, so what it does to the identity is its matrix.
    identity = jnp.eye(len(steps) + 1, dtype=rows.dtype)
    unit = dataclasses.replace(pending, row=identity[0])
    mixing, weight, unit = decorrelate(unit, identity[1:], block)
    scale = root(jnp.append(weight, unit.precision))
    mixing = scale[:, None] * jnp.vstack([mixing, unit.row])

    def mixed(x: Array) -> Array:
        return jnp.vstack([x[:old], product(mixing, x[old:])])

    covariance = jnp.eye(len(rows), dtype=rows.dtype) + mixed(mixed(shared).T)
    lower = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
    factor, rows = jnp.split(solve_triangular(lower, mixed(rows), lower=True), [old])
    scale = scale[-1] / lower[-1, -1]
    pending = PendingEquation(
        rows[-1] / jnp.where(scale > 0, scale, 1), scale**2, unit.next_variance
    )
    return factor[::-1], rows[:-1], pending
