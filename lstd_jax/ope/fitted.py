"""The features and regressions that the models of all policies on one log share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lstd_jax.ope.choices import Choices
from lstd_jax.ope.model import Dynamics, Induction, Model
from lstd_jax.ope.question import Question, inputs
from lstd_jax.selection.design import Design, Encoded, Regression
from lstd_jax.selection.search import Candidate, lambda_returns
from lstd_jax.selection.steps import Steps


@dataclass(frozen=True, eq=False)
class Fitted:
    """A candidate, fitted to the log's states and its `taken` actions, if any.

    Attributes:
        weight: Of each row.
    """

    steps: Steps
    candidate: Candidate
    taken: Choices | None = None
    weight: np.ndarray | float = 1.0

    @cached_property
    def phi(self) -> Encoded:
        return self._encoded(self.steps.state, self.taken)

    @cached_property
    def design(self) -> Design:
        return Design(self.phi, None if self.taken is None else self.taken.probabilities)

    @cached_property
    def regression(self) -> Regression:
        """On all rows but those at a horizon, whose end says nothing about the dynamics."""
        return self._regression(self.steps.time < (self.steps.horizon or np.inf) - 1)

    def model(self, target: Question | None = None) -> Model | Induction:
        """Of the target. Without actions, that is the logged policy."""
        here, following = Design(self.phi), Design(self._following)
        if target and target.here.actions is None:
            here = Design(self.phi, target.here.probabilities)
            following = Design(self._following, target.following.probabilities)
        elif target:
            here = Design(self._encoded(self.steps.state, target.here))
            following = Design(self._encoded(self.steps.next_state, target.following))
        dynamics = Dynamics(self.steps, self.regression, here, following)
        if self.steps.horizon:
            return Induction(dynamics, *self._of_rewards)
        return Model(dynamics, self.steps.reward)

    def values(self, model: Model | Induction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logged policy's weights, V(s) and V(s′), by regression on its `model`'s λ-returns."""
        if isinstance(model, Induction):
            return self.smoothed(model.first_values), model.values, model.next_values
        returns = lambda_returns(self.steps, model.next_values, self.candidate.trace_decay)
        weights = self.smoothed(returns)
        return weights, self.design @ weights, Design(self._following) @ weights

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """The weights that best predict these values. An unseen state gets their mean."""
        every, weights = self._every, self._every.fit(values)
        return np.where(every.counts, weights, values.mean()) if every.is_table else weights

    @cached_property
    def _every(self) -> Regression:
        return self._regression(True) if self.steps.horizon else self.regression

    @cached_property
    def _following(self) -> Encoded:
        return self._encoded(self.steps.next_state, self.taken)

    @cached_property
    def _of_rewards(self) -> tuple[Regression, Regression]:
        """For the early steps and the last. They are one, unless the last step pays otherwise."""
        is_last, every = self.regression.weight == 0, self._every
        if (is_last := is_last & (every.weight > 0)).sum() < 2:
            return every, every
        final, left = self._regression(is_last), every.residuals(self.steps.reward)
        fitted, weight = (self.design @ final.fit(left))[is_last], final.weight[is_last]
        squares, leverage = weight * left[is_last] ** 2, final.leverage[is_last]
        excess = weight @ fitted**2 - leverage @ squares
        differs = excess > 3 * np.sqrt(2 * leverage.sum()) * squares.mean()
        differs |= abs(weight @ left[is_last]) > 3 * np.sqrt(weight @ squares)
        differs &= np.abs(fitted).max() > 1e-6 * np.abs(self.steps.reward).max()
        return (self.regression, final) if differs else (every, every)

    def _regression(self, rows: np.ndarray | bool) -> Regression:
        weight = np.broadcast_to(self.weight * np.asarray(rows, float), len(self.steps))
        return Regression(self.design, weight, self.candidate.ridge_per_row)

    def _encoded(self, states: np.ndarray, choices: Choices | None) -> Encoded:
        seen = states if choices is None else inputs(states, choices)
        return self.candidate.family.encoded(seen, self.candidate.size)
