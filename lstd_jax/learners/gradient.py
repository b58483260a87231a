"""What the learners that take one gradient step per row have in common.

A new one subclasses `GradientLearner` and gives `directions`. If it learns more vectors than the
weights, it also gives `step_sizes`.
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

from lstd_jax.arguments import POSITIVE, UNIT, Numbers, real
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import Learner, Stream, observed
from lstd_jax.status import Status, flag, gravest, is_usable
from lstd_jax.tracing import select
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

Vector = Float[Array, " capacity"]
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
        self.step_size = POSITIVE.check("step_size", step_size)
        self.trace_decay = UNIT.check("trace_decay", trace_decay)
        if not callable(optimizer):
            raise ValueError(
                "optimizer must be a function of the step size: "
                "pass optax.adam, say, and not optax.adam(0.01)"
            )
        self.optimizer = optimizer
        self.initial_weights = real(
            "initial_weights", 0.0 if initial_weights is None else initial_weights
        )
        if self.features.capacity is not None:
            self._check_initial_weights(self.features.capacity)

    @abc.abstractmethod
    def directions(self, step: Step, *vectors: Vector) -> tuple[Vector, ...]:
        """Which way each vector should move: plain SGD adds this times its step size."""

    @property
    def step_sizes(self) -> tuple[Float[Array, ""], ...]:
        """One for each vector that is learned. All but the first vector start at 0."""
        return (self.step_size,)

    def valid(self) -> Array:
        """Whether the learner's traced settings are in range."""
        sizes = POSITIVE.holds(jnp.asarray(self.step_sizes))
        return sizes & UNIT.holds(self.gamma) & UNIT.holds(self.trace_decay)

    def init(self, data: Transitions | Numbers) -> GradientState:
        states, _ = observed(data)
        features = self.features.for_dimension(states.shape[1])
        self._check_initial_weights(features.capacity)
        weights = jnp.where(features.in_use, jnp.asarray(self.initial_weights, states.dtype), 0)
        return GradientState(self._begin(weights), Stream.before(states))

    def update(self, state: GradientState, data: Transitions) -> GradientState:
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
        vectors = (weights, *[zeros for _ in self.step_sizes[1:]])
        optimizers = self._optimizers(weights.dtype)
        moments = tuple(
            tuple(jax.tree.leaves(optimizer.init(vector)))
            for optimizer, vector in zip(optimizers, vectors, strict=True)
        )
        return Iterate(vectors, zeros, moments)

    def _learn(self, features: FeatureMap, iterate: Any, row: Row) -> Any:
        dtype = row.reward.dtype
        # Masked by a product: `jnp.where` on tiles under vmap crashes the compiler of jaxlib 0.9.2.
        here = features.in_use * features.encode(row.state)
        successor = row.discount * features.in_use * features.encode(row.next_state)
        step = Step(
            features=here,
            successor=successor,
            trace=row.ratio * (row.decay * iterate.trace + here),
            error=row.reward + jnp.dot(successor - here, iterate.weights, precision="highest"),
            ratio=row.ratio,
            trace_decay=jnp.asarray(self.trace_decay, dtype),
        )
        moved = [
            _move(optimizer, vector, moments, row.weight * direction)
            for optimizer, vector, moments, direction in zip(
                self._optimizers(dtype),
                iterate.vectors,
                iterate.moments,
                self.directions(step, *iterate.vectors),
                strict=True,
            )
        ]
        vectors, moments = zip(*moved, strict=True)
        # An optimizer with momentum would move even on the zero update of a padding row.
        return select(row.weight != 0, Iterate(vectors, step.trace, moments), iterate)

    def _optimizers(self, dtype: Any) -> list[optax.GradientTransformation]:
        return [self.optimizer(jnp.asarray(size, dtype)) for size in self.step_sizes]

    def _status(self, state: GradientState) -> Int[Array, ""]:
        settings = flag(Status.INVALID, ~self.valid())
        return gravest(state.stream.status, settings, self._features_for(state).status)

    def _features_for(self, state: GradientState) -> FeatureMap:
        features = self.features.for_dimension(len(state.stream.position))
        (held,) = jax.eval_shape(lambda: state.iterate.weights).shape
        if held != features.capacity:
            raise ValueError(
                f"the state holds {held} weights, but the learner has {features.capacity} "
                "features; use the learner that made the state"
            )
        return features

    def _check_initial_weights(self, capacity: int) -> None:
        if self.initial_weights.shape not in [(), (capacity,)]:
            raise ValueError(
                f"initial_weights must be one number, or one for each of {capacity} features, "
                f"but has shape {self.initial_weights.shape}"
            )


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
    return GradientState(iterate, stream)
