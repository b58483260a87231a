"""Refusing numbers whose differences would be lost in the dtype that JAX gives them."""

from typing import Any

import jax
import numpy as np

from lstd_jax.core.arguments import is_concrete

_SAMPLE = 1024
_LEVELS = 256
_FEW, _SLIGHT = 64, 1e-3
_NOISE = 1e-12


def narrows(array: Any, dtype: Any) -> bool:
    """Whether an array is concrete, and may hold more digits than `dtype` does."""
    return array.dtype != dtype and array.dtype.itemsize >= dtype.itemsize and is_concrete(array)


def require_distinct(name: str, dtype: np.dtype, *parts: tuple[np.ndarray, np.ndarray]) -> None:
    """Refuse columns that lose differences that matter as `dtype`.

    Those are whole numbers that become equal, since they may be ids, and numbers whose whole
    range is left with under 256 levels. Other numbers may round to the same value.

    Args:
        name: What the numbers are.
        dtype: What they are to become.
        *parts: Arrays `(rows, columns)` of the same quantities, each with flags on the rows that
            count.
    """
    sampled = np.concatenate([_sample(x, rows) for x, rows in parts])
    if not sampled.size:
        return
    # Only the columns that a sample or their size puts in doubt are read in full.
    exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
    suspect = _is_coarse(sampled, dtype)
    for x, _ in parts:
        if np.fmax.reduce(x, None) > exact or np.fmin.reduce(x, None) < -exact:
            suspect |= ((x > exact) | (x < -exact)).any(0)
    for column in np.flatnonzero(suspect):
        values = np.concatenate([x[rows, column] for x, rows in parts])
        # A 0 that stands for a missing timestamp must not widen the range of the others.
        ranges = (x[:, None] for x in (values, values[abs(values) > exact]) if len(x))
        if any(_is_coarse(x, dtype)[0] for x in ranges) or _merges_whole_numbers(values, dtype):
            values = values[np.isfinite(values)]
            raise ValueError(
                f"{name} runs from {values.min()} to {values.max()} in dimension {column}, and "
                f"as {dtype} would lose differences between its values. Subtract the offset, or "
                f"number ids from 0{_wider(dtype)}. If the loss is harmless, convert it yourself"
            )


def _sample(values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Some of the flagged rows, evenly spread. Most often nearly all are flagged."""
    count = np.count_nonzero(flags)
    stride = 1 + count // _SAMPLE
    if 2 * np.count_nonzero(flags[::stride]) * stride > count:
        return values[::stride][flags[::stride]]
    return values[np.flatnonzero(flags)[::stride]]


def _wider(dtype: np.dtype) -> str:
    if jax.dtypes.canonicalize_dtype(float) == np.float32:
        return ", or turn on float64 with jax.config.update('jax_enable_x64', True)"
    return ", or give states and rewards as float64" if dtype == np.float32 else ""


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _is_coarse(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """For each column, whether rounding moves a value by much of the range, or wraps it around."""
    rounded = _narrowed(values, dtype)
    if dtype.kind != "f":
        return (rounded != values).any(0)
    values = np.where(np.isfinite(rounded), values, np.nan)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    # A few rows may show a system at rest, and a constant may vary in its last digits.
    least = _SLIGHT if len(values) < _FEW else np.finfo(dtype).tiny
    varies = high - low > np.maximum(_NOISE * abs(high), least)
    return varies & (np.fmax.reduce(abs(rounded - values)) > (high - low) / (2 * _LEVELS))


def _merges_whole_numbers(values: np.ndarray, dtype: np.dtype) -> bool:
    values = values[np.isfinite(_narrowed(values, dtype))]
    # Large floats are all whole, and those beyond any integer type are no ids.
    if values.dtype.kind == "f" and ((values != values.round()) | (abs(values) > 2**63)).any():
        return False
    return not np.diff(_narrowed(np.unique(values), dtype)).all()
