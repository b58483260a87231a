"""What the learners that take one gradient step per row have in common.

A new one subclasses `GradientLearner` and gives `_directions`. If it learns more vectors than the
weights, it also gives `_step_sizes`.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from lstd_jax.arguments import POSITIVE, UNIT, Numbers
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import Learner, Stream, features_of_state, observed, require_state
from lstd_jax.learners.rowwise import Vector, checked_initial_weights, encode_in_use, first_weights
from lstd_jax.linalg.products import product
from lstd_jax.status import Status, flag, gravest, is_usable
from lstd_jax.tracing import select
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

Optimizer = Callable[[Any], optax.GradientTransformation]


class Row(eqx.Module):
    """One transition, with the learner's settings applied to it.

    Attributes:
        discount: γ, or 0 if the row terminates.
        decay: γλ, or 0 if the row starts a new trace.
    """

    state: Float[Array, " dim"]
    next_state: Float[Array, " dim"]
    reward: Float[Array, ""]
    weight: Float[Array, ""]
    ratio: Float[Array, ""]
    discount: Float[Array, ""]
    decay: Float[Array, ""]


class Step(eqx.Module):
    """The terms of which an update is made, all in the dtype of the data.

    Attributes:
        features: φ, the features of the row's state. Those not in use are 0.
        successor: γφ′, the discounted features of its next state, or 0 if that is terminal.
        trace: z = ρ(γλz + φ), with this row in it.
        error: δ = r + γφ′·w − φ·w.
        ratio: ρ.
        trace_decay: λ.
    """

    features: Vector
    successor: Vector
    trace: Vector
    error: Float[Array, ""]
    ratio: Float[Array, ""]
    trace_decay: Float[Array, ""]


class Iterate(eqx.Module):
    """The vectors being learned, with the weights first, and what their next step depends on."""

    vectors: tuple[Vector, ...]
    trace: Vector
    # Only the leaves of each optax state, so that a saved state names no class from optax.
    moments: tuple[tuple[Array, ...], ...]

    @property
    def weights(self) -> Vector:
        return self.vectors[0]

    def value(self, features: FeatureMap, observation: Float[Array, " dim"]) -> Float[Array, ""]:
        return features.dot(observation, self.weights)


class GradientState(eqx.Module):
    """The state of a gradient learner."""

    iterate: Any
    stream: Stream


class GradientLearner(Learner[GradientState]):
    """Gives each row's update, times the row's weight, to an optax optimizer."""

    features: FeatureMap
    gamma: Float[Array, ""]
    step_size: Float[Array, ""]
    trace_decay: Float[Array, ""]
    initial_weights: Float[Array, "*capacity"]
    optimizer: Optimizer = eqx.field(static=True)

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        step_size: Numbers,
        trace_decay: Numbers = 0.0,
        optimizer: Optimizer = optax.sgd,
        initial_weights: Numbers | None = None,
    ) -> None:
        self.features = as_features(features)
        self.gamma = UNIT.check("gamma", gamma)
        self.step_size = checked_step_size(step_size, optimizer)
        self.trace_decay = UNIT.check("trace_decay", trace_decay)
        self.optimizer = optimizer
        self.initial_weights = checked_initial_weights(initial_weights, self.features)

    @abc.abstractmethod
    def _directions(self, step: Step, *vectors: Vector) -> tuple[Vector, ...]:
        """Which way each vector should move: plain SGD adds this times its step size."""

    @property
    def _step_sizes(self) -> tuple[Float[Array, ""], ...]:
        """One for each vector that is learned. All but the first vector start at 0."""
        return (self.step_size,)

    def valid(self) -> Array:
        """Whether the learner's traced settings are in range."""
        sizes = POSITIVE.holds(jnp.asarray(self._step_sizes))
        return sizes & UNIT.holds(self.gamma) & UNIT.holds(self.trace_decay)

    def init(self, data: Transitions | Numbers) -> GradientState:
        states, _ = observed(data)
        features = self.features.for_dimension(states.shape[1])
        weights = first_weights(self.initial_weights, features, states.dtype)
        return GradientState(self._begin(weights), Stream.before(states))

    def update(self, state: GradientState, data: Transitions) -> GradientState:
        require_state(state, GradientState)
        data = state.stream.accept(data)
        return _update(self, state, data) if len(data) else state

    def solve(self, state: GradientState) -> ValueFunction:
        features = self._features_for(state)
        return ValueFunction(features, state.iterate.weights, status=self._status(state))

    def predict(self, state: GradientState, observations: Numbers) -> Float[Array, "..."]:
        features = self._features_for(state)
        points = features.points(observations).astype(state.stream.position.dtype)
        value = functools.partial(state.iterate.value, features.for_dimension(points.shape[-1]))
        values = jnp.vectorize(value, signature="(dim)->()")(points)
        return jnp.where(is_usable(self._status(state)), values, jnp.nan)

    def _begin(self, weights: Vector) -> Any:
        zeros = jnp.zeros_like(weights)
        vectors = (weights, *[zeros for _ in self._step_sizes[1:]])
        optimizers = self._optimizers(weights.dtype)
        moments = tuple(
            tuple(jax.tree.leaves(optimizer.init(vector)))
            for optimizer, vector in zip(optimizers, vectors, strict=True)
        )
        return Iterate(vectors, zeros, moments)

    def _learn(self, features: FeatureMap, iterate: Any, row: Row) -> Any:
        dtype = row.reward.dtype
        here = encode_in_use(features, row.state)
        successor = row.discount * encode_in_use(features, row.next_state)
        step = Step(
            features=here,
            successor=successor,
            trace=row.ratio * (row.decay * iterate.trace + here),
            error=row.reward + product(successor - here, iterate.weights),
            ratio=row.ratio,
            trace_decay=jnp.asarray(self.trace_decay, dtype),
        )
        moved = [
            _move(optimizer, vector, moments, row.weight * direction)
            for optimizer, vector, moments, direction in zip(
                self._optimizers(dtype),
                iterate.vectors,
                iterate.moments,
                self._directions(step, *iterate.vectors),
                strict=True,
            )
        ]
        vectors, moments = zip(*moved, strict=True)
        # An optimizer with momentum would move even on the zero update of a padding row.
        return select(row.weight != 0, Iterate(vectors, step.trace, moments), iterate)

    def _optimizers(self, dtype: Any) -> list[optax.GradientTransformation]:
        return [self.optimizer(jnp.asarray(size, dtype)) for size in self._step_sizes]

    def _status(self, state: GradientState) -> Int[Array, ""]:
        settings = flag(Status.INVALID, ~self.valid())
        return gravest(state.stream.status, settings, self._features_for(state).status)

    def _features_for(self, state: GradientState) -> FeatureMap:
        require_state(state, GradientState)
        # Only the shape: deferred weights would take work to compute.
        (capacity,) = jax.eval_shape(lambda: state.iterate.weights).shape
        return features_of_state(self.features, state.stream, capacity)


def checked_step_size(step_size: Numbers, optimizer: Optimizer) -> Any:
    """`step_size` as a leaf, after refusing what is no number or does not suit `optimizer`."""
    if callable(step_size):
        raise ValueError(
            "step_size must be a number, so that it can be swept. A schedule goes in optimizer: "
            "optimizer=lambda size: optax.sgd(optax.linear_schedule(size, 0, 10_000))"
        )
    size = POSITIVE.check("step_size", step_size)
    if not (callable(optimizer) and isinstance(optimizer(size), optax.GradientTransformation)):
        raise ValueError(
            "optimizer must be a function of the step size that gives an optax transformation: "
            "pass optax.adam, say, and not optax.adam(0.01)"
        )
    return size


def _move(
    optimizer: optax.GradientTransformation,
    vector: Vector,
    moments: tuple[Array, ...],
    direction: Vector,
) -> tuple[Vector, tuple[Array, ...]]:
    state = jax.tree.unflatten(jax.tree.structure(optimizer.init(vector)), moments)
    # optax descends a gradient.
    change, state = optimizer.update(-direction, state, vector)
    pairs = zip(jax.tree.leaves(state), moments, strict=True)
    return (vector + change).astype(vector.dtype), tuple(new.astype(x.dtype) for new, x in pairs)


@jax.jit
def _update(learner: GradientLearner, state: GradientState, data: Transitions) -> GradientState:
    features = learner._features_for(state)
    stream, data, continues = state.stream.advance(data)
    gamma = jnp.asarray(learner.gamma, data.reward.dtype)
    rows = Row(
        state=data.state,
        next_state=data.next_state,
        reward=data.reward,
        weight=data.weight,
        ratio=data.ratio,
        discount=jnp.where(data.terminated, 0, gamma),
        decay=jnp.where(continues, gamma * jnp.asarray(learner.trace_decay, gamma.dtype), 0),
    )
    iterate, _ = jax.lax.scan(
        lambda iterate, row: (learner._learn(features, iterate, row), None), state.iterate, rows
    )
    return GradientState(iterate, stream.requiring(learner.valid()))
