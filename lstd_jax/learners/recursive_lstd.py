"""LSTD by the Sherman–Morrison formula."""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import FRACTION, Numbers
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.recursive import Matrix, RecursiveLearner, Terms
from lstd_jax.learners.rowwise import Vector
from lstd_jax.linalg.products import product
from lstd_jax.status import Status, flag, gravest
from lstd_jax.tracing import is_differentiated, when

__all__ = ["RecursiveLSTD"]

_LEAST_SHARE_OF_RIDGE = 0.5
_WORST_RESIDUAL = 5e-3


class Inverse(eqx.Module):
    """P = (A + ridge·I)⁻¹ and the weights Pb, under the ridge that forgetting has left."""

    matrix: Matrix
    weights: Vector
    ridge: Float[Array, ""]

    def under(self, ridge: Float[Array, ""]) -> Self:
        """The same under another ridge: (P⁻¹ + eI)⁻¹ = (I + eP)⁻¹P."""
        identity = jnp.eye(len(self.weights), dtype=ridge.dtype)
        change = identity + (ridge - self.ridge) * self.matrix
        # Solved apart, so that a caller who wants only the weights pays only for them.
        matrix, weights = (jnp.linalg.solve(change, x) for x in (self.matrix, self.weights))
        return type(self)(matrix, weights, ridge)


class Memory(eqx.Module):
    """The recursion, and the plain sums that audit it.

    Attributes:
        matrix: A.
        vector: b.
        magnitude: What b would be if none of its terms cancelled.
    """

    inverse: Inverse
    matrix: Matrix
    vector: Vector
    magnitude: Vector


class RecursiveLSTD(RecursiveLearner):
    """`LSTD`'s weights after every row, in O(m²) (Bradtke and Barto, 1996; Xu, He and Hu, 2002).

    With `LSTD`'s trace z, d = φ(s) − γφ(s′) and the row's weight w, from P = I/ridge:

        k = w·Pz / (f + w·dᵀPz)
        β ← β + k·(r − d·β)
        P ← (P − k·dᵀP) / f

    Forgetting fades the ridge too, which would blow P up in directions that are not visited. So
    the ridge is put back whenever half has gone, and in `solve`, by one factorisation each time.

    The recursion needs a larger ridge than `LSTD` does. Weights that rounding has taken off the
    equations by more than 0.5% are `SINGULAR`.

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        trace_decay: λ.
        ridge: Positive, and fixed in `init`. `None` is √ε times the mean w·|φ|² of what `init`
            is given, where ε is the dtype's precision, and less if a function's features differ in
            scale.
        forgetting: f, by which each weighted row fades the ones before it. The ridge stays.
    """

    forgetting: Float[Array, ""]
    _memory: ClassVar[type] = Memory

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
        forgetting: Numbers = 1.0,
    ) -> None:
        super().__init__(features, gamma, trace_decay, ridge)
        self.forgetting = FRACTION.check("forgetting", forgetting)

    def valid(self) -> Bool[Array, ""]:
        return super().valid() & FRACTION.holds(self.forgetting)

    def _begin(self, features: FeatureMap, ridge: Float[Array, ""]) -> Memory:
        identity = jnp.eye(features.capacity, dtype=ridge.dtype)
        zeros = jnp.zeros_like(identity[0])
        return Memory(Inverse(identity / ridge, zeros, ridge), 0 * identity, zeros, zeros)

    def _change(self, memory: Memory, row: Terms) -> Memory:
        # Subtracted before the cast, which would round a factor near 1.
        faded, old = (1 - self.forgetting).astype(row.reward.dtype), memory.inverse
        f, z, d = 1 - faded, row.weight * row.trace, row.difference
        gain = product(old.matrix, z)
        gain /= f + product(d, gain)
        inverse = Inverse(
            (faded * old.matrix - jnp.outer(gain, product(d, old.matrix))) / f,
            gain * (row.reward - product(d, old.weights)),
            -faded * old.ridge,
        )
        return Memory(
            inverse,
            jnp.outer(z, d) - faded * memory.matrix,
            z * row.reward - faded * memory.vector,
            jnp.abs(z * row.reward) - faded * memory.magnitude,
        )

    def _maintained(self, memory: Memory, ridge: Float[Array, ""]) -> Memory:
        due = memory.inverse.ridge < _LEAST_SHARE_OF_RIDGE * ridge
        return eqx.tree_at(lambda x: x.inverse, memory, _restored_if(due, memory.inverse, ridge))

    def _conclude(self, memory: Memory, ridge: Float[Array, ""]) -> tuple[Vector, Int[Array, ""]]:
        faded = (memory.inverse.ridge < ridge) | is_differentiated(self.forgetting)
        weights = _restored_if(faded, memory.inverse, ridge).weights
        residual = memory.vector - product(memory.matrix, weights) - ridge * weights
        # Where rewards have stopped, forgetting fades both sides until they underflow.
        magnitude = jnp.maximum(memory.magnitude.max(), jnp.finfo(ridge.dtype).tiny ** 0.5)
        sound = jnp.abs(residual).max() <= _WORST_RESIDUAL * magnitude
        if self.ridge is None:
            # Such a ridge may steady a solution, but must not be what balances the equations.
            sound &= ridge * jnp.abs(weights).max() <= 0.1 * magnitude
        finite = jnp.isfinite(memory.matrix).all() & jnp.isfinite(memory.magnitude).all()
        return weights, gravest(flag(Status.SINGULAR, ~sound), flag(Status.NONFINITE, ~finite))


def _restored_if(wanted: Bool[Array, ""], inverse: Inverse, ridge: Float[Array, ""]) -> Inverse:
    return when(wanted, lambda: inverse.under(ridge), inverse)
