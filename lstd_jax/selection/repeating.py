"""Repeating a fit: by `lax.scan` inside `jit`, and outside it by a loop that compiles nothing."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from lstd_jax.core.episodes import last_rows, namespace
from lstd_jax.core.padding import is_eager
from lstd_jax.core.status import Status
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.learners.base import Learner
from lstd_jax.value import ValueFunction, flagged


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, items: Any, *, reverse: bool = False
) -> Any:
    """The outputs of `lax.scan`, fit to be scanned again. Outside `jit` they are a list."""
    if not is_eager():
        return jax.lax.scan(step, carry, items, reverse=reverse)[1]
    order, outputs = -1 if reverse else 1, []
    for item in items[::order]:
        carry, output = step(carry, item)
        outputs.append(output)
    return outputs[::order]


def stacked(outputs: Any) -> Any:
    """What `scan` gave, with a leading axis on each array."""
    if not is_eager():
        return outputs
    stack: Any = (lambda xs: jax.device_put(np.stack(xs))) if is_eager(outputs) else jnp.stack
    return jax.tree.map(lambda *each: stack(each), *outputs)


def each(fn: Callable[[Any], Any], times: int) -> Any:
    """`fn(0)`, `fn(1)` and so on, stacked. Only one is worked on at a time."""
    return stacked(scan(lambda _, index: (None, fn(index)), None, np.arange(times)))


def reweighted(data: Transitions, factor: Any) -> Transitions:
    """The transitions with each weight times its `factor`."""
    xp: Any = np if is_eager(data, factor) else jnp
    weight = xp.asarray(data.weight)
    weight = xp.where(factor == 0, 0, weight * xp.asarray(factor, weight.dtype))
    return eqx.tree_at(lambda x: x.weight, data, jax.device_put(weight))


def cut_before(data: Transitions, first: Any) -> Transitions:
    """The transitions, truncated before each row that is `first`.

    Once some rows are left out, no trace then runs on into a state that only happens to match.
    """
    xp = namespace(data.weight, data.truncated, first)
    ends = xp.asarray(data.truncated) | last_rows(first, xp.asarray(data.weight) != 0)
    return eqx.tree_at(lambda x: x.truncated, data, jax.device_put(ends))


def invalid_unless(in_order: Any, value: ValueFunction) -> ValueFunction:
    """A fit to a part of the transitions, given what `require_order` said of them all."""
    return value if in_order is True else flagged(value, Status.INVALID, ~in_order)


def require_learner_and_rows(learner: Any, data: Any) -> Transitions:
    """`data` as transitions, after refusing what cannot be fitted."""
    if not isinstance(learner, Learner):
        kind = "a class" if isinstance(learner, type) else type(learner).__name__
        raise ValueError(f"learner must be a learner, such as lj.LSTD(...), but is {kind}")
    data = require_rows(data)
    if not len(data):
        raise ValueError("data has no rows to learn from")
    return data
