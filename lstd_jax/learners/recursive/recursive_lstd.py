"""LSTD by the Sherman–Morrison formula."""

from typing import Annotated, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.settings import FORGETTING
from lstd_jax.core.status import Status
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import is_differentiated, when
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.least_squares.lstd import LSTD
from lstd_jax.learners.level import constant_weights, level_shares
from lstd_jax.learners.recursive.base import Matrix, RecursiveLearner, RecursiveState, Rows
from lstd_jax.learners.ridge import DefaultRidge
from lstd_jax.learners.solve import TOLERANCE, Solution, solve
from lstd_jax.learners.sums import Sums
from lstd_jax.learners.weights import Vector
from lstd_jax.linalg.noise import share_of
from lstd_jax.linalg.products import product

__all__ = ["RecursiveLSTD"]


@stored_as("recursive lstd inverse")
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


@stored_as("recursive lstd")
class RecursiveLSTD(RecursiveLearner):
    """`LSTD` for online use: it has the weights after each transition, in O(m²) for m features.

    It keeps the inverse P of `LSTD`'s matrix up to date, starting from I/ridge. With the
    eligibility trace z, d = φ(s) − γφ(s′) and the transition's weight w:

        k = w·Pz / (f + w·dᵀPz)
        β ← β + k·(r − d·β)
        P ← (P − k·dᵀP) / f

    Forgetting fades the ridge too, which would blow P up in directions that are not visited. So
    the ridge is put back whenever half has gone, and in `solve`, by one factorisation each time.

    The recursion needs a larger ridge than `LSTD` does, and gathers more rounding. So `LSTD`'s
    sums are kept too, and `solve` checks the weights against them in O(m²). If rounding or the
    default ridge has moved the values by over 0.02%, it solves those sums instead, in O(m³).

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        trace_decay: λ.
        ridge: Positive. `None` starts the recursion from 1.5e-8 times the mean w·|φ|² of what
            `init` is given. Solving with another than `init` had takes O(m³).
        forgetting: f, by which each weighted transition fades the ones before it. The ridge stays.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0] * 200, reward=[1] * 200, next_state=[0] * 200)
        >>> learner = lj.RecursiveLSTD(lj.features.Constant(), gamma=0.5)
        >>> round(float(learner.fit(data)(0)), 2)  # 1/(1 − γ)
        2.0

    References:
        Bradtke and Barto (1996), Linear least-squares algorithms for temporal difference learning.
        The traces and forgetting are from Xu, He and Hu (2002), Efficient reinforcement learning
        using recursive least-squares methods.
    """

    forgetting: Annotated[Any, FORGETTING]
    _memory: ClassVar[type] = Inverse
    _fixed: ClassVar[tuple[str, ...]] = LSTD._fixed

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
        self.forgetting = forgetting

    def _begin(self, features: FeatureMap, sample: Array, dtype: Any) -> tuple[Inverse, Array]:
        # One step's rounding ε·s/ridge and the bias ridge/s then balance, for a mean square s.
        size = (sample**2).sum()
        default = jnp.finfo(sample.dtype).eps ** 0.5 * jnp.where(size > 0, size, 1)
        ridge = jnp.asarray(default if self.ridge is None else self.ridge, sample.dtype)
        identity = jnp.eye(features.capacity, dtype=ridge.dtype)
        return Inverse(identity / ridge, jnp.zeros_like(identity[0]), ridge), ridge

    def _step(self, memory: Inverse, step: TransitionBlock, rows: Rows) -> Inverse:
        _, trace, difference = rows
        gain = product(memory.matrix, step.weight * trace)
        forgetting = 1.0 if self.forgetting is None else self.forgetting
        gain /= forgetting + product(difference, gain)
        return Inverse(
            (memory.matrix - jnp.outer(gain, product(difference, memory.matrix))) / forgetting,
            memory.weights + gain * (step.reward - product(difference, memory.weights)),
            forgetting * memory.ridge,
        )

    def _maintained(self, memory: Inverse, ridge: Float[Array, ""]) -> Inverse:
        if self.forgetting is None:
            return memory
        return when(memory.ridge < ridge / 2, lambda: memory.under(ridge), memory)

    def _auditor(self) -> LSTD:
        trace_decay = 0.0 if self.trace_decay is None else self.trace_decay
        forgetting = 1.0 if self.forgetting is None else self.forgetting
        return LSTD(self.features, gamma=self.gamma, trace_decay=trace_decay, forgetting=forgetting)

    def _solve(self, state: RecursiveState, features: FeatureMap, dtype: Any) -> Solution:
        sums = state.audit.sums
        wanted = state.ridge if self.ridge is None else jnp.asarray(self.ridge, state.ridge.dtype)
        moved = (state.memory.ridge != wanted) | is_differentiated(self.forgetting * wanted)
        memory = when(moved, lambda: state.memory.under(wanted), state.memory)
        ridge = None if self.ridge is None else wanted
        weights, settled = memory.weights, jnp.asarray(True)
        if ridge is None:
            weights, settled = _levelled(sums, features, memory)
        given = sums, features.in_use, memory, weights, ridge
        found = Solution(weights, wanted, jnp.int32(Status.OK))
        return when(
            ~(_is_accurate(*jax.lax.stop_gradient(given), dtype) & settled),
            lambda: solve(sums, features, ridge, dtype),
            found,
        )


def _levelled(sums: Sums, features: FeatureMap, memory: Inverse) -> tuple[Vector, Bool[Array, ""]]:
    """The weights with their level unpenalised, and whether no value on the data hangs on a 0."""
    default = DefaultRidge(jax.lax.stop_gradient(sums), features.in_use, features.same_units)
    constant = constant_weights(default.sums, features)
    pulls = memory.ridge * product(
        memory.matrix, jnp.column_stack([constant, default.other_priors])
    )
    shares = level_shares(constant, default.least)
    # The data fix this share of the level. Sherman–Morrison gives the rest.
    fixed = 1 - product(shares, pulls[:, 0])
    level = share_of(product(shares, memory.weights), fixed)
    settled = constant.any() | (sums.sketch.value_scales(pulls[:, 1:]).max() <= TOLERANCE / 50)
    return memory.weights + level * pulls[:, 0], settled & (fixed > TOLERANCE / 50)


def _is_accurate(
    sums: Sums, used: Array, inverse: Inverse, weights: Vector, ridge: Array | None, dtype: Any
) -> Bool[Array, ""]:
    """Whether the weights solve the equations, and are small enough for this dtype."""
    pull = 0 if ridge is None else ridge * weights
    residual = used * (sums.vector - product(weights, sums.transposed) - pull)
    correction = product(inverse.matrix, residual)
    size, change = sums.sketch.value_scales(jnp.column_stack([weights, correction]))
    error = change + jnp.finfo(dtype).eps * sums.sketch.term_size(weights)
    # P understates the change in a direction that its own ridge outweighs, but the weights show it.
    steady = jnp.linalg.norm(correction) <= TOLERANCE * jnp.linalg.norm(weights)
    return steady & (error <= TOLERANCE / 50 * size)
