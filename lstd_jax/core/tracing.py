"""Aids to living under `jit` and `vmap`: callables as pytrees, and branches that stay."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import is_traced
from lstd_jax.core.axes import varying_like
from lstd_jax.core.settings import settings_of
from lstd_jax.core.user_code import Followed, followed, is_users

_POLICY_ATTRIBUTES = ("needs_state", "num_actions")
_POLICY_METHODS = ("log_prob", "probabilities", "supported")


class Jittable(Followed):
    """A module that plain `jax.jit` takes as its function: `jit(value)`, `jit(learner.fit)`.

    `jit` hashes its function, and Equinox hashes a module by its leaves, which fails on arrays.
    These hash by their first few numbers, so that modules that are equal hash alike. Their methods
    are Python's own, which hash by identity. Fields that are settings are checked on construction.
    """

    __getattribute__ = object.__getattribute__

    def __check_init__(self) -> None:
        for name, setting in settings_of(self).items():
            object.__setattr__(self, name, setting.check(getattr(self, name)))

    def __hash__(self) -> int:
        if is_traced(self):
            return id(self)
        numbers = filter(eqx.is_inexact_array, jax.tree.leaves(self))
        return hash(
            (type(self), *((np.ravel(x)[:8] + 0).tobytes() for x in map(np.asarray, numbers)))
        )

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other) or is_traced((self, other)):
            return self is other
        with jax.ensure_compile_time_eval():
            return bool(eqx.tree_equal(self, other, typematch=True))


class Function(Jittable):
    """Any callable, in a form that can be an argument to `jax.jit`.

    Its arrays, if it is a pytree such as a network, stay leaves. The rest becomes static.
    If it is a policy or gives action values, this has its methods and attributes.
    """

    arrays: Any
    rest: tuple[tuple[Any, ...], Any] = eqx.field(static=True)
    declared: tuple[Any, ...] = eqx.field(static=True, repr=False)
    _has_user_code: bool = eqx.field(static=True, repr=False)  # type: ignore[misc]

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        # A target policy need not be able to act.
        if not (callable(fn) or hasattr(fn, "log_prob")):
            raise ValueError(f"{name} must be callable, but is {fn!r:.80}")
        nnx = sys.modules.get("flax.nnx")
        if nnx and inspect.ismethod(fn) and isinstance(fn.__self__, nnx.Module):
            # Training changes such a network in place, which `jit` would not see behind a method.
            fn = jax.tree_util.Partial(fn.__func__, fn.__self__)
        self.arrays, rest = eqx.partition(fn, eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.rest = (tuple(leaves), structure)
        declared = {name: getattr(fn, name) for name in _POLICY_ATTRIBUTES if hasattr(fn, name)}
        declared |= {name: None for name in _POLICY_METHODS if hasattr(fn, name)}
        self.declared = tuple(declared.items())
        self._has_user_code = not _is_stock_network(fn)

    @property
    def fn(self) -> Any:
        """The callable as it was given."""
        leaves, structure = self.rest
        return eqx.combine(self.arrays, jax.tree.unflatten(structure, leaves))

    def __call__(self, *arguments: Any) -> Any:
        return self._run(None, *arguments)

    def __getattr__(self, name: str) -> Any:
        if name not in (declared := dict(vars(self).get("declared", ()))):
            raise AttributeError(name)
        return functools.partial(self._run, name) if name in _POLICY_METHODS else declared[name]

    @followed
    def _run(self, method: str | None, *arguments: Any) -> Any:
        return (self.fn if method is None else getattr(self.fn, method))(*arguments)

    def _disguised(self) -> dict[str, Any]:
        return {"rest": _AnyCode(self.rest)}


def _is_stock_network(fn: Any) -> bool:
    """Whether it has only Equinox's layers and JAX's functions, and so no outer variables."""

    def is_layer(node: Any) -> bool:
        return type(node).__module__.startswith("equinox.nn")

    def is_stock(part: Any) -> bool:
        if hasattr(part, "__name__"):
            return not is_users(part) or str(part.__module__).startswith("equinox.nn")
        return part is None or eqx.is_array_like(part)

    return is_layer(fn) and all(
        map(is_stock, jax.tree.leaves(fn, lambda x: not (is_layer(x) or type(x) is tuple)))
    )


class _AnyCode(tuple[Any, ...]):
    """A function's static part, which is equal to that of any other."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _AnyCode)

    __ne__ = object.__ne__

    def __hash__(self) -> int:
        return 0


def as_jittable(name: str, fn: Any) -> Any:
    """One of our modules as it is, and any other callable as a `Function`."""
    return fn if isinstance(fn, Jittable) else Function(name, fn)


def select(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on whole pytrees."""
    return jax.tree.map(lambda *pair: jnp.where(condition, *pair), if_true, if_false)


def when(condition: Bool[Array, ""], change: Callable[[], Any], unchanged: Any) -> Any:
    """`change()` if the condition holds. Even under `vmap`, it costs nothing if no run needs it."""
    unchanged = varying_like(unchanged, condition)
    return jax.lax.cond(
        in_any_run(condition),
        lambda: select(_given_any_run(condition), change(), unchanged),
        lambda: unchanged,
    )


def affine_in_first(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn(x, *rest)`, which is affine in x. Under `vmap` over x alone it runs just twice."""
    shared: Any = jax.custom_batching.custom_vmap(fn)

    @shared.def_vmap
    def _(runs: int, mapped: list[Any], x: Array, *rest: Any) -> tuple[Array, bool]:
        if any(jax.tree.leaves(mapped[1:])):
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            batched = jax.vmap(fn, axes)
            # Another `vmap` around this one may yet map x alone.
            return (batched if mapped[0] else affine_in_first(batched))(x, *rest), True
        at_zero, at_one = (shared(jnp.asarray(end, x.dtype), *rest) for end in (0, 1))
        return jax.vmap(lambda x: at_one + (1 - x) * (at_zero - at_one))(x), True

    # `custom_vmap` has no reverse derivative.
    differentiable = jax.custom_jvp(lambda *arguments: shared(*arguments))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(fn, primals, tangents))
    return differentiable


def is_differentiated(value: Float[Array, ""]) -> Bool[Array, ""]:
    """Whether a derivative with respect to `value` is being taken.

    A shortcut that holds at one value, such as 0, would give a derivative of 0 there.
    """
    return _zero_unless_differentiated(value) > 0


@jax.custom_jvp
def _zero_unless_differentiated(value: Array) -> Array:
    return jnp.zeros(())


_zero_unless_differentiated.defjvp(lambda value, tangent: (jnp.ones(()), jnp.zeros(())))


@jax.custom_batching.custom_vmap
def in_any_run(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """`flag`, or under `vmap` whether it is set in any run of the batch.

    `vmap` turns a `lax.cond` on a mapped flag into a select that always pays for both branches.
    On this flag it stays a branch. The true branch must then be right for every run.
    """
    return flag


@in_any_run.def_vmap
def _(axis_size: int, in_batched: list[bool], flags: Bool[Array, " runs"]) -> tuple[Array, bool]:
    return in_any_run(flags.any()), False


@jax.custom_batching.custom_vmap
def _given_any_run(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """`flag`, where `in_any_run(flag)` is known. Outside `vmap` that is a constant, and is free."""
    return jnp.asarray(True)


_given_any_run.def_vmap(lambda axis_size, in_batched, flags: (flags, True))
