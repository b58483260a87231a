"""What the learners with sparse weights share: LSTD's pass, and its solve on chosen features."""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.tracing import in_any_run
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.least_squares.lstd import LSTD, LSTDState
from lstd_jax.learners.solve import Solution, solve_with_ridge
from lstd_jax.learners.sums import Sums

_ALWAYS_WHOLE = 128
"""Up to this many features, a smaller solve saves less than it takes to compile."""


class SelectingLSTD(LSTD):
    """LSTD with another solver, which gives weights to only some of the features.

    A subclass checks its own setting in `__init__` and `valid`, and does not declare it as a
    `Setting`: the pass reads all of those, and `vmap` would repeat it for each value.
    """

    @abc.abstractmethod
    def _select(self, sums: Sums, features: FeatureMap, ridge: Array, dtype: Any) -> Solution:
        """Choose among the features in use, and solve for their weights."""

    def _solve(self, state: LSTDState, features: FeatureMap, dtype: Any) -> Solution:
        if self.prior is not None:
            raise ValueError(f"{type(self).__name__} pulls weights towards 0, and takes no prior")
        ridge = jnp.float64(0 if self.ridge is None else self.ridge)
        found = self._select(state.sums, features, ridge, dtype)
        # A feature that is not a number would otherwise just go unchosen.
        status = most_severe(found.status, flag(Status.NONFINITE, ~state.sums.finite))
        return found._replace(status=status)


def solve_chosen(
    sums: Sums, chosen: Bool[Array, " m"], ridge: Array, dtype: Any, correlations: Any = 0
) -> Solution:
    """Solve b − (A + ridge·I)β = `correlations` on the chosen features, with 0 for other weights.

    This starts afresh from the sums, so what rounding did to a tableau cannot reach the weights.
    """
    m, size, order = len(chosen), chosen.sum(), jnp.argsort(~chosen, stable=True)
    target = sums.vector - correlations

    def among_first(capacity: int) -> Solution:
        kept = order[:capacity]
        subset = Sums(sums.transposed[kept][:, kept], target[kept], sums.sketch.of_features(kept))
        found = solve_with_ridge(subset, chosen[kept], ridge, dtype)
        weights = jnp.zeros(m, found.weights.dtype).at[kept].set(found.weights)
        return found._replace(weights=jnp.where(chosen, weights, 0))

    if m <= _ALWAYS_WHOLE:
        return among_first(m)
    # Shapes cannot follow `size`. Most choices fit in a quarter, which takes 1/64 of the work.
    whole, quarter = (functools.partial(among_first, capacity) for capacity in (m, m // 4))
    return jax.lax.cond(in_any_run(size > m // 4), whole, quarter)
