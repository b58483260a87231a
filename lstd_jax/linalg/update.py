"""Adding rows to a QR factor: the one place that chooses how.

Every variant gives what `givens_update` gives for each row in turn, and is tested against it.

| Rows | Device | Variant |
|---|---|---|
| a few | CPU | `rotations.rotate_in_place` |
| a few | accelerator | `rotations.rotate_at_once` |
| many | any | `block.add_block` |

`repeat_while` makes the same choice by device for the loops around a row's update.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.axes import varying_like
from lstd_jax.core.tracing import in_any_run
from lstd_jax.linalg.block import add_block, differentiable
from lstd_jax.linalg.givens import operands
from lstd_jax.linalg.rotations import rotate_at_once, rotate_in_place

Carry = TypeVar("Carry")

_FEW_ROWS = 4
_FEW_STEPS = 4
_BLOCK = 2048


def block_update(factor: Numbers, rows: Numbers) -> Float[Array, "m m+1"]:
    """Add many equations H·w = r to a least-squares problem.

    The result is that of `givens_update` on each row in turn. Rows that are similar to those
    already in the factor are added by matrix products. With P = HR⁻¹,

        UᵀU = I + PᵀP        R′ = UR        q′ = U⁻ᵀ(q + Pᵀr)

    This squares the condition number of P, not of H, and is used only while I + PᵀP is well
    conditioned. Other rows are added by Householder reflections, so the result is always as
    accurate as a QR factorisation.

    Args:
        factor: [R | q], of shape `(m, m + 1)`, with R upper triangular. It may be singular, or all
            zeros.
        rows: [H | r], of shape `(n, m + 1)`, with one equation in each row.

    Returns:
        [R′ | q′], with no negative entry on the diagonal.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> rows = [[1.0, 1.0, 3.0], [1.0, -1.0, 1.0]]  # w₁ + w₂ = 3 and w₁ − w₂ = 1
        >>> factor = lj.linalg.block_update(jnp.zeros((2, 3)), rows)
        >>> print(jnp.linalg.solve(factor[:, :2], factor[:, 2]).round())
        [2. 1.]
    """
    return _in_blocks(*operands(factor, rows, "rows", ndim=2))


def add_row(
    factor: Float[Array, "height m+1"],
    row: Float[Array, " m+1"],
    scale: Float[Array, ""] | float = 1,
    *,
    ridged: bool = False,
) -> Float[Array, "height m+1"]:
    """`scale * factor[:m]` with the row added, above any further rows, which stay as they are.

    `ridged` promises that the factor holds a ridge, which spares an accelerator a branch.
    """
    m = len(row) - 1

    def at_once(factor: Array, row: Array, scale: Array) -> Array:
        return factor.at[:m].set(rotate_at_once(scale * factor[:m], row, ridged=ridged))

    arguments = factor, row, jnp.asarray(scale, factor.dtype)
    return jax.lax.platform_dependent(*arguments, cpu=rotate_in_place, default=at_once)


def repeat_while(
    unfinished: Callable[[Carry], Bool[Array, ""]],
    step: Callable[[Carry], Carry],
    start: Carry,
    *,
    at_most: int | None = None,
    stride: int = 1,
) -> Carry:
    """`lax.while_loop`, for a `step` that does no harm once the work is finished.

    An accelerator may wait for the host at each test of `unfinished`, so it takes spare steps
    instead: `at_most` steps with no test, if no more can be needed, or else `stride` between tests.
    Under `vmap` there is one test for the batch, or the carry would be copied at every step.
    """

    def until_finished(step: Callable[[Carry], Carry], start: Carry) -> Carry:
        return jax.lax.while_loop(lambda now: in_any_run(unfinished(now)), step, start)

    start = varying_like(start)
    if at_most is None and stride == 1:
        return until_finished(step, start)
    traced_once = jax.jit(step)

    def repeated(times: int, now: Carry) -> Carry:
        if times > _FEW_STEPS:
            return jax.lax.scan(lambda now, _: (traced_once(now), None), now, length=times)[0]
        for _ in range(times):
            now = traced_once(now)
        return now

    def with_spare_steps(start: Carry) -> Carry:
        if at_most is None:
            return until_finished(lambda now: repeated(stride, now), start)
        return repeated(at_most, start)

    return jax.lax.platform_dependent(
        start, cpu=lambda start: until_finished(traced_once, start), default=with_spare_steps
    )


@differentiable
def _add_block(factor: Array, rows: Array) -> Array:
    if len(rows) > _FEW_ROWS:
        return add_block(factor, rows)
    return jax.lax.scan(lambda factor, row: (add_row(factor, row), None), factor, rows)[0]


@jax.jit
def _in_blocks(factor: Array, rows: Array) -> Array:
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
