"""LSTD's equations c = b − Aβ, as features enter and leave the solution one at a time."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.learners.sketch import Vector
from lstd_jax.learners.sums import EPS, Sums
from lstd_jax.linalg.products import product

Index = Int[Array, ""]


class Tableau(NamedTuple):
    """The equations y = vector − matrix·x, solved for the weights of the active features.

    For an active feature y is its weight β, and x is its correlation c. For any other, y is c and
    x is β, which is 0. So `vector` has LSTD's weights on the active features, and the correlations
    that those leave. A tableau only chooses features, and no gradient flows through it.

    Attributes:
        scales: The size of the entries in each feature's row and column, and so of their rounding.
    """

    matrix: Float[Array, "m m"]
    vector: Vector
    active: Bool[Array, " m"]
    scales: Vector

    @classmethod
    def of(cls, sums: Sums, ridge: Float[Array, ""]) -> Self:
        """The equations with a ridge, and with no feature active."""
        sums, ridge = jax.lax.stop_gradient((sums, ridge))
        matrix = sums.transposed.T + jnp.diag(jnp.full_like(sums.vector, ridge))
        return cls(matrix, sums.vector, jnp.zeros(len(matrix), bool), sums.scales + ridge)

    def pivoted(self, j: Index) -> Self:
        """With feature j made active if it was not, and the reverse. It costs m²."""
        here, pivot = jnp.arange(len(self.vector)) == j, self.matrix[j, j]
        column = jnp.where(here, -1, self.matrix[:, j])
        row = jnp.where(here, 1, self.matrix[j]) / pivot
        return self._replace(
            matrix=jnp.where(here[:, None] | here, 0, self.matrix) - jnp.outer(column, row),
            vector=jnp.where(here, 0, self.vector) - column * (self.vector[j] / pivot),
            active=self.active ^ here,
        )

    def is_dependent(self, j: Index) -> Bool[Array, ""]:
        """Whether inactive feature j would make the equations singular, up to rounding."""
        column = jnp.sqrt(self.scales[j] + self._squares(self.matrix[:, j]))
        return jnp.abs(self.matrix[j, j]) <= self._rounding(j) * column

    def is_solved(self, j: Index) -> Bool[Array, ""]:
        """Whether the equation of inactive feature j holds already, up to rounding."""
        weights = jnp.sqrt(self._squares(self.vector))
        return jnp.abs(self.vector[j]) <= self._rounding(j) * weights

    def _rounding(self, j: Index) -> Float[Array, ""]:
        """Of equation j less its share of the active ones, with room for what pivots add to it."""
        squares = self.scales[j] + self._squares(self.matrix[j])
        return EPS**0.75 * jnp.sqrt(squares)

    def _squares(self, entries: Vector) -> Float[Array, ""]:
        return product(jnp.where(self.active, entries, 0) ** 2, self.scales)


def highest(scores: Vector, unless: Callable[[Index], Array]) -> tuple[Index, Float[Array, ""]]:
    """The feature with the highest score that is not ruled out, and its score: 0 if none is."""
    scores = jax.lax.while_loop(
        lambda scores: (scores.max() > 0) & unless(scores.argmax()),
        lambda scores: scores.at[scores.argmax()].set(0),
        scores,
    )
    return scores.argmax(), scores.max()
