"""Least-squares temporal-difference learning."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Numbers, switch
from lstd_jax.core.settings import FORGETTING, GAMMA, RIDGE, TRACE_DECAY
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks, sparing_traces
from lstd_jax.learners.equations import (
    eligibility_traces,
    emphasis,
    forgetting_weights,
)
from lstd_jax.learners.least_squares.base import SummingLearner
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.stream_learner import compiled_update
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.learners.weights import checked_weights
from lstd_jax.linalg.products import as_summed

__all__ = ["LSTD"]

Carry = tuple[Sums, Float[Array, " capacity"], Float[Array, ""] | None]


@stored_as("lstd state")
class LSTDState(eqx.Module):
    """The sums so far, the eligibility trace and, if emphatic, the follow-on trace."""

    sums: Sums
    trace: Float[Array, " capacity"]
    stream: Stream
    steps: Float[Array, ""]
    shared: Int[Array, ""]
    follow_on: Float[Array, ""] | None = None
    provenance: Provenance | None = None


@stored_as("lstd")
class LSTD(SummingLearner[LSTDState]):
    """Least-squares temporal-difference learning, LSTD(λ).

    It solves one linear system for the weights β that TD(λ) converges to, so it needs no step size.
    The value of a state s is φ(s)·β. For each transition, with weight w and importance ratio ρ:

        z ← ρ·(γλ·z + φ(s))                   the eligibility trace, restarted with each episode
        A ← f·A + w·z·(φ(s) − γφ(s′))ᵀ        with φ(s′) = 0 if s′ is terminal
        b ← f·b + w·z·r

    Then it solves (A + ridge·I)·β = b + ridge·prior. On `features.ELM` this is LSTD-ELM. Only
    `solve` uses the ridge and the features' `size`, so under `vmap` all ridges and sizes share one
    pass over the data.

    Args:
        features: A feature map φ, or a function or network that takes one observation.
        gamma: The discount factor γ.
        trace_decay: λ, from 0 for one-step bootstrapping to 1 for Monte Carlo.
        ridge: The strength of the L2 regularisation. A is a sum and not a mean, so the same ridge
            matters less with more data. `None` uses a tiny one that keeps rounding in check.
        forgetting: The factor f by which each transition reduces the weight of all earlier ones.
            It does not reduce the ridge.
        prior: The weights that the ridge pulls towards, such as an earlier fit's. `None` is 0,
            or with the default ridge the level of the values. That ridge is too small to pull on
            what the data fix, so give a `ridge` too.
        emphatic: Whether to multiply φ(s) in z by the emphasis of emphatic TD. With importance
            ratios, that keeps the solution near the target policy's values. It needs transitions
            in time order.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
        >>> value = lj.LSTD(lj.features.OneHot(2), gamma=0.5).fit(data).check()
        >>> value([0, 1]).round(2).tolist()
        [1.0, 2.0]

    References:
        Bradtke and Barto, *Linear Least-Squares Algorithms for Temporal Difference Learning*, 1996.

        Boyan, *Technical Update: Least-Squares Temporal Difference Learning*, 2002.

        Escandell-Montero et al., *Least-Squares Temporal Difference Learning based on Extreme
        Learning Machine*, 2013.

        Sutton, Mahmood and White, *An Emphatic Approach to the Problem of Off-policy
        Temporal-Difference Learning*, 2016.
    """

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    trace_decay: Annotated[Any, TRACE_DECAY]
    ridge: Annotated[Any, RIDGE]
    forgetting: Annotated[Any, FORGETTING]
    emphatic: bool = eqx.field(static=True, default=False)
    prior: Any = None
    _state_type: ClassVar[type] = LSTDState

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
        forgetting: Numbers = 1.0,
        prior: Numbers | None = None,
        emphatic: bool = False,
    ) -> None:
        self.features, self.emphatic = as_features(features), switch("emphatic", emphatic)
        self.gamma, self.trace_decay = gamma, trace_decay
        self.ridge, self.forgetting = ridge, forgetting
        self.prior = checked_weights("prior", prior, self.features)

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> LSTDState:
        m = self._capacity(states.shape[1])
        trace, counts = jnp.zeros(m, jnp.float64), (jnp.float64(0), jnp.int32(0))
        follow_on = trace[0] if self.emphatic else None
        return LSTDState(Sums.empty(m), trace, Stream.before(states), *counts, follow_on)

    @compiled_update(trace_decay=0, forgetting=1)
    def update(self, state: LSTDState, data: Transitions) -> LSTDState:
        encode = functools.partial(encode_rows, self._features_for(state))

        def learn(carry: Carry, block: TransitionBlock) -> Carry:
            (sums, trace, follow_on), ratio = carry, block.ratio
            if follow_on is not None and block.previous_discount is not None:
                ratio, follow_on = emphasis(
                    block.previous_discount, ratio, block.weight, self.trace_decay, follow_on
                )
            ends = block.encode(encode)
            kept, weight = forgetting_weights(self.forgetting, block.weight)
            block = dataclasses.replace(block, weight=weight)
            if block.trace_decay is None:
                traces, weight = ends[0], weight * ratio
            else:
                traces, trace = eligibility_traces(ends[0], block.trace_decay, ratio, trace)
                traces, weight = as_summed(traces, weight, ends[0])
            return (
                sums.scaled(kept).add_td(block, ends, self.gamma, traces, weight),
                trace,
                follow_on,
            )

        step, start = (
            sparing_traces(learn, self.trace_decay),
            (state.sums, state.trace, state.follow_on),
        )
        (sums, trace, follow_on), stream = scan_blocks(
            step, start, state.stream, data, self, linked=self.emphatic
        )
        steps = jnp.count_nonzero(data.weight)
        return self._after(state, steps, sums, stream, trace=trace, follow_on=follow_on)

    def _own_fields(self, state: LSTDState) -> tuple[dict[str, Any], Bool[Array, ""]]:
        return {"trace": state.trace, "follow_on": state.follow_on}, state.stream.started

    def _features_for(self, state: LSTDState) -> FeatureMap:
        features = super()._features_for(state)
        if self.emphatic != (state.follow_on is not None):
            raise ValueError(f"state was made with emphatic={not self.emphatic}; call init again")
        return features
