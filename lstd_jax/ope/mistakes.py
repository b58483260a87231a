"""Signs that the data or the features are not what the user meant them to be."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from lstd_jax.core.arguments import is_traced
from lstd_jax.features.base import FeatureMap
from lstd_jax.ope.problem import Episodes, Problem

_PROBES = 64
_SIGMAS = 5
_ROUNDING = 0.005
"""The error of a probability that a log kept to two decimals."""


def warn_if_shuffled(episodes: Episodes) -> None:
    """Warn if most steps are cut off from those on both sides."""
    if is_traced(episodes):
        return
    episodes = jax.device_get(episodes)
    first, terminated = episodes.first[episodes.live], episodes.steps.survival[episodes.live] == 0
    if (first & ~terminated)[:-1][first[1:]].sum() > len(first) / 2:
        _warn(
            "Most transitions do not lead to the following one, so each counts as an episode and "
            "the estimate is a mean over all states. Put them in time order, or give starts to "
            "lj.ope.direct."
        )


def warn_if_numbered_from_one(problem: Problem) -> None:
    """Warn if action 0 never occurs. The last action may be missing too, so no range shows it."""
    if is_traced(problem) or problem.here.probabilities.shape[1] == 1:
        return
    episodes, taken = jax.device_get((problem.episodes, problem.taken))
    zero = taken.probabilities[:, 0] > 0 if taken.actions is None else taken.actions[:, 0, 0] == 0
    if episodes.live.any() and not zero[episodes.live].any():
        _warn(
            "Action 0 never occurs in data. Actions are numbered from 0, like the target's "
            "probabilities, so subtract 1 if yours are numbered from 1."
        )


def warn_if_actions_are_ignored(features: FeatureMap, problem: Problem) -> None:
    """Warn if features that should map the action too do not. Q is then the behaviour's V."""
    if problem.taken.actions is None or is_traced((features, problem)):
        return
    episodes, actions = jax.device_get((problem.episodes, problem.taken.actions))
    if not len(live := np.flatnonzero(episodes.live)):
        return
    rows = live[np.linspace(0, len(live) - 1, _PROBES).astype(int)]
    states, taken = episodes.steps.state[rows], actions[rows, 0]
    others = np.roll(taken, 1, axis=0)
    if (taken != others).any():
        same = _same_features(features, np.hstack([states, taken]), np.hstack([states, others]))
        if not is_traced(same) and same:
            _warn(
                "The features do not depend on the action, so the fit cannot tell the target from "
                "the behaviour. Give num_actions, or make them map the action too."
            )


@jax.jit
def _same_features(features: FeatureMap, these: Array, those: Array) -> Bool[Array, ""]:
    encoded = jax.vmap(jax.vmap(features.encode))(jnp.stack([these, those]))
    return (encoded[0] == encoded[1]).all()


def is_unlike_target(problem: Problem, *, drawn: bool) -> Bool[Array, ""]:
    """Whether the target would hardly have taken the logged numbered actions.

    The tests are how often each action was taken and, unless the target's choices may have been
    `drawn`, how likely it finds those that were taken.
    """
    taken, target = problem.taken, problem.here.probabilities
    if (options := target.shape[1]) == 1:
        return jnp.asarray(False)
    chosen = taken.probabilities
    if taken.actions is not None:
        chosen = (taken.actions[:, 0] == jnp.arange(options)).astype(target.dtype)
    surplus, expected = chosen - target, target * (1 - target)
    if not drawn:
        likely = (target**2).sum(1)
        surplus = jnp.column_stack([surplus, (chosen * target).sum(1) - likely])
        expected = jnp.column_stack([expected, (target**3).sum(1) - likely**2])
    live = problem.episodes.live[:, None]
    # Either variance alone is too small for an action that is expected or seen only a few times.
    variance = jnp.maximum((live * surplus**2).sum(0), (live * expected).sum(0))
    allowed = _SIGMAS * jnp.sqrt(variance + 1) + _ROUNDING * live.sum()
    return (abs((live * surplus).sum(0)) > allowed).any()


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
