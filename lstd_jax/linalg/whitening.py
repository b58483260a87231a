"""Coordinates in which nearly dependent features become nearly orthonormal."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.linalg.products import product, summed_squares


class Whitening(eqx.Module):
    """The change of coordinates φ → φR⁻¹, where RᵀR is the Gram matrix of some sample rows.

    Summing products of features squares their condition number, which for sigmoid units is beyond
    any float. Whitened features sum safely. R is triangular, so the first k whitened features
    depend on the first k features alone, and a system for many holds the systems for fewer.

    A change of coordinates cannot alter a result, so no gradient flows through it.
    """

    factor: Float[Array, "m m"]
    inverse: Float[Array, "m m"]

    @classmethod
    def of(cls, rows: Float[Array, "rows m"]) -> Self:
        """The whitening of these rows."""
        # Keeps features that are 0 on every row invertible, with room to square the inverse.
        least = jnp.finfo(rows.dtype).tiny ** 0.25
        return cls._stacking(least * jnp.eye(rows.shape[1], dtype=rows.dtype), rows)

    def widened(self, rows: Float[Array, "rows m"]) -> tuple[Self, Float[Array, "m m"]]:
        """The whitening of the sample and these rows, and the map from old coordinates to new.

        The map only ever shrinks, so sums can be carried across it without losing accuracy.
        """
        new = self._stacking(self.factor, rows)
        return new, product(self.factor, new.inverse)

    def __call__(self, rows: Float[Array, "... m"]) -> Float[Array, "... m"]:
        return product(rows, self.inverse)

    @classmethod
    def _stacking(cls, factor: Array, rows: Array) -> Self:
        rows = jax.lax.stop_gradient(rows)
        # Directions weaker than this are not stretched in full, which would stretch rounding too.
        weakest = jnp.finfo(rows.dtype).eps ** 0.5
        floor = jnp.diag(weakest * jnp.sqrt(summed_squares(jnp.ones_like(rows[:, 0]), rows)))
        factor = jnp.linalg.qr(jnp.concatenate([rows, factor, floor]), mode="r")
        return cls(factor, solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype)))
