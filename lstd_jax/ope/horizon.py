"""Action values when only H steps count, by backward induction on transitions pooled over time.

    βₜ = (Σ w·ξ·ξᵀ)⁻¹·Σ w·ξ·r + (Σ′ w·ξ·ξᵀ)⁻¹·Σ′ w·ξ·γξ′ᵀ·βₜ₊₁        and 0 at t = H

Σ′ leaves out the rows at step H − 1, where the horizon may be what ended the episode.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from lstd_jax.core.float64 import cast, via_float64, wide
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap
from lstd_jax.linalg.products import product
from lstd_jax.ope.problem import Problem

_ROWS_AT_ONCE = 256


@stored_as("stages")
class Stages(eqx.Module):
    """βₜ for each step t, with the Cholesky factors of the Gram matrices and the cross term."""

    weights: Float[Array, "horizon actions m"]
    # For sparse features, the weights of the share of an episode that is lost where the data end.
    missing: Float[Array, "horizon actions m"]
    factors: Float[Array, "2 n n"]
    cross: Float[Array, "n n"]

    @classmethod
    def of(cls, grams: Array, cross: Array, b: Array, pull: Array, ahead: Any, dtype: Any) -> Self:
        """Step back, inside `in_float64`. `ahead[k]` is how long an episode goes on, of k steps.

        `pull` is the ridge times the weights whose value is 1. Its regression is 1 where data lack.
        """
        factors = jnp.linalg.cholesky(grams)
        last = cho_solve((factors[0], True), jnp.column_stack([b.ravel(), pull]))

        def back(later: Array, lost: Array) -> tuple[Array, Array]:
            onward = product(cross, later).at[:, 1].add(lost * pull)
            return (last + cho_solve((factors[1], True), onward),) * 2

        both = jax.lax.scan(back, jnp.zeros_like(last), ahead)[1][::-1].reshape(-1, *b.shape, 2)
        return cls(*cast((both[..., 0], both[..., 1] / (1 + ahead[-1])), dtype), factors, cross)

    def _adjoints(self, start: Array) -> Float[Array, "horizon actions m"]:
        """The gradient of start·β₀ in Σ′ w·ξ·γV(s′) at each stage but the last, and then in b."""

        def forward(visits: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            dual = cho_solve((self.factors[1], True), visits)
            return product(dual, self.cross), (visits, dual)

        visits, duals = jax.lax.scan(forward, wide(start).ravel(), length=len(self.weights))[1]
        of_rewards = cho_solve((self.factors[0], True), visits.sum(0))
        return duals.at[-1].set(of_rewards).reshape(self.weights.shape)

    def influences(self, features: FeatureMap, problem: Problem, start: Array, level: Any) -> Array:
        """At each row: ω, the part of it that goes on, Σₜ ωₜ·δₜ, and the typical size of δₜ."""
        weights = self.weights + level * self.missing
        duals = via_float64(Stages._adjoints, start.dtype)(self, start)

        def of_row(row: Any) -> Array:
            step, stage, taken, following = row
            omega, q = (_means(features, x, taken, step.state) for x in (duals, weights))
            later = step.discount * _means(features, weights, following, step.next_state)
            of_reward, of_move = step.reward - q[-1], later[1:] - (q[:-1] - q[-1])
            of_move *= stage < len(q) - 1
            influence = omega[-1] * of_reward + (omega[:-1] * of_move).sum()
            size = jnp.linalg.norm(of_reward + jnp.append(of_move, 0)) / len(q) ** 0.5
            return jnp.stack([omega[-1], step.discount * omega[:-1].sum(), influence, size])

        rows = problem.episodes.steps, problem.episodes.stage, problem.taken, problem.following
        return jax.lax.map(of_row, rows, batch_size=_ROWS_AT_ONCE).T

    def values(self, features: FeatureMap, level: Any, *rows: Any) -> Float[Array, " rows"]:
        """The expected Q for `rows` of stages, choices and states. An episode is worth `level`."""
        weights = self.weights + level * self.missing

        def of_row(row: Any) -> Array:
            return _means(features, weights.at[row[0][None]].get(mode="clip"), *row[1:])[0]

        return jax.lax.map(of_row, rows, batch_size=_ROWS_AT_ONCE)


def _means(features: FeatureMap, stages: Array, choices: Any, state: Array) -> Array:
    """The expected Q at one state under each stage's weights. The state is encoded only once."""
    choices, state = jax.tree.map(lambda x: x[None], (choices, state))
    return jax.vmap(lambda weights: choices.mean(features, weights, state)[0])(stages)
