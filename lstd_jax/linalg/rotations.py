"""The one-row update that learners use: the Givens rotations, in the form that suits the device."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.linalg.givens import givens_update
from lstd_jax.tracing import in_any_run


def row_update(factor: Float[Array, "m m+1"], row: Float[Array, " m+1"]) -> Float[Array, "m m+1"]:
    """`givens_update`. An accelerator would launch kernels for each rotation, so it does not scan."""
    return jax.lax.platform_dependent(factor, row, cpu=givens_update, default=rotate_at_once)


def rotate_at_once(
    factor: Float[Array, "m m+1"], row: Float[Array, " m+1"]
) -> Float[Array, "m m+1"]:
    """The m rotations of `givens_update`, from one triangular solve and two cumulative sums.

    With p = R⁻ᵀh and tⱼ = 1 + Σᵢ₌₁..ⱼ pᵢ², rotation j has cosine √(tⱼ₋₁/tⱼ) and sine pⱼ/√tⱼ, and
    the row that it meets is (row − Σᵢ<ⱼ pᵢ·factorᵢ)/√tⱼ₋₁. A row that reaches where the factor
    is singular has no p, and goes through the scan.
    """
    p = coordinates(jax.lax.stop_gradient(factor), jax.lax.stop_gradient(row)[None])
    bounded = jnp.abs(p).max() < 1 / jnp.finfo(p.dtype).eps
    return jax.lax.cond(in_any_run(~bounded), givens_update, _rotate_by_sums, factor, row)


def coordinates(
    factor: Float[Array, "m m+1"], rows: Float[Array, "rows m+1"]
) -> Float[Array, "rows m"]:
    """HR⁻¹: each row as a combination of the rows of R. It is huge or NaN where there is none."""
    triangle = with_pivots(factor[:, :-1], jnp.finfo(factor.dtype).tiny)
    return solve_triangular(triangle.T, rows[:, :-1].T, lower=True).T


def with_pivots(triangle: Float[Array, "m m"], pivot: float) -> Float[Array, "m m"]:
    """The triangle with `pivot` in place of each 0 on its diagonal."""
    return jnp.where(jnp.eye(len(triangle), dtype=bool) & (triangle == 0), pivot, triangle)


def upright(factor: Float[Array, "m m+1"]) -> Float[Array, "m m+1"]:
    """The same problem's factor with no negative entry on the diagonal, which makes it unique."""
    return jnp.where(jnp.diag(factor)[:, None] < 0, -factor, factor)


def _rotate_by_sums(factor: Array, row: Array) -> Array:
    p = coordinates(factor, row[None]).T
    lengths = jnp.sqrt(jnp.cumsum(jnp.concatenate([jnp.ones_like(p[:1]), p**2]), axis=0))
    before, after = lengths[:-1], lengths[1:]
    met = jnp.cumsum(jnp.concatenate([row[None], -(p * factor)[:-1]]), axis=0) / before
    return upright(jnp.triu(before / after * factor + p / after * met))
