"""TDRC(λ)."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from lstd_jax.arguments import NON_NEGATIVE, Numbers
from lstd_jax.features.custom import Features
from lstd_jax.learners.correction import CorrectedLearner
from lstd_jax.learners.gradient import Optimizer, Step
from lstd_jax.learners.rowwise import Vector
from lstd_jax.learners.tdc import TDC

__all__ = ["TDRC"]


class TDRC(TDC):
    """TD with a regularised correction (Ghiassian et al., 2020).

    With `TD`'s trace z and error δ, and each change multiplied by the row's weight:

        w ← w + α·(δz − γ(1 − λ)(z·h)φ′)
        h ← h + η·(δz − (φ·h)φ − κh)

    It is `TDC` at κ = 0 and tends to `TD` as κ grows. The defaults leave only α to tune.

    Args:
        secondary_step_size: η; by default `step_size`.
        regularization: κ. The other arguments are those of `TD`.
    """

    regularization: Float[Array, ""]

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        step_size: Numbers,
        secondary_step_size: Numbers | None = None,
        regularization: Numbers = 1.0,
        trace_decay: Numbers = 0.0,
        optimizer: Optimizer = optax.sgd,
        initial_weights: Numbers | None = None,
    ) -> None:
        CorrectedLearner.__init__(
            self,
            features,
            gamma=gamma,
            step_size=step_size,
            secondary_step_size=secondary_step_size,
            trace_decay=trace_decay,
            optimizer=optimizer,
            initial_weights=initial_weights,
        )
        self.regularization = NON_NEGATIVE.check("regularization", regularization)

    def valid(self) -> Bool[Array, ""]:
        return super().valid() & NON_NEGATIVE.holds(self.regularization)

    def _towards_error(self, step: Step, secondary: Vector) -> Vector:
        penalty = jnp.asarray(self.regularization, secondary.dtype) * secondary
        return super()._towards_error(step, secondary) - penalty
