"""The default ridge: one rounding of the sums, unless the weights would then be too large."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.learners.sketch import Vector
from lstd_jax.learners.sums import EPS, Sums
from lstd_jax.linalg.noise import probes, share_of
from lstd_jax.linalg.products import product

_CANCELLING = 300
"""Terms this many times the size of their sum are the mark of nearly dependent features."""


class DefaultRidge(NamedTuple):
    """The ridge on each weight, for the `used` features of these sums."""

    sums: Sums
    used: Bool[Array, " m"]
    same_units: bool

    @property
    def least(self) -> Vector:
        """ε·Σ w·|φ|², which is about how far rounding moves the eigenvalues of A."""
        # Tiles are dependent, and rounding must not decide the value of an unseen combination.
        sketch = self.sums.sketch
        extra = jnp.where(sketch.tiles(self.used), 1e-12 * self._pooled(sketch.squares), 0)
        return EPS * self._pooled(self.sums.scales) + extra

    @property
    def other_priors(self) -> Float[Array, "m 2"]:
        """Other weights to pull towards, with values of about 1. They show what hangs on that."""
        sketch = self.sums.sketch
        sizes = self.used * jnp.sqrt(sketch.totals[0].sum() / self._pooled(sketch.squares))
        priors = sizes[:, None] * probes(len(sizes))[:, :2]
        return priors / jnp.maximum(sketch.value_scales(priors), 1)

    def raised(self, excess: Array, shrinkage: Array, greedy: Array, dtype: Any) -> Vector:
        """A ridge for weights whose error with the `least` is `excess` times what is allowed.

        The smaller the `shrinkage` of the weights by the `least`, the more ridge it takes.
        """
        share = jnp.fmin(1e-14 * jnp.fmin(excess, 100) ** 2 / jnp.minimum(shrinkage, 1), 1e-9)
        share = jnp.where(greedy, 1e-10 if dtype == jnp.float64 else 1e-8, share)
        squares = jnp.minimum(self.sums.sketch.squares, 1000 * self._squares)
        return self.least + share * self._pooled(squares)

    def change(self, before: Vector, after: Vector) -> tuple[Array, Bool[Array, ""]]:
        """The share by which values move, and if A feels that half as much as it does the rest."""
        each = jax.lax.stop_gradient(jnp.column_stack([after - before, after, before]))
        scales = self.sums.sketch.value_scales(each)
        # Off-policy, large values can be nearly free in A. Then the data did not call for them.
        felt = jnp.sqrt(jnp.abs((each * product(self.sums.transposed, each)).sum(0))) / scales
        return share_of(scales[0], scales[2]), ~(felt[0] < felt[1] / 2)

    def are_dependent(self, weights: Vector) -> Bool[Array, ""]:
        """Whether these weights are large, and cancel."""
        sketch, weights = self.sums.sketch, jax.lax.stop_gradient(weights)
        scale = sketch.value_scales(weights[:, None])[0]
        return ~(sketch.term_size(weights, self._squares) <= _CANCELLING * scale)

    def without_level(self, weights: Vector, constant: Vector) -> Vector:
        """The weights whose values are these less their mean."""
        return weights - self.sums.sketch.value_moments(weights[:, None])[0] * constant

    def hides_a_feature(self, dtype: Any) -> Bool[Array, ""] | bool:
        """Whether a feature varies so little beside its offset that the `least` outweighs it."""
        varies = self._squares > (1000 * jnp.finfo(dtype).eps) ** 2 * self.sums.sketch.squares
        return (
            not self.same_units and (self.used & varies & (self._squares < 100 * self.least)).any()
        )

    @property
    def _squares(self) -> Vector:
        # In units of its own, a feature's offset means nothing, and must not buy a larger ridge.
        return self.sums.sketch.squares if self.same_units else self.sums.sketch.spreads

    def _pooled(self, squares: Vector) -> Vector:
        return pooled(squares, self.used, self.same_units | ~(self.sums.sketch.squares > 0))


def pooled(squares: Vector, used: Bool[Array, " m"], same_units: Any) -> Vector:
    """For each feature, the sum of all the `squares` in use, in that feature's units."""
    squares = jnp.where(used, squares, 0)
    return jnp.where(same_units, jnp.maximum(squares.sum(), 1e-200), used.sum() * squares)
