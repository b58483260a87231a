"""The protocol that all learners follow."""

import abc
from collections.abc import Hashable
from typing import Any, ClassVar, Generic, TypeVar

import equinox as eqx
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.order import Need
from lstd_jax.core.tracing import Jittable
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.value import ValueFunction

__all__ = ["Learner"]

State = TypeVar("State")


class Learner(Jittable, Generic[State]):
    """The base class of all learners, which estimate a value function from transitions.

    Call `fit` if you have all the data. To learn as data arrive, make a state with `init`, pass it
    through `update` for each batch, and call `solve` whenever you want the value function. All of
    these are pure functions, and work under `jax.jit`, `jax.vmap` and `jax.lax.scan`.

    To write your own learner, define `gamma`, `init`, `update` and `solve`, and test it with
    `check_learner`. Its state must be a pytree whose shapes and dtypes never change. If it cannot
    use importance ratios, set `on_policy_only`, and report `INVALID` for any ratio other than 1.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
        >>> learner = lj.LSTD(lj.features.OneHot(2), gamma=0.5)
        >>> state = learner.init(data)
        >>> for batch in data[:1], data[1:]:
        ...     state = learner.update(state, batch)
        >>> learner.solve(state)([0, 1]).round(2).tolist()
        [1.0, 2.0]

    References:
        Dann, Neumann and Peters, *Policy Evaluation with Temporal Differences: A Survey and
        Comparison*, 2014.
    """

    gamma: eqx.AbstractVar[Float[Array, ""]]
    _user_methods: ClassVar[tuple[str, ...]] = ("init", "update", "solve", "predict", "variance")
    on_policy_only: ClassVar[bool] = False
    mergeable: ClassVar[bool] = False
    """Whether the learner has `merge` and `all_reduce`."""

    @abc.abstractmethod
    def init(self, data: Transitions | Numbers) -> State:
        """An empty state. `data`, transitions or observations, sets only its shape and scale."""

    @abc.abstractmethod
    def update(self, state: State, data: Transitions) -> State:
        """Learn from more transitions. How they are split into batches makes no difference."""

    @abc.abstractmethod
    def solve(self, state: State) -> ValueFunction:
        """The value function for the transitions seen so far, or that of any initial weights."""

    def predict(self, state: State, observations: Numbers) -> Float[Array, "..."]:
        """The same as `solve(state)(observations)`, but quicker for some learners."""
        return self.solve(state)(observations)

    def fit(self, data: Transitions) -> ValueFunction:
        """Fit a value function to a batch of transitions."""
        return _fit(self, require_rows(data))

    def merge(self, state: State, other: State) -> State:
        """One state that has seen the transitions of both, if the learner is `mergeable`."""
        raise _cannot_merge(self)

    def all_reduce(self, state: State, axis_name: Hashable) -> State:
        """`merge` along a named axis of `jax.vmap` or `jax.shard_map`."""
        raise _cannot_merge(self)

    def _need_for_order(self) -> Need | None:
        """Why the transitions must come in time order, if they must."""
        return None


def _cannot_merge(learner: Learner[Any]) -> ValueError:
    return ValueError(
        f"{type(learner).__name__} cannot merge states. Use lj.LSTD or lj.BRM, whose states are "
        "sums, or update one state with each part of the data in turn"
    )


@filter_jit
def _fit(learner: Learner[Any], data: Transitions) -> ValueFunction:
    return learner.solve(learner.update(learner.init(data), data))
