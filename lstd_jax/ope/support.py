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
from lstd_jax.ope.estimate import LEAST_EPISODES
from lstd_jax.ope.ladder import Rung
from lstd_jax.ope.linearised import kish
from lstd_jax.ope.model import Induction, Model
from lstd_jax.ope.question import Question

_LOGGED, _VISITS = 16_384, 256
_BY_CHANCE, _CHANCES = 0.03, 2

_far_from_data = jax.jit(far_from_data)


def state_visits(model: Model | Induction) -> np.ndarray:
    """How many of the policy's discounted steps each row's state stands for."""
    steps, arrivals = model.steps, np.nan_to_num(model.arrivals, posinf=0).clip(0)
    return steps.first / steps.first.sum() + np.roll(arrivals * ~steps.ends, 1)


def supported(
    model: Model | Induction, taken: Choices, question: Question, avoided: Any
) -> tuple[Rung, Gaps]:
    """The direct estimate with its support, and where the target goes that the log does not.

    `avoided` marks the actions that the logged policy seems never to take in each row's state.
    """
    steps, dynamics, policy = model.steps, model.stationary.dynamics, question.here.probabilities
    visits = state_visits(model)
    if dynamics.regression.is_table:
        counts = dynamics.here.inner(taken.probabilities)
        seen = dynamics.here @ counts
        # Chance leaves some pairs out of any log. These would have been seen many times.
        expected = seen.sum(1) * (policy * (seen == 0)).sum(1) >= EXPECTED_VISITS
        missing = policy * (seen == 0) * (~counts.any(0) | expected[:, None])
        gaps = Gaps(steps.state, missing.argmax(1), visits * missing.sum(1))
        # By Good and Turing, the logged policy would meet new pairs as often as it met some once.
        by_chance = np.count_nonzero(counts == 1) * np.abs(model.visits).mean()
        support, beyond = np.exp(-abs(model.missed)), max(model.missed - _CHANCES * by_chance, 0)
        low = support < LEAST_SPARSE_SUPPORT or beyond > 1 - LEAST_SUPPORT
        low |= gaps.share.sum() > MOST_AVOIDED
    else:
        support, gaps = _near_the_log(model, taken, question)
        missing, beyond = policy * avoided * (visits / visits.sum())[:, None], 0
        low = not support >= LEAST_SUPPORT or missing.sum() > MOST_AVOIDED
        if missing.sum() > max(gaps.share.sum(), _BY_CHANCE):
            gaps = Gaps(steps.state, missing.argmax(1), missing.sum(1))
            support, beyond = min(support, 1 - missing.sum()), missing.sum()

    # What is not covered may differ from the rest by about as much as the rest varies. What is
    # missing by more than chance may lie at either extreme.
    targets = steps.reward + steps.discount * model.next_values
    typical = np.sqrt(np.mean((targets - model.errors - model.direct.value) ** 2))
    direct = model.direct.widened((1 - support) * typical, min(beyond, 1) * np.ptp(targets))
    low |= is_impossible(steps, steps.horizon, direct.value, direct.half_width)
    low |= kish(steps.by_unit(model.visits)) < LEAST_EPISODES
    effective = kish(np.bincount(steps.episode, model.visits))
    return Rung.of(direct, support, effective, low=low), Gaps(*(x[gaps.share > 0] for x in gaps))


def _near_the_log(model: Model | Induction, taken: Choices, question: Question) -> tuple[Any, Any]:
    """The share of the target's visits that have logged steps near them, and some that do not."""
    steps, stationary, random = model.steps, model.stationary, np.random.default_rng(0)
    weight = np.append(steps.first / steps.first.sum(), np.nan_to_num(model.arrivals).clip(0))
    is_late, rows = np.divmod(
        random.choice(len(weight), _VISITS, p=weight / weight.sum()), len(steps)
    )
    both = (steps.state, question.here), (steps.next_state, question.following)
    state, choices = jax.tree.map(lambda x, y: np.where(is_late, y[rows].T, x[rows].T).T, *both)
    # In many dimensions even the log's own steps seem far from its others. That much is chance.
    logged = Visits(steps.state, taken, np.ones(len(steps)))
    # A long log is sampled by the fit's weights, so that rare actions show where they were taken.
    keys = random.exponential(size=len(steps)) / (stationary.dynamics.regression.weight + 1e-9)
    parts = np.split(random.permutation(keys.argsort()[:_LOGGED]), [min(_VISITS, len(steps) // 4)])
    own, others = (jax.tree.map(itemgetter(rows), logged) for rows in parts)
    asked = Visits(state, choices, np.ones(_VISITS)), padded(own, _VISITS)
    gaps, by_chance = jax.device_get([_far_from_data(padded(others, _LOGGED), x) for x in asked])
    far = max(gaps.share.sum() - by_chance.share.sum(), 0)
    total = stationary.visits @ (1 - stationary.discount)
    gaps = gaps._replace(share=gaps.share * (far > _BY_CHANCE))
    return min(total, 1 / max(total, 1), 1 - far), gaps
