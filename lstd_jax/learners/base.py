"""The protocol that all learners follow, and what all of them remember about their rows."""

import abc
from typing import Any, Generic, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import NON_NEGATIVE, Numbers, as_rows
from lstd_jax.features.base import FeatureMap
from lstd_jax.linalg.reductions import largest
from lstd_jax.status import Status, flag, gravest
from lstd_jax.tracing import Jittable
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

__all__ = ["Learner"]

State = TypeVar("State")


class Learner(Jittable, Generic[State]):
    """Turns transitions into a value function.

    A subclass gives `gamma`, `init`, `update` and `solve`. Its state is a pytree that never
    changes shape or dtype.
    """

    gamma: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def init(self, data: Transitions | Numbers) -> State:
        """A state that has learned nothing. `data`, rows or observations, sets shape and scale."""

    @abc.abstractmethod
    def update(self, state: State, data: Transitions) -> State:
        """Learn from more rows. How they are cut into calls makes no difference."""

    @abc.abstractmethod
    def solve(self, state: State) -> ValueFunction:
        """The value function that the rows so far imply."""

    def predict(self, state: State, observations: Numbers) -> Float[Array, "..."]:
        """`solve(state)(observations)`. Control asks at every step, so a learner may be quicker."""
        return self.solve(state)(observations)

    def fit(self, data: Transitions) -> ValueFunction:
        """`init`, `update` and `solve` in a row."""
        return _fit(self, require_rows(data))


@eqx.filter_jit
def _fit(learner: Learner[Any], data: Transitions) -> ValueFunction:
    return learner.solve(learner.update(learner.init(data), data))


def require_rows(data: Any) -> Transitions:
    """`data` as one set of transitions. A single row, as `lax.scan` hands it over, is one."""
    if not isinstance(data, Transitions):
        raise ValueError(f"data must be lj.Transitions, but is {type(data).__name__}")
    if data.reward.ndim == 0:
        return jax.tree.map(lambda field: field[None], data)
    if data.reward.ndim != 1:
        raise ValueError(
            f"data must be one set of rows, but its rewards have shape {data.reward.shape}; "
            "use jax.vmap for a batch"
        )
    return data


def observed(data: Transitions | Numbers) -> tuple[Float[Array, "rows dim"], Bool[Array, " rows"]]:
    """The observations in what `init` was given, and which of them are not padding."""
    if isinstance(data, Transitions):
        data = require_rows(data)
        return data.state, data.weight != 0
    states = as_rows("data", data)
    return states, jnp.ones(len(states), bool)


def require_state(state: Any, kind: type) -> None:
    """Refuse what is not this `kind` of state, such as the data or another learner's state."""
    if not isinstance(state, kind):
        raise ValueError(
            f"state must come from this learner's init or update, but is {type(state).__name__} "
            f"where {kind.__name__} belongs"
        )


def features_of_state(features: FeatureMap, stream: "Stream", capacity: int) -> FeatureMap:
    """`features` for a state's observations, after refusing a state made for another `capacity`."""
    features = features.for_dimension(len(stream.position))
    if features.capacity != capacity:
        raise ValueError(
            f"state was made for {capacity} features, "
            f"but the learner has {features.capacity}; call init again"
        )
    return features


class Stream(eqx.Module):
    """Where a learner's rows have got to, and whether they were sound.

    Attributes:
        position: The `next_state` of the last weighted row.
        unbroken: Whether a trace may run on from `position`.
        started: Whether there has been a weighted row.
        fault: The gravest fault in the rows so far.
    """

    position: Float[Array, " dim"]
    unbroken: Bool[Array, ""]
    started: Bool[Array, ""]
    fault: Int[Array, ""]

    @classmethod
    def before(cls, states: Float[Array, "rows dim"]) -> Self:
        """The stream before its first row, for states of this dimension and dtype."""
        no = jnp.asarray(False)
        return cls(jnp.zeros(states.shape[1], states.dtype), no, no, jnp.int32(Status.OK))

    @property
    def status(self) -> Int[Array, ""]:
        """What the rows alone say about a fit."""
        return gravest(self.fault, flag(Status.NO_DATA, ~self.started))

    def requiring(self, valid: Bool[Array, ""]) -> Self:
        """Marked `INVALID` for good unless the settings that its rows were learned under hold."""
        fault = gravest(self.fault, flag(Status.INVALID, ~valid))
        return type(self)(self.position, self.unbroken, self.started, fault)

    def accept(self, data: Transitions) -> Transitions:
        """`data` in this stream's dtype, after refusing rows of another dimension."""
        data = require_rows(data)
        if data.state.shape[1] != len(self.position):
            raise ValueError(
                f"the states have dimension {data.state.shape[1]}, "
                f"but the learner was initialised for dimension {len(self.position)}"
            )
        numbers, rest = eqx.partition(data, eqx.is_inexact_array)
        return eqx.combine(jax.tree.map(lambda x: x.astype(self.position.dtype), numbers), rest)

    def advance(self, data: Transitions) -> tuple[Self, Transitions, Bool[Array, " rows"]]:
        """Move past at least one accepted row.

        Returns:
            The stream after the rows. The rows made harmless: padding has no reward, and every
            state that must be ignored is replaced by a real one, since 0 × NaN is NaN in values
            and gradients alike. And for each weighted row, whether it carries on the trace of
            the weighted row before it.
        """
        live = data.weight != 0
        bootstraps = live & ~data.terminated
        first = live.argmax()
        stand_in = jnp.where(live[first], data.state[first], self.position)
        state = jnp.where(live[:, None], data.state, stand_in)
        next_state = jnp.where(bootstraps[:, None], data.next_state, state)
        reward, ratio = jnp.where(live, data.reward, 0), jnp.where(live, data.ratio, 1)
        clean = eqx.tree_at(
            lambda rows: (rows.state, rows.next_state, rows.reward, rows.ratio),
            data,
            (state, next_state, reward, ratio),
        )

        # Entry 0 is the stream as it stands, and entry i + 1 is row i.
        positions = jnp.concatenate([self.position[None], next_state])
        unbroken = jnp.append(self.unbroken, bootstraps & ~data.truncated)
        latest = jax.lax.cummax(jnp.where(live, jnp.arange(1, len(data) + 1, dtype=jnp.int32), 0))
        previous, last = jnp.pad(latest[:-1], (1, 0)), latest[-1]
        continues = live & unbroken[previous] & (positions[previous] == state).all(-1)

        finite = (jnp.isfinite(state) & jnp.isfinite(next_state)).all(-1) & jnp.isfinite(reward)
        valid = NON_NEGATIVE.contains(data.weight) & NON_NEGATIVE.contains(ratio)
        faults = gravest(flag(Status.NONFINITE, ~finite), flag(Status.INVALID, ~valid))
        fault = gravest(self.fault, largest(faults))  # INVALID is both graver and larger.
        stream = type(self)(positions[last], unbroken[last], self.started | live[first], fault)
        return stream, clean, continues
