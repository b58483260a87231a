"""Learning curves: how good a learner's value is after each of several amounts of data."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from lstd_jax.core.arguments import Numbers, is_traced, numeric
from lstd_jax.core.order import judged
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.core.user_code import one_call
from lstd_jax.learners.base import Learner
from lstd_jax.learners.stream_learner import own_state
from lstd_jax.selection.repeating import invalid_unless
from lstd_jax.value import ValueFunction

__all__ = ["learning_curve"]


@one_call()
def learning_curve(
    learner: Learner[Any],
    data: Transitions,
    measure: Callable[[ValueFunction], Any],
    *,
    at: Numbers,
) -> Any:
    """Measure a learner's value function after each of several numbers of transitions.

    Result i is `measure` of what was learned from the first `at[i]` transitions. The data are read
    once, and the update is compiled once, however many counts there are.

    Args:
        learner: Any learner.
        data: Transitions in the order that they are to be learned, so from one environment.
        measure: From a value function to an array or a pytree of arrays, in JAX operations.
        at: Numbers of transitions, in any order. Padding counts too. At 0, only a learner with
            initial weights has a value.

    Returns:
        What `measure` returns, with a leading axis for `at`.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 0, 0], reward=[1, 2, 6], next_state=[0, 0, 0])
        >>> learner = lj.LSTD(lj.features.OneHot(2), gamma=0.5)
        >>> print(lj.learning_curve(learner, data, lambda value: value(0), at=[1, 2, 3]).round(2))
        [2. 3. 6.]
    """
    stops, order = np.unique(_counts(at, len(require_rows(data))), return_inverse=True)
    # Pieces of one length, padded where they meet a stop, are at most twice the work.
    length = max(1, -(-int(stops[-1]) // len(stops)))
    ends = np.union1d(stops, np.arange(length, stops[-1], length))
    starts = np.append(0, ends[:-1])

    # The pieces may be too short to judge, so the order is judged once, on the whole.
    data, in_order = judged(require_rows(data), learner._need_for_order())

    def measured(state: Any) -> Any:
        return jax.tree.map(jnp.asarray, measure(invalid_unless(in_order, learner.solve(state))))

    state = own_state(learner, data)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(measured, state))

    def learn(state: Any, piece: tuple) -> tuple[Any, Any]:
        start, end, wanted = piece
        index = start + jnp.arange(length)
        rows = data[jnp.minimum(index, len(data) - 1)]
        rows = eqx.tree_at(lambda x: x.weight, rows, jnp.where(index < end, rows.weight, 0))
        state = learner.update(state, rows)
        return state, jax.lax.cond(wanted, measured, lambda _: blank, state)

    _, results = jax.lax.scan(learn, state, (starts, ends, np.isin(ends, stops)))
    return jax.tree.map(lambda each: each[np.searchsorted(ends, stops[order])], results)


def _counts(at: Numbers, rows: int) -> np.ndarray:
    if is_traced(at):
        raise ValueError("at sets the shape of the pass, so it cannot be traced: pass a list")
    counts = numeric("at", at)
    if counts.ndim != 1 or not len(counts) or counts.dtype == bool:
        raise ValueError(f"at must be a list of row counts, but is {at!r:.80}")
    wrong = (counts != np.round(counts)) | (counts < 0) | (counts > rows)
    if wrong.any():
        raise ValueError(
            f"at must hold whole numbers from 0 to the {rows} rows, but holds {counts[wrong][0]}"
        )
    if not rows:
        raise ValueError("data has no rows to learn from")
    return counts.astype(np.int32)
