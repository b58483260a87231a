"""K-fold cross-validation by whole episodes, for any learner."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers, count
from lstd_jax.core.episodes import namespace
from lstd_jax.core.order import judged
from lstd_jax.core.padding import is_eager
from lstd_jax.core.settings import TRACE_DECAY
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.transitions import Transitions
from lstd_jax.core.user_code import one_call
from lstd_jax.learners.base import Learner
from lstd_jax.learners.stream_learner import own_state
from lstd_jax.selection.repeating import (
    cut_before,
    each,
    require_learner_and_rows,
    reweighted,
    scan,
    stacked,
)
from lstd_jax.selection.scores import need_for_returns, score_with_status
from lstd_jax.selection.units import has_enough, units_of
from lstd_jax.value import ValueFunction

__all__ = ["cross_validate"]

_MOST_BYTES_OF_STATES = 2**29


def cross_validate(
    learner: Learner[Any],
    data: Transitions,
    *,
    folds: int = 5,
    trace_decay: Numbers = 1.0,
    stretch: int | None = None,
) -> Float[Array, " folds"]:
    """Fit the learner without each fold of the data in turn, and `score` the fit on that fold.

    A fold is a run of whole episodes, in the order of the data, and the folds' numbers of episodes
    differ by at most one. They do not depend on the learner, so scores can be compared fold by
    fold. An episode that does not terminate, and has at least 50 transitions and more than a fold's
    share of them, is a stream. It is cut into stretches, which stand in for episodes.

    `LSTD` and `BRM` read each fold once and merge the sums. Under `vmap`, all sizes and ridges
    share that pass. Other learners are fitted once for each fold.

    Args:
        learner: Any learner. Its `gamma` is the score's.
        data: Transitions in time order.
        folds: How many folds, from 2 up to the number of episodes.
        trace_decay: The score's λ, which need not be the learner's.
        stretch: If given, every episode is cut into stretches of at most this many transitions.

    Returns:
        One score for each fold, where lower is better. A fold whose fit fails has NaN, which
        `argmin` would pick: choose with `nanargmin` of the `mean`.

    Raises:
        ValueError: If there are more folds than episodes, or the learner or the score needs time
            order and the data lack it. If the data are traced, every score is NaN instead.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> data = lj.rollout(jax.random.key(0), env, steps=200)
        >>> def error(ridge):
        ...     learner = lj.LSTD(env.features(), gamma=1.0, ridge=ridge)
        ...     return lj.cross_validate(learner, data).mean()
        >>> int(jnp.nanargmin(jax.vmap(error)(jnp.array([1e-3, 1e3]))))
        0
    """
    return scores_with_status(learner, data, folds, trace_decay, stretch)[0]


@one_call()
def scores_with_status(
    learner: Learner[Any],
    data: Transitions,
    folds: int = 5,
    trace_decay: Numbers = 1.0,
    stretch: int | None = None,
) -> tuple[Float[Array, " folds"], Int[Array, " folds"]]:
    """`cross_validate`, and the status of each score."""
    data, folds = require_learner_and_rows(learner, data), count("folds", folds, least=2)
    trace_decay = TRACE_DECAY.check(trace_decay)
    needs = learner._need_for_order(), need_for_returns(learner.gamma, trace_decay)
    data, in_order = judged(data, *needs)
    unit, units = units_of(data, stretch, folds)
    enough = has_enough(units, folds, f"{folds} folds need at least {folds} episodes")
    if folds > len(data):
        raise ValueError(f"{folds} folds need as many episodes, but data has {len(data)} rows")
    # The first folds have one unit more than the others.
    size, larger = divmod(units, folds)
    xp = namespace(unit)
    fold = xp.maximum(unit // (size + 1), (unit - larger) // xp.maximum(size, 1))

    def scored(value: ValueFunction, index: Any) -> tuple[Array, Array]:
        return score_with_status(value, _only(data, fold, index), learner.gamma, trace_decay)

    scores, status = without_each_fold(scored, learner, data, fold, folds)
    valid = jnp.asarray(enough & in_order)
    return jnp.where(valid, scores, jnp.nan), most_severe(status, flag(Status.INVALID, ~valid))


def without_each_fold(
    measure: Callable[[ValueFunction, Any], Any],
    learner: Learner[Any],
    data: Transitions,
    fold: Int[Any, " rows"],
    folds: int,
) -> Any:
    """`measure(value, index)` for each fold, of the value that is fitted to all the other folds."""
    data = cut_before(data, fold != namespace(fold).roll(fold, 1))

    def refitted() -> Any:
        return each(lambda i: measure(learner.fit(_only(data, fold, i, others=True)), i), folds)

    if not learner.mergeable:
        return refitted()
    blank = own_state(learner, data)
    size = sum(jnp.asarray(x).nbytes for x in jax.tree.leaves(blank))
    if 2 * folds * size > _MOST_BYTES_OF_STATES:
        return refitted()

    # Each fold is summed once, and kept with the sum of all later ones: 3 merges a fold in all.
    def sum_fold(later: Any, index: Any) -> tuple[Any, tuple]:
        own = learner.update(blank, _only(data, fold, index))
        return learner.merge(own, later), (index, own, later)

    def leave_out(earlier: Any, summed: tuple) -> tuple[Any, Any]:
        index, own, later = summed
        value = learner.solve(learner.merge(earlier, later))
        return learner.merge(earlier, own), measure(value, index)

    summed = scan(sum_fold, blank, np.arange(folds), reverse=True)
    return stacked(scan(leave_out, blank, summed))


def _only(data: Transitions, fold: Any, index: Any, *, others: bool = False) -> Transitions:
    """One fold's transitions, or the others'. Where shapes are fixed, the rest become padding."""
    if is_eager(data, fold, index):
        return data[np.flatnonzero((fold == index) != others)]
    return reweighted(data, (jnp.asarray(fold) == index) != others)
