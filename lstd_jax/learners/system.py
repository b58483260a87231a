"""The summed linear system of LSTD and its kin: keeping it accurate, and solving it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.arguments import MAX_CAPACITY
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.linalg.products import product, summed_squares
from lstd_jax.linalg.reductions import all_of, largest
from lstd_jax.linalg.solve import guarded_solve, least_ridge
from lstd_jax.linalg.whitening import Whitening
from lstd_jax.status import Status, flag
from lstd_jax.tracing import when

_SAMPLE_ROWS = 1024
# The root of float64's epsilon. With a ridge below its square, rounding moves values by 1e-8 and
# more, so they would visibly depend on how the rows were cut or batched.
_FINEST_RESOLUTION = 2.0**-26


Sums: TypeAlias = tuple[Float[Array, "m m"], Float[Array, " m"]]


class Solution(NamedTuple):
    """Weights in the user's coordinates, with the ridge used and how the solve ended."""

    weights: Float[Array, " m"]
    ridge: Float[Array, ""]
    status: Int[Array, ""]


class System(eqx.Module):
    """A and b of (A + ridge·I)β = b, for all features up to the capacity and with no ridge yet.

    Attributes:
        whitening: The coordinates of `matrix` and `vector`. Sparse features need none.
        matrix: A.
        vector: b.
        energy: Σ w·g² for each whitened feature g, the scale of the rounding in `matrix`.
        raw_energy: Σ w·φ² for each feature as given, the scale of the rounding in the features.
        lost: In float32, what rounding has left out of `matrix` and `vector` so far.
    """

    whitening: Whitening | None
    matrix: Float[Array, "m m"]
    vector: Float[Array, " m"]
    energy: Float[Array, " m"]
    raw_energy: Float[Array, " m"]
    lost: Sums | None

    @classmethod
    def empty(
        cls, features: FeatureMap, states: Float[Array, "rows dim"], live: Bool[Array, " rows"]
    ) -> Self:
        """No sums yet, in coordinates that whiten an even sample of the `live` states."""
        m = square_capacity(features)
        whitening = None
        if not isinstance(features, SparseFeatureMap):
            sample, real = _even_sample(states, live, max(_SAMPLE_ROWS, 2 * m))
            rows = jax.lax.stop_gradient(jax.vmap(features.encode)(sample))
            whitening = Whitening.of(jnp.where(real[:, None] & jnp.isfinite(rows), rows, 0))
        sums = matrix, zeros = jnp.zeros((m, m), states.dtype), jnp.zeros(m, states.dtype)
        lost = sums if states.dtype == jnp.float32 else None
        return cls(whitening, matrix, zeros, zeros, zeros, lost)

    def faded(self, factor: Float[Array, ""]) -> Self:
        """All sums times `factor`."""
        sums = (self.matrix, self.vector, self.energy, self.raw_energy, self.lost)
        return type(self)(self.whitening, *jax.tree.map(lambda each: factor * each, sums))

    def adding(self, add: Callable[[Array, Array], Sums]) -> Self:
        """With more terms in A and b. `add` adds them, whitened, to any matrix and vector.

        In float32, terms added one by one to large sums would be a few per cent off after a million
        rows. So they are summed apart, and what the total cannot hold is kept (Kahan's method).
        """
        sums, lost = (self.matrix, self.vector), None
        if self.lost is None:
            totals = add(*sums)
        else:
            terms = add(*self.lost)
            totals = jax.tree.map(jnp.add, sums, terms)
            lost = jax.tree.map(lambda term, new, old: term - (new - old), terms, totals, sums)
        return dataclasses.replace(self, matrix=totals[0], vector=totals[1], lost=lost)

    def admit(
        self, rows: Float[Array, "rows m"], weight: Float[Array, " rows"], carried: Array
    ) -> tuple[Self, Float[Array, "rows m"], Array]:
        """Whiten rows of features that are about to be summed with these weights.

        Rows unlike the whitening's sample come out huge, and would swamp the sums. The whitening
        is then widened to cover them first, so a poor sample costs a little time and no accuracy.

        Returns:
            The system, the whitened rows, and `carried`: whitened rows that the caller kept from
            before, such as a trace, now in the current coordinates.
        """
        assert self.whitening is not None
        whitened = self.whitening(rows)
        energy, lengths = summed_squares(jnp.stack([weight, jnp.ones_like(weight)]), whitened)

        def cover() -> tuple[System, Array, Array, Array]:
            system, change = self._widened(rows)
            assert system.whitening is not None
            whitened = system.whitening(rows)
            return system, whitened, summed_squares(weight, whitened), product(carried, change)

        # The sample itself has squares that sum to at most 1.
        strange = largest(lengths) > jnp.finfo(rows.dtype).eps ** -0.4
        system, whitened, energy, carried = when(strange, cover, (self, whitened, energy, carried))
        return system.weighing(energy, summed_squares(weight, rows)), whitened, carried

    def weighing(self, energy: Float[Array, " m"], raw_energy: Float[Array, " m"]) -> Self:
        """With more added to the two energies."""
        return dataclasses.replace(
            self, energy=self.energy + energy, raw_energy=self.raw_energy + raw_energy
        )

    def solve(self, features: FeatureMap, ridge: Float[Array, ""] | None) -> Solution:
        """Solve for the features in use. A ridge of `None` is the least that the dtype can bear."""
        used = features.in_use
        if ridge is None:
            limits = jax.lax.stop_gradient(self)._ridge_limits(used, features.same_units)
            weights, doubt, ridge = least_ridge(System._attempt, self, used, *limits)
            # Such a ridge may steady a solution, but must not be what balances the equations.
            singular = ridge * largest(jnp.abs(weights)) > 0.1 * self._largest_target(used)
            singular |= doubt >= 1
        else:
            ridge = jnp.asarray(ridge, self.vector.dtype)
            weights, doubt = self._attempt(used, ridge)
            singular = doubt >= 1
        finite = all_of(jnp.isfinite(jnp.vstack([self.matrix, self.vector, self.raw_energy])))
        status = jnp.where(finite, flag(Status.SINGULAR, singular), jnp.int32(Status.NONFINITE))
        return Solution(weights, ridge, status)

    def _widened(self, rows: Float[Array, "rows m"]) -> tuple[Self, Float[Array, "m m"]]:
        assert self.whitening is not None
        whitening, change = self.whitening.widened(rows)
        matrix = jnp.linalg.multi_dot([change.T, self.matrix, change], precision="highest")
        vector = product(self.vector, change)
        energy = summed_squares(self.energy, change)
        lost = jax.tree.map(jnp.zeros_like, self.lost)
        return type(self)(whitening, matrix, vector, energy, self.raw_energy, lost), change

    def _attempt(self, used: Bool[Array, " m"], ridge: Array) -> tuple[Array, Float[Array, ""]]:
        """The weights under one ridge, and `guarded_solve`'s doubt about them."""
        eps = jnp.finfo(ridge.dtype).eps
        identity = jnp.eye(len(used), dtype=ridge.dtype)
        if self.whitening is None:
            system, penalty, feature_noise = self, identity, 0 * identity
        else:
            # Whitening stretches the ridge out of all proportion, so it is whitened as rows too.
            total = largest(self.energy)
            share = jax.lax.stop_gradient(ridge / jnp.where(total > 0, total, 1))
            system, _ = self._widened(jnp.sqrt(share) * identity)
            assert system.whitening is not None
            inverse = system.whitening.inverse
            penalty = product(inverse.T, inverse)
            blur = 4 * eps * jnp.sqrt(self.raw_energy)[:, None] * inverse
            feature_noise = product(blur.T, blur)

        magnitude = jax.lax.stop_gradient(system.energy + ridge * jnp.diag(penalty))
        scale = jnp.where(magnitude > 0, jax.lax.rsqrt(magnitude), 1)
        matrix = scale[:, None] * (system.matrix + ridge * penalty) * scale
        noise = scale[:, None] * feature_noise * scale + 8 * eps * identity
        both = used[:, None] & used
        solution, doubt = guarded_solve(
            jnp.where(both, matrix, identity),
            jnp.where(used, scale * system.vector, 0),
            jnp.where(both, noise, 0),
        )
        weights = scale * solution
        if system.whitening is not None:
            weights = product(system.whitening.inverse, weights)
        return weights, doubt

    def _ridge_limits(self, used: Bool[Array, " m"], same_units: bool) -> tuple[Array, Array]:
        """A ridge just above the features' own rounding, and one beyond which it is no help."""
        limits = jnp.finfo(self.vector.dtype)
        energy = jnp.where(used, self.raw_energy, 0)
        resolution = max(16 * limits.eps, _FINEST_RESOLUTION)
        lowest = jnp.maximum(resolution**2 * reference_energy(energy, same_units), limits.tiny**0.5)
        return lowest, 64 * limits.eps * energy.sum()

    def _largest_target(self, used: Bool[Array, " m"]) -> Float[Array, ""]:
        """The largest entry of b in the user's coordinates."""
        vector = self.vector
        if self.whitening is not None:
            vector = product(vector, self.whitening.factor)
        return largest(jnp.abs(jnp.where(used, vector, 0)))


def reference_energy(energy: Float[Array, " m"], same_units: bool) -> Float[Array, ""]:
    """The Σ w·φ² to which a default ridge is scaled, given that of each feature in use."""
    most = largest(energy)
    # A ridge that suits the largest feature would flatten one that is in smaller units.
    return most if same_units else energy.min(where=energy > 0, initial=most)


def sparse_differences(
    active: Int[Array, "steps+1 active"], discount: Float[Array, " steps"]
) -> tuple[Int[Array, "steps 2*active"], Float[Array, "steps 2*active"]]:
    """φ(s) − γφ(s′) for each step of a path, as indices and the entries there."""
    # A feature at both ends gets the one entry 1 − γ, since separate sums of 1 and γ would cancel.
    shared, discount = active[:-1, :, None] == active[1:, None], discount[:, None]
    entries = jnp.hstack([1 - discount * shared.any(2), -discount * ~shared.any(1)])
    return jnp.hstack([active[:-1], active[1:]]), entries


def square_capacity(features: FeatureMap) -> int:
    """The map's capacity, if a square matrix of that order can be held."""
    if features.capacity > MAX_CAPACITY:
        raise ValueError(
            f"features has capacity {features.capacity:,}, and a least-squares learner holds its "
            f"square; the limit is {MAX_CAPACITY:,}. Use fewer features, or lj.TD"
        )
    return features.capacity


def _even_sample(states: Array, live: Bool[Array, " rows"], most: int) -> tuple[Array, Array]:
    """Up to `most` of the live states, evenly spaced, and which of the places hold one."""
    if len(states) <= most:
        return states, live
    seen = jnp.cumsum(live, dtype=jnp.int32)
    stride = jnp.maximum(seen[-1] / most, 1)
    rank = (jnp.arange(most) * stride).astype(jnp.int32)
    return states[jnp.searchsorted(seen, rank + 1)], rank < seen[-1]
