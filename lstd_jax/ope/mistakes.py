"""Signs that the data or the features are not what the user meant them to be."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from lstd_jax.core.arguments import is_concrete
from lstd_jax.core.jit import jit
from lstd_jax.core.order import Need, require_order, sample
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.base import FeatureMap
from lstd_jax.ope.problem import Episodes, Problem

_PROBES = 64
_SIGMAS = 5
_ROUNDING = 0.005
"""The error of a probability that a log kept to two decimals."""
_WITHOUT_STARTS = "give starts to lj.ope.direct"


def with_known_starts(episodes: Episodes, data: Transitions) -> Episodes:
    """The `episodes` of `data`, which are refused or `INVALID` unless their starts can be told."""
    need = Need("an estimate is a mean over the episodes' starts", _WITHOUT_STARTS)
    status, masked = _judged(episodes, require_order(require_rows(data), need))
    if is_concrete(masked) and masked:
        raise ValueError(
            "the first transition of every episode has weight 0, so there is no start to average "
            f"over. Give them weight, or leave them out to start later, or {_WITHOUT_STARTS}"
        )
    return episodes._replace(status=status)


@jax.jit
def _judged(episodes: Episodes, in_order: Bool[Array, ""]) -> tuple[Array, Array]:
    masked = episodes.first.any() & ~episodes.starts.any()
    return most_severe(episodes.status, flag(Status.INVALID, masked | ~in_order)), masked


def with_actions_judged(q: Any, problem: Problem) -> Any:
    """A fit, with what the logged actions add to its status, and NaN weights if it is unusable."""
    status, weights, ignored, from_one = _of_actions(q.features, problem, q.status, q.weights)
    if is_concrete(ignored) and ignored:
        raise ValueError(
            "the features do not depend on the action, so the fit cannot tell the target from the "
            "behaviour. Give num_actions, or make them map the action too"
        )
    if is_concrete(from_one) and from_one:
        warnings.warn(
            "The target takes action 0, which never occurs in data. Actions are numbered from 0, "
            "like the target's probabilities, so subtract 1 if yours are numbered from 1.",
            stacklevel=4,
        )
    return dataclasses.replace(q, status=status, weights=weights)


@jit
def _of_actions(features: FeatureMap, problem: Problem, status: Array, weights: Array) -> Any:
    ignored, from_one = _ignores_actions(features, problem), _lacks_action_zero(problem)
    status = most_severe(status, flag(Status.INVALID, ignored), flag(Status.LOW_SUPPORT, from_one))
    return status, jnp.where(is_usable(status), weights, jnp.nan), ignored, from_one


def _lacks_action_zero(problem: Problem) -> Bool[Array, ""]:
    """As when actions are numbered from 1. The last may be missing too, so no range shows that."""
    taken, live, target = problem.taken, problem.episodes.live, problem.here.probabilities
    if target.shape[1] == 1:
        return jnp.asarray(False)
    zero = taken.probabilities[:, 0] > 0 if taken.actions is None else taken.actions[:, 0, 0] == 0
    return (live & (target[:, 0] > 0)).any() & ~(live & zero).any()


def _ignores_actions(features: FeatureMap, problem: Problem) -> Bool[Array, ""]:
    """Whether features that should map the action too do not. Q is then the behaviour's V."""
    if problem.taken.actions is None:
        return jnp.asarray(False)
    (_, rows, _, others), _ = sample(problem.episodes.live, _PROBES)
    actions = problem.taken.actions[jnp.stack([rows, others]), 0]
    states = jnp.stack([problem.episodes.steps.state[rows]] * 2)
    encoded = jax.vmap(jax.vmap(features.encode))(jnp.concatenate([states, actions], -1))
    return (actions[0] != actions[1]).any() & (encoded[0] == encoded[1]).all()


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
