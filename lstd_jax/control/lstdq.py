"""The equations of LSTD-Q (Lagoudakis and Parr, 2003), arranged to be solved for many policies.

With a row of weights βₐ for each action, and sums over the rows in which a was taken,

    (Σ w φφᵀ + ridge·I)·βₐ − γ Σ_b (Σ w π(b|s′) φφ′ᵀ)·β_b = Σ w φ r

Only the second sum depends on the policy π. The rest is done once.
"""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.grouping import Block, Groups
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.linalg.solve import guarded_solve
from lstd_jax.linalg.whitening import Whitening
from lstd_jax.status import Status, flag

_RELATIVE_RIDGE = 1e-9

# Up to this many numbers, the rows' features are kept between iterations and not computed again.
_MOST_KEPT = 2**22

Sums = Float[Array, "actions scales n m"]
Weights = Float[Array, "actions m"]
Choices = Bool[Array, "blocks actions rows"]


class Basis(eqx.Module):
    """Features in the form in which they are summed, with a column for each row of a block.

    Attributes:
        features: The feature map.
        energy: Σ w φ² for each feature.
        ridge: The ridge.
        inverse: For each action, an upper-triangular T that brings Tᵀ(Σ w φφᵀ + ridge·I)T near I.
    """

    features: Any
    energy: Float[Array, " m"]
    ridge: Float[Array, ""]
    inverse: Float[Array, "actions m m"]

    @abc.abstractmethod
    def encode(self, states: Float[Array, "rows dim"]) -> Array:
        """φ for each state."""

    @abc.abstractmethod
    def tests(self, block: Block) -> Array:
        """φᵀT for each of the block's states, one to a row."""

    @abc.abstractmethod
    def values(self, weights: Weights, encoded: Array) -> Float[Array, "actions rows"]:
        """βₐ·φ for each action and state."""

    @abc.abstractmethod
    def add(self, sums: Sums, action: Array, tests: Array, scales: Array, encoded: Array) -> Sums:
        """`sums[action, c]` plus Σ scales[c]·φ′·φᵀT, where `encoded` holds φ′."""

    @abc.abstractmethod
    def constant(self, rows: int) -> Array:
        """The encoding of a lone feature that is always 1."""


class DenseBasis(Basis):
    """Whitened for each action, so that nearly dependent features survive even float32."""

    @classmethod
    def of(cls, features: FeatureMap, groups: Groups, ridge: Array | None) -> Self:
        def absorb(factors: Array, _: Array, block: Block) -> Array:
            rows = (jnp.sqrt(block.weight) * _columns(features, block.state)).T
            stacked = jnp.concatenate([factors[block.action], rows])
            return factors.at[block.action].set(jnp.linalg.qr(stacked, mode="r"))

        identity = jnp.eye(features.capacity, dtype=groups.blocks.state.dtype)
        factors = groups.fold(absorb, jnp.zeros_like(identity, shape=_square(features, groups)))
        energy = (factors**2).sum((0, 1))
        ridge = _ridge(ridge, features, energy)
        whitening = jax.vmap(lambda r: Whitening.of(jnp.vstack([r, jnp.sqrt(ridge) * identity])))
        return cls(features, energy, ridge, whitening(factors).inverse)

    def encode(self, states: Array) -> Array:
        return _columns(self.features, states)

    def tests(self, block: Block) -> Array:
        return jnp.dot(self.encode(block.state).T, self.inverse[block.action], precision="highest")

    def values(self, weights: Weights, encoded: Array) -> Array:
        return jnp.dot(weights, encoded, precision="highest")

    def add(self, sums: Sums, action: Array, tests: Array, scales: Array, encoded: Array) -> Sums:
        scaled = jax.lax.collapse(scales[:, None] * encoded, 0, 2)
        terms = jnp.dot(scaled, tests, precision="highest")
        return sums.at[action].add(terms.reshape(sums.shape[1:]))

    def constant(self, rows: int) -> Array:
        return jnp.ones((1, rows), self.ridge.dtype)


class SparseBasis(Basis):
    """The indices of the active features. T is diagonal."""

    @classmethod
    def of(cls, features: SparseFeatureMap, groups: Groups, ridge: Array | None) -> Self:
        def visit(visits: Array, _: Array, block: Block) -> Array:
            active = jax.vmap(features.active)(block.state)
            covered = jax.vmap(features.covers)(jnp.vstack([block.state, block.next_state])).all()
            weight = jnp.where(covered, block.weight, jnp.nan)
            return visits.at[block.action, active].add(weight[:, None])

        dtype = groups.blocks.state.dtype
        visits = groups.fold(visit, jnp.zeros(_square(features, groups)[:2], dtype))
        ridge = _ridge(ridge, features, visits.sum(0))
        scale = jnp.where(visits + ridge == 0, 1, jax.lax.rsqrt(visits + ridge))
        return cls(features, visits.sum(0), ridge, jax.vmap(jnp.diag)(scale))

    def encode(self, states: Array) -> Array:
        return jax.vmap(self.features.active, out_axes=1)(states)

    def tests(self, block: Block) -> Array:
        return self.encode(block.state).T

    def values(self, weights: Weights, encoded: Array) -> Array:
        return weights[:, encoded].sum(1)

    def add(self, sums: Sums, action: Array, tests: Array, scales: Array, encoded: Array) -> Sums:
        terms = scales[:, None, :, None] * self.inverse[action, tests, tests]
        places = jnp.arange(len(scales))[:, None, None, None], encoded[..., None], tests
        # Added one by one to sums that are already large, the terms would be lost in float32.
        return sums.at[action].add(jnp.zeros_like(sums[0]).at[places].add(terms))

    def constant(self, rows: int) -> Array:
        return jnp.zeros((1, rows), jnp.int32)


class Equations(eqx.Module):
    """All that does not depend on the policy. Each action's equations are multiplied by its Tᵀ.

    Sums are held transposed, which is the order in which they are quickest to form.

    Attributes:
        groups: The rows.
        basis: Their features.
        own: (Σ w φφᵀ + ridge·I)·T, for each action.
        vector: Σ w r φᵀT, for each action.
        kept: φᵀT and φ′ for every block, if they are few enough to hold.
    """

    groups: Groups
    basis: Basis
    own: Float[Array, "actions m m"]
    vector: Float[Array, "actions m"]
    kept: tuple[Array, Array] | None

    @classmethod
    def of(cls, features: FeatureMap, groups: Groups, ridge: Array | None) -> Self:
        """The equations of these rows. A ridge of `None` is scaled to their features."""
        basis: Basis = (
            SparseBasis.of(features, groups, ridge)
            if isinstance(features, SparseFeatureMap)
            else DenseBasis.of(features, groups, ridge)
        )
        blocks, rows = groups.blocks.weight.shape
        one = jax.eval_shape(basis.encode, groups.blocks.state[0])
        store = jnp.zeros((blocks, *one.shape), one.dtype)

        def absorb(sums: tuple[Sums, Sums, Any], index: Array, block: Block) -> tuple:
            own, vector, kept = sums
            tests, weight = basis.tests(block), block.weight[None]
            own = basis.add(own, block.action, tests, weight, basis.encode(block.state))
            paid = weight * block.reward
            vector = basis.add(vector, block.action, tests, paid, basis.constant(rows))
            if kept is not None:
                successors = basis.encode(block.next_state)
                kept = kept[0].at[index].set(tests), kept[1].at[index].set(successors)
            return own, vector, kept

        own = basis.ridge * basis.inverse[:, None]
        kept = (store.mT, store) if 2 * store.size <= _MOST_KEPT else None
        own, vector, kept = groups.fold(absorb, (own, jnp.zeros_like(own[:, :, :1]), kept))
        return cls(groups, basis, own[:, 0], vector[:, 0, 0], kept)

    def improve(self, weights: Weights, previous: Choices) -> tuple[Choices, Sums]:
        """The best actions at each next state, and Σ w π(b|s′) φ′φᵀT for the π that takes them.

        Actions that tie share the row equally. A `previous` choice stays unless another beats it
        by more than rounding, which would otherwise keep swapping them.
        """
        eps = jnp.finfo(weights.dtype).eps
        typical = jnp.sqrt(self.basis.energy / self.groups.blocks.weight.sum())
        cancellation = 2 * eps * (jnp.abs(weights) * typical).sum(1).max()

        def absorb(found: tuple[Choices, Sums], index: Array, block: Block) -> tuple[Choices, Sums]:
            choices, sums = found
            if self.kept is None:
                tests, successors = self.basis.tests(block), self.basis.encode(block.next_state)
            else:
                tests, successors = (each[index] for each in self.kept)
            values, before = self.basis.values(weights, successors), previous[index]
            top = values.max(0)
            shortfall, rounding = top - values, cancellation + eps ** (2 / 3) * jnp.abs(top)
            stays = before.any(0) & ~(before & (shortfall > rounding)).any(0)
            best = jnp.where(stays, before, block.bootstraps & (shortfall <= rounding / 8))
            shares = best * block.weight / jnp.maximum(best.sum(0, dtype=weights.dtype), 1)
            sums = self.basis.add(sums, block.action, tests, shares, successors)
            return choices.at[index].set(best), sums

        sums = jnp.zeros((len(weights), *self.own.shape), weights.dtype)
        return self.groups.fold(absorb, (self.no_choices(), sums))

    def no_choices(self) -> Choices:
        """No action chosen anywhere."""
        blocks, rows = self.groups.blocks.weight.shape
        return jnp.zeros((blocks, len(self.vector), rows), bool)

    def solve(self, successors: Sums, gamma: Float[Array, ""]) -> tuple[Weights, Int[Array, ""]]:
        """The weights of the policy that `improve` summed, and how the solve ended."""
        actions, m = self.vector.shape
        dtype, inverse = self.vector.dtype, self.basis.inverse
        own = jnp.eye(actions, dtype=dtype)[:, :, None, None] * self.own[:, None]
        matrix = jnp.einsum(
            "abji,bjk->aibk", own - gamma * successors, inverse, precision="highest"
        )

        # T is triangular, so the features in use have the leading block of each action's share.
        used, identity = (
            jnp.tile(self.basis.features.in_use, actions),
            jnp.eye(actions * m, dtype=dtype),
        )
        matrix = jnp.where(used[:, None] & used, matrix.reshape(identity.shape), identity)
        vector = jnp.where(used, self.vector.ravel(), 0)
        solution, doubt = guarded_solve(matrix, vector, 32 * jnp.finfo(dtype).eps * identity)
        weights = jnp.einsum(
            "ajk,ak->aj", inverse, solution.reshape(actions, m), precision="highest"
        )
        singular = (doubt >= 1) & jnp.isfinite(matrix).all()
        overflowed = flag(Status.NONFINITE, ~jnp.isfinite(weights).all())
        return weights, jnp.where(singular, jnp.int32(Status.SINGULAR), overflowed)


def _columns(features: FeatureMap, states: Float[Array, "rows dim"]) -> Float[Array, "m rows"]:
    return jnp.where(features.in_use[:, None], jax.vmap(features.encode, out_axes=1)(states), 0)


def _square(features: FeatureMap, groups: Groups) -> tuple[int, int, int]:
    return len(groups.counts), features.capacity, features.capacity


def _ridge(given: Array | None, features: FeatureMap, energy: Float[Array, " m"]) -> Array:
    """The ridge that was given, or else a fixed share of one feature's Σ w φ²."""
    if given is not None:
        return jnp.asarray(given, energy.dtype)
    energy = jnp.where(features.in_use, energy, 0)
    # A ridge that suits the largest feature would flatten one that is in smaller units.
    smallest = energy.min(where=energy > 0, initial=energy.max())
    return _RELATIVE_RIDGE * (energy.max() if features.same_units else smallest)
