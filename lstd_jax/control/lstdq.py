"""The equations of LSTD-Q (Lagoudakis and Parr, 2003), arranged to be solved for many policies.

With a row of weights βₐ for each action, and sums over the rows in which a was taken,

    (Σ w φφᵀ + ridge·I)·βₐ − γ Σ_b (Σ w π(b|s′) φφ′ᵀ)·β_b = Σ w φ r

Only the second sum depends on the policy π. The rest is done once.
"""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.bases import Basis, DenseBasis, SparseBasis, Weights
from lstd_jax.control.grouping import Block, Groups, OfBlock, added_at, set_at
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.linalg.reductions import all_of
from lstd_jax.linalg.solve import guarded_solve
from lstd_jax.status import Status, flag

Sums = Float[Array, "actions actions m m"]
Choices = Bool[Array, "blocks actions rows"]


@dataclasses.dataclass(frozen=True)
class Equations:
    """All that does not depend on the policy. Each action's equations are multiplied by its Tᵀ.

    Sums are held transposed, which is the order in which they are quickest to form.

    Attributes:
        groups: The rows.
        basis: How their features are summed.
        in_use: Which features count.
        tests: φᵀT for a block.
        successors: φ′ for a block.
        own: (Σ w φφᵀ + ridge·I)·T, for each action.
        vector: Σ w r φᵀT, for each action.
    """

    groups: Groups
    basis: Basis
    in_use: Bool[Array, " m"]
    tests: OfBlock
    successors: OfBlock
    own: Float[Array, "actions m m"]
    vector: Float[Array, "actions m"]

    @classmethod
    def of(cls, features: FeatureMap, groups: Groups, ridge: Array | None) -> Self:
        """The equations of these rows. A ridge of `None` is scaled to their features."""
        kind: type[Basis] = SparseBasis if isinstance(features, SparseFeatureMap) else DenseBasis
        encoded = groups.remembering(lambda _, block: kind.encode(features, block.state))
        successors = groups.remembering(lambda _, block: kind.encode(features, block.next_state))
        basis = kind.of(features, groups, encoded, ridge)
        tests = groups.remembering(lambda i, block: basis.tests(block.action, encoded(i, block)))

        def absorb(sums: tuple[Array, Array], index: Array, block: Block) -> tuple[Array, Array]:
            action, tested = block.action, tests(index, block)
            own = basis.terms(action, tested, block.weight[None], encoded(index, block))[0]
            vector = basis.targets(action, tested, block.weight * block.reward)
            return added_at(sums[0], action, own), added_at(sums[1], action, vector)

        start = basis.ridge * basis.inverse, jnp.zeros_like(basis.inverse[:, 0])
        return cls(groups, basis, features.in_use, tests, successors, *groups.fold(absorb, start))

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
            successors = self.successors(index, block)
            values, before = self.basis.values(weights, successors), previous[index]
            top = values.max(0)
            shortfall, rounding = top - values, cancellation + eps ** (2 / 3) * jnp.abs(top)
            stays = before.any(0) & ~(before & (shortfall > rounding)).any(0)
            best = jnp.where(stays, before, block.bootstraps & (shortfall <= rounding / 8))
            shares = best * block.weight / jnp.maximum(best.sum(0, dtype=weights.dtype), 1)
            terms = self.basis.terms(block.action, self.tests(index, block), shares, successors)
            return set_at(choices, index, best), added_at(sums, block.action, terms)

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
        used, identity = jnp.tile(self.in_use, actions), jnp.eye(actions * m, dtype=dtype)
        matrix = jnp.where(used[:, None] & used, matrix.reshape(identity.shape), identity)
        vector = jnp.where(used, self.vector.ravel(), 0)
        solution, doubt = guarded_solve(matrix, vector, 32 * jnp.finfo(dtype).eps * identity)
        weights = jnp.einsum(
            "ajk,ak->aj", inverse, solution.reshape(actions, m), precision="highest"
        )
        singular = (doubt >= 1) & all_of(jnp.isfinite(matrix))
        overflowed = flag(Status.NONFINITE, ~all_of(jnp.isfinite(weights)))
        return weights, jnp.where(singular, jnp.int32(Status.SINGULAR), overflowed)
