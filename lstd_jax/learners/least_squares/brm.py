"""Bellman residual minimisation."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.settings import FORGETTING, GAMMA, RIDGE
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks
from lstd_jax.learners.equations import forgetting_weights, td_features
from lstd_jax.learners.least_squares.base import SummingLearner
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.stream_learner import compiled_update
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.learners.weights import checked_weights

__all__ = ["BRM"]

_LEAST_LEAK = 2.0**-21
"""Discounting fixes the level of the values only if rounding does not outweigh (1 − γ)²."""


@stored_as("brm state")
class BRMState(eqx.Module):
    """The normal equations so far, and whether any of them fixes the level of the values."""

    sums: Sums
    anchored: Bool[Array, ""]
    stream: Stream
    steps: Float[Array, ""]
    shared: Int[Array, ""]
    provenance: Provenance | None = None


@stored_as("brm")
class BRM(SummingLearner[BRMState]):
    """Bellman residual minimisation: the weights with the least squared TD error, in closed form.

        minimise  Σ fᵃᵍᵉ·w·ρ·(V(s) − γV(s′) − r)² + ridge·|β − prior|²

    Here V(s) = φ(s)·β, and V(s′) is 0 if s′ is terminal. Each transition has a weight w and an
    importance ratio ρ, and its age is the number of transitions after it.

    If next states are random, prefer `LSTD`: where a state has several possible
    successors, this minimum is biased towards values that are too smooth.

    Only `solve` uses the ridge and the features' `size`, so under `vmap` all ridges and sizes share
    one pass over the data.

    Args:
        features: A feature map φ, or a function or network that takes one observation.
        gamma: The discount factor γ.
        ridge: The strength of the L2 regularisation. `None` uses a tiny one that keeps rounding in
            check.
        forgetting: The factor f by which each transition reduces the weight of all earlier ones.
            It does not reduce the ridge.
        prior: The weights that the ridge pulls towards, such as an earlier fit's. `None` is 0,
            or with the default ridge the level of the values. That ridge is too small to pull on
            what the data fix, so give a `ridge` too.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
        >>> value = lj.BRM(lj.features.OneHot(2), gamma=0.5).fit(data).check()
        >>> value([0, 1]).round(2).tolist()
        [1.0, 2.0]

    References:
        Baird, *Residual Algorithms: Reinforcement Learning with Function Approximation*, 1995.
    """

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    ridge: Annotated[Any, RIDGE]
    forgetting: Annotated[Any, FORGETTING]
    prior: Any = None
    _state_type: ClassVar[type] = BRMState

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        ridge: Numbers | None = None,
        forgetting: Numbers = 1.0,
        prior: Numbers | None = None,
    ) -> None:
        self.features = as_features(features)
        self.gamma, self.ridge, self.forgetting = gamma, ridge, forgetting
        self.prior = checked_weights("prior", prior, self.features)

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> BRMState:
        m = self._capacity(states.shape[1])
        counts = jnp.float64(0), jnp.int32(0)
        return BRMState(Sums.empty(m), jnp.asarray(False), Stream.before(states), *counts)

    @compiled_update(forgetting=1)
    def update(self, state: BRMState, data: Transitions) -> BRMState:
        encode = functools.partial(encode_rows, self._features_for(state))

        def learn(carry: tuple[Sums, Array], block: TransitionBlock) -> tuple[Sums, Array]:
            (sums, anchored), ends = carry, block.encode(encode)
            differences = td_features(*ends, block.discount)
            anchored |= ((block.ratio > 0) & (block.discount < 1 - _LEAST_LEAK)).any()
            kept, weight = forgetting_weights(self.forgetting, block.weight)
            block = dataclasses.replace(block, weight=weight * block.ratio)
            # The normal equations are LSTD's, with the differences for traces.
            sums = sums.scaled(kept).add(block, ends, self.gamma, differences, block.weight)
            return sums.plus(differences, differences, block.weight), anchored

        start = state.sums, state.anchored
        (sums, anchored), stream = scan_blocks(learn, start, state.stream, data, self)
        return self._after(state, jnp.count_nonzero(data.weight), sums, stream, anchored=anchored)

    def _solve(self, state: BRMState, features: FeatureMap, dtype: Any) -> Solution:
        found = super()._solve(state, features, dtype)
        return found.singular_if((self.ridge is None) & ~state.anchored)

    def _own_fields(self, state: BRMState) -> tuple[dict[str, Any], Bool[Array, ""]]:
        return {"anchored": state.anchored}, state.anchored
