"""Which variant of a computation to trace: the CPU's or the accelerator's.

Both are right on any device, so the choice is one of speed. Code asks `on_cpu()`, which goes by
JAX's default device. `lax.platform_dependent` would trace both variants at every first call, so
`per_device` traces the other only if a program turns out to be compiled for the other kind.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from lstd_jax.core.arguments import is_traced
from lstd_jax.core.float64 import at_this_precision
from lstd_jax.core.staging import mapped_apart, new_call, pruned, with_dims

Fn = TypeVar("Fn", bound=Callable[..., Any])

# Unlike a plain variable, this is part of the key of `jit`'s caches.
_asked = jax.make_user_context(None)


def variant(name: Literal["cpu", "accelerator"]) -> contextlib.AbstractContextManager[None]:
    """A block in which this variant is traced, whatever the device."""
    if name not in ("cpu", "accelerator"):
        raise ValueError(f"name must be 'cpu' or 'accelerator', not {name!r}")
    return _asked(name)


def default_platform() -> str:
    """That of the device on which JAX computes unless the data are elsewhere."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def on_cpu() -> bool:
    """Whether to trace the CPU's variant."""
    return (_asked.value or default_platform()) == "cpu"


def unfolded(tree: Any) -> Any:
    """Long arrays for an accelerator, which XLA must not work through as it compiles."""
    return tree if on_cpu() else jax.tree.map(jax.lax.optimization_barrier, tree)


def per_device(fn: Fn) -> Fn:
    """`fn`, in the variant for the device that it is compiled for.

    It keeps to the default device's if it is differentiated, reads a tracer from outside, or holds
    a `checkify.check`, which has to stay in sight.
    """

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        traced, rest = eqx.partition((arguments, keywords), is_traced)
        operands, structure = jax.tree.flatten(traced)
        if _asked.value or not operands:
            return fn(*arguments, **keywords)

        @at_this_precision
        def flat(*operands: Array) -> Any:
            arguments, keywords = eqx.combine(jax.tree.unflatten(structure, operands), rest)
            return fn(*arguments, **keywords)

        jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*operands)
        if is_traced(jaxpr.consts) or any(hasattr(x, "error_type") for x in jaxpr.effects):
            results = jaxpr_as_fun(jaxpr)(*operands)
        else:
            results = _choice_p.bind(*operands, jaxpr=pruned(jaxpr), for_cpu=on_cpu(), retrace=flat)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call  # type: ignore[return-value]


def at_full_precision(fn: Fn) -> Fn:
    """A user's function, whose float32 products a GPU would round to three digits (TF32)."""

    @per_device
    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # A CPU is at full precision anyway, and asking for it slows products with a vector.
        with contextlib.nullcontext() if on_cpu() else jax.default_matmul_precision("highest"):
            return fn(*arguments, **keywords)

    return call  # type: ignore[return-value]


def _evaluate(*operands: Array, jaxpr: Any, for_cpu: bool, retrace: Any) -> list[Array]:
    if on_cpu() == for_cpu:
        return jaxpr_as_fun(jaxpr)(*operands)
    return jax.tree.leaves(retrace(*operands))


def _lowering(name: Any) -> Callable[..., Any]:
    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        # To name the variant when it is the default anyway would only miss `jit`'s caches.
        with contextlib.nullcontext() if on_cpu() == (name == "cpu") else variant(name):
            evaluate = functools.partial(_evaluate, **parameters)
            return mlir.lower_fun(evaluate, multiple_results=True)(context, *operands)

    return lower


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], **parameters: Any) -> tuple:
    batched = mapped_apart(functools.partial(_evaluate, **parameters), axis, dims, axis.size)
    layout: list[int | None] = []

    def alike(*operands: Array) -> list[Array]:
        """Each result mapped or not as it was in the variant that was traced first."""
        results, found = with_dims(*batched(*operands))
        layout[:] = layout or found
        return [
            x if dim == wanted else x[0] if dim == 0 else jax.lax.broadcast(x, [axis.size])
            for x, dim, wanted in zip(results, found, layout, strict=True)
        ]

    return per_device(alike)(*operands), layout


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, **_: Any) -> tuple:
    moving = [not isinstance(x, ad.Zero) for x in tangents]
    some, others = eqx.partition(list(operands), moving)
    floats = [jnp.issubdtype(aval.dtype, jnp.inexact) for aval in jaxpr.out_avals]

    def apart(some: list[Any]) -> tuple[list[Any], list[Any]]:
        return eqx.partition(jaxpr_as_fun(jaxpr)(*eqx.combine(some, others)), floats)

    given = [x if moves else None for x, moves in zip(tangents, moving, strict=True)]
    results, changes, rest = jax.jvp(apart, [some], [given], has_aux=True)
    return eqx.combine(results, rest), [
        ad.Zero(aval.to_tangent_aval()) if change is None else change
        for change, aval in zip(changes, jaxpr.out_avals, strict=True)
    ]


_choice_p = new_call("per_device")
_choice_p.def_impl(_evaluate)
mlir.register_lowering(_choice_p, _lowering("accelerator"))
mlir.register_lowering(_choice_p, _lowering("cpu"), platform="cpu")
ad.primitive_jvps[_choice_p] = _jvp
batching.fancy_primitive_batchers[_choice_p] = _batch
