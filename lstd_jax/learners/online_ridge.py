"""Ridge regression that can be solved in O(m²) after any row, and keeps its ridge as it forgets.

The ridge is part of the factor, so forgetting fades it with the rows. It is put back on a rota:
coordinate j is topped up, by a row along that axis alone, whenever the number of rows so far is j
modulo a period. The period is at most the half-life, so the ridge in effect stays within a factor
√2 of the one asked for. The rota depends on nothing but the count, so blocks can follow it too.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.learners.residual import root
from lstd_jax.linalg.block import block_update
from lstd_jax.linalg.products import summed_squares
from lstd_jax.linalg.reductions import any_of
from lstd_jax.linalg.rotations import row_update
from lstd_jax.tracing import in_any_run

_LONGEST_PERIOD = 1024


class OnlineRidge(eqx.Module):
    """The factor [R | q] of the rows so far and of their ridge.

    Attributes:
        factor: [R | q] above the row [0 | 1], which makes it a triangle that LAPACK can solve
            without a copy. A coordinate that no row has reached holds only its ridge's root.
        energy: Σ h² for each column, the scale of its rounding.
        clock: The rows so far: modulo the period, if the ridge is kept.
    """

    factor: Float[Array, "m+1 m+1"]
    energy: Float[Array, " m"]
    clock: Int[Array, ""]

    @classmethod
    def empty(cls, m: int, dtype: jnp.dtype) -> Self:
        """No rows yet. The ridge comes with the first."""
        factor = jnp.zeros((m + 1, m + 1), dtype).at[m, m].set(1)
        return cls(factor, jnp.zeros(m, dtype), jnp.int32(0))

    def learn(
        self,
        rows: Float[Array, "rows m+1"],
        steps: Int[Array, ""],
        untouched: Bool[Array, " m"],
        *,
        ridge: Float[Array, ""],
        forgetting: Float[Array, ""],
        forget_ridge: bool,
    ) -> Self:
        """Fade by `steps` rows, and add `rows`, which have faded among themselves already.

        `untouched` marks the coordinates in which all earlier rows were 0.
        """
        axes = jnp.arange(len(self.energy), dtype=jnp.int32)
        rate = jnp.log(forgetting).astype(rows.dtype)
        if forget_ridge:
            clock = jnp.minimum(self.clock + steps, 2**30)
            level = jnp.maximum(ridge * jnp.exp(rate * clock), jnp.finfo(rows.dtype).tiny)
            owed = jnp.zeros(len(axes), rows.dtype)
        else:
            half_life = math.log(2) / jnp.maximum(-rate, 1e-9)
            period = half_life.astype(jnp.int32).clip(1, _LONGEST_PERIOD)
            clock = (self.clock + steps) % period
            turns, age = jnp.divmod((self.clock - axes) % period + steps, period)
            level = ridge * jnp.exp(rate * (2 * age + 1 - period) / 2)
            owed = jnp.where(untouched, 0, -level * jnp.expm1(rate * period * turns))

        faded = jnp.exp(rate * steps / 2)
        pivots = jnp.where(untouched & (steps > 0), jnp.sqrt(level), 0)
        add = _add_row if len(rows) == 1 else _add_block
        factor = add(self.factor, faded, pivots, rows, root(owed))
        energy = faded**2 * self.energy + summed_squares(jnp.ones_like(rows[:, 0]), rows)[:-1]
        return type(self)(factor, jax.lax.stop_gradient(energy), clock)

    @property
    def weights(self) -> Float[Array, " m"]:
        """R⁻¹q."""
        # LAPACK reads by columns, so it gets Rᵀ without a transposition.
        last = jnp.append(jnp.zeros_like(self.energy), -1)
        return solve_triangular(self.factor.T, last, lower=True, trans="T")[:-1]

    def spread(self, x: Float[Array, " m"]) -> Float[Array, ""]:
        """xᵀ(RᵀR)⁻¹x: the variance of x·weights, if the targets have noise of variance 1."""
        return (solve_triangular(self.factor[:-1, :-1], x, trans="T") ** 2).sum()

    @property
    def singular(self) -> Bool[Array, ""]:
        """Whether some pivot is lost in the rounding of its column."""
        rounding = 16 * jnp.finfo(self.energy.dtype).eps * jnp.sqrt(self.energy)
        return any_of(jnp.diag(self.factor)[:-1] <= rounding)


def _add_block(factor: Array, faded: Array, pivots: Array, rows: Array, top_ups: Array) -> Array:
    """Fade the factor, set the `pivots` given, and add the rows and a top-up along each axis."""
    along_axes = top_ups[:, None] * jnp.eye(len(top_ups), len(factor), dtype=factor.dtype)
    rows = jnp.concatenate([rows, along_axes])
    return factor.at[:-1].set(block_update(_set(faded * factor[:-1], pivots), rows))


def _add_row(factor: Array, faded: Array, pivots: Array, rows: Array, top_ups: Array) -> Array:
    """`_add_block` in O(m²). After one row few top-ups are due, and most often none."""

    def top_up(progress: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, top_ups = progress
        due = jnp.arange(len(top_ups)) == top_ups.argmax()
        return row_update(factor, jnp.append(due * top_ups, 0)), jnp.where(due, 0, top_ups)

    start = (row_update(_set(factor, pivots / faded), rows[0], faded), top_ups)
    return jax.lax.while_loop(lambda now: in_any_run(any_of(now[1] > 0)), top_up, start)[0]


def _set(factor: Array, pivots: Float[Array, " m"]) -> Array:
    """The factor with the pivots that are not 0 on its diagonal."""
    axes = jnp.arange(len(pivots))
    return factor.at[jnp.where(pivots > 0, axes, len(factor)), axes].set(pivots, mode="drop")
