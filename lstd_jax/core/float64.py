"""Running one function in float64, whatever JAX's flags say.

`with jax.enable_x64()` is not enough: `vmap`, derivatives and lowering apply their rules after the
block has ended, and a float64 array that escapes is cut to float32 in silence. So the function is
`staged`, as a primitive whose rules enter the block themselves. A float64 array goes in and out as
a `Wide`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from lstd_jax.core.arguments import is_traced
from lstd_jax.core.staging import lowering, staged
from lstd_jax.core.stored import stored_as

Tree = TypeVar("Tree")

# Whether we turned float64 on. Unlike a plain variable, it is part of the key of `jit`'s caches.
_borrowed = jax.make_user_context(False)


@stored_as("wide")
class Wide(eqx.Module):
    """A float64 array, as three float32 parts whose sum it is.

    That is exact from about 1e-22 to 3e38 in size. Smaller numbers are rounded to steps of 1e-38.
    """

    parts: Float[Array, "*shape 3"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts.shape[:-1]


def has_float64() -> bool:
    """Whether JAX's flags allow float64 here."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def in_float64(fn: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    """`fn`, with float64 available inside it, for data of this `dtype`.

    Each `Wide` among its arguments reaches it as a float64 array, and the rest stay as they are.
    Unless `dtype` is float64, each float64 array among its results comes back as a `Wide`.
    """

    def call(*arguments: Any) -> Any:
        def run() -> Any:
            results = fn(*jax.tree.map(_joined, arguments, is_leaf=_is_wide))
            return results if dtype == jnp.float64 else jax.tree.map(_split, results)

        if has_float64():
            return run()
        return staged(lambda: _narrow_integers(run()), flags=_flags(True, True))

    return call


def via_float64(fn: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    """`in_float64`, but with the results rounded to `dtype`."""
    return in_float64(lambda *arguments: cast(fn(*arguments), dtype), dtype)


def cast(tree: Tree, dtype: Any) -> Tree:
    """Each array of floats in a pytree, in this dtype."""
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree)


def wide(tree: Tree) -> Tree:
    """`cast` to float64, for use inside `in_float64`."""
    return cast(tree, jnp.float64)


def callers_precision() -> contextlib.AbstractContextManager[None]:
    """The flags as the user set them, for calling the user's own code from `in_float64`."""
    return _flags(has_float64() and not _borrowed.value, False)


class Precision(NamedTuple):
    """The flags that decide the dtypes and products of a trace."""

    float64: bool
    borrowed: bool
    products: str | None

    @classmethod
    def now(cls) -> Self:
        """As they are."""
        products = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        return cls(has_float64(), _borrowed.value, products)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """A block in which they are as they were."""
        with _flags(self.float64, self.borrowed), jax.default_matmul_precision(self.products):
            yield


def at_this_precision(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` under the flags as they are now, whenever it is called."""
    return _flags(has_float64(), _borrowed.value)(fn)


@contextlib.contextmanager
def _flags(float64: bool, borrowed: bool) -> Iterator[None]:
    with jax.enable_x64(float64), _borrowed(borrowed):
        yield


def unrounded(number: Any) -> Any:
    """A setting in a form that keeps its digits on the way through `jit` to `in_float64`."""
    if has_float64() or is_traced(number):
        return number
    parts: Any = float32_parts(np.asarray(number, np.float64))
    return Wide(parts)


def float32_parts(array: np.ndarray) -> np.ndarray:
    """The `parts` of a `Wide`, computed on the host."""
    high = array.astype(np.float32)
    middle = (array - high).astype(np.float32)
    return np.stack([high, middle, (array - high - middle).astype(np.float32)], -1)


def _is_wide(node: Any) -> bool:
    return isinstance(node, Wide)


def _joined(node: Any) -> Any:
    return _join_p.bind(node.parts) if _is_wide(node) else node


def _split(leaf: Any) -> Any:
    return Wide(_split_p.bind(leaf)) if getattr(leaf, "dtype", None) == jnp.float64 else leaf


def _narrow_integers(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.int32(x) if jnp.result_type(x) == jnp.int64 else x, tree)


def _sum_of(parts: Array) -> Array:
    high, middle, low = (jnp.float64(parts[..., i]) for i in range(3))
    return high + middle + low


def _parts_of(array: Array) -> Array:
    # XLA may drop a cast to float32 and back, but not this.
    high = jax.lax.reduce_precision(array, exponent_bits=8, mantissa_bits=23)
    middle = jax.lax.reduce_precision(array - high, exponent_bits=8, mantissa_bits=23)
    return jnp.float32(jnp.stack([high, middle, array - high - middle], -1))


def _conversion(name: str, convert: Callable[[Array], Array], undo: Callable[..., Any]) -> Any:
    """`convert` as a primitive whose transpose is `undo`, so that cotangents stay wide too."""
    primitive = Primitive(name)
    primitive.def_impl(convert)
    primitive.def_abstract_eval(lambda aval: jax.make_jaxpr(convert)(aval).out_avals[0])
    mlir.register_lowering(primitive, lowering(convert, multiple_results=False))
    ad.deflinear2(primitive, lambda cotangent, _: [undo(cotangent)])
    batching.primitive_batchers[primitive] = lambda operands, dims: (
        primitive.bind(jnp.moveaxis(operands[0], dims[0], 0)),
        0,
    )
    return primitive


_join_p: Any = _conversion("join_float64", _sum_of, lambda array: _split_p.bind(array))
_split_p: Any = _conversion("split_float64", _parts_of, lambda parts: _join_p.bind(parts))
