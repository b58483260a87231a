"""Least-squares policy evaluation."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import POSITIVE, Numbers
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.recursive import Matrix, RecursiveLearner, Terms
from lstd_jax.learners.rowwise import Vector, checked_initial_weights, first_weights
from lstd_jax.linalg.products import product
from lstd_jax.status import Status, flag

__all__ = ["LSPE"]


class Whitened(eqx.Module):
    """The sums and the weights, in coordinates in which B + ridge·I is the identity.

    In the features' own coordinates, (B + ridge·I)⁻¹ magnifies the rounding in A until the
    iteration diverges: in float32 on sigmoid units, within some thousands of rows.

    Attributes:
        basis: S, with SSᵀ = (B + ridge·I)⁻¹.
        matrix: Sᵀ(A + ridge·I)S.
        vector: Sᵀb.
        weights: S⁻¹β.
        sharpest: The most that one row has shrunk S, which magnifies its rounding as much.
    """

    basis: Matrix
    matrix: Matrix
    vector: Vector
    weights: Vector
    sharpest: Float[Array, ""]


class LSPE(RecursiveLearner):
    """LSPE(λ): one step of fitted value iteration after every row (Nedić and Bertsekas, 2003).

    With `LSTD`'s sums A and b, and B = Σ w·φ(s)φ(s)ᵀ:

        β ← β + α·(B + ridge·I)⁻¹(b − (A + ridge·I)β)

    On-policy it tends to `LSTD`'s weights, and gets there more smoothly. Off-policy (Yu, 2010) it
    can diverge as `TD` does; a run that overflows is `NONFINITE`. A row costs O(m²).

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        step_size: α.
        trace_decay: λ.
        ridge: Positive, and fixed in `init`. `None` is √ε times the mean w·|φ|² of what `init`
            is given, where ε is the dtype's precision, and less if a function's features differ in
            scale.
        initial_weights: One number for all the weights, or one for each; by default 0.
    """

    step_size: Float[Array, ""]
    initial_weights: Float[Array, "*capacity"]
    _memory: ClassVar[type] = Whitened

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        step_size: Numbers = 1.0,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
        initial_weights: Numbers | None = None,
    ) -> None:
        super().__init__(features, gamma, trace_decay, ridge)
        self.step_size = POSITIVE.check("step_size", step_size)
        self.initial_weights = checked_initial_weights(initial_weights, self.features)

    def valid(self) -> Bool[Array, ""]:
        return super().valid() & POSITIVE.holds(self.step_size)

    def _begin(self, features: FeatureMap, ridge: Float[Array, ""]) -> Whitened:
        root, identity = jnp.sqrt(ridge), jnp.eye(features.capacity, dtype=ridge.dtype)
        weights = first_weights(self.initial_weights, features, ridge.dtype)
        zeros = jnp.zeros_like(weights)
        return Whitened(identity / root, identity, zeros, root * weights, jnp.ones_like(ridge))

    def _change(self, memory: Whitened, row: Terms) -> Whitened:
        # The row makes the identity I + w·aaᵀ. Its inverse root T shrinks the direction a by q.
        a = product(row.features, memory.basis)
        q = jnp.sqrt(1 + row.weight * product(a, a))
        stretch = row.weight * a / (1 + q)

        def shrinking(rows: Array) -> Array:
            """rows·T − rows."""
            return -product(rows, a)[..., None] * (stretch / q)

        basis = shrinking(memory.basis)
        z, d = product(jnp.stack([row.weight * row.trace, row.difference]), memory.basis + basis)
        matrix = shrinking(memory.matrix)
        matrix += shrinking((memory.matrix + matrix).T).T + jnp.outer(z, d)
        vector = shrinking(memory.vector) + z * row.reward
        weights = product(memory.weights, a) * stretch
        residual = (
            memory.vector + vector - product(memory.matrix + matrix, memory.weights + weights)
        )
        weights += self.step_size.astype(q.dtype) * residual
        return Whitened(basis, matrix, vector, weights, jnp.maximum(q - memory.sharpest, 0))

    def _conclude(self, memory: Whitened, ridge: Float[Array, ""]) -> tuple[Vector, Int[Array, ""]]:
        lost = memory.sharpest * jnp.finfo(ridge.dtype).eps > 0.01
        return product(memory.basis, memory.weights), flag(Status.SINGULAR, lost)
