"""What every estimator gives back."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Range
from lstd_jax.core.float64 import via_float64, wide
from lstd_jax.core.settings import Setting
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.value import raise_unless_ok

CONFIDENCE = Setting("confidence", Range(0, 1, excludes_low=True))
LEAST_EPISODES = 10
"""With fewer effective episodes than this, a variance is too rough to rely on."""

Scalar = Float[Array, ""]


@stored_as("off-policy estimate")
class Estimate(eqx.Module):
    """An estimate of the target policy's mean value over the start states, with diagnostics.

    Attributes:
        value: The estimate.
        standard_error: Its standard error, due to sampling.
        interval: The confidence interval, `(low, high)`. Where support is missing, it is wider than
            the standard error alone implies.
        support: Near 1 if the data cover what the target policy does, and lower if they do not.
        effective_episodes: The effective sample size: the number of equally weighted episodes that
            would be worth as much.
        status: The integer code of a `Status`. With `LOW_SUPPORT` the numbers are still given, but
            do not trust them.
    """

    value: Scalar
    standard_error: Scalar
    interval: tuple[Scalar, Scalar]
    support: Scalar
    effective_episodes: Scalar
    status: Int[Array, ""]

    def check(self) -> Self:
        """Return this estimate if its status is `OK`, and otherwise raise a `ValueError`."""
        raise_unless_ok(self.status)
        return self


def estimate(
    status: Int[Array, ""], low_support: Bool[Array, ""], *, half_width: Scalar, **numbers: Scalar
) -> Estimate:
    """An `Estimate` of these numbers, or of NaN unless the status is usable."""
    status = most_severe(status, flag(Status.LOW_SUPPORT, low_support | ~jnp.isfinite(half_width)))
    overflowed = is_usable(status) & ~jnp.isfinite(numbers["value"] + numbers["support"])
    status = most_severe(status, flag(Status.NONFINITE, overflowed))
    kept = {name: jnp.where(is_usable(status), x, jnp.nan) for name, x in numbers.items()}
    half = jnp.where(jnp.isnan(half_width), jnp.inf, half_width).astype(kept["value"].dtype)
    return Estimate(**kept, interval=(kept["value"] - half, kept["value"] + half), status=status)


def student_quantile(confidence: Any, freedom: Scalar) -> Scalar:
    """How many standard errors Student's interval reaches, by Wallace's (1959) approximation.

    From 3 degrees of freedom on, it is within about 1% at 95%. Below that it errs on the safe side.
    """
    normal = ndtri(jnp.asarray((1 + confidence) / 2, freedom.dtype))
    stretched = normal * (8 * freedom + 3) / (8 * freedom + 1)
    return jnp.where(freedom > 0, jnp.sqrt(freedom * jnp.expm1(stretched**2 / freedom)), jnp.inf)


def effective_number(weights: Float[Array, " n"]) -> Scalar:
    """Kish's (Σ w)² / Σ w²."""
    return divided(weights.sum() ** 2, (weights**2).sum())


def segment_sum(terms: Float[Array, "rows ..."], segment: Int[Array, " rows"], count: int) -> Array:
    """The sum of the terms in each of `count` segments."""
    return via_float64(lambda: jax.ops.segment_sum(wide(terms), segment, count), terms.dtype)()


def divided(numerator: Array, denominator: Array) -> Array:
    """The quotient, and 0, with a finite derivative, where there is nothing to divide by."""
    return jnp.where(denominator != 0, numerator / jnp.where(denominator != 0, denominator, 1), 0)
