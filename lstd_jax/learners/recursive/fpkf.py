"""The fixed-point Kalman filter."""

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
from lstd_jax.learners.recursive.inverse_root import (
    PRIOR_STEPS,
    Shrinking,
    initial_roots,
    rounding_status,
)
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.weights import Vector, checked_initial_weights, first_weights
from lstd_jax.linalg.products import product

__all__ = ["FPKF"]


@stored_as("fpkf memory")
class Filter(eqx.Module):
    """S with SSᵀ = (B + ridge·I)⁻¹, the trace Z, the weights, and the most that S has shrunk."""

    basis: Matrix
    trace_matrix: Matrix
    weights: Vector
    sharpest: Float[Array, ""]


@stored_as("fpkf")
class FPKF(RecursiveLearner):
    """The fixed-point Kalman filter: TD, with its steps scaled by the inverse Gram matrix.

    With `TD`'s eligibility trace z, d = φ − γφ′ and the transition's weight w:

        B ← B + w·φφᵀ
        Z ← ρ(γλZ + φβᵀ)
        β ← β + α·w·(B + ridge·I)⁻¹(z·r − Z·d)

    At λ = 0 the last bracket is ρδφ. B grows, so the steps shrink as α/t whatever the features'
    units. On-policy it tends to the TD fixed point; off-policy it can diverge, as `TD` does. A
    transition costs O(m²).

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        step_size: α. At 1, β is the least-squares fit to all past targets, and the first of them
            fade slowly. About (1 − γλ)/(1 − γ) lets them fade as 1/t.
        trace_decay: λ.
        ridge: Positive, and fixed in `init`. It damps the first steps and does not bias the limit.
            `None` starts B from 0.1 + m·max(α − 1, 0) times the mean w·φφᵀ of what `init` is
            given, so that those steps do not overshoot.
        initial_weights: One number for all the weights, or one for each; by default 0.

    Example:
        >>> import jax, lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> data = lj.rollout(jax.random.key(0), env, steps=2000)
        >>> value = lj.FPKF(env.features(), gamma=1, step_size=4, trace_decay=0.5).fit(data)
        >>> round(float(value(4)))
        -8

    References:
        Choi and Van Roy (2006), A generalized Kalman filter for fixed point approximation and
        efficient temporal-difference learning. The traces are from Geist and Scherrer (2014),
        Off-policy learning with eligibility traces: a survey.
    """

    step_size: Annotated[Any, STEP_SIZE]
    initial_weights: Float[Array, "*capacity"]
    _memory: ClassVar[type] = Filter

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        step_size: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
        initial_weights: Numbers | None = None,
    ) -> None:
        super().__init__(features, gamma, trace_decay, ridge)
        self.step_size = step_size
        self.initial_weights = checked_initial_weights(initial_weights, self.features)

    def _begin(self, features: FeatureMap, sample: Array, dtype: Any) -> tuple[Filter, Array]:
        prior_steps = PRIOR_STEPS + features.size * jnp.maximum(self.step_size - 1, 0)
        _, basis, ridges = initial_roots(features, sample, self.ridge, dtype, prior_steps)
        weights = first_weights(self.initial_weights, features, sample.dtype)
        return Filter(basis, jnp.zeros_like(basis), weights, jnp.ones_like(ridges[0])), ridges.max()

    def _step(self, memory: Filter, step: TransitionBlock, rows: Rows) -> Filter:
        features, trace, difference = rows
        if step.trace_decay is None:
            trace_matrix = memory.trace_matrix
            errors = trace * (step.reward - product(difference, memory.weights))
        else:
            newest = jnp.outer(step.ratio * features, memory.weights)
            trace_matrix = step.trace_decay * memory.trace_matrix + newest
            errors = trace * step.reward - product(trace_matrix, difference)
        shrinking = Shrinking.of(memory.basis, features, step.weight)
        basis = shrinking(memory.basis)
        change = self.step_size * step.weight * product(basis, product(errors, basis))
        sharpest = jnp.maximum(memory.sharpest, shrinking.q)
        return Filter(basis, trace_matrix, memory.weights + change, sharpest)

    def _solve(self, state: RecursiveState, features: FeatureMap, dtype: Any) -> Solution:
        return Solution(state.memory.weights, state.ridge, rounding_status(state.memory.sharpest))
