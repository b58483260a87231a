"""From sums to weights, inside `in_float64`. docs/accuracy.md explains the ridge and the error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.status import Status, flag
from lstd_jax.core.tracing import when
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.level import constant_weights, level_shares
from lstd_jax.learners.ridge import DefaultRidge
from lstd_jax.learners.sketch import Vector
from lstd_jax.learners.sums import Sums
from lstd_jax.linalg.noise import PROBES, probes, share_of
from lstd_jax.linalg.solve import inverse_of

TOLERANCE = 0.01
"""The share of the values' scale by which rounding may move them."""

# How far the largest error on the data may exceed a typical one. An error that has passed through
# A⁻¹ is the less even, since it gathers where data are few.
_PEAK, _SOLVED_PEAK = 7, 12

Scalar = Float[Array, ""]


class Solution(NamedTuple):
    """Weights, with the largest ridge on any of them and how the solve ended."""

    weights: Vector
    ridge: Scalar
    status: Int[Array, ""]

    def singular_if(self, condition: Any) -> "Solution":
        return self._replace(status=jnp.maximum(self.status, flag(Status.SINGULAR, condition)))


class _Errors(NamedTuple):
    """The shares of the values by which rounding and the ridge move them, and of the weights."""

    rounding: Scalar
    pull: Scalar
    rounding_of_weights: Scalar
    pull_on_weights: Scalar


class _Target(NamedTuple):
    """What the ridge pulls towards: `prior`, plus any multiple of `constant`.

    If that choice is arbitrary, `others` would have done as well.
    """

    prior: Vector | float | None
    constant: Vector | None = None
    others: Float[Array, "m n"] | None = None


def solve(
    sums: Sums,
    features: FeatureMap,
    ridge: Scalar | None,
    dtype: Any,
    prior: Vector | float | None = None,
    *,
    greedy: bool = False,
    constant: Vector | None = None,
) -> Solution:
    """Solve (A + ridge·I)β = b + ridge·prior, for features that were computed in `dtype`.

    `greedy` says that a policy will seek out the largest values, poorly determined as they may be.
    With neither ridge nor prior, the level of the values goes unpenalised. `constant` is for a
    caller who knows the weights whose value is 1 better than the sums do.
    """
    used = jnp.tile(features.in_use, len(sums.vector) // features.capacity)
    if ridge is not None:
        return solve_with_ridge(sums, used, ridge, dtype, prior)
    default = DefaultRidge(jax.lax.stop_gradient(sums), used, features.same_units)
    target = _Target(prior, constant)
    if prior is None and constant is None and not sums.sketch.centred:
        constant = constant_weights(default.sums, features)
        target = _Target(None, constant, jnp.where(constant.any(), 0, default.other_priors))
    first, errors = _solved(sums, used, default.least, dtype, target)
    relative = first.weights
    if greedy and constant is not None:
        # A policy sees only the differences between values.
        relative = default.without_level(relative, constant)
    dependent, excess = default.are_dependent(relative), errors.rounding / TOLERANCE
    tamed = dependent & greedy & features.same_units

    def raised() -> tuple[Solution, Scalar]:
        ridges = default.raised(excess, errors.pull_on_weights, tamed, dtype)
        found, left = _solved(sums, used, ridges, dtype, target)
        # A ridge no longer pulls on what it has erased. The first solve shows that, to its error.
        moved, felt = default.change(first.weights, found.weights)
        erased = jnp.where(dependent, felt * moved - errors.rounding / _SOLVED_PEAK, moved)
        return found, jnp.fmax(left.pull, erased)

    found, pull = when(tamed | ~(excess <= 1), raised, (first, errors.pull))
    # Among nearly dependent features the ridge has to choose. It must not decide anything else.
    most = jnp.where(dependent, jnp.inf if greedy else 0.5, TOLERANCE / 2)
    return found.singular_if((pull > most) | default.hides_a_feature(dtype))


def solve_with_ridge(
    sums: Sums, used: Bool[Array, " m"], ridge: Scalar, dtype: Any, prior: Any = None
) -> Solution:
    """`solve` for the `used` features. A ridge of one's own must determine the weights too."""
    ridges = ridge * jnp.ones(len(used), jnp.float64)
    found, errors = _solved(sums, used, ridges, dtype, _Target(prior))
    return found.singular_if(~(errors.rounding_of_weights < 1))


def _solved(
    sums: Sums, used: Bool[Array, " m"], ridges: Vector, dtype: Any, target: _Target
) -> tuple[Solution, _Errors]:
    prior = jnp.where(used, 0.0 if target.prior is None else target.prior, 0.0)
    sizes = jax.lax.stop_gradient(sums.scales + ridges)
    scale = jnp.where(used & (sizes > 0), jax.lax.rsqrt(sizes), used)[:, None]
    # The transpose is how LAPACK wants the matrix in memory, so all is done to that.
    penalty = jnp.diag(jnp.where(used, ridges * scale[:, 0] ** 2, 1))
    if (constant := target.constant) is not None:
        shares = level_shares(constant, ridges)
        penalty -= jnp.outer(scale[:, 0] * shares, scale[:, 0] * ridges * constant)
    inverse = inverse_of((scale * sums.transposed * scale.T + penalty).T)
    solved = (scale * inverse(scale * (sums.vector + ridges * prior)[:, None]))[:, 0]

    # The same factors show what errors of the size of the rounding would do, and the ridge too.
    goal = prior if constant is None else (shares * solved).sum() * constant
    sums, weights, pulled = jax.lax.stop_gradient((sums, solved, ridges * (solved - goal)))
    sketch, unit = sums.sketch, float(jnp.finfo(dtype).eps) / 2
    in_sums = sums.rounding(weights, dtype)[:, None] * probes(len(used))
    in_features = [] if dtype == jnp.float64 else [sketch.disturbances(weights, used, unit)]
    others = in_sums[:, :0] if target.others is None else ridges[:, None] * target.others
    causes = jnp.column_stack([others, *in_features, in_sums, pulled])
    each = jnp.column_stack([scale * jax.lax.stop_gradient(inverse(scale * causes)), weights])
    arbitrary, values = jnp.split(sketch.value_scales(each), [others.shape[1]])
    lengths = jnp.sqrt((sizes[:, None] * each**2).sum(0))
    moved = jnp.sqrt((values[:-2] ** 2).sum() / PROBES)
    rounding = jnp.hypot(_PEAK * unit * sketch.term_size(weights), _SOLVED_PEAK * moved)
    errors = _Errors(
        share_of(rounding, values[-1]),
        jnp.append(arbitrary, share_of(values[-2], values[-1])).max(),
        share_of(_PEAK * lengths[-PROBES - 2 : -2].max(), lengths[-1]),
        share_of(lengths[-2], lengths[-1]),
    )
    status = flag(Status.NONFINITE, ~(sums.finite & jnp.isfinite(prior).all()))
    found = Solution(solved, jnp.where(used, ridges, 0).max(), status)
    return found.singular_if(~(errors.rounding <= TOLERANCE)), errors
