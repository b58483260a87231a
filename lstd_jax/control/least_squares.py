"""Least-squares policy iteration: control from a fixed set of transitions, with no model."""

import functools
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import MAX_CAPACITY, NON_NEGATIVE, UNIT, Numbers, count, is_traced
from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.bases import Weights
from lstd_jax.control.grouping import Groups, set_at
from lstd_jax.control.lstdq import Choices, Equations
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import Stream, require_rows
from lstd_jax.policies import EpsilonGreedy
from lstd_jax.status import Status, flag, gravest, is_usable
from lstd_jax.tracing import select
from lstd_jax.transitions import Transitions
from lstd_jax.value import raise_unless_ok


class LSPIFit(eqx.Module):
    """What `lspi` gives back.

    Attributes:
        q: The action values of the last policy evaluated: `(..., dim) -> (..., num_actions)`.
        iterations: How many policies were evaluated.
        changed: The fraction of next states at which `policy` differs from the one before it.
            It is 0 if the iteration converged.
        ridge: The ridge that was used.
        status: How the fit ended, as the code of a `Status`.
    """

    q: ActionValue
    iterations: Int[Array, ""]
    changed: Float[Array, ""]
    ridge: Float[Array, ""]
    status: Int[Array, ""]

    @property
    def policy(self) -> EpsilonGreedy:
        """Greedy on `q`."""
        return EpsilonGreedy(self.q, 0.0)

    def check(self) -> Self:
        """Return this fit if its status is `OK`, and otherwise raise a `ValueError`."""
        raise_unless_ok(self.status)
        return self


def lspi(
    features: Features,
    data: Transitions,
    *,
    num_actions: int,
    gamma: Numbers,
    ridge: Numbers | None = None,
    max_iterations: int = 20,
) -> LSPIFit:
    """Find a policy by least-squares policy iteration (Lagoudakis and Parr, 2003).

    Starting from the uniform policy, it fits Q(x, a) = features(x)·βₐ by LSTD-Q, takes the greedy
    policy, and repeats on the same rows until no action changes. If the policies cycle, or still
    change after `max_iterations`, the last is returned with the status `NOT_CONVERGED`.

    The rows may come from any policy and in any order, and `ratio` is not used. Truncated rows
    bootstrap. The policy is only as good as the rows' cover of the states that matter:
    `lj.envs.WithStarts` chooses where episodes start.

    Args:
        features: A feature map, or a plain function of one observation.
        data: Transitions with an `action` for each row.
        num_actions: How many actions there are. Each must occur in `data`.
        gamma: The discount γ.
        ridge: Added to the summed system. `None` is 1e-9 of the largest Σ w·φ² among the features,
            or of the smallest for a plain function, whose features may differ in units. For
            overlapping tiles in float32, it is 1.5e-5 of the largest.
        max_iterations: The most policies to evaluate.

    Raises:
        ValueError: If an action is out of range or never occurs. Under `jit` the status is
            `INVALID` or `NO_DATA` instead, and the values are NaN.
    """
    num_actions = count("num_actions", num_actions)
    max_iterations = count("max_iterations", max_iterations)
    gamma = UNIT.check("gamma", gamma)
    ridge = None if ridge is None else NON_NEGATIVE.check("ridge", ridge)
    _check_actions(require_rows(data), num_actions)
    features = as_features(features).for_dimension(data.state.shape[1])
    if num_actions * features.capacity > MAX_CAPACITY:
        raise ValueError(
            f"{features.capacity:,} features for each of {num_actions} actions are too many: lspi "
            f"holds the square of their product, which may be at most {MAX_CAPACITY:,}"
        )
    return _fit(
        features, data, gamma, ridge, num_actions=num_actions, max_iterations=max_iterations
    )


def _check_actions(data: Transitions, num_actions: int) -> None:
    if data.action is None:
        raise ValueError("data has no action, and lspi needs the one taken in each row")
    if not len(data):
        raise ValueError("data has no rows")
    if data.action.shape[1:] not in [(), (1,)]:
        raise ValueError(f"action must be one whole number a row, not shape {data.action.shape}")
    if is_traced((data.action, data.weight)):
        return
    action, live = np.ravel(data.action), np.asarray(data.weight) != 0
    unknown = live & ~np.isin(action, np.arange(num_actions))
    if unknown.any():
        raise ValueError(
            f"action must be a whole number from 0 to {num_actions - 1}, as num_actions is "
            f"{num_actions}, but is {action[unknown][0]} in row {unknown.argmax()}"
        )
    if (missing := np.setdiff1d(np.arange(num_actions), action[live])).size:
        raise ValueError(
            f"action {missing[0]} never occurs in data, so its value cannot be learned. Gather "
            "rows with a policy that tries every action, or lower num_actions"
        )


class _Search(NamedTuple):
    """The iteration so far. `choices` is the policy whose value `weights` is."""

    weights: Weights
    choices: Choices
    status: Int[Array, ""]
    iterations: Int[Array, ""]
    history: Float[Array, "iterations actions m"]
    cycling: Bool[Array, ""]
    changes: Int[Array, ""]
    finished: Bool[Array, ""]


@functools.partial(jax.jit, static_argnames=["num_actions", "max_iterations"])
def _fit(*arguments: Any, num_actions: int, max_iterations: int) -> LSPIFit:
    fit = functools.partial(_fit_one, num_actions=num_actions, max_iterations=max_iterations)
    # A CPU takes the runs of a `vmap` in turn: each stays in cache, and stops when it converges.
    in_turn = jax.custom_batching.sequential_vmap(fit)
    return jax.lax.platform_dependent(*arguments, cpu=in_turn, default=fit)


@functools.partial(jax.jit, static_argnames=["num_actions", "max_iterations"])
def _fit_one(
    features: FeatureMap,
    data: Transitions,
    gamma: Array,
    ridge: Array | None,
    *,
    num_actions: int,
    max_iterations: int,
) -> LSPIFit:
    stream, rows, _ = Stream.before(data.state).advance(data)
    groups = Groups.of(rows, jnp.ravel(jnp.asarray(data.action)), num_actions)
    known = groups.counts.sum() == (data.weight != 0).sum()
    status = gravest(
        stream.status,
        features.status,
        flag(Status.INVALID, ~(known & UNIT.holds(gamma) & NON_NEGATIVE.holds(ridge))),
        flag(Status.NO_DATA, (groups.counts == 0).any()),
    )
    equations = Equations.of(features, groups, ridge)
    search = _iterate(equations, gamma.astype(data.state.dtype), max_iterations, status)

    status = gravest(search.status, flag(Status.NOT_CONVERGED, search.changes > 0))
    weights, usable = search.weights, is_usable(status)
    changed = (search.changes / jnp.maximum(groups.blocks.bootstraps.sum(), 1)).astype(
        weights.dtype
    )
    return LSPIFit(
        q=ActionValue(features, jnp.where(usable, weights, jnp.nan)),
        iterations=search.iterations,
        changed=jnp.where(usable, changed, jnp.nan),
        ridge=equations.basis.ridge,
        status=status,
    )


def _iterate(equations: Equations, gamma: Array, most: int, status: Int[Array, ""]) -> _Search:
    def advance(search: _Search) -> _Search:
        choices, sums = equations.improve(search.weights, search.choices)
        changes = (choices != search.choices).any(1).sum(dtype=jnp.int32)
        settled = (changes == 0) & (search.iterations > 0)
        weights, status = equations.solve(sums, gamma)
        onward = _Search(
            weights=weights,
            choices=choices,
            status=gravest(search.status, status),
            iterations=search.iterations + 1,
            history=set_at(search.history, search.iterations, weights),
            # A policy that comes round again gives the very same weights.
            cycling=(search.history == weights).all((1, 2)).any(),
            changes=changes,
            finished=search.finished,
        )
        finished = search._replace(changes=changes, finished=~search.finished)
        return select(settled | search.cycling | (search.iterations == most), finished, onward)

    # At zero weights all actions tie, so the first policy is uniform.
    zeros, zero, no = jnp.zeros_like(equations.vector), jnp.int32(0), jnp.asarray(False)
    history = jnp.full((most, *zeros.shape), jnp.nan, zeros.dtype)
    first = _Search(zeros, equations.no_choices(), status, zero, history, no, zero, no)
    return jax.lax.while_loop(lambda s: ~s.finished & is_usable(s.status), advance, first)
