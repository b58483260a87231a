"""The bootstrap over whole episodes, for any learner and any statistic of its fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import count, require_key
from lstd_jax.core.episodes import Boundaries, Path
from lstd_jax.core.order import judged
from lstd_jax.core.padding import is_eager, to_power_of_two
from lstd_jax.core.transitions import Transitions
from lstd_jax.core.user_code import one_call
from lstd_jax.learners.base import Learner
from lstd_jax.selection.repeating import (
    cut_before,
    each,
    invalid_unless,
    require_learner_and_rows,
    reweighted,
)
from lstd_jax.selection.units import has_enough, units_of
from lstd_jax.value import ValueFunction

__all__ = ["bootstrap"]

_SHARES = 20


@one_call()
def bootstrap(
    key: PRNGKeyArray,
    learner: Learner[Any],
    data: Transitions,
    statistic: Callable[[ValueFunction], Any],
    *,
    resamples: int = 200,
    stretch: int | None = None,
) -> Any:
    """Refit the learner to resamples of the episodes, and take a statistic of each fit.

    A resample draws as many episodes as the data have, with replacement. An episode that is drawn
    k times keeps its place and gets k times its weight. The spread of the results shows how much
    the statistic owes to chance. It cannot show a bias, such as that of poor features or a ridge.

    An episode that does not terminate, and has at least 50 transitions and over a twentieth of
    them, is a stream. It is cut into stretches of about √transitions, which stand in for episodes.

    Args:
        key: The random key. With the same key and data, all learners get the same resamples.
        learner: Any learner.
        data: Transitions in time order.
        statistic: From a value function to an array or a pytree of arrays.
        resamples: How many fits to make. They are made one at a time.
        stretch: If given, every episode is cut into stretches of at most this many transitions.

    Returns:
        What `statistic` returns, with a leading axis of resamples. A fit that fails has NaN values.

    Raises:
        ValueError: If there is only one episode, or the learner needs time order and the data lack
            it. If the data are traced, every fit is `INVALID` instead.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> data = lj.rollout(jax.random.key(0), env, steps=200)
        >>> learner = lj.LSTD(env.features(), gamma=1.0)
        >>> starts = lj.bootstrap(jax.random.key(1), learner, data, lambda value: value(12.0))
        >>> low, high = jnp.percentile(starts, jnp.array([2.5, 97.5]))
        >>> bool(low < -24 < high)
        True

    References:
        Efron, Bootstrap methods: another look at the jackknife, Annals of Statistics (1979).
    """
    require_key(key)
    data, resamples = require_learner_and_rows(learner, data), count("resamples", resamples)
    if not callable(statistic):
        raise ValueError(f"statistic must be a function of a value function, not {statistic!r:.80}")
    data, in_order = judged(data, need := learner._need_for_order())
    data = cut_before(data, Boundaries.of(Path.of(data)).first) if need else data
    unit, units = units_of(data, stretch, _SHARES)
    has_enough(units, 2, "a resample needs at least 2 episodes to draw from")
    unit = to_power_of_two(unit)

    def resampled(index: Any) -> Any:
        counts = _times_drawn(key, index, unit, units)
        counts = np.asarray(counts) if is_eager(counts) else counts
        value = learner.fit(reweighted(data, counts[: len(data)]))
        return jax.tree.map(jnp.asarray, statistic(invalid_unless(in_order, value)))

    return each(resampled, resamples)


@jax.jit
def _times_drawn(
    key: PRNGKeyArray, index: Int[Array, ""], unit: Int[Array, " rows"], units: Int[Array, ""]
) -> Float[Array, " rows"]:
    """How often each row's unit is in one resample, or NaN if every resample would be the same."""
    # There may be as many units as rows, so that many are drawn, and only the first ones count.
    drawn = jax.random.randint(jax.random.fold_in(key, index), unit.shape, 0, units, jnp.int32)
    counts = jnp.zeros_like(unit).at[drawn].add(jnp.arange(len(unit)) < units)
    return jnp.where(units >= 2, counts[unit], jnp.nan)
