"""Least-squares policy iteration: control from a fixed set of transitions, with no model."""

import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.grouping import Groups, check_actions, check_capacity
from lstd_jax.control.lstdq import LSTDQ
from lstd_jax.control.policy_iteration import iterate
from lstd_jax.control.support import survey
from lstd_jax.core.arguments import Numbers, count, is_traced
from lstd_jax.core.episodes import is_terminal
from lstd_jax.core.float64 import unrounded, via_float64
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import is_eager, to_power_of_two
from lstd_jax.core.settings import GAMMA, RIDGE
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream
from lstd_jax.learners.sums import EPS
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import run_by_run
from lstd_jax.policies import EpsilonGreedy
from lstd_jax.value import raise_unless_ok


@stored_as("lspi fit")
class LSPIFit(eqx.Module):
    """The result of `lspi`.

    Attributes:
        q: The action values of the last policy evaluated, as a function from observations
            `(..., dim)` to values `(..., num_actions)`.
        iterations: The number of policies that were evaluated.
        changed: The fraction of next states at which `policy` differs from the previous policy. It
            is 0 if the iteration converged.
        ridge: The ridge that was used.
        status: How the fit ended, as the integer code of a `Status`.
    """

    q: ActionValue
    iterations: Int[Array, ""]
    changed: Float[Array, ""]
    ridge: Float[Array, ""]
    status: Int[Array, ""]

    @property
    def policy(self) -> EpsilonGreedy:
        """The policy that takes the best action by `q`, of those that are `q.supported`."""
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
    """Learn a policy from a fixed set of transitions, by least-squares policy iteration (LSPI).

    LSPI starts from the uniform random policy. It fits Q(x, a) = features(x)·βₐ by LSTD-Q, takes
    the greedy policy, and repeats on the same transitions until no action changes. If the policies
    cycle, or still change after `max_iterations`, it returns the last one with the status
    `NOT_CONVERGED`.

    The transitions may come from any policy and be in any order, and their `ratio` is not used.
    Truncated transitions bootstrap. At each state, the policy keeps to the actions that the data
    speak of there, if there are any. It is only as good as the data's coverage of the states that
    matter: use `lj.envs.WithStarts` to choose where episodes start.

    Args:
        features: A feature map, or a plain function of one observation.
        data: Transitions, with their `action`.
        num_actions: The number of actions. Each must occur in `data`.
        gamma: The discount factor γ.
        ridge: The L2 regularisation, added to the summed (not averaged) system. `None` chooses it
            as `LSTD` does, but nearly dependent features of a built-in map get more: 1e-8 of
            Σ w·|φ|² in float32. With less, the greedy policy seeks out poorly determined values.
        max_iterations: The largest number of policies to evaluate.

    Returns:
        The action values `q`, their greedy `policy`, and a `status`.

    Raises:
        ValueError: If an action is out of range or never occurs. Under `jit` the status is
            `INVALID` or `NO_DATA` instead, and the values are NaN.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> data = lj.rollout(jax.random.key(0), env, steps=1000)
        >>> features = lj.features.Polynomial(env.bounds, degree=2)
        >>> fit = lj.control.lspi(features, data, num_actions=2, gamma=0.9).check()
        >>> print(fit.q(env.all_states()).argmax(-1))  # Right, right, left, left.
        [1 1 0 0]

    References:
        Lagoudakis and Parr, *Least-Squares Policy Iteration*, 2003.
    """
    num_actions = count("num_actions", num_actions)
    max_iterations = count("max_iterations", max_iterations)
    gamma, ridge = GAMMA.check(gamma), RIDGE.check(ridge)
    check_actions(data := require_rows(data), num_actions)
    _require_every_action(data, num_actions)
    features = as_features(features).for_dimension(data.state.shape[1])
    check_capacity(features, num_actions)
    if is_eager(features, gamma, ridge):
        data = to_power_of_two(data)
    return _fit(
        features,
        data,
        unrounded(gamma),
        ridge,
        num_actions=num_actions,
        max_iterations=max_iterations,
    )


def _require_every_action(data: Transitions, num_actions: int) -> None:
    if is_traced((data.action, data.weight)):
        return
    taken = np.ravel(np.asarray(data.action))[np.asarray(data.weight) != 0]
    if (missing := np.setdiff1d(np.arange(num_actions), taken)).size:
        raise ValueError(
            f"action {missing[0]} never occurs in data, so its value cannot be learned. Gather "
            "transitions with a policy that tries every action, or lower num_actions"
        )


@functools.partial(jit, static_argnames=["num_actions", "max_iterations"])
@per_device
def _fit(features: FeatureMap, data: Transitions, *settings: Any, **counts: Any) -> LSPIFit:
    fit = via_float64(functools.partial(_fit_one, **counts), data.state.dtype)
    weights, support, *rest = run_by_run(fit)(features, data, *settings)
    return LSPIFit(ActionValue(features, weights, support), *rest)


def _fit_one(
    features: FeatureMap,
    data: Transitions,
    gamma: Array,
    ridge: Array | None,
    *,
    num_actions: int,
    max_iterations: int,
) -> tuple[Any, ...]:
    """The weights, their support, and the other fields of an `LSPIFit`."""
    # Given constant weights, XLA would spend seconds working through them as it compiles.
    data = jax.lax.optimization_barrier(data)
    block, stream = Stream.before(data.state).read(data, gamma, dtype=jnp.float64)
    groups = Groups.of(block, jnp.ravel(jnp.asarray(data.action)), num_actions)
    known = groups.counts.sum() == (data.weight != 0).sum()
    status = most_severe(
        stream.requiring(known & GAMMA.holds(gamma) & RIDGE.holds(ridge)).status,
        features.status,
        flag(Status.NO_DATA, (groups.counts == 0).any()),
        # With no discount and no end, only a ridge would keep the values finite.
        flag(
            Status.SINGULAR, (ridge is None) & ((block.discount == 1) | (block.weight == 0)).all()
        ),
    )
    equations = LSTDQ.of(features, groups, gamma)
    support, constant = survey(equations, features, ridge)
    search = iterate(equations, features, support, constant, ridge, max_iterations, status)

    # Where actions tie, rounding can keep swapping them for gains that mean nothing.
    changes = search.policy.changes * (search.policy.gain > EPS ** (2 / 3))
    ending = jnp.where(
        changes > 0, jnp.int32(Status.NOT_CONVERGED), flag(Status.SINGULAR, search.rough)
    )
    status = most_severe(search.status, ending)
    changed = changes / jnp.maximum(((data.weight != 0) & ~is_terminal(data)).sum(), 1)
    weights, changed = (jnp.where(is_usable(status), x, jnp.nan) for x in (search.weights, changed))
    return weights, support, search.iterations, changed, search.ridge, status
