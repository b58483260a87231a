"""The level of the values, which the default ridge leaves to the data.

Let u be weights that give the value 1 everywhere. The penalty is on β − c·u, at the level c that
makes it least, as a regression leaves its intercept unpenalised. So a weight that the data leave
open follows the others, and a constant added to the values changes nothing else.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from lstd_jax.learners.sketch import Sketch, Vector
from lstd_jax.linalg.noise import share_of

_FLAT = 1e-6
"""A function counts as constant if its deviation on the data is under this share of its mean."""


def constant_weights(sketch: Sketch, used: Bool[Array, " m"]) -> Vector:
    """u, or 0 if none of the usual sums of features is constant on the data.

    In turn, those are the sum of the indicators (tables and tiles), of the features that are
    constant by themselves, and of all (normalised bumps and interpolation).
    """
    flat = sketch.spreads < _FLAT**2 * sketch.squares
    sums = jnp.column_stack([used & sketch.indicators, used & flat, used]).astype(jnp.float64)
    mean, variance = sketch.value_moments(sums)
    constant = (variance < (_FLAT * mean) ** 2) & (not sketch.centred)
    first = constant & (jnp.arange(len(mean)) == constant.argmax())
    return (sums * share_of(first, mean)).sum(1)


def level_shares(constant: Vector, ridges: Vector) -> Vector:
    """The level c is this times β."""
    # With a sliver of the penalty left, a level that nothing else fixes shows as the ridge's pull.
    return (1 - 2.0**-40) * share_of(ridges * constant, (ridges * constant**2).sum())
