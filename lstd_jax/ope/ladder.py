"""Estimates between the direct method and the doubly robust one.

The model implies a weight ω for each row. Each rung carries the weights of the rung below one step
along the episodes by the true ratios, so it relies on the model less, and has more variance:

    w⁰ = ω        wᵏ⁺¹ₜ = γ·ρₜ·wᵏₜ₋₁, or ρ₀/N at a start        estimate = direct + Σ wᵏ·δ
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lstd_jax.core.status import Status
from lstd_jax.ope.estimate import LEAST_EPISODES
from lstd_jax.ope.linearised import Linearised, kish
from lstd_jax.ope.model import Induction, Model
from lstd_jax.selection.steps import Steps

DEPTH = 4
_MOST_UNSEEN, _MOST_BOOTSTRAPPED = 0.05, 0.5


@dataclass(frozen=True)
class Rung:
    """An estimate, with how well the log backs it.

    Attributes:
        support: The total weight of the target's episodes, which should be 1.
        status: The name of a `Status`, or `REJECTED` if it rests on a model that failed a test.
    """

    estimate: Linearised
    support: float
    effective_episodes: float
    status: str

    @classmethod
    def of(cls, estimate: Linearised, support: float, effective: float, *, low: bool) -> Self:
        """`low` says that the support is too low."""
        status = Status.LOW_SUPPORT if low or estimate.freedom + 1 < LEAST_EPISODES else Status.OK
        status = status if np.isfinite(estimate.value + estimate.half_width) else Status.SINGULAR
        return cls(estimate, float(support), effective, status.name)

    @property
    def is_ok(self) -> bool:
        return self.status == Status.OK.name

    @property
    def numbers(self) -> dict[str, Any]:
        """A row for a table."""
        (_, x), *others = vars(self).items()
        return x.numbers() | dict([("standard_error", x.standard_error), *others])

    def widened(self, *slacks: float) -> Self:
        return replace(self, estimate=self.estimate.widened(*slacks))


def rungs(model: Model, ratio: np.ndarray) -> list[Rung]:
    """The first few above the direct estimate."""
    steps, weights = model.steps, [model.visits]
    ratio = ratio * (model.dynamics.regression.weight > 0)
    for _ in range(min(DEPTH, steps.time.max() + 1)):
        carried = np.roll(weights[-1] * model.discount * ~steps.ends, 1)
        weights.append(ratio * (steps.first / steps.first.sum() + carried))
    balanced = model.balanced((np.array(weights[1:]) * model.dynamics.regression.held_out).T).T
    return [
        _weighted(steps, model.estimate(total), own * (1 - model.discount), 0, 1)
        for own, total in zip(weights[1:], balanced, strict=True)
    ]


def products(steps: Steps, ratio: np.ndarray) -> np.ndarray:
    """γᵗ·ρ₀⋯ρₜ/N in each row, which are the weights of the top rung."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = steps.carried(ratio * steps.first, ratio * np.roll(steps.discount, 1))
    return np.nan_to_num(found).clip(max=1e50) / steps.first.sum()


def doubly_robust(model: Model | Induction, ratio: np.ndarray) -> Rung:
    """The top rung. The model is left only with what follows the episodes' cuts."""
    weights = products(model.steps, ratio)
    estimate = model.corrected(weights * model.stationary.dynamics.regression.held_out)
    return _with_cuts(model.steps, estimate, weights, model.direct.value, _MOST_BOOTSTRAPPED)


def importance_sampling(constant: Model | Induction, ratio: np.ndarray) -> Rung:
    """The top rung on a model that tells no states or actions apart, which normalises it."""
    weights = products(constant.steps, ratio)
    estimate = constant.corrected(weights)
    return _with_cuts(constant.steps, estimate, weights, constant.direct.value, _MOST_UNSEEN)


def _with_cuts(
    steps: Steps, estimate: Linearised, weights: np.ndarray, direct: float, most_unseen: float
) -> Rung:
    # The correction on the steps that were seen is the best guess at what the others would add.
    unseen = float(weights @ (steps.discount * steps.ends))
    estimate = estimate.widened(abs(estimate.value - direct) * unseen / max(1 - unseen, 0.01))
    return _weighted(steps, estimate, weights * (1 - steps.onward), unseen, most_unseen)


def _weighted(
    steps: Steps, estimate: Linearised, ends: np.ndarray, unseen: float, most_unseen: float
) -> Rung:
    """A path of the target ends once, so the weights of the `ends` should sum to 1."""
    mass = steps.by_unit(ends)
    support, luck, effective = mass.sum(), mass.std() * np.sqrt(len(mass)), kish(mass)
    low = abs(support - 1) > min(0.05 + 3 * luck, 0.5) or effective < LEAST_EPISODES
    estimate = replace(estimate, freedom=min(estimate.freedom, effective - 1))
    return Rung.of(estimate, support, effective, low=low or unseen > most_unseen)
