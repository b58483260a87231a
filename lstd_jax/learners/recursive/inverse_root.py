"""S, with SSᵀ = (B + ridge·I)⁻¹ for B = Σ w·φφᵀ, kept up to date in O(m²) for each transition.

A square root has half the exponent range of the inverse, and cannot round to an indefinite one.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from lstd_jax.core.status import Status, flag
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.recursive.base import Matrix
from lstd_jax.learners.solve import TOLERANCE
from lstd_jax.learners.weights import Vector
from lstd_jax.linalg.products import product

PRIOR_STEPS = 0.1


def initial_roots(
    features: FeatureMap,
    sample: Array,
    ridge: Array | None,
    dtype: Any,
    prior_steps: Any = PRIOR_STEPS,
) -> tuple[Matrix, Matrix, Vector]:
    """S⁻¹ and S before any transition, and the ridge on each weight.

    Without a `ridge`, B starts from `prior_steps` typical transitions, each sampleᵀ·sample.
    """
    m = features.capacity
    if ridge is not None:
        ridges = jnp.full(m, ridge, jnp.float64)
        return jnp.diag(jnp.sqrt(ridges)), jnp.diag(1 / jnp.sqrt(ridges)), ridges
    # The floor keeps the weights within what features of this dtype can bear.
    share, squares = max(100 * float(jnp.finfo(dtype).eps), 1e-9), (sample**2).sum(0)
    busiest = jnp.where(squares.any(), squares.max(), 1)
    floor = share * jnp.where(features.same_units | (squares == 0), busiest, squares)
    root = jnp.linalg.cholesky(prior_steps * product(sample.T, sample) + jnp.diag(floor)).T
    # Just enough to keep the weights of dependent features still.
    return root, solve_triangular(root, jnp.eye(m)), floor / 1000


class Shrinking(NamedTuple):
    """The T with which one more transition takes S to S·T (Potter's update).

    With a = Sᵀφ, it is the inverse root of I + w·aaᵀ, and shrinks the direction a by q.
    """

    a: Vector
    q: Float[Array, ""]
    stretch: Vector

    @classmethod
    def of(cls, basis: Matrix, features: Vector, weight: Float[Array, ""]) -> Self:
        """T for a transition with these features and this weight, where S is `basis`."""
        a = product(features, basis)
        q = jnp.sqrt(1 + weight * product(a, a))
        return cls(a, q, weight * a / (1 + q))

    def __call__(self, rows: Array) -> Array:
        """rows·T."""
        return rows - product(rows, self.a)[..., None] * (self.stretch / self.q)

    def undone(self, vector: Vector) -> Vector:
        """T⁻¹·vector."""
        return vector + product(vector, self.a) * self.stretch


def rounding_status(sharpest: Float[Array, ""]) -> Int[Array, ""]:
    """`SINGULAR` if one transition shrank S so far that its rounding swamps what was left."""
    return flag(Status.SINGULAR, sharpest * jnp.finfo(sharpest.dtype).eps > TOLERANCE)
