"""Fitted Q iteration: control from a fixed set of transitions, by one regression after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.backups import Backups, Column, solved
from lstd_jax.control.grouping import check_capacity, get_at
from lstd_jax.control.offline import LSPIFit, Outcome, Problem, learn
from lstd_jax.control.support import values_at
from lstd_jax.core.arguments import Numbers, count, is_traced
from lstd_jax.core.float64 import wide
from lstd_jax.core.settings import TRACE_DECAY
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.base import SparseFeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.ridge import DefaultRidge
from lstd_jax.learners.sums import EPS

_TOLERANCE = 1e-6
"""The share of the largest target by which all further iterations together may move any."""
_LONGEST_HORIZON = 1000


def fqi(
    features: Features,
    data: Transitions,
    *,
    num_actions: int,
    gamma: Numbers,
    ridge: Numbers | None = None,
    trace_decay: Numbers = 0.0,
    allowed: Callable[..., Any] | None = None,
    max_iterations: int = 2000,
) -> LSPIFit:
    """Learn a policy from a fixed set of transitions, by fitted Q iteration (FQI).

    From Q = 0, it regresses r + γ·max Q(s′, ·) on each action's features, again and again. If that
    settles, Q solves the same equations as that of `lspi`. But it gets there in small steps, where
    `lspi` can jump between poor policies, and it needs only one factorisation for each action. The
    values at the next states are clipped to the range that the rewards allow.

    The data are taken as by `lspi`, and the policy keeps to the same actions.

    Args:
        features: A feature map, or a plain function of one observation.
        data: Transitions, with their `action`.
        num_actions: The number of actions. Each must occur in `data`, unless it is never allowed.
        gamma: The discount factor γ.
        ridge: The L2 regularisation of each action's summed (not averaged) regression. `None`
            chooses a tiny one, which pulls towards the mean value and not towards 0.
        trace_decay: The λ of the returns that are regressed on. They are cut where the logged
            action is not the greedy one, and where a row does not go on from the one before it.
        allowed: A function of one observation, in `jax.numpy`, that gives a flag for each action.
            The iteration and the policy keep to the flagged ones.
        max_iterations: The largest number of regressions. It takes up to 14/(1 − γ) to converge.

    Returns:
        The action values `q`, their greedy `policy`, and a `status`. That is `NOT_CONVERGED` if the
        values still move after `max_iterations`.

    Raises:
        ValueError: As `lspi` does.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> data = lj.rollout(jax.random.key(0), env, steps=1000)
        >>> features = lj.features.Polynomial(env.bounds, degree=2)
        >>> fit = lj.control.fqi(features, data, num_actions=2, gamma=0.9).check()
        >>> print(fit.q(env.all_states()).argmax(-1))  # Right, right, left, left.
        [1 1 0 0]

    References:
        Ernst, Geurts and Wehenkel, *Tree-Based Batch Mode Reinforcement Learning*, 2005.

        Watkins, *Learning from Delayed Rewards*, 1989.
    """
    num_actions, data = count("num_actions", num_actions), require_rows(data)
    features = as_features(features).for_dimension(data.state.shape[1])
    check_capacity(features, num_actions, coupled=False)
    decay = TRACE_DECAY.check(trace_decay)
    return learn(
        _iterate,
        features,
        data,
        decay if is_traced(decay) or decay else None,
        num_actions=num_actions,
        gamma=gamma,
        ridge=ridge,
        allowed=allowed,
        most=max_iterations,
    )


class _Search(NamedTuple):
    """The iteration so far.

    Attributes:
        targets: What the next weights will be fitted to.
        best: The greedy action at each next state, which `changes` at so many.
        follows: Where a return goes on into the following row.
        movement: The most that a target has just moved, as a share of the largest.
    """

    weights: Float[Array, "actions m"]
    targets: Column
    best: Int[Array, " rows"]
    changes: Int[Array, ""]
    follows: Bool[Array, " rows"]
    movement: Float[Array, ""]
    iterations: Int[Array, ""]


def _iterate(problem: Problem, most: int, trace_decay: Array | None) -> Outcome:
    steps, groups, features = problem.steps, problem.equations.groups, problem.features
    backups = Backups.of(features, steps, groups)
    ridges, prior, is_hidden = _ridges(problem)
    grams = backups.grams() + jax.vmap(jnp.diag)(jnp.where(features.in_use, ridges, 1))
    lower = jnp.linalg.cholesky(grams)
    pivots, squares = (jnp.diagonal(x, axis1=1, axis2=2) for x in (lower, grams))
    status = most_severe(
        problem.status,
        flag(Status.INVALID, ~TRACE_DECAY.holds(trace_decay)),
        flag(Status.NONFINITE, ~jnp.isfinite(squares).all()),
        flag(Status.SINGULAR, is_hidden | ~(pivots**2 > 8 * EPS * squares).all()),
    )
    options = groups.mapped(lambda index, _: problem.options(index, backups.encoded(index)[1]))
    horizon = jnp.minimum(1 / (1 - problem.gamma), _LONGEST_HORIZON)
    following, continued = jnp.roll(problem.actions, -1), backups.continued

    def advance(search: _Search) -> _Search:
        targets = groups.sorted(search.targets)
        sums = backups.sums(lambda index, _: get_at(targets, index)[None])
        level = jnp.average(search.targets, weights=steps.weight)
        weights = solved(lower, sums + level * (ridges * prior)[:, None])[:, 0]

        def greedy(index: Array, _: Any) -> tuple[Array, Array]:
            values = values_at(weights, wide(backups.encoded(index)[1]))
            values = jnp.where(get_at(options, index), values, -jnp.inf)
            return values.max(0), values.argmax(0).astype(jnp.int32)

        values, best = groups.unsorted(groups.mapped(greedy))
        # Once the values have had time to settle, a cut stays, or it could come and go for ever.
        is_early = search.iterations < 3 * horizon
        follows = continued & (best == following) & (search.follows | is_early)
        decay = None if trace_decay is None else trace_decay * follows
        targets = backups.returns(values, decay)
        changes = ((best != search.best) & (steps.discount > 0)).sum(dtype=jnp.int32)
        movement = abs(targets - search.targets).max() / jnp.maximum(abs(targets).max(), 1e-300)
        return _Search(weights, targets, best, changes, follows, movement, search.iterations + 1)

    def moves(search: _Search) -> Bool[Array, ""]:
        return search.movement * horizon > _TOLERANCE

    zero, best = jnp.int32(0), jnp.zeros(len(continued), jnp.int32)
    first = _Search(jnp.zeros_like(ridges), steps.reward, best, zero, continued, horizon, zero)
    last = jax.lax.while_loop(
        lambda x: is_usable(status) & moves(x) & (x.iterations < most), advance, first
    )
    status = most_severe(
        status,
        flag(Status.NONFINITE, is_usable(status) & ~jnp.isfinite(last.movement)),
        flag(Status.NOT_CONVERGED, moves(last)),
    )
    ridge = (ridges * features.in_use).max()
    return Outcome(last.weights, last.iterations, last.changes * moves(last), ridge, status)


def _ridges(problem: Problem) -> tuple[Float[Array, "actions m"], Any, Any]:
    """The ridge on each weight, where it pulls at a level of 1, and if it hides a feature."""
    features, dtype = problem.features, problem.steps.state.dtype
    constant = problem.constant.reshape(-1, features.capacity)
    if problem.ridge is not None:
        return jnp.full_like(constant, problem.ridge), 0, False
    used = jnp.tile(features.in_use, len(constant))
    default = DefaultRidge(problem.equations.sums, used, features.same_units)
    tamed = features.same_units and not isinstance(features, SparseFeatureMap)
    ridges = default.raised(jnp.ones(()), jnp.ones(()), jnp.asarray(tamed), dtype)
    return (
        ridges.reshape(constant.shape),
        constant * features.in_use,
        default.hides_a_feature(dtype),
    )
