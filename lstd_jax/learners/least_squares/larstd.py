"""Least-angle regression for temporal-difference learning."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import NON_NEGATIVE, Numbers
from lstd_jax.core.axes import varying_like
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import in_any_run, when
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.least_squares.lstd import LSTD
from lstd_jax.learners.least_squares.selecting import SelectingLSTD, solve_chosen
from lstd_jax.learners.least_squares.tableau import Tableau, highest
from lstd_jax.learners.sketch import Vector
from lstd_jax.learners.solve import Solution, solve
from lstd_jax.learners.sums import EPS, Sums
from lstd_jax.linalg.products import product

__all__ = ["LARSTD"]

_KNOTS_PER_FEATURE = 50
"""A path has a few knots for each feature. The limit is for one that rounding sends in circles."""


@stored_as("larstd")
class LARSTD(SelectingLSTD):
    """LARS-TD: the TD fixed point under an L1 penalty, which sets most weights to 0.

    With LSTD's sums A and b, and c = b − (A + ridge·I)·β, it finds the weights at which

        |cⱼ| ≤ penalty                for every feature
        cⱼ = penalty·sign(βⱼ)        wherever βⱼ ≠ 0

    At γ = 0 that is the lasso, or with a ridge the elastic net. It follows the path of these
    weights down from the penalty max|b|, where all are 0. Under `vmap`, all penalties share one
    pass over the data and one path. Off-policy, or with few transitions for each feature, the path
    may end above the penalty. The status is then `SINGULAR`.

    Args:
        features: A feature map, or a plain function of one observation. The penalty is the same
            for every weight, so scale the features alike.
        gamma: The discount γ.
        penalty: The bound on the summed correlations c. At 0 this is LSTD, and needs no path.
        trace_decay: λ, from 0 for one-step bootstrapping to 1 for Monte Carlo.
        ridge: Added to the summed system. `None` adds none, as the chosen features are
            independent. At penalty 0 it is LSTD's default.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> states = jnp.eye(3)
        >>> data = lj.Transitions(state=states, reward=[1.0, 4.0, 2.0], next_state=states)
        >>> lj.LARSTD(lambda x: x, gamma=0.5, penalty=1.5).fit(data).weights.round(2).tolist()
        [0.0, 5.0, 1.0]

    References:
        Kolter and Ng, Regularization and feature selection in least-squares temporal difference
        learning, ICML 2009.
    """

    penalty: Any = eqx.field(kw_only=True)

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        penalty: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
    ) -> None:
        LSTD.__init__(self, features, gamma=gamma, trace_decay=trace_decay, ridge=ridge)
        self.penalty = NON_NEGATIVE.check("penalty", penalty)

    def valid(self) -> Bool[Array, ""]:
        return super().valid() & NON_NEGATIVE.holds(self.penalty)

    def _select(self, sums: Sums, features: FeatureMap, ridge: Array, dtype: Any) -> Solution:
        penalty, start = jnp.asarray(self.penalty, ridge.dtype), Tableau.of(sums, ridge)
        signs, reached = _follow_path(start, features.in_use, jax.lax.stop_gradient(penalty))
        found = solve_chosen(sums, signs != 0, ridge, dtype, penalty * signs)
        # At a knot, rounding can take a weight just past 0.
        weights = jnp.where(signs * found.weights < 0, 0, found.weights)
        sound = reached & _is_optimal(start, features.in_use, weights, penalty)
        found = Solution(weights, ridge, most_severe(found.status, flag(Status.SINGULAR, ~sound)))
        return when(penalty == 0, lambda: solve(sums, features, self.ridge, dtype), found)


class _Path(NamedTuple):
    """The path down to the penalty `level`. Only `answer` and `reached` depend on the one wanted.

    Attributes:
        signs: Those of the weights just below `level`, with 0 for inactive features.
        answer: The signs at the wanted penalty, once that is `reached`.
    """

    tableau: Tableau
    signs: Vector
    level: Float[Array, ""]
    knots: Int[Array, ""]
    ended: Bool[Array, ""]
    answer: Vector
    reached: Bool[Array, ""]


def _follow_path(tableau: Tableau, used: Array, penalty: Array) -> tuple[Vector, Array]:
    """The path's `answer` at a positive penalty, and whether the path gets there."""

    def goes_on(path: _Path) -> Bool[Array, ""]:
        return ~path.reached & ~path.ended & (path.knots < _KNOTS_PER_FEATURE * len(used))

    def advance(path: _Path) -> _Path:
        tableau = path.tableau
        # A feature that depends on the active ones keeps its share of the penalty, and can wait.
        j, level = highest(
            jnp.where(used, _knots(tableau, path.signs, path.level), 0),
            unless=lambda j: ~tableau.active[j] & tableau.is_dependent(j),
        )
        arrives = goes_on(path) & (level <= penalty)
        return _Path(
            tableau.pivoted(j),
            path.signs.at[j].set(jnp.where(tableau.active[j], 0, jnp.sign(tableau.vector[j]))),
            level,
            path.knots + 1,
            # After a negative pivot the weight would move against its sign: the path turns back.
            path.ended | ~((tableau.matrix[j, j] > 0) & (level > 0)),
            jnp.where(arrives, path.signs, path.answer),
            path.reached | arrives,
        )

    # The path goes on while any run needs it, so `vmap` over `penalty` keeps just one tableau.
    zeros, top = jnp.zeros_like(tableau.vector), jnp.max(jnp.abs(tableau.vector))
    no = jnp.asarray(False)
    start = _Path(tableau, zeros, top, jnp.int32(0), no, zeros, ~(penalty > 0))
    path = jax.lax.while_loop(lambda path: in_any_run(goes_on(path)), advance, varying_like(start))
    return path.answer, path.reached


def _knots(tableau: Tableau, signs: Vector, level: Array) -> Vector:
    """For each feature, the next penalty below `level` at which it enters or leaves, or else 0.

    Until then, its weight if it is active, and else its correlation, is `end` − penalty·`slope`.
    """
    end, slope = tableau.vector, product(tableau.matrix, signs)
    meets = jnp.where(tableau.active, signs * end < 0, end != 0)
    rate = jnp.where(tableau.active, 0, 1) + jnp.sign(end) * slope
    # One that rounding has already taken past its bound is due at once.
    return jnp.where(meets, jnp.where(level * rate > jnp.abs(end), jnp.abs(end) / rate, level), 0)


def _is_optimal(start: Tableau, used: Array, weights: Vector, penalty: Array) -> Bool[Array, ""]:
    """Whether the conditions hold, up to rounding."""
    correlations = start.vector - product(start.matrix, weights)
    excess = jnp.abs(correlations - penalty * jnp.sign(weights)) - penalty * (weights == 0)
    rounding = EPS * jnp.sqrt(start.scales * product(start.scales, weights**2))
    return jnp.all(~used | (excess <= EPS**0.5 * penalty + 16 * rounding))
