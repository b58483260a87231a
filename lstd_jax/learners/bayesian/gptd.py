"""Gaussian process temporal differences."""

import dataclasses
import functools
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.float64 import wide
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.bayesian.base import BayesianLearner
from lstd_jax.learners.bayesian.noise import PendingEquation, decorrelate
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks
from lstd_jax.learners.equations import td_features
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.solve import Solution, solve
from lstd_jax.learners.stream_learner import compiled_update
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.linalg.products import as_summed
from lstd_jax.linalg.sparse import dense

__all__ = ["GPTD"]


@stored_as("gptd state")
class GPTDState(eqx.Module):
    """The normal equations without the prior, and so for any `noise`. The latest one waits."""

    sums: Sums
    pending: PendingEquation
    stream: Stream
    provenance: Provenance | None = None

    def completed(self) -> Sums:
        """All the equations, if no step follows."""
        row, weight = self.pending.row, self.pending.weight
        sums = self.sums.plus(row[None, :-1], row[None, :-1], weight[None])
        return dataclasses.replace(sums, vector=sums.vector + weight * row[-1] * row[:-1])


@stored_as("gptd")
class GPTD(BayesianLearner):
    """Bayesian policy evaluation: a value function, and how sure the data make it.

        r = (φ − γφ′)·β + n − γn′        β ~ N(0, I),  n ~ N(0, noise²/w)

    Here n is the amount by which the return from a state differs from its value. `solve` gives the
    posterior mean, and `variance` the posterior variance. Since consecutive steps share their
    noise, it has none of the bias of `BRM` and `LSSVM` on stochastic tasks: on episodes that
    terminate, the mean is ridge regression on the returns. An episode that is cut off after a few
    steps brings some of that bias back.

    The features' `size` and the noise enter only in `solve`, so under `vmap` all sizes and noises
    share one pass over the data. It is on-policy, and refuses importance ratios.

    Args:
        features: A feature map, or a plain function of one observation. The prior standard
            deviation of a value is |φ|, so scale the rewards to suit. With `Nystrom` features the
            prior is a Gaussian process with their kernel.
        gamma: The discount γ.
        noise: The standard deviation of a return about its state's value.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[0.0, 2.0], next_state=[1, 0],
        ...                       terminated=[False, True])
        >>> learner = lj.GPTD(lj.features.OneHot(2), gamma=0.5, noise=1.0)
        >>> state = learner.update(learner.init(data), data)
        >>> print(f"{learner.solve(state)(0):.2f}, variance {learner.variance(state, 0):.2f}")
        0.50, variance 0.50

    References:
        Engel, Mannor and Meir (2005), Reinforcement learning with Gaussian processes.
    """

    _state_type: ClassVar[type] = GPTDState

    def __init__(self, features: Features, *, gamma: Numbers, noise: Numbers) -> None:
        self.features, self.gamma, self.noise = as_features(features), gamma, noise

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> GPTDState:
        m = self._capacity(states.shape[1])
        return GPTDState(Sums.empty(m), PendingEquation.empty(m), Stream.before(states))

    @compiled_update()
    def update(self, state: GPTDState, data: Transitions) -> GPTDState:
        encode = functools.partial(encode_rows, self._features_for(state))

        def learn(carry: Any, block: TransitionBlock) -> tuple[Sums, PendingEquation]:
            sums, pending = carry
            ends = block.encode(encode)
            differences = dense(td_features(*wide(ends), block.discount))
            rows = jnp.column_stack([differences, block.reward])
            rows, weight, pending = decorrelate(pending, rows, block)
            block, rows = dataclasses.replace(block, reward=rows[:, -1]), rows[:, :-1]
            traces, weight = as_summed(rows, weight, ends[0])
            sums = sums.add(block, ends, self.gamma, traces, weight)
            return sums.plus(rows, traces, weight), pending

        learned, stream = scan_blocks(learn, (state.sums, state.pending), state.stream, data, self)
        return GPTDState(*learned, stream)

    def _solve(self, state: GPTDState, features: FeatureMap, dtype: Any) -> Solution:
        return solve(state.completed(), features, jnp.float64(self.noise) ** 2, dtype)

    def _precision_root(self, state: GPTDState, features: FeatureMap) -> Float[Array, "m m"]:
        used, gram = features.in_use, state.completed().transposed
        precision = jnp.where(used[:, None] & used, gram / jnp.float64(self.noise) ** 2, 0)
        return jnp.linalg.cholesky(precision + jnp.eye(len(used))).T
