"""Kalman temporal differences."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.core.arguments import NON_NEGATIVE, Numbers
from lstd_jax.core.float64 import wide
from lstd_jax.core.settings import Setting
from lstd_jax.core.status import Status, flag
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.bayesian.base import BayesianLearner
from lstd_jax.learners.bayesian.drift import drifted
from lstd_jax.learners.bayesian.noise import PendingEquation
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks
from lstd_jax.learners.equations import root, td_features
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.stream_learner import compiled_update
from lstd_jax.learners.weights import encode_in_use
from lstd_jax.linalg.solve import has_lost_pivot
from lstd_jax.linalg.update import block_update

__all__ = ["KTD"]

# A block of b steps costs (m + b)³.
_BLOCK = 32


@stored_as("ktd state")
class KTDState(eqx.Module):
    """Equations in the latest weights, in units of their noise. The latest one waits.

    Attributes:
        factor: [R | q], the QR factor of the prior and of all the other equations.
    """

    factor: Float[Array, "m m+1"]
    pending: PendingEquation
    stream: Stream
    provenance: Provenance | None = None

    def completed(self) -> Float[Array, "m m+1"]:
        """The factor of all the equations, if no step follows."""
        return block_update(self.factor, root(self.pending.weight) * self.pending.row[None])


@stored_as("ktd")
class KTD(BayesianLearner):
    """A Kalman filter on the weights: `GPTD` for values that change as time goes by.

        βₜ = βₜ₋₁ + N(0, drift²·I)             β₀ ~ N(0, I)
        rₜ = (φₜ − γφₜ₊₁)·βₜ + nₜ − γnₜ₊₁        nₜ ~ N(0, noise²/wₜ)

    `solve` gives the posterior mean of the latest weights, and `variance` that of the values. This
    is the linear case of the paper's XKTD, whose correlated noise suits stochastic tasks. It is a
    square-root information filter, so no covariance is ever subtracted from another. For m
    features, each call of `update` costs O(m³), so give it many steps at once if you can. It is
    on-policy, and refuses importance ratios.

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        noise: The standard deviation of a return about its state's value.
        drift: The standard deviation of each weight's change before each weighted transition.
            At 0 this is `GPTD`.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0] * 100, reward=[0.0] * 50 + [1.0] * 50,
        ...                       next_state=[0] * 100, terminated=True)
        >>> for drift in (0.0, 0.1):
        ...     learner = lj.KTD(lj.features.OneHot(2), gamma=0.9, noise=0.1, drift=drift)
        ...     print(f"{learner.fit(data)(0):.2f}")
        0.50
        1.00

    References:
        Geist and Pietquin (2010), Kalman temporal differences.
    """

    drift: Annotated[Any, Setting("drift", NON_NEGATIVE)]
    _state_type: ClassVar[type] = KTDState
    _stepwise: ClassVar[bool] = True
    _fixed: ClassVar[tuple[str, ...]] = ("gamma", "noise", "drift", "size")

    def __init__(
        self, features: Features, *, gamma: Numbers, noise: Numbers, drift: Numbers
    ) -> None:
        self.features = as_features(features)
        self.gamma, self.noise, self.drift = gamma, noise, drift

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> KTDState:
        m = self._capacity(states.shape[1])
        prior = jnp.eye(m, m + 1, dtype=jnp.float64)
        return KTDState(prior, PendingEquation.empty(m), Stream.before(states))

    @compiled_update()
    def update(self, state: KTDState, data: Transitions) -> KTDState:
        encode = jax.vmap(functools.partial(encode_in_use, self._features_for(state)))
        noise, drift = wide((self.noise, self.drift))

        def learn(carry: Any, block: TransitionBlock) -> tuple[Array, PendingEquation]:
            differences = td_features(*wide(block.encode(encode)), block.discount)
            rows = jnp.column_stack([differences, block.reward])
            block = dataclasses.replace(block, weight=block.weight / noise**2)
            factor, rows, pending = drifted(carry[0], carry[1], rows, block, drift)
            return block_update(factor, rows), pending

        start = state.factor, state.pending
        learned, stream = scan_blocks(learn, start, state.stream, data, self, size=_BLOCK)
        return KTDState(*learned, stream)

    def _solve(self, state: KTDState, features: FeatureMap, dtype: Any) -> Solution:
        triangle, target = jnp.split(state.completed(), [features.capacity], axis=1)
        singular = has_lost_pivot(jnp.diag(triangle), (triangle**2).sum(0), dtype)
        weights, ridge = solve_triangular(triangle, target[:, 0]), self.noise**2
        return Solution(weights, ridge, flag(Status.SINGULAR, singular))

    def _precision_root(self, state: KTDState, features: FeatureMap) -> Float[Array, "m m"]:
        return state.completed()[:, :-1]
