"""What a target would have done in a log, and how likely the logged policy was to do the same."""

from typing import Any, NamedTuple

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


def estimated_behaviour(steps: Steps, phi: Encoded, taken: np.ndarray) -> tuple[Any, Any]:
    """Each logged action's probability, and in each row the actions that the log avoids there.

    Both come from a regression of the one-hot actions, on other episodes. No action gets less than
    a tenth of its share of the whole log, which bounds the ratios. It is avoided in the rows that
    give it less than all but two of those in which it was taken.
    """
    fitted, design = np.empty(taken.shape), Design(phi)
    for rows in (steps.unit % _FOLDS == fold for fold in range(_FOLDS)):
        fitted[rows] = (design @ Regression(design, 1.0 * ~rows, 1e-6).fit(taken))[rows]
    shares = np.maximum(fitted, _FLOOR * taken.mean(0))
    avoided = fitted < np.partition(np.where(taken, fitted, np.inf), 2, axis=0)[2]
    return (shares * taken).sum(1) / shares.sum(1), avoided
