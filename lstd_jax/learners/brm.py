"""Bellman residual minimisation."""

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
from lstd_jax.learners.residual import bellman_rows, root
from lstd_jax.learners.system import (
    Solution,
    System,
    reference_energy,
    sparse_differences,
    square_capacity,
)
from lstd_jax.learners.walk import Path, walk
from lstd_jax.linalg.least_squares import add_equations, ridge_solve
from lstd_jax.linalg.products import summed_squares
from lstd_jax.linalg.reductions import all_of, largest
from lstd_jax.linalg.solve import least_ridge
from lstd_jax.status import Status, flag, gravest
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

__all__ = ["BRM"]


class Factored(eqx.Module):
    """The Bellman equations for all features up to the capacity, with no ridge yet.

    Attributes:
        factor: The square QR factor of the rows [h | r].
        energy: Σ w·φ² for each feature, the scale of the rounding in its column.
    """

    factor: Float[Array, "m+1 m+1"]
    energy: Float[Array, " m"]

    def solve(self, features: FeatureMap, ridge: Float[Array, ""] | None) -> Solution:
        """Solve for the features in use. A ridge of `None` is the least that the dtype can bear."""
        used = features.in_use
        if ridge is None:
            limits = jax.lax.stop_gradient(self)._ridge_limits(used, features.same_units)
            weights, doubt, ridge = least_ridge(Factored._attempt, self, used, *limits)
        else:
            ridge = jnp.asarray(ridge, self.energy.dtype)
            weights, doubt = self._attempt(used, ridge)
        finite = all_of(jnp.isfinite(self.factor)) & all_of(jnp.isfinite(self.energy))
        status = gravest(flag(Status.SINGULAR, doubt >= 1), flag(Status.NONFINITE, ~finite))
        return Solution(weights, ridge, status)

    def _attempt(self, used: Bool[Array, " m"], ridge: Array) -> tuple[Array, Float[Array, ""]]:
        noise = 4 * jnp.finfo(ridge.dtype).eps * jnp.sqrt(self.energy)
        return ridge_solve(self.factor, used, ridge, noise)

    def _ridge_limits(self, used: Bool[Array, " m"], same_units: bool) -> tuple[Array, Array]:
        limits = jnp.finfo(self.energy.dtype)
        bearable = max(16 * limits.eps, 1e-9) ** 2 * jnp.where(used, self.energy, 0)
        enough = jnp.maximum(largest(bearable), limits.tiny**0.5)
        least = reference_energy(bearable, same_units)
        return enough if same_units else jnp.where(least > 0, least, enough), enough


class BRMState(eqx.Module):
    """The equations so far, and whether any of them fixes the level of the values."""

    equations: Factored | System
    anchored: Bool[Array, ""]
    stream: Stream


class BRM(Learner[BRMState]):
    """The weights with the least squared Bellman residual (Baird, 1995), in closed form.

        minimise  Σ fᵃᵍᵉ·w·ρ·(V(s) − γV(s′) − r)² + ridge·|β|²        V(s′) = 0 if s′ is terminal

    The rows are kept as a QR factor, so their condition is never squared. In float64, tiles and
    one-hot features can bear the square, and are summed by index, which is far quicker. The
    features' `size` and the ridge enter only in `solve`, so under `vmap` all sizes and ridges share
    one pass over the data.

    The minimum is biased where a state has several successors, towards values that are too
    smooth. There, prefer `LSTD`.

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        ridge: Added to the summed system. `None` picks the least that the dtype can bear.
        forgetting: f, by which each weighted row fades the ones before it. The ridge stays.
    """

    features: FeatureMap
    gamma: Float[Array, ""]
    ridge: Float[Array, ""] | None
    forgetting: Float[Array, ""]

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        ridge: Numbers | None = None,
        forgetting: Numbers = 1.0,
    ) -> None:
        self.features = as_features(features)
        self.gamma = UNIT.check("gamma", gamma)
        self.ridge = None if ridge is None else NON_NEGATIVE.check("ridge", ridge)
        self.forgetting = FRACTION.check("forgetting", forgetting)

    def init(self, data: Transitions | Numbers) -> BRMState:
        return self._init(*observed(data))

    @jax.jit
    def _init(self, states: Float[Array, "rows dim"], live: Bool[Array, " rows"]) -> BRMState:
        features = self.features.for_dimension(states.shape[1])
        equations: Factored | System
        if isinstance(features, SparseFeatureMap) and states.dtype == jnp.float64:
            equations = System.empty(features, states, live)
        else:
            m = square_capacity(features)
            equations = Factored(
                jnp.zeros((m + 1, m + 1), states.dtype), jnp.zeros(m, states.dtype)
            )
        return BRMState(equations, jnp.asarray(False), Stream.before(states))

    @jax.jit
    def update(self, state: BRMState, data: Transitions) -> BRMState:
        features: Any = self._features_for(state)
        sparse = isinstance(state.equations, System)
        absorb = functools.partial(self._absorb_sparse if sparse else self._absorb_dense, features)
        equations, stream = walk(absorb, state.equations, state.stream, data)
        anchors = (data.weight != 0) & (data.ratio > 0) & (data.terminated | (self.gamma < 1))
        valid = UNIT.holds(self.gamma) & FRACTION.holds(self.forgetting)
        return BRMState(equations, state.anchored | anchors.any(), stream.requiring(valid))

    @jax.jit
    def solve(self, state: BRMState) -> ValueFunction:
        features = self._features_for(state)
        weights, ridge, status = state.equations.solve(features, self.ridge)
        status = gravest(
            status,
            state.stream.status,
            flag(Status.SINGULAR, (self.ridge is None) & ~state.anchored),
            flag(Status.INVALID, ~NON_NEGATIVE.holds(self.ridge)),
        )
        return ValueFunction(features, weights, ridge=ridge, status=status)

    def _features_for(self, state: BRMState) -> FeatureMap:
        require_state(state, BRMState)
        return features_of_state(self.features, state.stream, len(state.equations.energy))

    def _absorb_dense(self, features: FeatureMap, equations: Factored, path: Path) -> Factored:
        kept, fading = path.fading(self.forgetting)
        mass = fading * path.weight * path.ratio
        encoded = jax.vmap(features.encode)(path.points)
        rows = bellman_rows(path, encoded, self.gamma, mass)
        # A point counts as the start of its own step, and as the end of the one before.
        visits = jnp.append(mass, 0) + jnp.append(0, mass * path.bootstraps)
        energy = jax.lax.stop_gradient(kept) * equations.energy + summed_squares(visits, encoded)
        return Factored(add_equations(root(kept) * equations.factor, rows), energy)

    def _absorb_sparse(self, features: SparseFeatureMap, system: System, path: Path) -> System:
        kept, fading = path.fading(self.forgetting)
        mass = (fading * path.weight * path.ratio)[:, None]
        discount = self.gamma.astype(kept.dtype) * path.bootstraps
        index, h = sparse_differences(jax.vmap(features.active)(path.points), discount)

        def add(matrix: Array, vector: Array) -> tuple[Array, Array]:
            outer = (mass * h)[:, :, None] * h[:, None]
            matrix = matrix.at[index[:, :, None], index[:, None]].add(outer)
            return matrix, vector.at[index].add(mass * h * path.reward[:, None])

        system = system.faded(kept).adding(add)
        energy = jnp.zeros_like(system.energy).at[index].add(jax.lax.stop_gradient(mass * h**2))
        energy = jnp.where(jax.vmap(features.covers)(path.points).all(), energy, jnp.nan)
        return system.weighing(energy, energy)
