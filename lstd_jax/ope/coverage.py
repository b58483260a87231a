"""Where the target goes that the data do not."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.linalg.products import product
from lstd_jax.ope.choices import Choices
from lstd_jax.ope.estimate import divided
from lstd_jax.ope.problem import Problem

_QUERIES, _REFERENCES = 256, 2048
_NEIGHBOURS = 16
EXPECTED_VISITS = 10


class Visits(NamedTuple):
    """States, with the target's choices and how often it would be there."""

    state: Float[Any, "rows dim"]
    choices: Choices
    weight: Float[Any, " rows"]


class Gaps(NamedTuple):
    """Some of the target's visits, each with one action, and the share that is uncovered."""

    state: Float[Any, "visits dim"]
    action: Any
    share: Float[Any, " visits"]


def far_from_data(data: Visits, visits: Visits) -> Gaps:
    """A sample of the visits, and which have no step of the data near them with a like action.

    A visit is far if many logged steps lie closer to its nearest one than it does. That asks
    nothing of the features, which extrapolate smoothly whether or not there are data.
    """
    taken, chosen = data.choices, _spread_over(visits.weight, _QUERIES)
    state, choices = jax.tree.map(lambda x: x[chosen], (visits.state, visits.choices))
    golden = (jnp.arange(_QUERIES) * 0.6180339887 + 0.5) % 1
    option = (jnp.cumsum(choices.probabilities, 1)[:, :-1] <= golden[:, None]).sum(1)
    # Half of the references are shared equally among the actions, so that a rare one has some.
    each = (data.weight != 0)[:, None] * taken.probabilities
    share = each.sum(1) / each.sum() + divided(each, each.sum(0)).sum(1) / each.any(0).sum()
    rows = _spread_over(share, _REFERENCES)
    distinct = jnp.diff(rows, prepend=-1) > 0

    if choices.actions is None:
        action, points, logged = option, state, data.state[rows]
        alike = distinct & (action[:, None] == taken.probabilities[rows].argmax(1))
    else:
        action = choices.actions[jnp.arange(_QUERIES), option]
        points, logged = jnp.hstack([state, action]), taken.beside(data.state)[rows, 0]
        alike = distinct
    middle, spread = logged.mean(0), logged.std(0)
    # A coordinate that never varies in the data still tells when the target leaves it.
    spread = jnp.maximum(spread, 1e-3 * (abs(middle) + abs(points - middle).max(0)) + 1e-15)
    points, logged = (points - middle) / spread, (logged - middle) / spread

    def squared_distances(origins: Array) -> Array:
        squares = (origins**2).sum(1)[:, None] + (logged**2).sum(1)
        return jnp.where(alike, squares - 2 * product(origins, logged.T), jnp.inf)

    distances = squared_distances(points)
    reach = distances.min(1)
    closer = (squared_distances(logged[distances.argmin(1)]) < reach[:, None] - 1e-3).sum(1)
    many = jnp.minimum(_NEIGHBOURS, alike.sum(-1) / 2)
    far: Bool[Array, " visits"] = (closer > many) | jnp.isinf(reach)
    return Gaps(state, action, far.astype(state.dtype) / _QUERIES)


def never_tried(features: Any, problem: Problem, visits: Visits) -> Gaps:
    """For a table: how often the target takes an action that the data must have been avoiding.

    Chance leaves some pairs out of any data. These are the ones that would have been seen many
    times, had the behaviour chosen them as often as the target does, and those whose action is
    not taken in any state.
    """
    cell = jax.vmap(features.active)(problem.episodes.steps.state)[:, 0]
    taken = problem.episodes.live[:, None] * problem.taken.probabilities
    counts = jnp.zeros((features.capacity, taken.shape[1]), taken.dtype).at[cell].add(taken)
    nowhere = counts.sum(0) == 0
    counts, shares = counts[jax.vmap(features.active)(visits.state)[:, 0]], visits.choices[0]
    missing = shares * (counts == 0)
    missing *= nowhere | (counts.sum(1) * missing.sum(1) >= EXPECTED_VISITS)[:, None]
    return Gaps(visits.state, missing.argmax(1), visits.weight * missing.sum(1))


def _spread_over(weight: Float[Array, " rows"], number: int) -> Array:
    """`number` rows, at equal steps of the weights' running sum."""
    so_far = jnp.cumsum(weight)
    marks = (jnp.arange(number, dtype=weight.dtype) + 0.5) / number * so_far[-1]
    return jnp.minimum(jnp.searchsorted(so_far, marks, side="right"), len(weight) - 1)
