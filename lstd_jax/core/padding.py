"""Outside `jit`, arrays are cut and padded to a few lengths, so that new lengths compile nothing.

That is done in NumPy, since slicing or padding a JAX array compiles for each shape too.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lstd_jax.core.arguments import is_concrete
from lstd_jax.core.user_code import one_call

_SHORT = 256
_MOST_SHORT_PIECES = 8
_LONG = 32_768
_MOST_NUMBERS = 2**20


def is_eager(*arguments: Any) -> bool:
    """Whether a call on these arguments would run at once, on arrays that this host can read."""
    # Inside `jit`, even an operation on a constant is traced.
    return is_concrete((jax.lax.stop_gradient(np.int32(0)), arguments))


def padded(rows: Any, length: int) -> Any:
    """Each array in `rows` with zeros after it, up to `length`."""

    def pad(array: Any) -> np.ndarray:
        whole = np.zeros((length, *array.shape[1:]), array.dtype)
        whole[: len(array)] = array
        return whole

    return jax.tree.map(pad, rows)


def to_power_of_two(rows: Any) -> Any:
    """Concrete `rows` padded to such a length, for programs that need them all at once."""
    length = len(jax.tree.leaves(rows)[0])
    return padded(rows, max(_SHORT, 1 << (length - 1).bit_length())) if is_eager(rows) else rows


def pieces(rows: Any, dim: int, longest: int | None = None) -> Iterator[Any]:
    """`rows` in padded pieces, whose length is one of three for each dimension of the states."""
    arrays, structure = jax.tree.flatten(jax.tree.map(np.asarray, rows))
    total, few = len(arrays[0]), _SHORT * _MOST_SHORT_PIECES
    long = min(longest or _LONG, max(few, _MOST_NUMBERS >> (dim - 1).bit_length()))
    length = 1 if total == 1 else _SHORT if total <= few else long
    for start in range(0, max(total, 1), length):
        yield padded(
            jax.tree.unflatten(structure, [x[start : start + length] for x in arrays]), length
        )


@one_call()
def map_points(
    compiled: Callable[..., Array], owner: Any, points: Float[Array, "... dim"]
) -> Array:
    """`compiled(owner, rows)`, which treats each row by itself, for points in any arrangement."""
    rows, shape = (-1, points.shape[-1]), points.shape[:-1]
    if not is_eager(owner, points):
        whole = compiled(owner, points.reshape(rows))
        return whole.reshape(shape + whole.shape[1:])
    flat = np.asarray(points).reshape(rows)
    # Padding costs here as much as real points do, so the pieces stay short.
    results = [compiled(owner, piece) for piece in pieces(flat, rows[1], longest=4096)]
    # A function's outer variables may be traced, though none of its arguments is.
    joined: Any = (np if is_eager(results) else jnp).concatenate(results)
    return jax.device_put(joined[: len(flat)].reshape(shape + joined.shape[1:]))
