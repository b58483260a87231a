"""Checking and converting the columns that `Transitions` are given."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from lstd_jax.core.arguments import Range, as_rows, converted, floats, is_traced, numeric
from lstd_jax.core.episodes import namespace
from lstd_jax.core.padding import is_eager


def as_array(name: str, value: Any) -> Any:
    return value if isinstance(value, jax.Array) else numeric(name, value)


def exact_floats(name: str, array: Any) -> Array:
    """`floats`, with NaN for a traced integer that they cannot hold."""
    states = floats(name, array)
    if is_traced(array) and jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(states.astype(array.dtype) == array, states, jnp.nan)
    return states


def as_states(name: str, value: Any, rows: int, single: bool) -> Float[Array, "rows dim"]:
    array = floats(name, value)
    states = as_rows(
        name, converted(array, shape=(1, array.size)) if single and array.ndim < 2 else array
    )
    if len(states) != rows:
        raise ValueError(f"{name} has {len(states)} rows, but reward has {rows}")
    return states


def as_column(name: str, value: Any, rows: int) -> Any:
    array = as_array(name, value)
    if array.shape not in [(), (rows,), (rows, 1)]:
        raise ValueError(f"{name} must have shape ({rows},), one entry a row, not {array.shape}")
    return (
        (array if is_traced(array) else np.asarray(array)).reshape(rows)
        if array.ndim == 2
        else array
    )


def filled(column: Any, dtype: Any, rows: int) -> Array:
    """A column as an array of this dtype. One value serves for all rows."""
    if column.ndim:
        return converted(column, dtype)
    full = np.full if is_eager(column) else jnp.full
    return converted(full(rows, column, dtype))


def as_flags(name: str, value: Any, rows: int) -> Bool[Array, " rows"]:
    array = as_column(name, value, rows)
    if array.dtype != bool and not is_traced(array) and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only true and false, or 1 and 0")
    return filled(array, bool, rows)


def as_actions(array: Any, rows: int, single: bool) -> Shaped[Array, "rows ..."]:
    array = converted(array[None] if single else array)
    if array.shape[:1] != (rows,):
        raise ValueError(f"action must have {rows} rows like reward, but has shape {array.shape}")
    return array


def refuse_outside(allowed: Range, name: str, values: Any, weight: Any) -> None:
    if not is_traced((values, weight)):
        values, weight = np.broadcast_arrays(np.atleast_1d(values), np.asarray(weight))
        wrong = ~allowed.contains(values) & (weight != 0)
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(f"{name} must lie in {allowed}, but is {values[row]} in row {row}")


def joined(name: str, parts: list[Any]) -> Array | None:
    """One column of several sets of rows, end to end. All may lack it."""
    if all(lacks := [x is None for x in parts]):
        return None
    if any(lacks):
        raise ValueError(
            f"part {lacks.index(True)} has no {name}, but part {lacks.index(False)} has"
        )
    for place, part in enumerate(parts):
        if part.shape[1:] != parts[0].shape[1:]:
            raise ValueError(
                f"each {name} has shape {parts[0].shape[1:]} in part 0, but {part.shape[1:]} in "
                f"part {place}"
            )
    dtype = jnp.result_type(*parts)
    return converted(namespace(parts).concatenate(parts), dtype)
