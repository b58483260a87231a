"""What the learners that take one gradient step per row have in common.

A new one subclasses `GradientLearner` and gives `_directions`. If it learns more vectors than the
weights, it also gives `_step_sizes`. One with a trace of its own gives `_advance`, and
names in `_carries` any other numbers that it keeps.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import is_eager, map_points
from lstd_jax.core.settings import GAMMA, STEP_SIZE, TRACE_DECAY
from lstd_jax.core.status import is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import select
from lstd_jax.core.transitions import Transitions
from lstd_jax.core.user_code import followed, is_users, one_call
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_steps
from lstd_jax.learners.equations import eligibility_traces, td_error
from lstd_jax.learners.provenance import POINTS, Provenance
from lstd_jax.learners.stream_learner import (
    StreamLearner,
    compiled_reading,
    compiled_update,
    features_of_state,
    require_state,
    status_of,
    value_function,
)
from lstd_jax.learners.weights import Vector, checked_initial_weights, encode_in_use, first_weights
from lstd_jax.linalg.products import product
from lstd_jax.linalg.summation import compensated_add
from lstd_jax.value import ValueFunction

Optimizer = Callable[[Any], optax.GradientTransformation]


class Step(eqx.Module):
    """The terms of which an update is made, all in the dtype of the data.

    Attributes:
        features: φ, the features of the row's state. Those not in use are 0.
        successor: γφ′, the discounted features of its next state, or 0 if that is terminal.
        trace: z = ρ(γλz + φ), with this row in it.
        value: φ·w.
        next_value: φ′·w, before any discount.
        error: δ = r + γφ′·w − φ·w.
        ratio: ρ.
        trace_decay: λ.
    """

    features: Vector
    successor: Vector
    trace: Vector
    value: Float[Array, ""]
    next_value: Float[Array, ""]
    error: Float[Array, ""]
    ratio: Float[Array, ""]
    trace_decay: Float[Array, ""]


@stored_as("iterate")
class Iterate(eqx.Module):
    """The vectors being learned, with the weights first, and what their next step depends on."""

    vectors: tuple[Vector, ...]
    trace: Vector
    # Only the leaves of each optax state, so that a saved state names no class from optax.
    moments: tuple[tuple[Array, ...], ...]
    # In float32, a small step is lost in the rounding of a large weight unless this keeps it.
    compensation: tuple[Vector, ...] | None = None
    # Any other numbers that a learner carries from one transition to the next, by name.
    carried: Any = None

    @property
    def weights(self) -> Vector:
        return self.vectors[0]

    def value(self, features: FeatureMap, observation: Float[Array, " dim"]) -> Float[Array, ""]:
        return features.dot(observation, self.weights)


@stored_as("gradient state")
class GradientState(eqx.Module):
    """The state of a gradient learner."""

    iterate: Any
    stream: Stream
    provenance: Provenance | None = None


class GradientLearner(StreamLearner[GradientState]):
    """Gives each row's update, times the row's weight, to an optax optimizer."""

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    step_size: Annotated[Any, STEP_SIZE]
    trace_decay: Annotated[Any, TRACE_DECAY]
    initial_weights: Float[Array, "*capacity"]
    optimizer: Optimizer = eqx.field(static=True)
    _carries: ClassVar[tuple[str, ...]] = ()
    _stepwise: ClassVar[bool] = True
    _fixed: ClassVar[tuple[str, ...]] = ("gamma",)
    _user_methods: ClassVar[tuple[str, ...]] = (
        *StreamLearner._user_methods,
        "_directions",
        "_advance",
    )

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
        self.gamma, self.trace_decay, self.optimizer = gamma, trace_decay, optimizer
        self.step_size = checked_step_size(step_size, optimizer)
        self.initial_weights = checked_initial_weights(initial_weights, self.features)

    @property
    def _has_user_code(self) -> bool:
        return is_users(self.optimizer)

    def _directions(self, step: Step, *vectors: Vector) -> tuple[Vector, ...]:
        """Which way each vector should move: plain SGD adds this times its step size."""
        return (step.error * step.trace,)

    @property
    def _step_sizes(self) -> tuple[Float[Array, ""], ...]:
        """One for each vector that is learned. All but the first vector start at 0."""
        return (self.step_size,)

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> GradientState:
        features = self.features.for_dimension(states.shape[1])
        weights = first_weights(self.initial_weights, features, states.dtype)
        return GradientState(self._begin(weights), Stream.before(states))

    @compiled_update()
    def update(self, state: GradientState, data: Transitions) -> GradientState:
        learn = functools.partial(self._learn, self._features_for(state))
        return GradientState(*scan_steps(learn, state.iterate, state.stream, data, self))

    @compiled_reading
    def solve(self, state: GradientState) -> ValueFunction:
        return value_function(self, self._features_for(state), state.stream, state.iterate.weights)

    @one_call()
    def predict(self, state: GradientState, observations: Numbers) -> Float[Array, "..."]:
        points = self._features_for(state).points(observations)
        is_step = math.prod(points.shape[:-1]) <= POINTS and not is_eager(self, state)
        return map_points(_predict, (self, self._checked(state, features=not is_step)), points)

    def _begin(self, weights: Vector) -> Any:
        zeros = jnp.zeros_like(weights)
        vectors = (weights, *[zeros for _ in self._step_sizes[1:]])
        compensation = None if weights.dtype == jnp.float64 else (zeros,) * len(vectors)
        carried = dict.fromkeys(self._carries, zeros[0]) or None
        return Iterate(vectors, zeros, self._first_moments(vectors), compensation, carried)

    def _learn(self, features: FeatureMap, iterate: Any, row: TransitionBlock) -> Any:
        here, there = (encode_in_use(features, x) for x in (row.state, row.next_state))
        value, next_value = (product(x, iterate.weights) for x in (here, there))
        step = Step(
            features=here,
            successor=row.discount * there,
            trace=eligibility_traces(here, row.trace_decay, row.ratio, iterate.trace)[1],
            value=value,
            next_value=next_value,
            error=td_error(value, row.reward, row.discount, next_value),
            ratio=row.ratio,
            trace_decay=jnp.asarray(self.trace_decay, row.reward.dtype),
        )
        # An optimizer with momentum would move even on the zero update of a padding row.
        return select(row.weight != 0, self._advance(iterate, step, row), iterate)

    def _advance(self, iterate: Iterate, step: Step, row: TransitionBlock) -> Iterate:
        """The iterate after a transition that is not padding."""
        directions = [row.weight * x for x in self._directions(step, *iterate.vectors)]
        changes, moments = self._changes(iterate.vectors, iterate.moments, directions)
        vectors, compensation = compensated_add(iterate.vectors, iterate.compensation, changes)
        return Iterate(vectors, step.trace, moments, compensation, iterate.carried)

    @followed
    def _first_moments(self, vectors: tuple[Vector, ...]) -> tuple[tuple[Array, ...], ...]:
        pairs = zip(self._optimizers(vectors[0].dtype), vectors, strict=True)
        return tuple(tuple(jax.tree.leaves(optimizer.init(x))) for optimizer, x in pairs)

    @followed
    def _changes(self, vectors: tuple[Vector, ...], moments: Any, directions: Any) -> Any:
        """How the optimizer moves each vector, and its moments after that."""
        each = zip(self._optimizers(vectors[0].dtype), vectors, moments, directions, strict=True)
        return tuple(zip(*itertools.starmap(_change, each), strict=True))

    def _optimizers(self, dtype: Any) -> list[optax.GradientTransformation]:
        return [self.optimizer(jnp.asarray(size, dtype)) for size in self._step_sizes]

    def _features_for(self, state: GradientState) -> FeatureMap:
        require_state(state, GradientState)
        if set(getattr(state.iterate, "carried", None) or ()) != set(self._carries):
            raise ValueError("state must come from this learner's init or update, not another's")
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
    size = STEP_SIZE.check(step_size)
    if not (callable(optimizer) and isinstance(optimizer(size), optax.GradientTransformation)):
        raise ValueError(
            "optimizer must be a function of the step size that gives an optax transformation: "
            "pass optax.adam, say, and not optax.adam(0.01)"
        )
    try:
        if optimizer is not optax.sgd:
            jax.eval_shape(
                lambda x: optimizer(size).update(x, optimizer(size).init(x), x), np.ones(1)
            )
    except TypeError as error:
        raise ValueError(
            "optimizer must need nothing but gradients, like optax.sgd or optax.adam; one with a "
            "line search, such as optax.lbfgs, has no loss to search here"
        ) from error
    return size


def _change(
    optimizer: optax.GradientTransformation,
    vector: Vector,
    moments: tuple[Array, ...],
    direction: Vector,
) -> tuple[Vector, tuple[Array, ...]]:
    state = jax.tree.unflatten(jax.tree.structure(optimizer.init(vector)), moments)
    # optax descends a gradient.
    change, state = optimizer.update(-direction, state, vector)
    pairs = zip(jax.tree.leaves(state), moments, strict=True)
    return change.astype(vector.dtype), tuple(new.astype(x.dtype) for new, x in pairs)


@jit
def _predict(run: tuple[GradientLearner, GradientState], points: Float[Array, "rows dim"]) -> Array:
    learner, state = run
    features = learner._features_for(state).for_dimension(points.shape[-1])
    value = functools.partial(state.iterate.value, features)
    status = most_severe(status_of(learner, state.stream), features.status)
    return jnp.where(
        is_usable(status), jax.vmap(value)(points.astype(state.stream.position.dtype)), jnp.nan
    )
