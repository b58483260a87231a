"""LSTD for tasks that never end: the reward per step, and the values relative to it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers, is_traced
from lstd_jax.core.float64 import in_float64, via_float64, wide
from lstd_jax.core.padding import is_eager, pieces
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.time_major import warn_if_out_of_order
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.centered import Centered
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import value_function
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks, sparing_traces
from lstd_jax.learners.equations import eligibility_traces
from lstd_jax.learners.least_squares.lstd import LSTD
from lstd_jax.learners.sketch import Sketch
from lstd_jax.learners.solve import solve
from lstd_jax.learners.sums import Ends, Sums, encode_rows, square_capacity
from lstd_jax.linalg.products import product
from lstd_jax.linalg.sparse import dense
from lstd_jax.value import ValueFunction

__all__ = ["average_reward"]

Carry = tuple[Sums, Float[Array, " capacity"]]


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
    mapped = as_features(features).for_dimension(data.state.shape[1])
    settings = LSTD(mapped, gamma=1.0, trace_decay=trace_decay, ridge=ridge)
    if not is_traced(settings.trace_decay) and settings.trace_decay == 1:
        raise ValueError("trace_decay must be below 1: with no discount, traces would never fade")
    if not is_traced(data) and (ends := _ends(jax.device_get(data))).any():
        raise ValueError(
            f"average_reward is for tasks that never end, but row {ends.argmax()} terminates or "
            "has a discount. Use lj.LSTD, or let that row lead to the next episode's first state"
        )
    if is_eager(settings, data) and (need := settings._need_for_order()):
        warn_if_out_of_order(data, *need)

    def in_pieces(update: Callable[..., Any], carry: Any, *given: Any) -> Any:
        progress = carry, Stream.before(data.state)
        for piece in pieces(data, mapped.dim) if is_eager(settings, data) else [data]:
            progress = _compiled(update, dtype, settings, *progress, piece, *given)
        return progress

    dtype = data.state.dtype
    mean, blank = _compiled(_begin, dtype, settings)
    mean, _ = in_pieces(_average, mean)
    (sums, _), stream = in_pieces(_sum, blank, mean)
    return _result(settings, mean, sums, stream)


class _CentredSketch(Sketch):
    centred: ClassVar[bool] = True


class _Mean(NamedTuple):
    """The means of φ, d and r under the weights w·ρ.

    Attributes:
        first_reward: Rewards are summed less this one, so that constant ones centre to exactly 0.
        largest_reward: In absolute value.
    """

    first_reward: Array
    largest_reward: Array
    sums: tuple[Array, Array, Array]
    weight: Array

    def add(self, columns: tuple[Array, Array, Array], weight: Float[Array, " steps"]) -> Self:
        features, differences, reward = columns
        first = jnp.where(self.weight > 0, self.first_reward, reward[weight.argmax()])
        columns = features, differences, reward - first
        sums = jax.tree.map(lambda total, x: total + product(weight, x), self.sums, columns)
        return type(self)(
            first,
            jnp.maximum(self.largest_reward, abs(reward).max()),
            sums,
            self.weight + weight.sum(),
        )

    @property
    def means(self) -> tuple[Array, Array, Array]:
        weight = jnp.where(self.weight > 0, self.weight, 1)
        features, differences, reward = (total / weight for total in self.sums)
        return features, differences, self.first_reward + reward


def _ends(data: Transitions) -> Any:
    discounted = False if data.discount is None else data.discount != 1
    return (data.weight != 0) & (data.terminated | discounted)


@functools.partial(jax.jit, static_argnums=[0, 1])
def _compiled(step: Callable[..., Any], dtype: Any, *arguments: Any) -> Any:
    return in_float64(step, dtype)(*arguments)


def _begin(settings: LSTD) -> tuple[_Mean, Carry]:
    sums = Sums.empty(square_capacity(settings.features, settings.features.dim), _CentredSketch)
    zeros, zero = sums.vector, sums.sketch.additions
    return _Mean(zero, zero, (zeros, zeros, zero), zero), (sums, zeros)


def _encoded(
    features: FeatureMap, block: TransitionBlock
) -> tuple[Ends, tuple[Array, Array, Array]]:
    """φ and φ′ as they come, and then φ, d and r written out in float64."""
    ends = block.encode(functools.partial(encode_rows, features))
    here, there = (wide(dense(x)) for x in ends)
    return ends, (here, here - there, block.reward)


def _average(
    settings: LSTD, mean: _Mean, stream: Stream, data: Transitions
) -> tuple[_Mean, Stream]:
    def learn(mean: _Mean, block: TransitionBlock) -> _Mean:
        return mean.add(_encoded(settings.features, block)[1], block.weight * block.ratio)

    return scan_blocks(learn, mean, stream, data, settings)


def _sum(
    settings: LSTD, carry: Carry, stream: Stream, data: Transitions, mean: _Mean
) -> tuple[Carry, Stream]:
    def learn(carry: Carry, block: TransitionBlock) -> Carry:
        (sums, trace), (ends, columns) = carry, _encoded(settings.features, block)
        features, differences, reward = jax.tree.map(jnp.subtract, columns, mean.means)
        traces, trace = eligibility_traces(features, block.trace_decay, block.ratio, trace)
        sums = sums.add(dataclasses.replace(block, reward=reward), ends, 1, traces, block.weight)
        return sums.plus(differences, traces, block.weight), trace

    stream = stream.requiring(~_ends(data).any() & (settings.trace_decay < 1))
    return scan_blocks(sparing_traces(learn, settings.trace_decay), carry, stream, data, settings)


def _solve(settings: LSTD, mean: _Mean, sums: Sums, dtype: Any) -> tuple[Array, ...]:
    centre, difference, reward = mean.means
    weights, ridge, status = solve(sums, settings.features, settings.ridge, dtype)
    gain = reward - product(difference, weights)
    # No policy earns that. The correction has magnified something, and so its rounding too.
    impossible = flag(Status.SINGULAR, abs(gain) > 2 * mean.largest_reward)
    status = most_severe(status, impossible, flag(Status.NO_DATA, mean.weight == 0))
    return gain, centre, weights, ridge, status


@jax.jit
def _result(settings: LSTD, mean: _Mean, sums: Sums, stream: Stream) -> AverageReward:
    dtype = stream.position.dtype
    gain, centre, *solution = via_float64(_solve, dtype)(settings, mean, sums, dtype)
    value = value_function(settings, Centered(settings.features, centre), stream, *solution)
    return AverageReward(jnp.where(is_usable(value.status), gain, jnp.nan), value)
