"""A `jit` that follows users' code, whose outer variables may have changed since the last call.

`jax.jit` knows a function by its identity. This one traces the user's code at each call, which
takes a millisecond where the program around it would take a second, and hands the traces to that
program in place of the code. So programs are found by the traces, and the constants are arguments.

Which calls a program makes shows only as it is traced. At the first one that has no trace yet, the
tracing is abandoned, and is begun again with that trace. The next time, the calls are known.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from lstd_jax.core.arguments import is_traced, replaced
from lstd_jax.core.float64 import Precision
from lstd_jax.core.traces import Layout, Trace, as_variables
from lstd_jax.core.user_code import (
    Attempt,
    Call,
    Kept,
    Traces,
    Untraced,
    is_followed,
    is_users,
    map_code,
    trace_of,
    visited,
)

Result = TypeVar("Result")


def jit(
    fn: Callable[..., Result], *, filtered: bool = False, **options: Any
) -> Callable[..., Result]:
    """`jax.jit`, or if `filtered` `equinox.filter_jit`, for arguments that may hold users' code."""
    wrap: Any = eqx.filter_jit if filtered else functools.partial(jax.jit, **options)
    plain = wrap(fn)
    needs: dict[Any, tuple[int, Call]] = {}

    @wrap
    @functools.wraps(fn)
    def on_traces(*arguments: Any, **keywords: Any) -> Any:
        given = map_code(_with_variables, (arguments, keywords))
        return map_code(_without_traces, fn(*given[0], **given[1]))

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords), is_leaf=is_followed)
        if not (code := list(filter(_is_code, leaves))):
            return plain(*arguments, **keywords)
        if all(map(is_followed, code)):
            with contextlib.suppress(_Inseparable):
                return _by_traces(on_traces, needs, leaves, structure)
        # Traced as a whole, a mistake in the code also meets the handler that explains it.
        layout, arrays = Layout.of((arguments, keywords))

        def whole(*arrays: Any) -> Any:
            given, named = layout.holding(arrays)
            return fn(*given, **named)

        return Trace.of(whole, layout.arrays, Precision.now()).compiled(*arrays)

    return call


def filter_jit(fn: Callable[..., Result]) -> Callable[..., Result]:
    """`jit`, with every leaf that is no array static."""
    return jit(fn, filtered=True)


class _Inseparable(Exception):
    """The user's code cannot be traced apart from the program that calls it."""


def _by_traces(
    program: Callable[..., Any], needs: dict[Any, Any], leaves: Any, structure: Any
) -> Any:
    """`program` on these arguments. `needs` tells which call follows those made so far."""
    objects: list[Any] = []
    traces: dict[int, dict[Call, Trace]] = {}
    attempt = Attempt()

    def marked() -> Any:
        objects.clear()

        def mark(obj: Any, original: Any) -> Any:
            found = traces.setdefault(place := len(objects), {})
            objects.append(original)
            mine = Traces(tuple(found.values()), tuple(found), original._declared(), place, attempt)
            return replaced(obj, _code_traces=mine, _kept_traces=None, **obj._disguised())

        return [visited(mark, leaf) for leaf in leaves]

    def restored(obj: Any, _: Any) -> Any:
        if obj._code_traces is None:
            return obj
        original, used = objects[obj._code_traces.place], traces[obj._code_traces.place]
        code = {name: getattr(original, name) for name in original._disguised()}
        is_final = original._code_traces is None and not is_traced(list(used.values()))
        kept = Kept((original._kept_traces or {}) | used) if is_final else original._kept_traces
        return replaced(obj, _code_traces=original._code_traces, _kept_traces=kept, **code)

    arrays, codes = jax.tree.flatten(marked())
    so_far: Any = structure, codes, *map(_kind, arrays), Precision.now()
    while True:
        while so_far in needs:
            place, call = needs[so_far]
            traces[place][call] = trace = _separate_trace(objects[place], call)
            so_far = so_far, trace.results
        arguments, keywords = jax.tree.unflatten(structure, marked())
        try:
            return map_code(restored, program(*arguments, **keywords))
        except Untraced as request:
            if request.args[0] is not attempt:
                raise
            needs[so_far] = request.args[1:]
        finally:
            attempt.is_over, attempt = True, Attempt()


def _separate_trace(obj: Any, call: Call) -> Trace:
    if _holds_code(call.arguments):
        raise _Inseparable
    try:
        trace = trace_of(obj, call)
    except Exception as error:
        raise _Inseparable from error
    if _holds_code(trace.results):
        raise _Inseparable
    return trace


def _kind(leaf: Any) -> Any:
    """As good as `jax.typeof` for telling calls apart, and quicker."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    return getattr(leaf, "aval", type(leaf))


def _is_code(leaf: Any) -> bool:
    """Whether it is a module that has a user's code, or such code that is in no module."""
    return is_followed(leaf) or (callable(leaf) and is_users(leaf))


def _holds_code(layout: Layout) -> bool:
    return any(map(_is_code, jax.tree.leaves(layout.holding(layout.arrays), is_leaf=is_followed)))


def _with_variables(obj: Any, _: Any) -> Any:
    return replaced(obj, _code_traces=as_variables(obj._code_traces))


def _without_traces(obj: Any, _: Any) -> Any:
    given = obj._code_traces
    return replaced(obj, _code_traces=given and dataclasses.replace(given, traces=(), calls=()))
