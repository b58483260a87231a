"""What `lspi` and `fqi` share: their checks, their pass over the data, and their result."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.action_values import ActionValue, allowed_at
from lstd_jax.control.grouping import Groups, check_actions, get_at
from lstd_jax.control.lstdq import LSTDQ
from lstd_jax.control.support import Support, survey
from lstd_jax.core.arguments import Numbers, count, is_concrete
from lstd_jax.core.episodes import is_terminal
from lstd_jax.core.float64 import unrounded, via_float64
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import is_eager, map_points, to_power_of_two
from lstd_jax.core.settings import GAMMA, RIDGE
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import as_jittable
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import Stream, TransitionBlock
from lstd_jax.learners.sketch import Vector
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import run_by_run
from lstd_jax.linalg.sparse import Rows
from lstd_jax.policies import EpsilonGreedy
from lstd_jax.value import raise_unless_ok


@stored_as("lspi fit")
class LSPIFit(eqx.Module):
    """The result of `lspi` or `fqi`.

    Attributes:
        q: The action values, as a function from observations `(..., dim)` to values
            `(..., num_actions)`.
        iterations: The number of policies that `lspi` evaluated, or of `fqi`'s regressions.
        changed: The fraction of next states at which `policy` differs from the policy before it. It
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


class Problem(NamedTuple):
    """Transitions, ready for an iteration inside `in_float64`.

    Attributes:
        steps: The transitions in their own order, in which they took these `actions`.
        allowed: The actions that may be taken at each block's next states, unless all may.
        constant: Weights for all actions, whose value is nearest 1.
        status: What is wrong with the data or the settings.
    """

    steps: TransitionBlock
    actions: Int[Array, " rows"]
    equations: LSTDQ
    features: FeatureMap
    support: Support
    allowed: Bool[Array, "blocks actions steps"] | None
    constant: Vector
    gamma: Array
    ridge: Array | None
    status: Int[Array, ""]

    def options(self, index: Array, next_features: Rows) -> Bool[Array, "actions steps"]:
        """The actions to choose from at a block's next states."""
        return self.support(next_features, get_at(self.allowed, index))


class Outcome(NamedTuple):
    """How an iteration ended. Its policy `changes` at so many next states."""

    weights: Float[Array, "actions m"]
    iterations: Int[Array, ""]
    changes: Int[Array, ""]
    ridge: Float[Array, ""]
    status: Int[Array, ""]


def learn(
    iterate: Callable[..., Outcome],
    features: FeatureMap,
    data: Transitions,
    *settings: Any,
    num_actions: int,
    gamma: Numbers,
    ridge: Numbers | None,
    allowed: Callable[..., Any] | None,
    most: int,
) -> LSPIFit:
    """The fit that `iterate(problem, most, *settings)` finds, in at `most` so many iterations."""
    counts = {"num_actions": num_actions, "most": count("max_iterations", most)}
    gamma, ridge = GAMMA.check(gamma), RIDGE.check(ridge)
    check_actions(data, num_actions)
    allowed = None if allowed is None else as_jittable("allowed", allowed)
    flags = None
    if allowed is not None:
        ask = functools.partial(_allowed_at, num_actions=num_actions)
        flags = tuple(map_points(ask, allowed, x) for x in (data.state, data.next_state))
    _require_choices(data, num_actions, flags)
    if is_eager(features, gamma, ridge, settings):
        data, flags = to_power_of_two((data, flags))
    numbers = unrounded(gamma), ridge, *settings
    return _fit(features, allowed, data, flags, *numbers, iterate=iterate, **counts)


_allowed_at = jit(allowed_at, static_argnames=["num_actions"])


def _lacks(data: Transitions, num_actions: int, flags: Any) -> tuple[Any, Any]:
    """The actions that are needed but never taken, and the rows that lead to no allowed action."""
    live = (data.weight != 0)[:, None]
    untaken = ~(live & (data.action.reshape(-1, 1) == np.arange(num_actions))).any(0)  # type: ignore[union-attr]
    if flags is None:
        return untaken, np.zeros(1, bool)
    return untaken & (live & flags[0]).any(0), live[:, 0] & ~is_terminal(data) & ~flags[1].any(1)


def _require_choices(data: Transitions, num_actions: int, flags: Any) -> None:
    if not is_concrete((data, flags)):
        return
    data, flags = jax.tree.map(np.asarray, (data, flags))
    untaken, stuck = _lacks(data, num_actions, flags)
    if untaken.any():
        raise ValueError(
            f"action {untaken.argmax()} never occurs in data, so its value cannot be learned. "
            "Gather transitions with a policy that tries every action, or lower num_actions"
        )
    if stuck.any():
        raise ValueError(
            f"allowed gives no action at {data.next_state[stuck.argmax()]}, the next state of row "
            f"{stuck.argmax()}. Allow one there, or mark that row as terminated"
        )


@functools.partial(jit, static_argnames=["iterate", "num_actions", "most"])
@per_device
def _fit(
    features: FeatureMap, allowed: Any, data: Transitions, *rest: Any, **fixed: Any
) -> LSPIFit:
    fit = via_float64(functools.partial(_fit_one, **fixed), data.state.dtype)
    weights, support, *results = run_by_run(fit)(features, data, *rest)
    return LSPIFit(ActionValue(features, weights, support, allowed), *results)


def _fit_one(
    features: FeatureMap,
    data: Transitions,
    flags: Any,
    gamma: Array,
    ridge: Array | None,
    *settings: Any,
    iterate: Callable[..., Outcome],
    num_actions: int,
    most: int,
) -> tuple[Any, ...]:
    """The weights, their support, and the other fields of an `LSPIFit`."""
    # Given constant weights, XLA would spend seconds working through them as it compiles.
    data = jax.lax.optimization_barrier(data)
    steps, stream = Stream.before(data.state).read(data, gamma, linked=True, dtype=jnp.float64)
    actions = jnp.ravel(jnp.asarray(data.action))
    groups, goes_on = (
        Groups.of(steps, actions, num_actions),
        (data.weight != 0) & ~is_terminal(data),
    )
    untaken, stuck = _lacks(data, num_actions, flags)
    known = (groups.counts.sum() == (data.weight != 0).sum()) & ~stuck.any()
    status = most_severe(
        stream.requiring(known & GAMMA.holds(gamma) & RIDGE.holds(ridge)).status,
        features.status,
        flag(Status.NO_DATA, untaken.any()),
        # With no discount and no end, only a ridge would keep the values finite.
        flag(
            Status.SINGULAR, (ridge is None) & ((steps.discount == 1) | (steps.weight == 0)).all()
        ),
    )
    equations = LSTDQ.of(features, groups, gamma)
    support, constant = survey(equations, features, ridge)
    allowed = flags and groups.sorted(flags[1] | ~goes_on[:, None]).mT
    problem = Problem(
        steps, actions, equations, features, support, allowed, constant, gamma, ridge, status
    )
    found = iterate(problem, most, *settings)
    changed = found.changes / jnp.maximum(goes_on.sum(), 1)
    weights, changed = (
        jnp.where(is_usable(found.status), x, jnp.nan) for x in (found.weights, changed)
    )
    return weights, support, found.iterations, changed, found.ridge, found.status
