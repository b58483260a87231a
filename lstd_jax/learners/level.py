"""The level of the values, which the default ridge leaves to the data.

Let u be weights that give the value 1 everywhere. The penalty is on β − c·u, at the level c that
makes it least, as a regression leaves its intercept unpenalised. So a weight that the data leave
open follows the others, and a constant added to the values changes nothing else.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.learners.sketch import Sketch, Vector
from lstd_jax.learners.sums import Sums
from lstd_jax.linalg.noise import share_of
from lstd_jax.linalg.products import product

_FLAT = 1e-6
"""A function counts as constant if its deviation on the data is under this share of its mean."""


def constant_weights(sums: Sums, features: FeatureMap) -> Vector:
    """u, or 0 if none of the usual sums of features is 1 at all the states and next states."""
    sketch, copies = sums.sketch, sums.sketch.totals.shape[1]
    if isinstance(features, SparseFeatureMap):
        return jnp.tile(constant_on_states(sketch, features), copies)
    # A feature that is active only at next states may be one more cell of a table, or anything.
    reached = (sums.transposed != 0).any(1).reshape(copies, -1).any(0)
    options = jnp.tile(_candidates(sketch, features, reached), (copies, 1)).T
    # If φ′·u is 1 too, then Au = Σ w·(1 − γ)·z.
    residuals = product(options, sums.transposed) - sketch.level
    residuals *= jnp.tile(features.in_use, copies)
    misses = share_of(abs(residuals), jnp.sqrt(sketch.totals[0].sum() * sums.scales)).max(1)
    misses = jnp.where(options.any(1), misses, jnp.inf)
    best = jnp.maximum(misses, _FLAT / 1000).argmin()
    return jnp.where(misses[best] < _FLAT, options[best], 0)


def constant_on_states(sketch: Sketch, features: FeatureMap) -> Vector:
    """The same, without regard to the next states, and for one copy of the features."""
    options = _candidates(sketch, features, jnp.asarray(False))
    return options[:, options.any(0).argmax()]


def _candidates(
    sketch: Sketch, features: FeatureMap, reached: Bool[Array, "..."]
) -> Float[Array, "m sums"]:
    """Sums of features, scaled to be 1 at the states. One that varies there is 0 instead.

    They are those of the features that are constant by themselves, of the indicators (tables and
    tiles), and of all (normalised bumps). The last two come again with the `reached` features
    that no state has. Nothing is known of any other such feature, unless the map is sparse.
    """
    sketch = sketch.of_states()
    seen = sketch.squares > 0
    flat = (sketch.spreads < _FLAT**2 * sketch.squares) * jnp.sign(sketch.features[0])
    parts = [flat, *(x & y for y in (seen, seen | reached) for x in (sketch.indicators, True))]
    parts = [jnp.ones_like(flat)] if isinstance(features, SparseFeatureMap) else parts
    sums = features.in_use[:, None] * jnp.column_stack(parts)
    mean, variance = sketch.value_moments(sums)
    return sums * share_of((variance < (_FLAT * mean) ** 2) & (not sketch.centred), mean)


def level_shares(constant: Vector, ridges: Vector) -> Vector:
    """The level c is this times β."""
    # With a sliver of the penalty left, a level that nothing else fixes shows as the ridge's pull.
    return (1 - 2.0**-40) * share_of(ridges * constant, (ridges * constant**2).sum())
