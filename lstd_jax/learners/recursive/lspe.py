"""Least-squares policy evaluation."""

from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.settings import STEP_SIZE
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.recursive.base import Matrix, RecursiveLearner, RecursiveState, Rows
from lstd_jax.learners.recursive.inverse_root import Shrinking, initial_roots, rounding_status
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.weights import Vector, checked_initial_weights, first_weights
from lstd_jax.linalg.products import product

__all__ = ["LSPE"]


@stored_as("lspe memory")
class Projection(eqx.Module):
    """The sums and the weights, in coordinates in which B + ridge·I is the identity.

    In the features' own coordinates, (B + ridge·I)⁻¹ magnifies the rounding in A until the
    iteration on nearly dependent features diverges.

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


@stored_as("lspe")
class LSPE(RecursiveLearner):
    """Least-squares policy evaluation: one step of fitted value iteration after each transition.

    With `LSTD`'s sums A and b, and B = Σ w·φ(s)φ(s)ᵀ:

        β ← β + α·(B + ridge·I)⁻¹(b − (A + ridge·I)β)

    On-policy it tends to `LSTD`'s weights, and gets there more smoothly. Off-policy it can diverge
    as `TD` does; a run that overflows is `NONFINITE`. For m features, a transition costs O(m²).

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        step_size: α.
        trace_decay: λ.
        ridge: Positive, and fixed in `init`. `None` leaves almost none beside A, so that the limit
            is unbiased. It steadies the first steps by adding to B a tenth of the mean w·φφᵀ of
            what `init` is given. Weights that the data leave open stay where they began.
        initial_weights: One number for all the weights, or one for each; by default 0.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0] * 200, reward=[1] * 200, next_state=[0] * 200)
        >>> learner = lj.LSPE(lj.features.Constant(), gamma=0.5)
        >>> round(float(learner.fit(data)(0)), 2)  # 1/(1 − γ)
        2.0

    References:
        Nedić and Bertsekas (2003), Least squares policy evaluation algorithms with linear function
        approximation. The ratios are from Yu (2010), Convergence of least squares temporal
        difference methods under general conditions.
    """

    step_size: Annotated[Any, STEP_SIZE]
    initial_weights: Float[Array, "*capacity"]
    _memory: ClassVar[type] = Projection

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
        self.step_size = step_size
        self.initial_weights = checked_initial_weights(initial_weights, self.features)

    def _begin(self, features: FeatureMap, sample: Array, dtype: Any) -> tuple[Projection, Array]:
        root, basis, ridges = initial_roots(features, sample, self.ridge, dtype)
        matrix, ridge = product(basis.T * ridges, basis), ridges.max()
        first = first_weights(self.initial_weights, features, sample.dtype)
        # The default ridge only holds still what the data leave open.
        vector = product(ridges * first * (self.ridge is None), basis)
        return Projection(basis, matrix, vector, product(root, first), jnp.ones_like(ridge)), ridge

    def _step(self, memory: Projection, step: TransitionBlock, rows: Rows) -> Projection:
        features, trace, difference = rows
        shrinking = Shrinking.of(memory.basis, features, step.weight)
        basis = shrinking(memory.basis)
        z, d = product(jnp.stack([step.weight * trace, difference]), basis)
        matrix = shrinking(shrinking(memory.matrix).T).T + jnp.outer(z, d)
        vector = shrinking(memory.vector) + z * step.reward
        weights = shrinking.undone(memory.weights)
        weights += self.step_size * (vector - product(matrix, weights))
        return Projection(basis, matrix, vector, weights, jnp.maximum(memory.sharpest, shrinking.q))

    def _solve(self, state: RecursiveState, features: FeatureMap, dtype: Any) -> Solution:
        memory = state.memory
        weights = product(memory.basis, memory.weights)
        return Solution(weights, state.ridge, rounding_status(memory.sharpest))
