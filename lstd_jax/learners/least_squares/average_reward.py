"""LSTD for tasks that never end: the reward per step, and the values relative to it."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers, is_traced
from lstd_jax.core.float64 import via_float64, wide
from lstd_jax.core.jit import jit
from lstd_jax.core.settings import GAMMA, RIDGE, TRACE_DECAY
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import select
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.core.user_code import one_call
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.centered import Centered
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks, sparing_traces
from lstd_jax.learners.equations import eligibility_traces
from lstd_jax.learners.float64 import Float64Learner
from lstd_jax.learners.sketch import Ends, Sketch
from lstd_jax.learners.solve import Solution, solve
from lstd_jax.learners.stream_learner import compiled_update, own_state, value_function
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.linalg.products import as_summed, product
from lstd_jax.linalg.sparse import dense
from lstd_jax.value import ValueFunction

__all__ = ["average_reward"]


@stored_as("average reward")
class AverageReward(eqx.Module):
    """What `average_reward` found.

    Attributes:
        gain: The long-run reward per step, or NaN if the fit failed.
        value: The differential value: how much more than the gain is earned from a state, in all.
            Its mean over the data is 0.
    """

    gain: Float[Array, ""]
    value: ValueFunction

    @property
    def status(self) -> Int[Array, ""]:
        """How the fit ended, as the code of a `Status`."""
        return self.value.status

    def check(self) -> Self:
        """Return this result if its status is `OK`, and otherwise raise `ValueError`."""
        self.value.check()
        return self


@one_call()
def average_reward(
    features: Features,
    data: Transitions,
    *,
    trace_decay: Numbers = 0.0,
    ridge: Numbers | None = None,
) -> AverageReward:
    """Estimate the reward per step of a task that never ends, and its differential values.

    This is LSTD(λ) with no discount. With d = φ(s) − φ(s′), and bars for means under the weights
    w·ρ, one pass finds the means and a second solves for the value (φ − φ̄)·β:

        z ← ρ·(λ·z + φ(s) − φ̄)
        (Σ w·z·(d − d̄)ᵀ + ridge·I)·β = Σ w·z·(r − r̄)
        gain = r̄ − d̄·β

    Along one on-policy trajectory d̄ vanishes, and the gain is the mean reward. Off-policy, or on
    many short trajectories, d̄·β corrects for the states that the data favour; that is only as good
    as the features are. The policy must have one gain, whatever its start.

    Args:
        features: A feature map, or a plain function of one observation. It needs no constant.
        data: Transitions, none of which terminates or has a `discount` other than 1.
        trace_decay: λ, below 1.
        ridge: As in `LSTD`. It shrinks the values, and with them the correction d̄·β, so a large
            one biases the gain off-policy.

    Returns:
        The `gain`, the differential `value`, and a `status`, which `check()` raises on.

    Raises:
        ValueError: If λ is 1, or a transition terminates or is discounted. Under `jit` the status
            is `INVALID` instead.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[1, 5], next_state=[1, 0])
        >>> fit = lj.average_reward(lj.features.OneHot(2), data).check()
        >>> print(f"{fit.gain:.2f} {fit.value(0):.2f} {fit.value(1):.2f}")
        3.00 -1.00 1.00

    References:
        Tsitsiklis and Van Roy (1999), Average cost temporal-difference learning. Off-policy, the
        fixed point is that of Zhang, Wan, Sutton and Whiteson (2021), Average-reward off-policy
        policy evaluation with function approximation.
    """
    data = require_rows(data)
    passes = _Passes(features=as_features(features), gamma=1, trace_decay=trace_decay, ridge=ridge)
    if not is_traced(passes.trace_decay) and passes.trace_decay == 1:
        raise ValueError("trace_decay must be below 1: with no discount, traces would never fade")
    if not is_traced(data) and (ends := _ends(jax.device_get(data))).any():
        raise ValueError(
            f"average_reward is for tasks that never end, but row {ends.argmax()} terminates or "
            "has a discount. Use lj.LSTD, or let that row lead to the next episode's first state"
        )
    blank = own_state(passes, data)
    means = dataclasses.replace(passes, trace_decay=0, ridge=None).average(blank, data).means
    return passes.result(passes.update(blank._replace(means=means), data))


def _ends(data: Transitions) -> Any:
    discounted = False if data.discount is None else data.discount != 1
    return (data.weight != 0) & (data.terminated | discounted)


class _CentredSketch(Sketch):
    centred: ClassVar[bool] = True


class _Means(NamedTuple):
    """The means of φ, d and r under the weights w·ρ, the sum of those, and the largest |r|."""

    columns: tuple[Array, Array, Array]
    weight: Array
    largest_reward: Array

    def gain(self, found: Solution) -> Array:
        return self.columns[2] - product(self.columns[1], found.weights)


class _State(NamedTuple):
    sums: Sums
    trace: Float[Array, " capacity"]
    means: _Means
    stream: Stream


class _Passes(Float64Learner[_State]):
    """`average` finds the means, and then `update` sums what is left without them."""

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    trace_decay: Annotated[Any, TRACE_DECAY]
    ridge: Annotated[Any, RIDGE]
    _state_type: ClassVar[type] = _State

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> _State:
        sums = Sums.empty(self._capacity(states.shape[1]), _CentredSketch)
        zeros, zero = sums.vector, sums.sketch.additions
        return _State(sums, zeros, _Means((zeros, zeros, zero), zero, zero), Stream.before(states))

    @compiled_update(trace_decay=0)
    def average(self, state: _State, data: Transitions) -> _State:
        def learn(means: _Means, block: TransitionBlock) -> _Means:
            weight, columns = block.weight * block.ratio, self._encoded(state, block)[1]
            # From a first guess on, each block corrects the means. So a constant's is exact.
            first = tuple(x[weight.argmax()] for x in columns)
            guess, total = (
                select(means.weight > 0, means.columns, first),
                means.weight + weight.sum(),
            )
            shares = weight / jnp.where(total > 0, total, 1)
            better = jax.tree.map(lambda x, mean: mean + product(shares, x - mean), columns, guess)
            return _Means(better, total, jnp.maximum(means.largest_reward, abs(block.reward).max()))

        means, stream = scan_blocks(learn, state.means, state.stream, data, self)
        return state._replace(means=means, stream=stream)

    @compiled_update()
    def update(self, state: _State, data: Transitions) -> _State:
        def learn(carry: Any, block: TransitionBlock) -> tuple[Sums, Array]:
            (sums, trace), (ends, columns) = carry, self._encoded(state, block)
            features, differences, reward = jax.tree.map(jnp.subtract, columns, state.means.columns)
            traces, trace = eligibility_traces(features, block.trace_decay, block.ratio, trace)
            traces, weight = as_summed(traces, block.weight, ends[0])
            block = dataclasses.replace(block, reward=reward)
            sums = sums.add(block, ends, 1, traces, weight)
            return sums.plus(differences, traces, weight), trace

        stream = state.stream.requiring(~_ends(data).any() & (self.trace_decay < 1))
        step = sparing_traces(learn, self.trace_decay)
        (sums, trace), stream = scan_blocks(step, state[:2], stream, data, self)
        return _State(sums, trace, state.means, stream)

    def _solve(self, state: _State, features: FeatureMap, dtype: Any) -> Solution:
        found = solve(state.sums, features, self.ridge, dtype)
        # No policy earns that. The correction has magnified something, and so its rounding too.
        return found.singular_if(abs(state.means.gain(found)) > 2 * state.means.largest_reward)

    @jit
    def result(self, state: _State) -> AverageReward:
        features, dtype = self._features_for(state), self._dtype_of(state)

        def solved(state: _State) -> tuple[Array, ...]:
            found, means = self._solve(state, features, dtype), state.means
            status = most_severe(found.status, flag(Status.NO_DATA, means.weight == 0))
            return means.gain(found), means.columns[0], found.weights, found.ridge, status

        gain, centre, *solution = via_float64(solved, dtype)(state)
        value = value_function(self, Centered(features, centre), state.stream, *solution)
        return AverageReward(jnp.where(is_usable(value.status), gain, jnp.nan), value)

    def _encoded(self, state: _State, block: TransitionBlock) -> tuple[Ends, tuple]:
        """φ and φ′ as they come, and then φ, d and r written out in float64."""
        ends = block.encode(functools.partial(encode_rows, self._features_for(state)))
        here, there = (wide(dense(x)) for x in ends)
        return ends, (here, here - there, block.reward)
