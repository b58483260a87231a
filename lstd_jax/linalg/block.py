"""The incremental QR update for many rows, at the speed of matrix products."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.arguments import Numbers
from lstd_jax.linalg.givens import operands
from lstd_jax.linalg.products import product, summed_outer
from lstd_jax.linalg.reductions import largest
from lstd_jax.linalg.rotations import combinations, row_update, upright, with_pivots
from lstd_jax.tracing import in_any_run

_FEW_ROWS = 4
_BLOCK = 2048
_WORST_CONDITION = 32


def block_update(factor: Numbers, rows: Numbers) -> Float[Array, "m m+1"]:
    """Add many equations H·w = r to a least-squares problem: `givens_update` for each row.

    Rows like those that the factor already holds are added by products. With P = HR⁻¹,

        UᵀU = I + PᵀP        R′ = UR        q′ = U⁻ᵀ(q + Pᵀr)

    That squares the condition of P, not of H, and is used only while I + PᵀP is well conditioned.
    Other rows take Householder reflections, so the result is always as accurate as a QR.

    Args:
        factor: [R | q], with R upper triangular. It may be singular, or all zeros.
        rows: [H | r], one equation to a row.

    Returns:
        [R′ | q′], with no negative entry on the diagonal.
    """
    return _add_rows(*operands(factor, rows, "rows", ndim=2))


@jax.jit
def _add_rows(factor: Array, rows: Array) -> Array:
    if len(rows) <= _BLOCK:
        return _add_block(factor, rows)

    blocks = -(-len(rows) // _BLOCK)
    length = -(-len(rows) // blocks)

    def add_block_at(factor: Array, cursor: Array) -> tuple[Array, None]:
        start = jnp.minimum(cursor, len(rows) - length)
        block = jax.lax.dynamic_slice_in_dim(rows, start, length)
        unseen = start + jnp.arange(length) >= cursor
        return _add_block(factor, jnp.where(unseen[:, None], block, 0)), None

    return jax.lax.scan(add_block_at, factor, length * jnp.arange(blocks))[0]


@jax.custom_jvp
def _add_block(factor: Array, rows: Array) -> Array:
    if len(rows) <= _FEW_ROWS:
        return jax.lax.scan(lambda factor, row: (row_update(factor, row), None), factor, rows)[0]
    p = combinations(factor, rows)
    sums = summed_outer(p, jnp.column_stack([p, rows[:, -1]]))
    gram = jnp.eye(len(factor), dtype=p.dtype) + sums[:, :-1]
    # No eigenvalue is below 1, nor above the largest absolute row sum.
    mild = largest(product(jnp.abs(gram), jnp.ones_like(gram[0]))) <= _WORST_CONDITION

    def by_products() -> Array:
        lower = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
        target = solve_triangular(lower, factor[:, -1] + sums[:, -1], lower=True)
        return jnp.column_stack([product(lower.T, factor[:, :-1]), target])

    def by_reflections() -> Array:
        return jnp.linalg.qr(jnp.concatenate([factor, rows]), mode="r")[:-1]

    return upright(jax.lax.cond(in_any_run(~mild), by_reflections, by_products))


@_add_block.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Differentiate RᵀR = SᵀS and Rᵀq = Sᵀy, where [S | y] is the factor above the rows."""
    factor = _add_block(*primals)
    triangle, target = with_pivots(factor[:, :-1], 1), factor[:, -1]
    stack, change = jnp.concatenate(primals), jnp.concatenate(tangents)
    basis, turn = (
        solve_triangular(triangle, each[:, :-1].T, trans="T") for each in (stack, change)
    )
    overlap = product(basis, turn.T)
    growth = jnp.triu(overlap + overlap.T) - jnp.diag(jnp.diag(overlap))
    d_target = product(turn, stack[:, -1]) + product(basis, change[:, -1])
    d_target -= product(target, growth)
    return factor, jnp.column_stack([product(growth, factor[:, :-1]), d_target])
