"""Whether a log covers what a target does, by the visits that a model of it implies."""

from operator import itemgetter
from typing import Any

import jax
import numpy as np

from lstd_jax.core.padding import padded
from lstd_jax.ope.choices import Choices
from lstd_jax.ope.coverage import EXPECTED_VISITS, Gaps, Visits, far_from_data
from lstd_jax.ope.direct_method import (
    LEAST_SPARSE_SUPPORT,
    LEAST_SUPPORT,
    MOST_AVOIDED,
    is_impossible,
)
from lstd_jax.ope.ladder import Rung
from lstd_jax.ope.linearised import kish
from lstd_jax.ope.model import Induction, Model
from lstd_jax.ope.question import Question

_LOGGED, _VISITS = 16_384, 256
_BY_CHANCE, _CHANCES = 0.03, 2

_far_from_data = jax.jit(far_from_data)


def supported(model: Model | Induction, taken: Choices, question: Question) -> tuple[Rung, Gaps]:
    """The direct estimate with its support, and where the target goes that the log does not."""
    steps = model.steps
    weight = np.append(steps.first / steps.first.sum(), np.nan_to_num(model.arrivals).clip(0))

    def visits(places: np.ndarray) -> Visits:
        """Of the starts and then the next states, in that order."""
        early, late = places[places < len(steps)], places[places >= len(steps)] - len(steps)
        both = (steps.state, question.here), (steps.next_state, question.following)
        state, choices = jax.tree.map(lambda x, y: np.concatenate([x[early], y[late]]), *both)
        return Visits(state, choices, weight[places])

    if model.stationary.dynamics.regression.counts is None:
        drawn = np.random.default_rng(0).choice(len(weight), _VISITS, p=weight / weight.sum())
        support, gaps = _of_features(model, taken, visits(drawn)._replace(weight=np.ones(_VISITS)))
        low, beyond = not support >= LEAST_SUPPORT, 0.0
    else:
        gaps, by_chance = _of_table(model, taken, visits, weight)
        support, beyond = np.exp(-abs(model.missed)), max(model.missed - _CHANCES * by_chance, 0)
        low = support < LEAST_SPARSE_SUPPORT or beyond > 1 - LEAST_SUPPORT
        low |= gaps.share.sum() > MOST_AVOIDED

    # What is not covered may differ from the rest by about as much as the rest varies. What is
    # missing by more than chance may lie at either extreme.
    fitted = steps.reward + steps.discount * model.next_values - model.errors - model.direct.value
    typical = np.sqrt(np.mean(fitted**2))
    direct = model.direct.widened((1 - support) * typical, min(beyond, 1) * np.ptp(fitted))
    low |= is_impossible(steps, steps.horizon, direct.value, direct.half_width)
    effective = kish(np.bincount(steps.episode, model.visits))
    return Rung.of(direct, support, effective, low=low), Gaps(*(x[gaps.share > 0] for x in gaps))


def _of_table(
    model: Model | Induction, taken: Choices, visits: Any, weight: np.ndarray
) -> tuple[Any, float]:
    """The pairs that the log must have avoided, and how often its own policy would meet new ones.

    That is Good and Turing's estimate, from the pairs that were seen once.
    """
    dynamics, places = model.stationary.dynamics, np.flatnonzero(weight)
    cells = np.append(dynamics.here.phi.whole.indices, dynamics.following.phi.whole.indices)
    counts, (state, choices, weight) = dynamics.here.inner(taken.probabilities), visits(places)
    seen = counts[cells[places]]
    missing = choices.probabilities * (seen == 0)
    missing *= ~counts.any(0) | (seen.sum(1) * missing.sum(1) >= EXPECTED_VISITS)[:, None]
    by_chance = np.count_nonzero(counts == 1) * np.abs(model.visits).mean()
    return Gaps(state, missing.argmax(1), weight * missing.sum(1)), by_chance


def _of_features(model: Model | Induction, taken: Choices, visits: Visits) -> tuple[float, Any]:
    """In many dimensions even the log's own steps seem far from its others. That much is chance."""
    steps, stationary = model.steps, model.stationary
    order = np.random.default_rng(0).permutation(len(steps))[:_LOGGED]
    logged: Any = Visits(steps.state, taken, np.ones(len(steps)))
    parts = np.split(order, [min(_VISITS, len(steps) // 4)])
    own, others = (jax.tree.map(itemgetter(rows), logged) for rows in parts)
    found = [_far_from_data(padded(others, _LOGGED), padded(x, _VISITS)) for x in (visits, own)]
    gaps, by_chance = jax.device_get(found)
    far = max(gaps.share.sum() - by_chance.share.sum(), 0)
    total = stationary.visits @ (1 - stationary.discount)
    return min(total, 1 / max(total, 1), 1 - far), gaps._replace(
        share=gaps.share * (far > _BY_CHANCE)
    )
