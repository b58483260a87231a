"""What a target would have done in a log, and how likely the logged policy was to do the same."""

from typing import NamedTuple

import numpy as np

from lstd_jax.ope.choices import Choices
from lstd_jax.selection.design import Design, Encoded, Regression
from lstd_jax.selection.steps import Steps

_FOLDS = 5
_FLOOR = 0.1


class Question(NamedTuple):
    """A target, in NumPy.

    Attributes:
        here: Its choices at each row's state, as `following` are those at each next state.
        ratio: Its probability of each logged action over the behaviour's, if the log has that.
        doubts: Why these may not describe it.
    """

    here: Choices
    following: Choices
    ratio: np.ndarray | None
    doubts: tuple[str, ...] = ()


def inputs(states: np.ndarray, choices: Choices) -> np.ndarray:
    """What features see: each state, and after it a continuous action."""
    return states if choices.actions is None else np.hstack([states, choices.actions[:, 0]])


def estimated_behaviour(steps: Steps, phi: Encoded, taken: np.ndarray) -> np.ndarray:
    """Each logged action's probability, by a regression of the one-hot actions on other episodes.

    No action gets less than a tenth of its share of the whole log, which bounds the ratios.
    """
    found, design = np.empty(len(steps)), Design(phi)
    for rows in (steps.unit % _FOLDS == fold for fold in range(_FOLDS)):
        fitted = (design @ Regression(design, 1.0 * ~rows, 1e-6).fit(taken))[rows]
        fitted = np.maximum(fitted, _FLOOR * taken.mean(0))
        found[rows] = (fitted * taken[rows]).sum(1) / fitted.sum(1)
    return found
