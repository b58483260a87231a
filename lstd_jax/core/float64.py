"""Running one function in float64, whatever JAX's flags say.

`with jax.enable_x64()` is not enough: `vmap`, derivatives and lowering apply their rules after the
block has ended, and a float64 array that escapes is cut to float32 in silence. So the function is
traced once and becomes the parameter of a primitive, each of whose rules enters the block itself.
A float64 array goes in and out as a `Wide`. No other module uses JAX's extension points.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from lstd_jax.core.arguments import is_traced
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
        with jax.enable_x64(True), _borrowed(True):
            traced, shapes = jax.make_jaxpr(lambda: _narrow_integers(run()), return_shape=True)()
        # What it reads from outside, such as the parameters of a user's network, become operands.
        outer, own = eqx.partition(traced.consts, is_traced)

        def closed(outer: Any) -> list[Array]:
            return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, eqx.combine(outer, own)))()

        return jax.tree.unflatten(jax.tree.structure(shapes), _staged(closed, outer))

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


@contextlib.contextmanager
def callers_precision() -> Iterator[None]:
    """The flags as the user set them, for calling the user's own code from `in_float64`."""
    with jax.enable_x64(has_float64() and not _borrowed.value), _borrowed(False):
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


def _lowering(fn: Callable[..., Any], *, multiple_results: bool) -> Callable[..., Any]:
    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        with jax.enable_x64(True):
            return mlir.lower_fun(fn, multiple_results)(context, *operands, **parameters)

    return lower


def _conversion(name: str, convert: Callable[[Array], Array], undo: Callable[..., Any]) -> Any:
    """`convert` as a primitive whose transpose is `undo`, so that cotangents stay wide too."""
    primitive = Primitive(name)
    primitive.def_impl(convert)
    primitive.def_abstract_eval(lambda aval: jax.make_jaxpr(convert)(aval).out_avals[0])
    mlir.register_lowering(primitive, _lowering(convert, multiple_results=False))
    ad.deflinear2(primitive, lambda cotangent, _: [undo(cotangent)])
    batching.primitive_batchers[primitive] = lambda operands, dims: (
        primitive.bind(jnp.moveaxis(operands[0], dims[0], 0)),
        0,
    )
    return primitive


_join_p: Any = _conversion("join_float64", _sum_of, lambda array: _split_p.bind(array))
_split_p: Any = _conversion("split_float64", _parts_of, lambda parts: _join_p.bind(parts))


def _staged(fn: Callable[..., Any], *operands: Any) -> Any:
    """`fn(*operands)` as one equation. `fn` must read no other tracer."""
    with jax.enable_x64(True):
        jaxpr, shapes = jax.make_jaxpr(fn, return_shape=True)(*operands)
    results = _call_p.bind(*jax.tree.leaves(operands), jaxpr=jaxpr)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _evaluate(*operands: Array, jaxpr: Any) -> list[Array]:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*operands)


def _of_some(jaxpr: Any, others: list[Any]) -> Callable[[list[Any]], list[Any]]:
    """The float results, as a function of the operands that are `None` in `others`."""
    floats = [jnp.issubdtype(aval.dtype, jnp.inexact) for aval in jaxpr.out_avals]
    return lambda some: eqx.filter(_evaluate(*eqx.combine(some, others), jaxpr=jaxpr), floats)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any) -> tuple[list, list]:
    def pushed(some: list[Any], others: list[Any], tangents: list[Any]) -> list[Any]:
        return jax.jvp(_of_some(jaxpr, others), [some], [tangents])[1]

    moving = [not isinstance(x, ad.Zero) for x in tangents]
    given = [x if moves else None for x, moves in zip(tangents, moving, strict=True)]
    changes = _staged(pushed, *eqx.partition(list(operands), moving), given)
    return _call_p.bind(*operands, jaxpr=jaxpr), [
        ad.Zero(aval.to_tangent_aval()) if change is None else change
        for change, aval in zip(changes, jaxpr.out_avals, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any) -> list[Any]:
    def pulled(others: list[Any], cotangents: list[Any]) -> list[Any]:
        zeros = [
            ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else None for x in operands
        ]
        return jax.vjp(_of_some(jaxpr, others), zeros)[1](cotangents)[0]

    others = [None if ad.is_undefined_primal(x) else x for x in operands]
    return _staged(pulled, others, list(map(ad.instantiate_zeros, cotangents)))


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, jaxpr: Any) -> tuple:
    """A result that depends on no mapped operand stays unmapped, and so is computed once."""

    def apart(*operands: Array) -> tuple[list[Any], list[Any]]:
        results = _evaluate(*operands, jaxpr=jaxpr)
        return eqx.partition(results, lambda x: getattr(x, "batch_dim", None) is not None)

    batched = jax.vmap(apart, tuple(dims), (0, None), axis.name, axis.size, axis.spmd_name)
    mapped, unmapped = _staged(batched, *operands)
    return eqx.combine(mapped, unmapped), [None if x is None else 0 for x in mapped]


_call_p: Any = Primitive("in_float64")
_call_p.multiple_results = True
# Or JAX 0.12 asks for a rule to expand the likes of `einsum` inside, which lowering does anyway.
_call_p.is_high = lambda *_, **__: False
_call_p.def_impl(_evaluate)
_call_p.def_effectful_abstract_eval(lambda *_, jaxpr: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_call_p, _lowering(_evaluate, multiple_results=True))
ad.primitive_jvps[_call_p], ad.primitive_transposes[_call_p] = _jvp, _transpose
batching.fancy_primitive_batchers[_call_p] = _batch
