"""What the least-squares learners that revise their weights at every row have in common."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import POSITIVE, UNIT, Numbers
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import (
    Learner,
    Stream,
    features_of_state,
    observed,
    require_rows,
    require_state,
)
from lstd_jax.learners.rowwise import Vector, encode_in_use
from lstd_jax.learners.system import square_capacity
from lstd_jax.status import Status, flag, gravest
from lstd_jax.tracing import select
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

Matrix = Float[Array, "capacity capacity"]


class Terms(NamedTuple):
    """One weighted row. Features that are not in use are 0.

    Attributes:
        features: φ(s).
        difference: d = φ(s) − γφ(s′), with φ(s′) = 0 if s′ is terminal.
        trace: z = ρ(γλz + φ(s)), with this row in it.
    """

    features: Vector
    difference: Vector
    trace: Vector
    reward: Float[Array, ""]
    weight: Float[Array, ""]


class RecursiveState(eqx.Module):
    """The learner's own memory, and the ridge with which it began.

    Attributes:
        lost: In float32, what rounding has left out of `memory`, to be added with the next row.
            After a million rows, one row's change is as small as that rounding.
    """

    memory: Any
    lost: Any
    ridge: Float[Array, ""]
    trace: Vector
    stream: Stream


class RecursiveLearner(Learner[RecursiveState]):
    """Takes rows one at a time. A subclass gives `_begin`, `_change` and `_conclude`."""

    features: FeatureMap
    gamma: Float[Array, ""]
    trace_decay: Float[Array, ""]
    ridge: Float[Array, ""] | None
    _memory: ClassVar[type]

    def __init__(
        self, features: Features, gamma: Numbers, trace_decay: Numbers, ridge: Numbers | None
    ) -> None:
        self.features = as_features(features)
        self.gamma = UNIT.check("gamma", gamma)
        self.trace_decay = UNIT.check("trace_decay", trace_decay)
        self.ridge = None if ridge is None else POSITIVE.check("ridge", ridge)

    @abc.abstractmethod
    def _begin(self, features: FeatureMap, ridge: Float[Array, ""]) -> Any:
        """The memory of no rows."""

    @abc.abstractmethod
    def _change(self, memory: Any, row: Terms) -> Any:
        """What one more row adds to each array of the memory."""

    def _maintained(self, memory: Any, ridge: Float[Array, ""]) -> Any:
        """The memory after any upkeep that is due between rows."""
        return memory

    @abc.abstractmethod
    def _conclude(self, memory: Any, ridge: Float[Array, ""]) -> tuple[Vector, Int[Array, ""]]:
        """The weights, and whether rounding has spoilt them."""

    def valid(self) -> Bool[Array, ""]:
        """Whether the learner's traced settings are in range."""
        return UNIT.holds(self.gamma) & UNIT.holds(self.trace_decay) & POSITIVE.holds(self.ridge)

    def init(self, data: Transitions | Numbers) -> RecursiveState:
        states, live = observed(data)
        weight = require_rows(data).weight if isinstance(data, Transitions) else live
        return self._init(states, weight)

    @jax.jit
    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> RecursiveState:
        features = self.features.for_dimension(states.shape[1])
        trace = jnp.zeros(square_capacity(features), states.dtype)
        ridge = self.ridge
        if ridge is None:
            ridge = _least_ridge(*jax.lax.stop_gradient((features, states, weight)))
        ridge = jnp.asarray(ridge, states.dtype)
        memory = self._begin(features, ridge)
        lost = None if states.dtype == jnp.float64 else jax.tree.map(jnp.zeros_like, memory)
        return RecursiveState(memory, lost, ridge, trace, Stream.before(states))

    @jax.jit
    def update(self, state: RecursiveState, data: Transitions) -> RecursiveState:
        features = self._features_for(state)
        data = state.stream.accept(data)
        if not len(data):
            return state
        stream, data, continues = state.stream.advance(data)
        gamma, trace_decay = (x.astype(state.ridge.dtype) for x in (self.gamma, self.trace_decay))

        def learn(carry: tuple[Any, ...], each: tuple[Transitions, Array]) -> tuple[Any, None]:
            (memory, lost, trace), (row, continues) = carry, each
            here, there = (encode_in_use(features, x) for x in (row.state, row.next_state))
            trace = row.ratio * (jnp.where(continues, gamma * trace_decay * trace, 0) + here)
            difference = here - jnp.where(row.terminated, 0, gamma) * there
            terms = Terms(here, difference, trace, row.reward, row.weight)
            memory, lost = _added(memory, lost, self._change(memory, terms))
            learned = self._maintained(memory, state.ridge), lost, trace
            return select(row.weight != 0, learned, carry), None

        start = (state.memory, state.lost, state.trace)
        (memory, lost, trace), _ = jax.lax.scan(learn, start, (data, continues))
        return RecursiveState(memory, lost, state.ridge, trace, stream.requiring(self.valid()))

    @jax.jit
    def solve(self, state: RecursiveState) -> ValueFunction:
        features = self._features_for(state)
        weights, status = self._conclude(state.memory, state.ridge)
        status = gravest(status, state.stream.status, flag(Status.INVALID, ~self.valid()))
        return ValueFunction(features, weights, ridge=state.ridge, status=status)

    def _features_for(self, state: RecursiveState) -> FeatureMap:
        require_state(state, RecursiveState)
        require_state(state.memory, self._memory)
        return features_of_state(self.features, state.stream, len(state.trace))


def _added(memory: Any, lost: Any, change: Any) -> tuple[Any, Any]:
    """Kahan's compensated sum, or the plain one if `lost` is `None`."""
    if lost is None:
        return jax.tree.map(jnp.add, memory, change), None
    change = jax.tree.map(jnp.add, change, lost)
    total = jax.tree.map(jnp.add, memory, change)
    return total, jax.tree.map(lambda due, new, old: due - (new - old), change, total, memory)


def _least_ridge(features: FeatureMap, states: Array, weight: Array) -> Array:
    """√ε·s, with s the mean w|φ|². A row's rounding ε·s/ridge and the bias ridge/s then balance."""

    def add(sums: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        state, weight = row
        sizes = jnp.abs(encode_in_use(features, state))
        terms = weight * jnp.stack([jnp.ones_like(sizes), sizes, sizes**2])
        return sums + jnp.where(jnp.isfinite(terms), terms, 0), None

    zeros = jnp.zeros((3, features.capacity), states.dtype)
    sums, _ = jax.lax.scan(add, zeros, (states, weight))
    mass, size, energy = sums / jnp.maximum((weight != 0).sum(), 1).astype(sums.dtype)
    total, root = energy.sum(), jnp.finfo(states.dtype).eps ** 0.5
    if not features.same_units:
        # The bias falls on the feature in the smallest units, so lean towards it as far as rounding
        # allows. One that is small because it is seldom active says nothing about units.
        steady = (size / mass) ** 2 > 0.25 * energy / mass
        smallest = energy.min(where=steady, initial=total) * (energy > 0).sum()
        total *= jnp.sqrt(jnp.clip(smallest / total, root, 1)).astype(total.dtype)
    return root * jnp.where(total > 0, total, 1)
