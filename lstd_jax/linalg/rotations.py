"""The one-row update that learners use: the Givens rotations, laid out to suit the device."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.linalg.givens import givens_update, rotation
from lstd_jax.tracing import in_any_run


def row_update(
    factor: Float[Array, "m m+1"], row: Float[Array, " m+1"], scale: Float[Array, ""] | float = 1
) -> Float[Array, "m m+1"]:
    """`givens_update(scale * factor, row)`."""
    return jax.lax.platform_dependent(
        factor,
        row,
        jnp.asarray(scale, factor.dtype),
        cpu=rotate_in_place,
        default=lambda factor, row, scale: rotate_at_once(scale * factor, row),
    )


def rotate_in_place(
    factor: Float[Array, "m m+1"], row: Float[Array, " m+1"], scale: Float[Array, ""]
) -> Float[Array, "m m+1"]:
    """For CPUs: one pass over the factor, where a mapped `givens_update` also transposes it."""
    columns = jnp.arange(len(row), dtype=jnp.uint32)

    def rotate(carry: tuple[Array, Array, Array], j: Array) -> tuple[tuple, None]:
        factor, upper, row = carry
        cos, sin = rotation(upper[j], row[j])
        upper, row = cos * upper + sin * row, cos * row - sin * upper
        factor = jax.lax.dynamic_update_index_in_dim(
            factor, jnp.where(columns >= j, upper, 0), j, 0
        )
        # Reading the next row after the write, and not this one before it, spares XLA a copy.
        upper = scale * jax.lax.dynamic_index_in_dim(factor, j + 1, keepdims=False)
        return (factor, upper, row), None

    return jax.lax.scan(rotate, (factor, scale * factor[0], row), columns[:-1])[0][0]


def rotate_at_once(
    factor: Float[Array, "m m+1"], row: Float[Array, " m+1"]
) -> Float[Array, "m m+1"]:
    """For accelerators, which launch kernels for each step of a scan: all rotations at once.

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
