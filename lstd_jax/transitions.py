"""Experience, as every learner takes it."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from lstd_jax.arguments import NON_NEGATIVE, Numbers, as_rows, floats, is_traced, numeric

__all__ = ["Transitions"]


class Transitions(eqx.Module):
    """Rows of experience in time order.

    States are `(rows, dim)`, and `(rows,)` means one dimension. A scalar `reward` makes a single
    row. Every number takes the dtype of the states. One value of an optional field other than
    `action` serves for all rows.

    Attributes:
        state: The observation that the row starts from.
        reward: What the step paid.
        next_state: The observation that it led to, even if the episode then ended.
        terminated: `next_state` is terminal. Its value is 0 and it may hold anything, even NaN.
        truncated: The stream breaks after this row, so learners bootstrap but cut their traces.
            By default, true where a row does not terminate and the next weighted row starts
            somewhere other than its `next_state`.
        action: What was done, for control. May be `None`.
        weight: How much the row counts. Weight 0 is padding and changes nothing, whatever else
            the row holds.
        ratio: The importance ratio, target over behaviour policy.
    """

    state: Float[Array, "rows dim"]
    reward: Float[Array, " rows"]
    next_state: Float[Array, "rows dim"]
    terminated: Bool[Array, " rows"]
    truncated: Bool[Array, " rows"]
    action: Shaped[Array, "rows ..."] | None
    weight: Float[Array, " rows"]
    ratio: Float[Array, " rows"]

    def __init__(
        self,
        *,
        state: Numbers,
        reward: Numbers,
        next_state: Numbers,
        terminated: Numbers | None = None,
        truncated: Numbers | None = None,
        action: Numbers | None = None,
        weight: Numbers | None = None,
        ratio: Numbers | None = None,
    ) -> None:
        reward = floats("reward", reward)
        single = reward.ndim == 0
        rows = 1 if single else len(reward)
        reward = _column("reward", reward, rows)

        if not jnp.issubdtype(getattr(state, "dtype", int), jnp.floating):
            # Integers and lists have no precision of their own to follow.
            state = floats("state", state).astype(reward.dtype)
        self.state = _states("state", state, rows, single)
        dtype = self.state.dtype
        self.next_state = _states("next_state", next_state, rows, single).astype(dtype)
        if self.next_state.shape != self.state.shape:
            raise ValueError(
                f"next_state has dimension {self.next_state.shape[1]}, "
                f"but state has dimension {self.state.shape[1]}"
            )
        self.reward = reward.astype(dtype)

        weight = _column("weight", 1.0 if weight is None else weight, rows)
        ratio = _column("ratio", 1.0 if ratio is None else ratio, rows)
        _refuse_negative("weight", weight, weight)
        _refuse_negative("ratio", ratio, weight)
        self.weight, self.ratio = jnp.asarray(weight, dtype), jnp.asarray(ratio, dtype)

        self.terminated = _flags("terminated", False if terminated is None else terminated, rows)
        if truncated is None:
            truncated = _jumps(self.state, self.next_state, self.weight) & ~self.terminated
        self.truncated = _flags("truncated", truncated, rows)
        self.action = None if action is None else _actions(action, rows, single)

    def __len__(self) -> int:
        return self.reward.shape[-1]

    def __getitem__(self, rows: Any) -> Self:
        """The rows that a slice, an index or an array of indices picks."""
        if not isinstance(rows, slice):
            if not is_traced(rows):
                # JAX would clamp an index that is out of range. NumPy raises.
                np.broadcast_to(False, len(self))[np.asarray(rows)]
            rows = jnp.atleast_1d(jnp.asarray(rows))
        return jax.tree.map(lambda field: field[rows], self)

    @property
    def num_episodes(self) -> Int[Array, ""]:
        """How many weighted rows end an episode, by termination or by truncation."""
        return ((self.terminated | self.truncated) & (self.weight > 0)).sum(-1)


def _states(name: str, value: Any, rows: int, single: bool) -> Float[Array, "rows dim"]:
    array = floats(name, value)
    states = as_rows(name, jnp.atleast_2d(array) if single else array)
    if len(states) != rows:
        raise ValueError(f"{name} has {len(states)} rows, but reward has {rows}")
    return states


def _column(name: str, value: Any, rows: int) -> Any:
    array = value if isinstance(value, jax.Array) else numeric(name, value)
    if array.shape not in [(), (rows,), (rows, 1)]:
        raise ValueError(f"{name} must have shape ({rows},), one entry a row, not {array.shape}")
    return array.reshape(rows) if array.ndim else array.repeat(rows)


def _flags(name: str, value: Any, rows: int) -> Bool[Array, " rows"]:
    array = _column(name, value, rows)
    if array.dtype != bool and not is_traced(array) and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only true and false, or 1 and 0")
    return jnp.asarray(array, bool)


def _actions(value: Any, rows: int, single: bool) -> Shaped[Array, "rows ..."]:
    array = jnp.asarray(numeric("action", value))
    array = array[None] if single else array
    if array.shape[:1] != (rows,):
        raise ValueError(f"action must have {rows} rows like reward, but has shape {array.shape}")
    return array


def _refuse_negative(name: str, values: Any, weight: Any) -> None:
    if not is_traced((values, weight)):
        values = np.asarray(values)
        wrong = ~(np.isfinite(values) & (values >= 0)) & (np.asarray(weight) != 0)
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(
                f"{name} must lie in {NON_NEGATIVE}, but is {values[row]} in row {row}"
            )


@jax.jit
def _jumps(state: Array, next_state: Array, weight: Array) -> Bool[Array, " rows"]:
    """Where the next weighted row starts somewhere other than this row's `next_state`."""
    rows = len(weight)
    if rows < 2:
        return jnp.zeros(rows, bool)
    own = jnp.where(weight != 0, jnp.arange(rows), rows)
    following = jax.lax.cummin(jnp.append(own[1:], rows), reverse=True)
    return (weight != 0) & (following < rows) & (state[following] != next_state).any(-1)
