"""The base of the built-in learners, which compiles their methods and checks their states."""

import abc
import collections
import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Numbers, as_rows, is_concrete, is_traced, replaced
from lstd_jax.core.axes import varying_like
from lstd_jax.core.float64 import callers_precision, in_float64, unrounded
from lstd_jax.core.jit import jit
from lstd_jax.core.order import Need, plain, require_order
from lstd_jax.core.padding import is_eager, pieces
from lstd_jax.core.settings import settings_hold
from lstd_jax.core.status import Status, most_severe
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.core.user_code import has_user_code, one_call
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.witness import Witness, witness_of_features
from lstd_jax.learners.base import Learner, State
from lstd_jax.learners.blocks import Stream, is_off_policy
from lstd_jax.learners.provenance import POINTS, Provenance, compared, refuse
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import piece_length
from lstd_jax.value import ValueFunction, flagged

Update = TypeVar("Update", bound=Callable[..., Any])

_agreed: collections.deque[tuple[Any, Provenance]] = collections.deque(maxlen=4)
"""The last learners that matched a provenance and cannot change, so that a loop compares once."""


class StreamLearner(Learner[State]):
    """A built-in learner. Its state has a `stream`, and each of its methods is compiled apart.

    So `fit` shares its compiled code with `update`, and with fits of other lengths. A subclass
    gives `_init` in place of `init`, which is handed `_sample_size` states and their weights.
    """

    _sample_size: ClassVar[int] = 1
    _in_float64: ClassVar[bool] = False
    _stepwise: ClassVar[bool] = False
    """Whether transitions go in one after another, so that a row of padding takes a step."""
    _fixed: ClassVar[tuple[str, ...]] = ("gamma", "trace_decay", "forgetting")
    """The settings that a state depends on, of which it has a `provenance`."""

    @abc.abstractmethod
    def _init(self, states: Float[Array, "rows dim"], weight: Float[Array, " rows"]) -> State: ...

    def init(self, data: Transitions | Numbers) -> State:
        state: Any = self._unrecorded_init(data)
        if not hasattr(state, "provenance"):
            return state
        position = state.stream.position
        empty = Provenance.empty(len(position), position.dtype)
        return self._checked(replaced(state, provenance=empty), data)

    def _unrecorded_init(self, data: Transitions | Numbers) -> State:
        """A state that no other learner will see, and so needs no `provenance`."""
        return _init(self, *_sample_of(data, self._sample_size))

    def valid(self) -> Bool[Array, ""]:
        """Whether the learner's traced settings are in range."""
        return settings_hold(self)

    @one_call()
    def fit(self, data: Transitions) -> ValueFunction:
        state: Any = self.update(own_state(self, require_rows(data)), data)
        value = self.solve(state)
        return _unless_empty(value, state.stream) if has_initial_weights(self) else value

    def _witness(self: Any, state: Any, points: Float[Array, "points dim"]) -> Witness:
        """What tells these features from others."""
        return witness_of_features(self._features_for(state), points)

    def _checked(self, state: Any, data: Any = None, *, features: bool = True) -> Any:
        """A state with its provenance up to date. Another learner's is refused, or `INVALID`.

        Args:
            state: Any of this learner's.
            data: What it is about to learn from.
            features: Whether to compare those too, which takes longer than a single step.
        """
        recorded = getattr(state, "provenance", None)
        if recorded is None or any(x is self and y is recorded for x, y in tuple(_agreed)):
            return state
        sample = None if data is None else _sample_of(data, POINTS)
        stream, provenance, mismatches = _compared(self, state, sample, features=features)
        refuse(mismatches)
        if features and is_eager(mismatches) and stream.started and not has_user_code(self):
            _agreed.append((self, provenance))
        return replaced(state, stream=stream, provenance=provenance)

    def _need_for_order(self) -> Need | None:
        if getattr(self, "emphatic", False):
            return Need("emphasis needs trajectories", "do without emphasis", self.gamma > 0)
        if (trace_decay := getattr(self, "trace_decay", None)) is None:
            return None
        return need_for_traces(self.gamma, trace_decay)


def need_for_traces(gamma: Any, trace_decay: Any) -> Need | None:
    """That of eligibility traces and λ-returns."""
    if _is(gamma, 0) or _is(trace_decay, 0):
        return None
    applies = gamma * trace_decay > 0 if is_traced((gamma, trace_decay)) else True
    return Need("trace_decay is positive", "set trace_decay=0", applies)


@jit
def _init(learner: StreamLearner[State], *sample: Array) -> State:
    init = in_float64(learner._init, sample[0].dtype) if learner._in_float64 else learner._init
    return varying_like(init(*sample), learner, sample)


def own_state(learner: Learner[State], data: Transitions | Numbers) -> State:
    """`learner.init(data)`, for a caller who gives the state to no other learner."""
    is_ours = isinstance(learner, StreamLearner) and type(learner).init is StreamLearner.init
    return learner._unrecorded_init(data) if is_ours else learner.init(data)  # type: ignore[attr-defined]


_compared = jit(compared, static_argnames="features")


def compiled_reading(method: Update) -> Update:
    """Compile a method that reads a state, such as `solve`, and refuse another learner's state."""
    read = jit(method)

    @functools.wraps(method)
    @one_call()
    def call(self: Any, state: Any) -> Any:
        return read(self, _without_provenance(self._checked(state)))

    return call  # type: ignore[return-value]


def _without_provenance(state: Any) -> Any:
    """Programs take no notice of it, so that `fit` shares them."""
    return replaced(state, provenance=None) if hasattr(state, "provenance") else state


def compiled_update(**neutral: float) -> Callable[[Update], Update]:
    """Compile an `update` method, once for any number of transitions if it is called outside `jit`.

    Args:
        **neutral: For some settings, the value at which they do nothing. The method sees `None`
            for a setting that is known to have it, and so can leave its work out of the program.
    """

    def decorate(method: Any) -> Any:
        @jit
        @per_device
        def update(self: Any, state: Any, data: Transitions) -> Any:
            run = in_float64(method, self._dtype_of(state)) if self._in_float64 else method
            return run(self, *varying_like((state, data), self))

        @functools.wraps(method)
        @one_call()
        def call(self: Any, state: Any, data: Transitions) -> Any:
            data = require_rows(data)
            if getattr(state, "provenance", None) is not None:
                is_step = len(data) == 1 and not is_eager(self, state, data)
                state = self._checked(state, data, features=not is_step)
                after = call(self, _without_provenance(state), data)
                after = replaced(after, provenance=state.provenance)
                return varying_like(after) if is_traced(after) else after
            in_order = require_order(data, self._need_for_order())
            data = replaced(plain(data), action=None)
            if self.on_policy_only:
                _refuse_ratios(self, data)
            idle = {name: None for name, x in neutral.items() if _is(getattr(self, name, None), x)}
            exact = {"gamma": unrounded(self.gamma)} if self._in_float64 else {}
            self = replaced(self, **idle, **exact)
            if not is_eager(self, state, data):
                after = update(self, state, data)
                return eqx.tree_at(lambda x: x.stream, after, after.stream.requiring(in_order))
            for piece in pieces(data, data.state.shape[1], piece_length(stepwise=self._stepwise)):
                state = update(self, state, piece)
            return state

        return call

    return decorate


def _refuse_ratios(learner: Learner[Any], data: Transitions) -> None:
    columns = data.ratio, data.weight
    if is_eager(columns) and is_off_policy(*map(np.asarray, columns)):
        raise ValueError(
            f"{type(learner).__name__} learns on-policy only, but the data have importance ratios "
            "other than 1; use a learner that takes ratios, such as lj.LSTD"
        )


def _is(setting: Any, value: float) -> bool:
    return not is_traced(setting) and bool(np.all(np.asarray(setting) == value))


def _sample_of(data: Transitions | Numbers, most: int) -> tuple[Array, Array]:
    """`most` evenly spaced states of what `init` was given, with their weights, padded if few."""
    if isinstance(data, Transitions):
        data = require_rows(data)
        states, weight = data.state, data.weight
    else:
        states = as_rows("data", data)
        weight = np.ones(len(states), states.dtype)  # type: ignore[assignment]
    xp: Any = np if is_eager(states, weight) else jnp
    every = slice(None, None, max(1, -(-len(states) // most)))
    states, weight = xp.asarray(states)[every], xp.asarray(weight)[every]
    spare = (0, most - len(states))
    return xp.pad(states, [spare, (0, 0)]), xp.pad(weight, spare)


def value_function(
    learner: Any,
    features: FeatureMap,
    stream: Stream,
    weights: Array,
    ridge: Any = 0,
    status: Any = 0,
) -> ValueFunction:
    """What `solve` returns, with the status of the learner's settings and of its data too."""
    if has_user_code(features):
        # A result keeps the traces that its program asked for, whatever changes later.
        jax.eval_shape(lambda x: features.dot(x, weights), stream.position)
    status = most_severe(status, status_of(learner, stream))
    return ValueFunction(features, weights, ridge=ridge, status=status)


def status_of(learner: Any, stream: Stream) -> Int[Array, ""]:
    """That of a learner's settings and data. Initial weights give a value before any data."""
    stream = stream.requiring(learner.valid())
    return stream.fault if has_initial_weights(learner) else stream.status


def has_initial_weights(learner: Any) -> bool:
    """Whether it is one of our learners that revise weights, and so have some from the start."""
    return isinstance(learner, StreamLearner) and hasattr(learner, "initial_weights")


def _unless_empty(value: ValueFunction, stream: Stream) -> ValueFunction:
    if is_concrete(stream.started) and stream.started:
        return value
    return flagged(value, Status.NO_DATA, ~stream.started)


def require_state(state: Any, kind: type) -> None:
    """Refuse what is not this `kind` of state, such as the data or another learner's state."""
    if not isinstance(state, kind):
        raise ValueError(
            f"state must come from this learner's init or update, but is {type(state).__name__} "
            f"where {kind.__name__} belongs"
        )


def features_of_state(features: FeatureMap, stream: Stream, capacity: int) -> FeatureMap:
    """`features` for a state's observations, after refusing a state made for another `capacity`."""
    with callers_precision():
        features = features.for_dimension(len(stream.position))
    if features.capacity != capacity:
        raise ValueError(
            f"state was made for {capacity} features, "
            f"but the learner has {features.capacity}; call init again"
        )
    return features
