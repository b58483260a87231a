"""Linear TD(λ)."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import optax

from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.gradient.base import GradientLearner
from lstd_jax.learners.gradient.lazy_traces import LazyTraces
from lstd_jax.learners.weights import Vector

__all__ = ["TD"]


@stored_as("td")
class TD(GradientLearner):
    """Temporal-difference learning, TD(λ): a small step on the weights after each transition.

    It moves the values of recent states towards the reward plus the next state's value. With the
    importance ratio ρ, and with φ′ = 0 if the transition terminates:

        z ← ρ(γλz + φ)             the eligibility trace
        δ = r + γφ′·w − φ·w        the TD error
        w ← w + α·weight·δz

    It can diverge off-policy, or if α is too large; a run that overflows is `NONFINITE`. On tiles
    with the default optimizer, a transition touches few of the weights. Inside `control.opi` that
    is the model-based sarsa(λ) of Jung and Polani (2006).

    Args:
        features: A feature map, or a function of one observation.
        gamma: The discount γ.
        step_size: α. It is not divided by the number of active features, so on tiles keep it
            below 1/tilings.
        trace_decay: λ, from 0 for one-step bootstrapping to 1 for Monte Carlo.
        optimizer: A function from the step size to an optax transformation, such as `optax.adam`.
            It is given −weight·δz as the gradient. For a step size that decays over the weighted
            transitions, pass `lambda size: optax.sgd(optax.linear_schedule(size, 0, 10_000))`.
        initial_weights: One number for all the weights, or one for each; by default 0.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0] * 200, reward=[1] * 200, next_state=[0] * 200)
        >>> learner = lj.TD(lj.features.Constant(), gamma=0.5, step_size=0.5)
        >>> round(float(learner.fit(data)(0)), 2)  # 1/(1 − γ)
        2.0

    References:
        Sutton (1988), Learning to predict by the methods of temporal differences.
    """

    if TYPE_CHECKING:
        # Type checkers would otherwise make up a constructor from the fields.
        __init__ = GradientLearner.__init__

    def _begin(self, weights: Vector) -> Any:
        return LazyTraces.at(weights) if self._defers else super()._begin(weights)

    def _learn(self, features: FeatureMap, iterate: Any, row: TransitionBlock) -> Any:
        if not isinstance(iterate, LazyTraces):
            return super()._learn(features, iterate, row)
        if not self._defers:
            raise ValueError("state must come from this learner's init or update, not another's")
        assert isinstance(features, SparseFeatureMap)
        return iterate.learn(features, row, jnp.asarray(self.step_size, row.reward.dtype))

    @property
    def _defers(self) -> bool:
        # Any other optimizer may move every weight at every row.
        return isinstance(self.features, SparseFeatureMap) and self.optimizer is optax.sgd
