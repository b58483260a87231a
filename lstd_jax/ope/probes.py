"""Tests of a model: does anything that it leaves out predict its errors, and would that matter?

If the state is Markov and the features suffice, nothing does. With enough rows any approximation
fails such a test, so a probe that finds something is also added to the features, to see how far the
estimate then moves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc

from lstd_jax.ope.choices import Choices
from lstd_jax.ope.model import Model
from lstd_jax.ope.question import Question, inputs
from lstd_jax.selection.choosing import commonest
from lstd_jax.selection.design import Regression
from lstd_jax.selection.families import smooth_families
from lstd_jax.selection.steps import Steps

CLOCK, HISTORY, FEATURES = "a missing clock", "a hidden state", "poor features"
REMEDIES = {
    CLOCK: "the step predicts its errors, so add the step to the state",
    HISTORY: "an episode's past predicts its errors, so add what that leaves behind to the state",
    FEATURES: "other features would change the estimate, so try richer ones, with features=",
}

_FALSE_ALARMS = 0.003
_MEMORY = 0.85
_MOST_NUMBERS = 2**25
_MOST_COORDINATES, _UNITS = 8, 48

Under = Callable[[Question], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Probe:
    """Columns that the model lacks.

    Attributes:
        fault: What it means if they predict its errors.
        under: Given a target, the columns at the episodes' starts and at each next state.
    """

    fault: str
    columns: np.ndarray
    under: Under
    regression: Regression
    steps: Steps

    def finds(self, model: Model, chance: np.ndarray) -> bool:
        """Whether they predict its errors: anywhere, where the target goes, or for its actions."""
        weights = self._weights(model, chance)
        return self._in_rewards or any(self._predicts(model.errors, x) for x in weights if x.any())

    def shift(self, model: Model, question: Question, chance: np.ndarray) -> float:
        """How far the estimate moves with these columns, and their products with `chance`.

        That is the target's probability of the action, so the products set its actions apart.
        """
        steps, regression, starts, following = self.steps, self.regression, *self.under(question)

        news, mixtures = self._whitened
        if self.fault == FEATURES:  # Of these many, only the mixtures that predict the errors.
            found = news.T @ (np.array(self._weights(model, chance)) * model.errors).T
            mixtures = mixtures @ np.column_stack(
                [found, (regression.weight * steps.reward) @ news]
            )

        def crossed(columns: np.ndarray, chance: np.ndarray) -> np.ndarray:
            columns = columns @ mixtures
            return np.column_stack([columns, chance, columns * chance[:, None]])

        here, there = ((x.probabilities**2).sum(1) for x in (question.here, question.following))
        columns = crossed(self.columns, chance)
        news, basis = _whitened(regression, columns)
        # Each column is the value of these rewards, so what the model makes of them is its error.
        rewards = (columns - model.discount[:, None] * crossed(following, there)) @ basis
        missed = crossed(starts, here[steps.first]).mean(0) @ basis - model.visits @ rewards
        news *= regression.weight[:, None]
        weights = news @ np.linalg.lstsq(model.solved(rewards)[2].T @ news, missed, 1e-6)[0]
        shift = float(weights @ model.errors)
        if regression.is_table and self.fault != FEATURES:
            # Noise in the transitions can hide a shift that the rewards show clearly.
            return max(shift, float(weights @ steps.reward) * self._in_rewards, key=abs)
        # An approximation always lacks something, so only a move beyond chance counts. Mixtures
        # that were picked for their fit must show more.
        noise = (3 if self.fault == FEATURES else 1) * np.linalg.norm(
            steps.by_unit(weights * model.errors)
        )
        return np.sign(shift) * np.sqrt(max(shift**2 - noise**2, 0))

    def _weights(self, model: Model, chance: np.ndarray) -> list[np.ndarray]:
        weight = self.regression.weight
        return [weight, model.visits, weight * (chance - chance.mean())]

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray]:
        return _whitened(self.regression, self.columns)

    @cached_property
    def _in_rewards(self) -> bool:
        # A random termination drowns the TD error in noise, so the reward is tested by itself too.
        return self._predicts(self.regression.residuals(self.steps.reward), self.regression.weight)

    def _predicts(self, errors: np.ndarray, weight: np.ndarray) -> bool:
        """Wald's test on the episodes' sums."""
        if (
            not (news := self._whitened[0]).size
            or errors.std() <= 1e-6 * np.abs(self.steps.reward).max()
        ):
            return False
        weighted = news * weight[:, None]
        sums = self.steps.by_unit(weighted * errors[:, None])
        total = sums.sum(0)
        sums -= total / len(sums)
        # Few episodes, or rare rewards, would understate the variance. The rows' own is a floor.
        usual = np.mean(errors[weight != 0] ** 2) * (weighted.T @ weighted)
        floor = min(0.1 + 5 * len(total) / len(sums), 1)
        statistic = total @ np.linalg.lstsq(sums.T @ sums + floor * usual, total)[0]
        return bool(chdtrc(len(total), statistic) < _FALSE_ALARMS)


def columns(
    steps: Steps,
    taken: Choices,
    values: np.ndarray,
    random: np.random.Generator,
    *,
    exact: bool,
) -> Iterator[tuple[str, np.ndarray, Under]]:
    """Of each probe: the step, the past and, unless features are `exact`, further ones."""
    most = max(_MOST_NUMBERS // len(steps), 4)

    def of_episodes(fault: str, here: np.ndarray, following: np.ndarray) -> Any:
        return fault, here, lambda _: (here[steps.first], following)

    if steps.time.any():
        edges = np.unique([1, *np.quantile(steps.time, [0.1, 0.3, 0.5, 0.7, 0.9]).round()])
        yield of_episodes(CLOCK, *(1.0 * (steps.time[:, None] + x >= edges) for x in (0, 1)))
        action = taken.probabilities[:, :-1] if taken.actions is None else taken.actions[:, 0]
        if taken.actions is None and action.shape[1] > 3:
            action = np.column_stack([taken.probabilities.argmax(1), commonest(action)[:, :3]])
        state = steps.state[:, np.flatnonzero(np.ptp(steps.state, axis=0))[:_MOST_COORDINATES]]
        events = np.column_stack([steps.reward, action[:, :_MOST_COORDINATES], values, state])
        events = (events - events.mean(0))[:, : most // 2]
        after = np.hstack([events, steps.carried(events, np.full(len(steps), _MEMORY))])
        yield of_episodes(HISTORY, np.roll(after * ~steps.ends[:, None], 1, axis=0), after)
    if not exact:
        logged = inputs(steps.state, taken)
        family = smooth_families(logged, random, _UNITS)[1]

        def units(states: np.ndarray) -> np.ndarray:
            return np.vstack(
                [
                    family.encode(x, min(_UNITS, most))
                    for x in np.array_split(states, 1 + len(states) // 2**16)
                ]
            )

        def under(target: Question) -> tuple[np.ndarray, np.ndarray]:
            starts = inputs(steps.state, target.here)[steps.first]
            return units(starts), units(inputs(steps.next_state, target.following))

        yield FEATURES, units(logged), under


def _whitened(regression: Regression, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal mixtures of what features cannot predict of the columns, and their weights."""
    sizes = np.sqrt(regression.weight @ np.square(columns)) + 1e-100
    news = regression.residuals(columns)
    squares, axes = np.linalg.eigh((news.T * regression.weight) @ news / np.outer(sizes, sizes))
    kept = squares > 1e-5
    basis = axes[:, kept] / np.sqrt(squares[kept]) / sizes[:, None]
    return news @ basis, basis
