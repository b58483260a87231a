"""What the least-squares learners that revise their weights at every transition have in common."""

import abc
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.core.arguments import POSITIVE, Numbers
from lstd_jax.core.float64 import wide
from lstd_jax.core.settings import GAMMA, TRACE_DECAY, Setting
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import select
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_steps
from lstd_jax.learners.equations import eligibility_traces, td_features
from lstd_jax.learners.float64 import Float64Learner
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.stream_learner import (
    compiled_update,
    features_of_state,
    own_state,
    require_state,
)
from lstd_jax.learners.weights import Vector, encode_in_use

Rows = tuple[Vector, Vector, Vector]
Matrix = Float[Array, "capacity capacity"]


@stored_as("recursive state")
class RecursiveState(eqx.Module):
    """The learner's own memory, and the ridge with which it began, all in float64.

    Attributes:
        audit: Any state of a batch learner, against which the recursion is checked.
    """

    memory: Any
    ridge: Float[Array, ""]
    trace: Vector
    stream: Stream
    audit: Any = None
    provenance: Provenance | None = None


class RecursiveLearner(Float64Learner[RecursiveState]):
    """Takes transitions one at a time. A subclass gives `_begin`, `_step` and `_solve`."""

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    trace_decay: Annotated[Any, TRACE_DECAY]
    # A recursion starts from the ridge's inverse, so it cannot be 0.
    ridge: Annotated[Any, Setting("ridge", POSITIVE, optional=True)]
    _memory: ClassVar[type]
    _sample_size: ClassVar[int] = 1024
    _stepwise: ClassVar[bool] = True
    _state_type: ClassVar[type] = RecursiveState
    _fixed: ClassVar[tuple[str, ...]] = ("gamma", "trace_decay", "ridge", "size")

    def __init__(
        self, features: Features, gamma: Numbers, trace_decay: Numbers, ridge: Numbers | None
    ) -> None:
        self.features = as_features(features)
        self.gamma, self.trace_decay, self.ridge = gamma, trace_decay, ridge

    @abc.abstractmethod
    def _begin(
        self, features: FeatureMap, sample: Float[Array, "rows capacity"], dtype: Any
    ) -> tuple[Any, Array]:
        """The memory of no transitions, and its ridge. sampleᵀ·sample is the mean of w·φφᵀ."""

    @abc.abstractmethod
    def _step(self, memory: Any, step: TransitionBlock, rows: Rows) -> Any:
        """The memory after one more step, whose `rows` are φ, z and φ − γφ′."""

    def _maintained(self, memory: Any, ridge: Float[Array, ""]) -> Any:
        """The memory after any upkeep that is due between steps."""
        return memory

    def _auditor(self) -> Any:
        """The batch learner, if any, that is to see the same transitions."""

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> RecursiveState:
        trace = jnp.zeros(self._capacity(states.shape[1]), jnp.float64)
        stream = Stream.before(states)
        features = features_of_state(self.features, stream, len(trace))
        shares = wide(weight) / jnp.maximum(jnp.count_nonzero(weight), 1)
        sample = jnp.sqrt(shares)[:, None] * jax.vmap(encode_in_use, (None, 0))(features, states)
        sample = jax.lax.stop_gradient(jnp.where(jnp.isfinite(sample), sample, 0))
        audit = self._auditor() and own_state(self._auditor(), states)
        return RecursiveState(*self._begin(features, sample, states.dtype), trace, stream, audit)

    @compiled_update(trace_decay=0, forgetting=1)
    def update(self, state: RecursiveState, data: Transitions) -> RecursiveState:
        feature_map = self._features_for(state)

        def learn(carry: tuple[Any, Vector], step: TransitionBlock) -> tuple[Any, Vector]:
            memory, carried = carry
            features, next_features = (
                wide(encode_in_use(feature_map, x)) for x in (step.state, step.next_state)
            )
            trace, carried = eligibility_traces(features, step.trace_decay, step.ratio, carried)
            difference = td_features(features, next_features, step.discount)
            memory = self._step(memory, step, (features, trace, difference))
            return select(step.weight != 0, (self._maintained(memory, state.ridge), carried), carry)

        start = state.memory, state.trace
        (memory, trace), stream = scan_steps(learn, start, state.stream, data, self)
        audit = state.audit and self._auditor().update(state.audit, data)
        return RecursiveState(memory, state.ridge, trace, stream, audit)

    def _features_for(self, state: RecursiveState) -> FeatureMap:
        require_state(getattr(state, "memory", state), self._memory)
        return super()._features_for(state)
