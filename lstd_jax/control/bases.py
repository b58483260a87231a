"""The two forms in which LSTD-Q sums features: dense and whitened, or sparse by index."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.control.grouping import Block, Groups, OfBlock, set_at
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.learners.system import reference_energy
from lstd_jax.linalg.products import product
from lstd_jax.linalg.whitening import Whitening

_RELATIVE_RIDGE = 1e-9
_OVERLAP_ROUNDINGS = 128

Terms = Float[Array, "scales n m"]
Weights = Float[Array, "actions m"]


class Basis(eqx.Module):
    """Features in the form in which they are summed, with a column for each row of a block.

    Attributes:
        energy: Σ w φ² for each feature.
        ridge: The ridge.
        inverse: For each action, an upper-triangular T that brings Tᵀ(Σ w φφᵀ + ridge·I)T near I.
    """

    energy: Float[Array, " m"]
    ridge: Float[Array, ""]
    inverse: Float[Array, "actions m m"]

    @staticmethod
    @abc.abstractmethod
    def encode(features: Any, states: Float[Array, "rows dim"]) -> Array:
        """φ for each state."""

    @classmethod
    @abc.abstractmethod
    def of(cls, features: Any, groups: Groups, encoded: OfBlock, ridge: Array | None) -> Self:
        """The basis for these rows, whose states' φ is `encoded`."""

    @abc.abstractmethod
    def tests(self, action: Array, encoded: Array) -> Array:
        """φᵀT for each state, one to a row."""

    @abc.abstractmethod
    def values(self, weights: Weights, encoded: Array) -> Float[Array, "actions rows"]:
        """βₐ·φ for each action and state."""

    @abc.abstractmethod
    def terms(self, action: Array, tests: Array, scales: Array, encoded: Array) -> Terms:
        """Σ scales[c]·φ′·φᵀT for each c, where `encoded` holds φ′."""

    @abc.abstractmethod
    def targets(self, action: Array, tests: Array, paid: Array) -> Float[Array, " m"]:
        """Σ paid·φᵀT."""


class DenseBasis(Basis):
    """Whitened for each action, so that nearly dependent features survive even float32."""

    @staticmethod
    def encode(features: FeatureMap, states: Array) -> Array:
        return jnp.where(features.in_use[:, None], jax.vmap(features.encode, 0, 1)(states), 0)

    @classmethod
    def of(
        cls, features: FeatureMap, groups: Groups, encoded: OfBlock, ridge: Array | None
    ) -> Self:
        def absorb(factors: Array, index: Array, block: Block) -> Array:
            rows = (jnp.sqrt(block.weight) * encoded(index, block)).T
            stacked = jnp.concatenate([factors[block.action], rows])
            return set_at(factors, block.action, jnp.linalg.qr(stacked, mode="r"))

        identity = jnp.eye(features.capacity, dtype=groups.blocks.state.dtype)
        empty = jnp.zeros((len(groups.counts), *identity.shape), identity.dtype)
        factors = groups.fold(absorb, empty)
        energy = (factors**2).sum((0, 1))
        ridge = _ridge(ridge, features, energy, _RELATIVE_RIDGE)
        whitening = jax.vmap(lambda r: Whitening.of(jnp.vstack([r, jnp.sqrt(ridge) * identity])))
        return cls(energy, ridge, whitening(factors).inverse)

    def tests(self, action: Array, encoded: Array) -> Array:
        return product(encoded.T, self.inverse[action])

    def values(self, weights: Weights, encoded: Array) -> Array:
        return product(weights, encoded)

    def terms(self, action: Array, tests: Array, scales: Array, encoded: Array) -> Terms:
        scaled = jax.lax.collapse(scales[:, None] * encoded, 0, 2)
        return product(scaled, tests).reshape(len(scales), len(encoded), -1)

    def targets(self, action: Array, tests: Array, paid: Array) -> Array:
        return product(paid, tests)


class SparseBasis(Basis):
    """The indices of the active features. T is diagonal."""

    @staticmethod
    def encode(features: SparseFeatureMap, states: Array) -> Array:
        return jax.vmap(features.active, out_axes=1)(states)

    @classmethod
    def of(
        cls, features: SparseFeatureMap, groups: Groups, encoded: OfBlock, ridge: Array | None
    ) -> Self:
        def visit(visits: Array, index: Array, block: Block) -> Array:
            covered = jax.vmap(features.covers)(jnp.vstack([block.state, block.next_state])).all()
            weight = jnp.where(covered, block.weight, jnp.nan)
            return visits.at[block.action, encoded(index, block)].add(weight)

        empty = jnp.zeros((len(groups.counts), features.capacity), groups.blocks.state.dtype)
        visits = groups.fold(visit, empty)
        # Overlapping tilings are dependent. Unwhitened, they need a ridge that outweighs rounding.
        overlap = len(features.active(groups.blocks.state[0, 0])) > 1
        least = overlap * _OVERLAP_ROUNDINGS * float(jnp.finfo(visits.dtype).eps)
        ridge = _ridge(ridge, features, visits.sum(0), max(_RELATIVE_RIDGE, least))
        scale = jnp.where(visits + ridge == 0, 1, jax.lax.rsqrt(visits + ridge))
        return cls(visits.sum(0), ridge, jax.vmap(jnp.diag)(scale))

    def tests(self, action: Array, encoded: Array) -> Array:
        return encoded.T

    def values(self, weights: Weights, encoded: Array) -> Array:
        return weights[:, encoded].sum(1)

    def terms(self, action: Array, tests: Array, scales: Array, encoded: Array) -> Terms:
        terms = scales[:, None, :, None] * self.inverse[action, tests, tests]
        places = jnp.arange(len(scales))[:, None, None, None], encoded[..., None], tests
        return jnp.zeros((len(scales), *self.inverse.shape[1:]), terms.dtype).at[places].add(terms)

    def targets(self, action: Array, tests: Array, paid: Array) -> Array:
        terms = paid[:, None] * self.inverse[action, tests, tests]
        return jnp.zeros_like(self.energy).at[tests].add(terms)


def _ridge(
    given: Array | None, features: FeatureMap, energy: Float[Array, " m"], share: float
) -> Array:
    """The ridge that was given, or else a share of one feature's Σ w φ²."""
    if given is not None:
        return jnp.asarray(given, energy.dtype)
    energy = jnp.where(features.in_use, energy, 0)
    return share * reference_energy(energy, features.same_units)
