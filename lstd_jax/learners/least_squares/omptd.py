"""Orthogonal matching pursuit for temporal-difference learning."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from lstd_jax.core.arguments import Numbers, Range, count, is_traced
from lstd_jax.core.axes import varying_like
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import in_any_run
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features
from lstd_jax.learners.least_squares.lstd import LSTD, LSTDState
from lstd_jax.learners.least_squares.selecting import SelectingLSTD, solve_chosen
from lstd_jax.learners.least_squares.tableau import Tableau, highest
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.sums import Sums

__all__ = ["OMPTD"]


@stored_as("omptd")
class OMPTD(SelectingLSTD):
    """OMP-TD: LSTD on a few features, chosen greedily from many.

    With LSTD's sums A and b, it starts from β = 0 and repeats `nonzero` times:

        c ← b − A·β
        choose the unused feature j with the largest |cⱼ| / √(Σ w·φⱼ²)
        solve (A + ridge·I)·β = b on the features chosen so far

    So without a ridge, the units of the features make no difference. Under `vmap`, all values of
    `nonzero` share one pass over the data and one search.

    Args:
        features: A feature map, or a plain function of one observation.
        gamma: The discount γ.
        nonzero: How many features to choose, up to the number in use. Fewer are chosen if they
            already solve all of LSTD's equations, as when the others depend on them.
        trace_decay: λ, from 0 for one-step bootstrapping to 1 for Monte Carlo.
        ridge: Added to the summed system. `None` adds none, as the chosen features are independent.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> states = jnp.eye(3)
        >>> data = lj.Transitions(state=states, reward=[1.0, 4.0, 2.0], next_state=states)
        >>> lj.OMPTD(lambda x: x, gamma=0.5, nonzero=2).fit(data).weights.round(2).tolist()
        [0.0, 8.0, 4.0]

    References:
        Painter-Wakefield and Parr, Greedy algorithms for sparse reinforcement learning, ICML 2012.
    """

    nonzero: Any = eqx.field(kw_only=True)

    def __init__(
        self,
        features: Features,
        *,
        gamma: Numbers,
        nonzero: Numbers,
        trace_decay: Numbers = 0.0,
        ridge: Numbers | None = None,
    ) -> None:
        LSTD.__init__(self, features, gamma=gamma, trace_decay=trace_decay, ridge=ridge)
        whole = nonzero if is_traced(nonzero) else count("nonzero", nonzero)
        self.nonzero = Range(1).check("nonzero", whole)
        if self.features.capacity is not None:
            self._require_enough(self.features)

    def init(self, data: Transitions | Numbers) -> LSTDState:
        state = super().init(data)
        # How many features a plain function gives is known only now.
        self._require_enough(self._features_for(state))
        return state

    def _require_enough(self, features: FeatureMap) -> None:
        size = features.capacity if is_traced(features.size) else features.size
        if not is_traced(self.nonzero) and np.any(np.asarray(self.nonzero) > np.asarray(size)):
            raise ValueError(
                f"nonzero must be at most the number of features, {size}, but is {self.nonzero:g}"
            )

    def valid(self) -> Bool[Array, ""]:
        return super().valid() & (self.nonzero >= 1) & (self.nonzero == jnp.round(self.nonzero))

    def _select(self, sums: Sums, features: FeatureMap, ridge: Array, dtype: Any) -> Solution:
        squares = jax.lax.stop_gradient(sums.sketch.squares)
        scales = jnp.where(features.in_use & (squares > 0), jax.lax.rsqrt(squares), 0)
        chosen, singular = _pursue(Tableau.of(sums, ridge), scales, self.nonzero)
        weights, ridge, status = solve_chosen(sums, chosen, ridge, dtype)
        too_many = flag(Status.INVALID, self.nonzero > features.size)
        status = most_severe(status, flag(Status.SINGULAR, singular), too_many)
        return Solution(weights, ridge, status)


class _Pursuit(NamedTuple):
    """The search so far. Only `chosen` and `singular` depend on `nonzero`."""

    tableau: Tableau
    steps: Int[Array, ""]
    ended: Bool[Array, ""]
    chosen: Bool[Array, " m"]
    singular: Bool[Array, ""]


def _pursue(tableau: Tableau, scales: Array, nonzero: Array) -> tuple[Array, Array]:
    """The chosen features, and whether one of them made the equations singular."""

    def wants_more(search: _Pursuit) -> Bool[Array, ""]:
        return ~search.ended & (search.steps < nonzero)

    def choose(search: _Pursuit) -> _Pursuit:
        tableau = search.tableau
        j, score = highest(
            jnp.where(tableau.active, 0, scales * jnp.abs(tableau.vector)),
            unless=lambda j: tableau.is_dependent(j) & tableau.is_solved(j),
        )
        found, singular, tableau = score > 0, tableau.is_dependent(j), tableau.pivoted(j)
        taken = wants_more(search) & found
        return _Pursuit(
            tableau,
            search.steps + 1,
            search.ended | ~found | singular,
            jnp.where(taken, tableau.active, search.chosen),
            jnp.where(taken, singular, search.singular),
        )

    # The search goes on while any run needs it, so `vmap` over `nonzero` keeps just one tableau.
    no = jnp.asarray(False)
    start = _Pursuit(tableau, jnp.int32(0), no, tableau.active, no)
    search = jax.lax.while_loop(
        lambda search: in_any_run(wants_more(search)), choose, varying_like(start)
    )
    return search.chosen, search.singular
