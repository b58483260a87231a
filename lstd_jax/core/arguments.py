"""Checks on arguments: a concrete one is refused at once, a traced one is judged at run time.

Concrete numbers are kept as NumPy float64. They stay checkable inside `jit`, count as leaves for
both `jax.jit` and `eqx.filter_jit`, and lose nothing before they are cast to the data's dtype.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

Numbers: TypeAlias = ArrayLike | Sequence[Any]
Bounds: TypeAlias = tuple[Float[Array, " dim"], Float[Array, " dim"]]

MAX_FEATURES = 2**24
"""The most features in any map. Beyond it, float32 cannot even count them."""

MAX_CAPACITY = 16_384
"""The most features or centres wherever a square matrix of that order is held."""


def is_traced(value: Any) -> bool:
    """Whether any part of `value` is known only at run time."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_concrete(value: Any) -> bool:
    """Whether this host can read all of `value` now, even inside `jit`."""
    return not any(
        isinstance(leaf, jax.core.Tracer) or not getattr(leaf, "is_fully_addressable", True)
        for leaf in jax.tree.leaves(value)
    )


def numeric(name: str, value: Any) -> Any:
    """`value` as an array of real numbers of its own dtype: NumPy's if concrete, else JAX's."""
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, but got {value!r:.80}")
    return array


def real(name: str, value: Any) -> Any:
    """`value` as finite floats, fit to be stored as a parameter."""
    array = numeric(name, value)
    if is_traced(array):
        return array.astype(jnp.result_type(array, 1.0))
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array.astype(np.float64)[()]


def converted(array: Any, dtype: Any = None, shape: tuple[int, ...] | None = None) -> Array:
    """A JAX array of this dtype and shape. NumPy converts a concrete one, so nothing compiles."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if dtype is None else dtype)
    shape = array.shape if shape is None else shape
    if is_traced(array) or (
        isinstance(array, jax.Array) and (array.dtype, array.shape) == (dtype, shape)
    ):
        return array.astype(dtype).reshape(shape)
    return jax.device_put(np.array(array, dtype).reshape(shape))


def floats(name: str, value: Any) -> Array:
    """`value` as data: float32 and float64 stay, and integers and lists take JAX's default."""
    array = value if isinstance(value, jax.Array) else numeric(name, value)
    exact = not jnp.issubdtype(array.dtype, jnp.floating)
    return converted(array, float if exact else jnp.promote_types(array.dtype, jnp.float32))


def as_rows(name: str, value: Any) -> Float[Array, "rows dim"]:
    """States as data, one to a row. A flat array is a column of one-dimensional states."""
    array = floats(name, value)
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (rows, dim) or (rows,), not {array.shape}")
    return array if array.ndim == 2 else converted(array, shape=(array.size, 1))


@dataclass(frozen=True)
class Range:
    """The finite values that a setting may take."""

    low: float
    high: float = math.inf
    excludes_low: bool = False

    def __str__(self) -> str:
        opening, closing = "[("[self.excludes_low], "])"[math.isinf(self.high)]
        return f"{opening}{self.low:g}, {self.high:g}{closing}"

    def holds(self, value: Any) -> Bool[Array, ""]:
        """Whether all of `value` is in range. `None`, an unset option, always is."""
        return jnp.asarray(value is None or self.contains(value).all())

    def check(self, name: str, value: Any, *, per_dimension: bool = False) -> Any:
        """`value` as a leaf, after refusing a concrete one that is out of range."""
        array = real(name, value)
        if array.ndim > per_dimension:
            wanted = "one number, or one per dimension" if per_dimension else "one number"
            raise ValueError(
                f"{name} must be {wanted}, but has shape {array.shape}; "
                "use lj.sweep or jax.vmap to try several"
            )
        if not is_traced(array) and not self.contains(array).all():
            raise ValueError(f"{name} must lie in {self}, but is {value}")
        return array

    def contains(self, value: Any) -> Any:
        above = value > self.low if self.excludes_low else value >= self.low
        return above & (value <= self.high) & (value < math.inf)


ZERO_TO_ONE = Range(0, 1)
ABOVE_ZERO_TO_ONE = Range(0, 1, excludes_low=True)
POSITIVE = Range(0, excludes_low=True)
NON_NEGATIVE = Range(0)


def count(name: str, value: Any, *, least: int = 1) -> int:
    """A whole number that sets a shape, and so cannot be traced."""
    if is_traced(value):
        raise ValueError(
            f"{name} sets an array's shape, so it cannot be traced: "
            "pass a Python int, or put it under `static` in lj.sweep"
        )
    number = numeric(name, value)
    if number.ndim or number.dtype == bool or not float(number).is_integer() or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value}")
    return int(number)


def require_key(key: Any) -> None:
    """Refuse a seed, a batch of keys, or anything else that is not one random key."""
    dtype, shape = getattr(key, "dtype", object), getattr(key, "shape", ())
    typed, raw = jnp.issubdtype(dtype, jax.dtypes.prng_key), dtype == np.uint32
    if not ((typed and not shape) or (raw and len(shape) == 1)):
        given = f"has shape {shape}; use jax.vmap for several" if shape else f"is {key!r:.80}"
        raise ValueError(f"key must be one random key, such as jax.random.key(0), but {given}")


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of a few named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, but is {value!r}")
    return value


def switch(name: str, value: Any) -> bool:
    """An option that is on or off, and so cannot be traced."""
    if is_traced(value) or np.ndim(value) or value not in (True, False):
        raise ValueError(f"{name} must be True or False, untraced, but is {value!r:.80}")
    return bool(value)


def feature_count(number: int, cause: str, remedy: str) -> int:
    """`number`, if that many features can be held. Call it before allocating any."""
    if number > MAX_FEATURES:
        shown = f"{number:,}" if number < 10**18 else f"about 1e{math.log10(number):.0f}"
        raise ValueError(
            f"{cause} makes {shown} features, too many to hold "
            f"(the limit is {MAX_FEATURES:,}); {remedy}"
        )
    return number


def size_and_capacity(size: Any, capacity: Any) -> tuple[Any, int]:
    """How many features are in use, as a leaf, and how many there is room for, as a shape."""
    if is_traced(size):
        if capacity is None:
            raise ValueError("size is traced, so give capacity too: the largest size you will use")
        NON_NEGATIVE.check("size", size)
    else:
        size = np.int32(feature_count(count("size", size), "size", "use fewer"))
    capacity = count("capacity", size if capacity is None else capacity)
    if not is_traced(size) and size > capacity:
        raise ValueError(f"size {size} is above capacity {capacity}; raise capacity")
    return size, feature_count(capacity, "capacity", "use fewer")


def box(bounds: Any) -> Bounds:
    """`bounds` as `(low, high)`, each of shape `(dim,)`. One number serves for every dimension."""
    try:
        low, high = bounds
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair (low, high), but is {bounds!r:.80}") from None
    low, high = real("bounds", low), real("bounds", high)
    if max(low.ndim, high.ndim) > 1 or (low.ndim and high.ndim and low.shape != high.shape):
        raise ValueError(f"bounds must both have shape (dim,), not {low.shape} and {high.shape}")
    arrays = jnp if is_traced((low, high)) else np
    low, high = arrays.broadcast_arrays(arrays.atleast_1d(low), arrays.atleast_1d(high))
    if not low.size:
        raise ValueError("bounds must have at least one dimension, but are empty")
    if arrays is jnp:
        return low, high
    for wrong, cause in [
        (low > high, "are reversed, with low above high,"),
        (low == high, "have no width"),
        # Gymnasium and gymnax write an infinite bound as the largest float32.
        (high / 2 - low / 2 > 5e29, "must be finite, but span over 1e30"),
    ]:
        if wrong.any():
            i = wrong.argmax()
            raise ValueError(
                f"bounds {cause} in dimension {i}: low {low[i]:g}, high {high[i]:g}; "
                "give (low, high) around the states that occur"
            )
    return low.copy(), high.copy()


def box_holds(bounds: Bounds) -> Bool[Array, ""]:
    """The run-time counterpart of `box`."""
    low, high = bounds
    return POSITIVE.holds(jnp.asarray(high) - low)


def replaced(module: Any, kind: type | None = None, /, **fields: Any) -> Any:
    """A copy with other fields, or of another class. Nothing is checked or converted."""
    changed: Any = object.__new__(kind or type(module))
    vars(changed).update(vars(module), **fields)
    return changed
