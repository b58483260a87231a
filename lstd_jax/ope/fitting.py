"""The action values of a target policy, by LSTD-Q."""

import dataclasses
import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.control.grouping import Groups, check_capacity, get_at
from lstd_jax.control.lstdq import LSTDQ
from lstd_jax.core.arguments import Numbers, converted, count, floats, numeric
from lstd_jax.core.float64 import cast, in_float64, unrounded, via_float64, wide
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.core.settings import GAMMA, RIDGE
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Jittable
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.core.user_code import one_call
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.level import constant_weights
from lstd_jax.learners.ridge import DefaultRidge
from lstd_jax.learners.solve import Solution, solve
from lstd_jax.learners.sums import Sums
from lstd_jax.linalg.devices import per_device
from lstd_jax.ope.choices import Choices, Target
from lstd_jax.ope.estimate import divided
from lstd_jax.ope.horizon import Stages
from lstd_jax.ope.mistakes import with_actions_judged
from lstd_jax.ope.problem import Problem, problem_for
from lstd_jax.ope.tables import Table, is_large_table
from lstd_jax.value import raise_unless_ok

_DRAWS = 256
_MARGIN: Any = {"excess": 10, "shrinkage": 1, "greedy": False}  # About 1e-12 of Σ w·|φ|².
_ROUNDINGS = 16  # A ridge of this many keeps a rounded Gram matrix positive definite.


@stored_as("action-value fit")
class QFit(Jittable):
    """The result of `lstdq`: the target policy's action values. Call `q(observations, actions)`.

    Attributes:
        features: The feature map.
        weights: One row for each action, or a single vector if actions are continuous. They are NaN
            if the fit failed. On a table or tiles they count what was never tried as 0, while
            with the default ridge Q gives it the mean level.
        ridge: The ridge that was used.
        status: How the fit ended, as the integer code of a `Status`.
    """

    features: FeatureMap
    weights: Float[Array, "*actions capacity"]
    ridge: Float[Array, ""]
    status: Int[Array, ""]
    # For the estimators: the arguments of the fit, its equations, and `Episodes.summary`.
    target: Target | None
    gamma: Float[Array, ""]
    given_ridge: Float[Array, ""] | None
    sums: Sums
    summary: Float[Array, " dim+2"]
    # For sparse features, the weights of the chance that a path never leaves the data.
    support_weights: Float[Array, "actions capacity"] | None
    # If `sums` are over states, what a unit of reward in each pair adds to its state's.
    pair_shares: Float[Array, "actions capacity"] | None

    def __call__(self, observations: Numbers, actions: Numbers) -> Float[Array, "..."]:
        """Compute Q(s, a) for each observation and its action. An invalid action gives NaN."""
        points, actions = as_observations(self, observations), numeric("actions", actions)
        numbered = self.weights.ndim == 2
        width = 1 if numbered else self.features.dim - points.shape[-1]
        if width == 1 and (actions.ndim < points.ndim or actions.shape[-1] != 1):
            actions = actions[..., None]
        try:
            shape = jnp.broadcast_shapes(points.shape[:-1], actions.shape[:-1])
            actions = jnp.broadcast_to(actions, (*shape, width)).astype(points.dtype)
        except ValueError:
            raise ValueError(
                f"actions must have one action of dimension {width} for each observation, but the "
                f"shapes are {actions.shape} and {points.shape}"
            ) from None
        points = jnp.broadcast_to(points, (*shape, points.shape[-1]))
        return map_points(_of_pairs, self, jnp.concatenate([points, actions], axis=-1))

    def value(self, observations: Numbers) -> Float[Array, "..."]:
        """Compute V(s): the mean of Q under the target's probabilities, or over 256 samples."""
        return map_points(_of_states, self, as_observations(self, observations))

    def check(self) -> Self:
        """Return this fit if its status is `OK`, and otherwise raise a `ValueError`."""
        raise_unless_ok(self.status)
        return self


@stored_as("finite-horizon action-value fit")
class HorizonFit(QFit):
    """The result of `lstdq` with a `horizon`. Its values are those with all of the steps ahead."""

    stages: Stages


def horizon_of(q: QFit) -> int | None:
    """The `horizon` that `lstdq` was given."""
    return len(q.stages.weights) if isinstance(q, HorizonFit) else None


def _expected(q: QFit, choices: Choices, states: Array) -> Float[Array, " rows"]:
    """The expected Q of the choices at each state."""
    weights = jnp.atleast_2d(q.weights)
    if q.support_weights is None or q.given_ridge is not None:
        return choices.mean(q.features, weights, states)
    # These weights were pulled to 0, for the estimators. What they leave open takes the mean level.
    level = divided(weights.sum(), q.support_weights.sum())
    return level + choices.mean(q.features, weights - level * q.support_weights, states)


def adjoint(q: QFit, start: Float[Array, "actions capacity"]) -> Float[Array, "actions capacity"]:
    """A⁻ᵀu, for the mean features u at the starts. It is the gradient of u·β in b."""
    tabled = q.pair_shares is not None
    ridge, goal = (None, start.sum(0)) if tabled else (q.given_ridge, start.ravel())

    def solved(sums: Sums) -> Array:
        sums = dataclasses.replace(sums, transposed=sums.transposed.T, vector=wide(goal))
        return solve(sums, q.features, ridge, goal.dtype, 0.0).weights

    gradient = via_float64(solved, goal.dtype)(q.sums)
    return q.pair_shares * gradient if tabled else gradient.reshape(start.shape)


def as_observations(q: QFit, observations: Numbers) -> Float[Array, "... dim"]:
    """`observations` as floats with a last axis, which one-dimensional ones may leave out."""
    if q.status.ndim:
        raise ValueError(
            f"this holds a batch of {q.status.shape} fits; call it under jax.vmap, as it was made"
        )
    points, dim = floats("observations", observations), len(q.summary) - 2
    if dim == 1 and (points.ndim == 0 or (points.ndim == 1 and len(points) != 1)):
        points = points[..., None]
    if points.shape[-1:] != (dim,):
        raise ValueError(
            f"observations must have dimension {dim} along their last axis, but have shape "
            f"{points.shape}"
        )
    return points


@jit
def _of_pairs(q: QFit, pairs: Array) -> Array:
    states, actions = jnp.split(pairs, [len(q.summary) - 2], axis=1)
    taken = Choices.certain(actions, len(q.weights) if q.weights.ndim == 2 else None, pairs.dtype)
    return jnp.where(taken.valid, _expected(q, taken, states), jnp.nan)


@jit
def _of_states(q: QFit, states: Array) -> Array:
    target: Any = q.target

    def mean(draw: Array) -> Array:
        choices = target.at(states, jnp.full(len(states), draw))
        return jnp.where(
            choices.valid, _expected(q, choices.normalised(choices.valid), states), jnp.nan
        )

    return jax.lax.map(mean, jnp.arange(_DRAWS if target.is_drawn else 1)).mean(0)


@one_call()
def lstdq(
    features: Features,
    data: Transitions,
    target: Any,
    *,
    gamma: Numbers,
    num_actions: int | None = None,
    horizon: int | None = None,
    ridge: Numbers | None = None,
    key: PRNGKeyArray | None = None,
) -> QFit:
    """Fit a target policy's action values to transitions from any policy, by LSTD-Q.

        Σ w·ξ·(ξ − γξ′)ᵀ·β + ridge·β = Σ w·ξ·r

    Here w is a transition's weight, ξ = φ(s, a), and ξ′ is the mean of φ(s′, a′) under the target,
    or 0 if s′ is terminal. No behaviour probabilities are needed, and the data's `ratio` is not
    used.

    The status `OK` means only that these equations were solved. Use `direct` to find out whether
    the data cover the target. If the target takes action 0 and the data never do, as when they
    count from 1, the status is `LOW_SUPPORT`.

    Args:
        features: A feature map, or a plain function. With `num_actions`, it maps an observation,
            and each action has its own weights. Otherwise it maps
            `concatenate([observation, action])`.
        data: Transitions with their `action`, in any order unless there is a `horizon`.
        target: The policy to evaluate. If it has a `probabilities` method, the next action is
            averaged over. Otherwise it is sampled, as `target(key, observation)`.
        gamma: The discount factor γ.
        num_actions: The number of actions, which count from 0. `None` if they are continuous.
        horizon: If given, only this many steps of an episode count, and the data must be in time
            order. Q is found by backward induction, and is that with all of the steps ahead.
        ridge: The L2 regularisation, added to the summed (not averaged) system. `None` chooses it
            as `LSTD` does.
        key: A JAX random key, for sampling the target's actions. By default a fixed one.

    Returns:
        The action values `q`. `q(observations, actions)` is Q, and `q.value(observations)` is V.

    Raises:
        ValueError: If an action is out of range, or the target's probabilities are negative or do
            not sum to 1, or features that should map the action ignore it. Under `jit` the status
            is `INVALID` instead, and the values are NaN.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> target = env.table_policy([[0.2, 0.8]] * 2 + [[0.8, 0.2]] * 2)  # Head for the middle.
        >>> data = lj.rollout(jax.random.key(0), env, target=target, steps=1000, lanes=100)
        >>> features = lj.features.OneHot(4, env.bounds)
        >>> q = lj.ope.lstdq(features, data, target, gamma=0.5, num_actions=2)
        >>> states = env.all_states()
        >>> print(abs(q.value(states) - env.true_value(states, 0.5, target)).max() < 0.1)
        True

    References:
        Lagoudakis and Parr, *Least-Squares Policy Iteration*, 2003.
    """
    num_actions = None if num_actions is None else count("num_actions", num_actions)
    horizon = None if horizon is None else count("horizon", horizon)
    gamma, ridge, asked = GAMMA.check(gamma), RIDGE.check(ridge), Target(target, num_actions, key)
    problem, asked = problem_for(data, asked, gamma, horizon)
    features, dim = as_features(features), problem.episodes.steps.state.shape[1]
    if problem.taken.actions is not None:
        dim += problem.taken.actions.shape[-1]
        if features.dim not in (None, dim):
            raise ValueError(
                f"without num_actions, features must map an observation and an action end to end, "
                f"which have dimension {dim}, but were built for dimension {features.dim}"
            )
    features = features.for_dimension(dim)
    if not (tabled := horizon is None and is_large_table(features, problem)):
        check_capacity(features, problem.taken.probabilities.shape[1])
    q = fit_as(features, problem, unrounded(gamma), ridge, tabled, horizon)
    return with_actions_judged(dataclasses.replace(q, target=asked), problem)


def problem_of(q: QFit, data: Transitions) -> Problem:
    """The problem of evaluating a fit's target on these data."""
    if not isinstance(q, QFit) or q.target is None:
        raise ValueError(f"q must come from lj.ope.lstdq, but is {type(q).__name__}")
    as_observations(q, np.zeros((2, require_rows(data).state.shape[1])))
    dtype = q.weights.dtype
    data = jax.tree.map(lambda x: converted(x, dtype) if eqx.is_inexact_array(x) else x, data)
    return problem_for(data, q.target, q.gamma, horizon_of(q))[0]


@functools.partial(jit, static_argnames=("tabled", "horizon"))
@per_device
def fit_as(
    features: FeatureMap, problem: Problem, gamma: Any, ridge: Any, tabled: bool, horizon: Any
) -> QFit:
    """The fit, by way of the states' values if it is `tabled`."""
    episodes, steps = problem.episodes, problem.episodes.steps
    table = Table.of(features, problem, ridge) if tabled else None
    solver = in_float64(_solved if horizon is None else _stepped_back, steps.state.dtype)

    def solved(reward: Array) -> tuple[Sums, Solution]:
        paid = problem.with_steps(reward=reward)
        if table is None:
            return solver(features, _equations_of(paid), gamma, ridge)
        sums, found = solver(features, table.equations(paid), gamma, None)
        return sums, table.backed_up(found, paid)

    build: Any = QFit
    support_weights = None
    if horizon is not None:
        sums, found, support_weights, stages = solver(features, problem, gamma, ridge, horizon)
        build = functools.partial(HorizonFit, stages=stages)
    elif isinstance(features, SparseFeatureMap):
        leak = via_float64(lambda x: 1 - wide(steps.survival) * x, steps.reward.dtype)(gamma)
        both = jax.lax.map(solved, jnp.stack([steps.reward, leak]))
        sums, found = jax.tree.map(lambda x: x[0], both)
        support_weights = both[1].weights[1].reshape(-1, features.capacity)
    else:
        sums, found = solved(steps.reward)

    valid = RIDGE.holds(ridge) & (table is None or table.fits)
    status = most_severe(episodes.status, features.status, found.status)
    overflowed = is_usable(status) & ~jnp.isfinite(found.weights).all()
    status = most_severe(status, flag(Status.INVALID, ~valid), flag(Status.NONFINITE, overflowed))
    numbered = problem.taken.actions is None
    return build(
        features=features,
        weights=found.weights.reshape(-1, features.capacity) if numbered else found.weights,
        ridge=found.ridge,
        status=status,
        target=None,
        gamma=episodes.gamma,
        given_ridge=ridge,
        sums=sums,
        summary=episodes.summary,
        support_weights=support_weights,
        pair_shares=None if table is None else table.pair_shares,
    )


def _equations_of(problem: Problem) -> tuple[Any, Array, Array]:
    """Steps for LSTD-Q, with the number of each one's action and of the target's next one."""
    steps, taken, following = problem.episodes.steps, problem.taken, problem.following
    if taken.actions is None:
        return steps, taken.probabilities.argmax(1), following.probabilities
    # To the equations, a state with its action is the state of a task with one action. Each of the
    # target's options gets a copy of the step, weighted by its probability.
    options = following.probabilities.shape[1]
    steps = dataclasses.replace(steps, state=taken.beside(steps.state)[:, 0])
    copies = dataclasses.replace(
        jax.tree.map(lambda column: jnp.repeat(column, options, axis=0), steps),
        next_state=jax.lax.collapse(following.beside(steps.next_state), 0, 2),
        weight=(steps.weight[:, None] * following.probabilities).ravel(),
    )
    return copies, jnp.zeros(len(copies.weight), jnp.int32), jnp.ones_like(copies.weight)[:, None]


def _summed(features: FeatureMap, gamma: Array, steps: Any, action: Array, shares: Array) -> Sums:
    weight, survival = wide((steps.weight, steps.survival))
    steps = dataclasses.replace(steps, weight=weight, discount=survival * gamma)
    groups = Groups.of(steps, action, shares.shape[1])

    def policy(carry: None, index: Array, *_: Any) -> tuple[None, Array]:
        return None, shares.at[get_at(groups.rows, index)].get(mode="clip").T

    return LSTDQ.of(features, groups, gamma).summed(policy, None)[0]


def _solved(features: FeatureMap, equations: Any, gamma: Any, ridge: Any) -> tuple[Sums, Solution]:
    sums, dtype = _summed(features, gamma, *equations), equations[0].state.dtype
    prior = 0.0 if isinstance(features, SparseFeatureMap) else None
    return sums, cast(solve(sums, features, ridge, dtype, prior), dtype)


def _stepped_back(features: FeatureMap, problem: Any, gamma: Any, ridge: Any, horizon: int) -> Any:
    """`_solved` for a horizon, then the support weights and the stages."""
    steps, sparse = problem.episodes.steps, isinstance(features, SparseFeatureMap)
    inner, dtype = steps.weight * (problem.episodes.stage < horizon - 1), steps.state.dtype
    # At γ = 0, A is the Gram matrix. What it loses at any other γ is the cross term.
    each = jax.lax.map(
        lambda x: _summed(features, x[1], *_equations_of(problem.with_steps(weight=x[0]))),
        (jnp.stack([steps.weight, inner, inner]), wide(gamma) * jnp.array([0, 0, 1])),
    )
    sums, shape = jax.tree.map(lambda x: x[0], each), (-1, features.capacity)
    used = jnp.tile(features.in_use, len(sums.vector) // features.capacity)
    default = DefaultRidge(jax.lax.stop_gradient(sums), used, features.same_units)
    # One ridge serves every stage, so it is raised before any weights can call for that.
    ridges = default.raised(**_MARGIN, dtype=dtype) if ridge is None else ridge
    ridges = used * jnp.maximum(ridges, _ROUNDINGS * default.least)
    matrices, b = each.transposed * jnp.outer(used, used), (used * sums.vector).reshape(shape)
    grams, cross = matrices[:2] + jnp.diag(ridges + ~used), (matrices[1] - matrices[2]).T
    discount = divided((wide(inner) * steps.discount).sum(), wide(inner).sum())
    one, ahead = constant_weights(sums, features), jnp.cumsum(discount ** jnp.arange(horizon)) - 1
    stages = Stages.of(grams, cross, b, sparse * ridges * one, ahead, dtype)
    status = solve(sums, features, ridge, dtype, 0.0 if sparse else None).status
    support = (one.reshape(shape) - stages.missing[0]).astype(dtype) if sparse else None
    found = Solution(stages.weights[0].ravel(), ridges.max().astype(dtype), status)
    return sums, found, support, stages
