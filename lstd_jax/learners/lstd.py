"""Least-squares temporal-difference learning."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.arguments import FRACTION, NON_NEGATIVE, UNIT, Numbers
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.learners.base import Learner, Stream, features_of_state, observed, require_state
from lstd_jax.learners.system import System, sparse_differences
from lstd_jax.learners.walk import Path, walk
from lstd_jax.linalg.products import product
from lstd_jax.linalg.recurrence import linear_recurrence
from lstd_jax.status import Status, flag, gravest
from lstd_jax.tracing import in_any_run, is_differentiated
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

__all__ = ["LSTD"]


class LSTDState(eqx.Module):
    """The sums so far, and the trace in the same coordinates."""

    system: System
    trace: Float[Array, " capacity"]
    stream: Stream


class LSTD(Learner[LSTDState]):
    """LSTD(λ): the weights at which temporal-difference learning would come to rest.

        z ← ρ·(γλ·z + φ(s))        restarted wherever the stream breaks
        A ← f·A + w·z·(φ(s) − γφ(s′))ᵀ        with φ(s′) = 0 if s′ is terminal
        b ← f·b + w·z·r
        (A + ridge·I)·β = b

    This is Bradtke and Barto (1996), with the traces of Boyan (2002). On `features.ELM` it is the
    LSTD-ELM of Escandell-Montero et al. (2013). The features' `size` and the ridge enter only in
    `solve`, so under `vmap` all sizes and ridges share one pass over the data.

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        trace_decay: λ, from 0 for one-step bootstrapping to 1 for Monte Carlo.
        ridge: Added to the summed system. `None` picks the least that the dtype can bear.
        forgetting: f, by which each weighted row fades the ones before it. The ridge stays.
    """

    features: FeatureMap
    gamma: Float[Array, ""]
    trace_decay: Float[Array, ""]
    ridge: Float[Array, ""] | None
    forgetting: Float[Array, ""]

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
        forgetting: Numbers = 1.0,
    ) -> None:
        self.features = as_features(features)
        self.gamma = UNIT.check("gamma", gamma)
        self.trace_decay = UNIT.check("trace_decay", trace_decay)
        self.ridge = None if ridge is None else NON_NEGATIVE.check("ridge", ridge)
        self.forgetting = FRACTION.check("forgetting", forgetting)

    def init(self, data: Transitions | Numbers) -> LSTDState:
        return self._init(*observed(data))

    @jax.jit
    def _init(self, states: Float[Array, "rows dim"], live: Bool[Array, " rows"]) -> LSTDState:
        system = System.empty(self.features.for_dimension(states.shape[1]), states, live)
        return LSTDState(system, jnp.zeros_like(system.vector), Stream.before(states))

    @jax.jit
    def update(self, state: LSTDState, data: Transitions) -> LSTDState:
        features: Any = self._features_for(state)
        sparse = isinstance(features, SparseFeatureMap)
        absorb = functools.partial(self._absorb_sparse if sparse else self._absorb_dense, features)
        (system, trace), stream = walk(absorb, (state.system, state.trace), state.stream, data)
        valid = UNIT.holds(self.gamma) & UNIT.holds(self.trace_decay)
        return LSTDState(system, trace, stream.requiring(valid & FRACTION.holds(self.forgetting)))

    @jax.jit
    def solve(self, state: LSTDState) -> ValueFunction:
        features = self._features_for(state)
        weights, ridge, status = state.system.solve(features, self.ridge)
        invalid = flag(Status.INVALID, ~NON_NEGATIVE.holds(self.ridge))
        status = gravest(status, state.stream.status, invalid)
        return ValueFunction(features, weights, ridge=ridge, status=status)

    def _features_for(self, state: LSTDState) -> FeatureMap:
        require_state(state, LSTDState)
        return features_of_state(self.features, state.stream, len(state.trace))

    def _absorb_dense(
        self, features: FeatureMap, sums: tuple[System, Array], path: Path
    ) -> tuple[System, Array]:
        system, trace = sums
        kept, weight, discount = self._coefficients(path)
        rows = jax.vmap(features.encode)(path.points)
        system, rows, trace = system.faded(kept).admit(
            rows, jnp.append(weight * path.ratio, 0), trace
        )

        # Both give w·z with a column for each step, which a CPU multiplies fastest.
        def with_traces() -> tuple[Array, Array]:
            traces = self._traces(path, rows[:-1], trace)
            return weight * traces.T, traces[-1]

        def without_traces() -> tuple[Array, Array]:
            return weight * path.ratio * rows[:-1].T, trace

        weighted, trace = jax.lax.cond(self._needs_traces(), with_traces, without_traces)
        outer = product(weighted, rows[:-1] - discount[:, None] * rows[1:])
        rewarded = product(weighted, path.reward)
        return system.adding(lambda matrix, vector: (matrix + outer, vector + rewarded)), trace

    def _absorb_sparse(
        self, features: SparseFeatureMap, sums: tuple[System, Array], path: Path
    ) -> tuple[System, Array]:
        system, trace = sums
        kept, weight, discount = self._coefficients(path)
        active = jax.vmap(features.active)(path.points)
        here, mass = active[:-1], (weight * path.ratio)[:, None]
        visits = jax.lax.stop_gradient(jnp.zeros_like(trace).at[here].add(mass))
        visits = jnp.where(jax.vmap(features.covers)(path.points).all(), visits, jnp.nan)
        system = system.faded(kept).weighing(visits, visits)

        def with_traces() -> tuple[System, Array]:
            traces = self._traces(path, jax.vmap(features.encode)(path.points[:-1]), trace)
            weighted = weight[:, None] * traces
            # What each point adds to the columns of its features, as a start and as a successor.
            columns = jnp.pad(weighted, ((0, 1), (0, 0)))
            columns = columns.at[1:].add(-discount[:, None] * weighted)

            def add(matrix: Array, vector: Array) -> tuple[Array, Array]:
                transposed, _ = jax.lax.scan(
                    lambda sums, index: (sums.at[index].add(columns), None), matrix.T, active.T
                )
                return transposed.T, vector + product(path.reward, weighted)

            return system.adding(add), traces[-1]

        def add_without_traces(matrix: Array, vector: Array) -> tuple[Array, Array]:
            index, change = sparse_differences(active, discount)
            outer = (mass * change)[:, None]
            matrix = matrix.at[here[:, :, None], index[:, None]].add(outer)
            return matrix, vector.at[here].add(mass * path.reward[:, None])

        return jax.lax.cond(
            self._needs_traces(), with_traces, lambda: (system.adding(add_without_traces), trace)
        )

    def _coefficients(self, path: Path) -> tuple[Array, Array, Array]:
        """What the block leaves of older sums, and each step's faded weight and discount."""
        kept, fading = path.fading(self.forgetting)
        return kept, fading * path.weight, self.gamma.astype(kept.dtype) * path.bootstraps

    def _needs_traces(self) -> Bool[Array, ""]:
        return in_any_run((self.trace_decay > 0) | is_differentiated(self.trace_decay))

    def _traces(self, path: Path, rows: Float[Array, "steps m"], trace: Array) -> Array:
        """z at every step. An idle step hands it on unchanged."""
        live = path.weight != 0
        decay = (self.gamma * self.trace_decay).astype(rows.dtype) * path.ratio * path.continues
        return linear_recurrence(
            jnp.where(live, decay, 1), (live * path.ratio)[:, None] * rows, trace
        )
