"""A few sums beside A and b, which tell how large values are on the data and how they round.

Σ w·V² would take the Gram matrix, and so a second product in the pass. A random projection of it
takes only a few rows. ξ(s) is 1 followed by random numbers that are hashed from the state, so these
sums, like A and b, do not depend on how the data are cut or merged.
"""

import dataclasses
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.stored import stored_as
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.linalg.noise import PROBES, hashed_noise, probes, share_of
from lstd_jax.linalg.products import product, rounding_samples, rounds_rows
from lstd_jax.linalg.sparse import Rows, SparseRows, column_sums, summed_squares

Vector = Float[Array, " m"]
Ends = tuple[Any, Any]

_ROWS = 12


@stored_as("sketch")
class Sketch(eqx.Module):
    """Sums for m features, which LSTD-Q has in several copies end to end.

    Attributes:
        squares: Σ w·φ².
        features: Σ w·ξ·φᵀ.
        totals: Σ w·ξ, for each copy.
        rewards: Σ w·ξ·r, for the last few entries of ξ.
        successors: Likewise Σ w·ξ·γφ′ᵀ. With the last two, `features` gives samples of Σ w·ξ·δ.
            Any `rounding_samples` add their Σ error·δ to those.
        noise: Likewise Σ w·(ξ − ξ′)·zᵀ: what b would gain from noise of size 1 in the values.
            Any `rounding_samples` add their errors in φ − γφ′ to that noise.
        level: Σ w·(1 − γ)·z: what b would gain if every value were 1 more. Not for sparse features.
        additions: How often A and b have been rounded: once for each block, or each sparse row.
    """

    squares: Vector
    features: Float[Array, "rows m"]
    totals: Float[Array, "rows copies"]
    rewards: Float[Array, " probes"]
    successors: Float[Array, "probes m"]
    noise: Float[Array, "probes m"]
    level: Vector
    additions: Float[Array, ""]
    centred: ClassVar[bool] = False
    """Whether the values are (φ − φ̄)·β."""

    @classmethod
    def empty(cls, m: int) -> Self:
        """That of no transitions."""
        shapes = m, (_ROWS, m), (_ROWS, 1), PROBES, (PROBES, m), (PROBES, m), m, ()
        return cls(*(jnp.zeros(shape, jnp.float64) for shape in shapes))

    def add(
        self, block: TransitionBlock, ends: Ends, gamma: Any, traces: Rows, weight: Array
    ) -> Self:
        """With one more block. It takes what `Sums.add` takes, and has no derivative."""
        given = block, ends, gamma, traces, weight
        block, ends, gamma, traces, weight = jax.lax.stop_gradient(given)
        here, there = (hashed_noise(x, _ROWS) for x in (block.state, block.next_state))
        mixing = block.weight * jnp.where(jnp.arange(_ROWS)[:, None] == 0, 1, here)
        sparse = isinstance(ends[0], SparseRows)
        # Where a device rounds w·z itself, that meets the TD errors as the features' rounding does.
        coarse = None if sparse else rounding_samples(traces, weight, ends, block.state)
        columns = mixing if coarse is None else jnp.vstack([mixing, coarse.traces])
        sums = column_sums(columns, ends[0])
        added = dataclasses.replace(
            self,
            squares=self.squares + summed_squares(block.weight, ends[0]),
            features=self.features + sums[:_ROWS],
            totals=self.totals + mixing.sum(1, keepdims=True),
            additions=self.additions + (jnp.count_nonzero(weight) if sparse else 1),
        )
        if sparse:
            return added
        # Apart from γ, so that its values share the product.
        leaving, staying = column_sums(
            jnp.stack([1 - block.survival, block.survival]), traces, weight
        )
        added = dataclasses.replace(added, level=self.level + leaving + (1 - gamma) * staying)
        # The rest is for features that are rounded more than the sums are.
        if ends[0].dtype == jnp.float64:
            return added
        mixing, change = mixing[-PROBES:], (here - block.survival * there)[-PROBES:]
        successors = self.successors
        if coarse is not None:
            mixing, change = mixing + coarse.traces, change + coarse.differences
            successors = successors - sums[_ROWS:] + coarse.successors
        onward = column_sums(jnp.float32(mixing * block.survival), ends[1])
        return dataclasses.replace(
            added,
            rewards=self.rewards + (mixing * block.reward).sum(1),
            successors=successors + gamma * onward,
            noise=self.noise + column_sums(change, traces, weight),
        )

    def joined(self) -> Self:
        """One sketch for all the copies, which this holds along a first axis."""
        names = "squares", "features", "totals", "successors", "noise", "level"
        columns = {name: jnp.hstack(getattr(self, name)) for name in names}
        return type(self)(**columns, rewards=self.rewards.sum(0), additions=self.additions.max())

    def of_states(self) -> Self:
        """With the `squares`, `features` and `totals` of all the copies added up."""
        copies, names = self.totals.shape[1], ("squares", "features", "totals")
        parts = {x: jnp.stack(jnp.split(getattr(self, x), copies, -1)) for x in names}
        return dataclasses.replace(self, **{x: parts[x].sum(0) for x in names})

    def of_features(self, kept: Array) -> Self:
        """The sketch of only some of the features."""
        names = "squares", "features", "successors", "noise", "level"
        return dataclasses.replace(self, **{x: getattr(self, x)[..., kept] for x in names})

    @property
    def spreads(self) -> Vector:
        """About Σ w·(φ − φ̄)²."""
        totals = jnp.repeat(self.totals, len(self.squares) // self.totals.shape[1], axis=1)
        return totals[0] * _moments(self.features, totals)[1]

    @property
    def indicators(self) -> Bool[Array, " m"]:
        """Which features seem to be only ever 0 or 1."""
        return jnp.abs(self.features[0] - self.squares) <= 1e-4 * self.squares

    def tiles(self, used: Bool[Array, " m"]) -> Bool[Array, " m"]:
        """The indicators in use, if they overlap and are not all just saturated units."""
        found = used & self.indicators
        overlap = (found * self.squares).sum() > 1.5 * self.totals[0].sum()
        return found & overlap & (found & (self.spreads >= 1e-3 * self.squares)).any()

    def value_moments(self, weights: Float[Array, "m n"]) -> tuple[Array, Array]:
        """For each column of weights, the mean and about the variance of its values on the data."""
        return _moments(product(self.features, weights), self.totals.sum(1, keepdims=True))

    def value_scales(self, weights: Float[Array, "m n"]) -> Float[Array, " n"]:
        """For each column of weights, about |mean| + 2·deviation of its values on the data."""
        mean, variance = self.value_moments(weights)
        return (0 if self.centred else jnp.abs(mean)) + 2 * jnp.sqrt(variance)

    def term_size(self, weights: Vector, squares: Vector | None = None) -> Float[Array, ""]:
        """The root mean square of |(φ₁β₁, φ₂β₂, …)|, which is far above V's if terms cancel."""
        squares = self.squares if squares is None else squares
        return jnp.sqrt(share_of((squares * weights**2).sum(), self.totals[0].sum()))

    def disturbances(self, weights: Vector, used: Array, unit: float) -> Float[Array, "m probes"]:
        """Samples of what b − Aβ gains if each feature has a relative error of size `unit`.

        The errors in the values meet the traces, and the errors in the traces meet the TD errors.
        """
        td_errors = self.rewards + ((self.successors - self.features[-PROBES:]) * weights).sum(1)
        # A feature that does not vary is rounded alike at every state, and tiles not at all.
        squares = jnp.minimum(unit**2 * self.squares, self.spreads) * self.noise.any()
        squares = squares if rounds_rows() else jnp.where(self.tiles(used), 0, squares)
        in_traces = jnp.sqrt(share_of(squares * (td_errors**2).mean(), self.totals[0].sum()))
        in_values = unit * self.term_size(weights)
        return in_values * self.noise.T + in_traces[:, None] * probes(len(weights))


def _moments(sums: Float[Array, "rows n"], totals: Float[Array, "rows #n"]) -> tuple[Array, Array]:
    """The mean and about the variance of each x, from Σ w·ξ·x and Σ w·ξ."""
    mean = share_of(sums[0], totals[0])
    return mean, share_of(((sums - mean * totals) ** 2).sum(0), (totals[1:] ** 2).sum(0))
