"""What the gradient-TD methods share: a second vector that predicts the TD error."""

import optax
from jaxtyping import Array, Float

from lstd_jax.arguments import POSITIVE, Numbers
from lstd_jax.features.custom import Features
from lstd_jax.learners.gradient import GradientLearner, Optimizer, Step
from lstd_jax.learners.rowwise import Vector
from lstd_jax.linalg.products import product


class CorrectedLearner(GradientLearner):
    """Learns, beside the weights, the h for which φ·h is the best fit to the TD error."""

    secondary_step_size: Float[Array, ""] | None

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        step_size: Numbers,
        secondary_step_size: Numbers | None = None,
        trace_decay: Numbers = 0.0,
        optimizer: Optimizer = optax.sgd,
        initial_weights: Numbers | None = None,
    ) -> None:
        super().__init__(
            features,
            gamma=gamma,
            step_size=step_size,
            trace_decay=trace_decay,
            optimizer=optimizer,
            initial_weights=initial_weights,
        )
        self.secondary_step_size = (
            None
            if secondary_step_size is None
            else POSITIVE.check("secondary_step_size", secondary_step_size)
        )

    @property
    def _step_sizes(self) -> tuple[Float[Array, ""], ...]:
        secondary = self.secondary_step_size
        return self.step_size, self.step_size if secondary is None else secondary

    def _towards_error(self, step: Step, secondary: Vector) -> Vector:
        """δz − (φ·h)φ."""
        predicted = product(step.features, secondary)
        return step.error * step.trace - predicted * step.features
