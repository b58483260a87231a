"""A `jit` that follows users' code, whose outer variables may have changed since the last call.

`jax.jit` knows a function by its identity. This one traces the user's code at each call, which
takes a millisecond where the program around it would take a second, and hands the traces to that
program in place of the code. So programs are found by the traces, and the constants are arguments.

Which calls a program makes shows only as it is traced. At the first one that has no trace yet, the
tracing is abandoned, and is begun again with that trace. The next time, the calls are known.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from lstd_jax.core.arguments import is_traced
from lstd_jax.core.fingerprint import fingerprint
from lstd_jax.core.float64 import Precision
from lstd_jax.core.traces import Layout, Trace, as_variables

Fn = TypeVar("Fn", bound=Callable[..., Any])


class Call(NamedTuple):
    """A call of a method: all that its trace depends on, but the user's code itself.

    Attributes:
        own: The shape and dtype of each leaf of the method's object, or `None` if it is no array.
    """

    method: Callable[..., Any]
    own: tuple[Any, ...]
    arguments: Layout
    precision: Precision


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Traces:
    """What stands for an object's code inside `jit`. `place` counts it among the arguments."""

    traces: tuple[Trace, ...]
    calls: tuple[Call, ...] = dataclasses.field(metadata={"static": True})
    place: int = dataclasses.field(metadata={"static": True})
    attempt: "_Attempt" = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(unsafe_hash=True)
class _Attempt:
    """One try at tracing a program. All are equal, so that none is part of a key."""

    is_over: bool = dataclasses.field(default=False, compare=False)


class _Untraced(BaseException):
    """Ends an attempt that needs one more trace. No handler of errors should see it."""


class _Kept(dict[Call, Trace]):
    """The traces that a result was computed with, and goes on using. They are not leaves."""

    def __eq__(self, other: object) -> bool:
        # A loop may start from a value that has none, and carry one that has.
        shared = self.keys() & other.keys() if isinstance(other, dict) else ()
        return all(_is_same(self[call], other[call]) for call in shared)  # type: ignore[index]

    __ne__ = object.__ne__

    def __hash__(self) -> int:  # type: ignore[override]
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()

    def __deepcopy__(self, memo: Any) -> "_Kept":
        return self


class Followed(eqx.Module):
    """A module that may hold a user's code, which it runs only in `followed` methods.

    A base class lists in `_user_methods` those that a user's subclass may define.
    """

    _code_traces: Any = eqx.field(default=None, init=False, repr=False)
    _kept_traces: Any = eqx.field(default=None, init=False, repr=False, static=True)
    _has_user_code: ClassVar[Any] = False
    _user_methods: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._user_methods:
            owner = next((each for each in cls.__mro__ if name in vars(each)), Followed)
            is_new = owner is cls or not issubclass(owner, Followed)
            if is_new and is_users(owner) and hasattr(own := vars(owner)[name], "__get__"):
                setattr(cls, name, _Method(own, lambda x: cls._calling(followed(x))))
                cls._has_user_code = True

    def __check_init__(self) -> None:
        # Equinox flattens a default that only the class holds to something else.
        vars(self).update(_code_traces=None, _kept_traces=None)

    @staticmethod
    def _calling(fn: Any) -> Any:
        """A user's method, under any flags that it needs."""
        return fn

    def _disguised(self) -> dict[str, Any]:
        """Static fields that hold the code, in a form that is equal for any with equal traces."""
        return {}


class _Method:
    """A user's method of any kind: wrapped for an instance, and as it is for the class."""

    def __init__(self, own: Any, wrap: Callable[[Any], Any]) -> None:
        def method(obj: Any, *arguments: Any, **keywords: Any) -> Any:
            return own.__get__(obj, type(obj))(*arguments, **keywords)

        is_plain = not isinstance(own, staticmethod | classmethod)
        self._own, self._wrapped = own, wrap(functools.wraps(own)(method) if is_plain else method)
        self.__isabstractmethod__ = getattr(own, "__isabstractmethod__", False)

    def __get__(self, obj: Any, owner: Any = None) -> Any:
        return (self._own if obj is None else self._wrapped).__get__(obj, owner)


def is_users(code: Any) -> bool:
    """Whether a function or class is not from a library whose outer variables never change."""
    module = getattr(code, "__module__", None) or ""
    return module.partition(".")[0] not in ("lstd_jax", "jax", "numpy", "optax")


def followed(method: Fn) -> Fn:
    """A method of a `Followed` that runs a user's code. Inside our `jit`, its trace runs."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._code_traces is None and not self._kept_traces:
            return method(self, *arguments, **keywords)
        layout, arrays = Layout.of((arguments, keywords))
        own = [x for x in _flattened(self)[0] if not isinstance(x, _Traces)]
        kinds = tuple(jax.typeof(x) if eqx.is_array(x) else None for x in own)
        trace = _trace(self, Call(method, kinds, layout, Precision.now()))
        return trace(*filter(eqx.is_array, own), *arrays)

    return call  # type: ignore[return-value]


def forgetting_traces(tree: Any) -> Any:
    """A pytree whose code is as it is now, and not as it was when the tree was computed."""
    return _each(lambda obj, _: _with(obj, _kept_traces=None), tree)


_traced: contextvars.ContextVar[Any] = contextvars.ContextVar("traced", default=None)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """A block that calls several programs, for which one trace of a user's code will do."""
    token = _traced.set({} if _traced.get() is None else _traced.get())
    try:
        yield
    finally:
        _traced.reset(token)


def jit(fn: Fn, *, filtered: bool = False, **options: Any) -> Fn:
    """`jax.jit`, or if `filtered` `equinox.filter_jit`, for arguments that may hold users' code."""
    wrap: Any = eqx.filter_jit if filtered else functools.partial(jax.jit, **options)
    plain = wrap(fn)
    needs: dict[Any, tuple[int, Call]] = {}

    @wrap
    @functools.wraps(fn)
    def on_traces(*arguments: Any, **keywords: Any) -> Any:
        given = _each(_with_variables, (arguments, keywords))
        return _each(_without_traces, fn(*given[0], **given[1]))

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords), is_leaf=_is_followed)
        if not (code := list(filter(_is_code, leaves))):
            return plain(*arguments, **keywords)
        if all(map(_is_followed, code)):
            with contextlib.suppress(_Inseparable):
                return _by_traces(on_traces, needs, leaves, structure)
        # Traced as a whole, a mistake in the code also meets the handler that explains it.
        layout, arrays = Layout.of((arguments, keywords))

        def whole(*arrays: Any) -> Any:
            given, named = layout.holding(arrays)
            return fn(*given, **named)

        return Trace.of(whole, layout.arrays, Precision.now()).compiled(*arrays)

    return call  # type: ignore[return-value]


def filter_jit(fn: Fn) -> Fn:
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
    attempt = _Attempt()

    def marked() -> Any:
        objects.clear()

        def mark(obj: Any, original: Any) -> Any:
            found = traces.setdefault(place := len(objects), {})
            objects.append(original)
            mine = _Traces(tuple(found.values()), tuple(found), place, attempt)
            return _with(obj, _code_traces=mine, _kept_traces=None, **obj._disguised())

        return [_visited(mark, leaf) for leaf in leaves]

    def restored(obj: Any, _: Any) -> Any:
        if obj._code_traces is None:
            return obj
        original, used = objects[obj._code_traces.place], traces[obj._code_traces.place]
        code = {name: getattr(original, name) for name in original._disguised()}
        is_final = original._code_traces is None and not is_traced(list(used.values()))
        kept = _Kept((original._kept_traces or {}) | used) if is_final else original._kept_traces
        return _with(obj, _code_traces=original._code_traces, _kept_traces=kept, **code)

    arrays, codes = jax.tree.flatten(marked())
    so_far: Any = structure, codes, *map(_kind, arrays), Precision.now()
    while True:
        while so_far in needs:
            place, call = needs[so_far]
            traces[place][call] = trace = _separate_trace(objects[place], call)
            so_far = so_far, trace.results
        arguments, keywords = jax.tree.unflatten(structure, marked())
        try:
            return _each(restored, program(*arguments, **keywords))
        except _Untraced as request:
            if request.args[0] is not attempt:
                raise
            needs[so_far] = request.args[1:]
        finally:
            attempt.is_over, attempt = True, _Attempt()


def _separate_trace(obj: Any, call: Call) -> Trace:
    if _holds_code(call.arguments):
        raise _Inseparable
    try:
        trace = _trace(obj, call)
    except Exception as error:
        raise _Inseparable from error
    if _holds_code(trace.results):
        raise _Inseparable
    return trace


def _trace(obj: Any, call: Call) -> Trace:
    """The trace that stands for this call: one that was handed in or kept, or else a new one."""
    if (given := obj._code_traces) is not None:
        if call in given.calls:
            return given.traces[given.calls.index(call)]
        # Later, a program may yet be traced for another kind of device.
        if not given.attempt.is_over:
            raise _Untraced(given.attempt, given.place, call)
    elif kept := obj._kept_traces:
        if call in kept:
            return kept[call]
        if not all(_is_same(_new_trace(obj, each), kept[each]) for each in kept):
            raise ValueError(
                "a variable that your function reads has changed since this was fitted, and the "
                "function as it was is known only for the dtype of that fit; use that, or fit again"
            )
    return _new_trace(obj, call)


def _new_trace(obj: Any, call: Call) -> Trace:
    leaves, structure = _flattened(obj)

    def run(*arrays: Any) -> Any:
        kinds, remaining = iter(call.own), iter(arrays)
        own = [x if isinstance(x, _Traces) or not next(kinds) else next(remaining) for x in leaves]
        live = _with(jax.tree.unflatten(structure, own), _code_traces=None, _kept_traces=None)
        arguments, keywords = call.arguments.holding(remaining)
        return call.method(live, *arguments, **keywords)

    known = {} if _traced.get() is None else _traced.get()
    if (id(obj), call) not in known:
        like = [*filter(None, call.own), *call.arguments.arrays]
        # The object is held, or its id might be used again.
        known[id(obj), call] = Trace.of(run, like, call.precision), obj
    return known[id(obj), call][0]


def _is_same(trace: Trace, other: Trace) -> bool:
    return trace is other or (
        (trace.program, trace.results) == (other.program, other.results)
        and fingerprint(trace.constants) == fingerprint(other.constants)
    )


def _kind(leaf: Any) -> Any:
    """As good as `jax.typeof` for telling calls apart, and quicker."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    return getattr(leaf, "aval", type(leaf))


def _is_followed(node: Any) -> bool:
    # Every call asks this of every node, and `isinstance` is slow for abstract classes.
    return Followed in type(node).__mro__ and node._has_user_code


def _is_code(leaf: Any) -> bool:
    """Whether it is a module that has a user's code, or such code that is in no module."""
    return _is_followed(leaf) or (callable(leaf) and is_users(leaf))


def _holds_code(layout: Layout) -> bool:
    return any(map(_is_code, jax.tree.leaves(layout.holding(layout.arrays), is_leaf=_is_followed)))


def _flattened(obj: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(obj, is_leaf=lambda node: isinstance(node, _Traces))


def _each(change: Callable[[Any, Any], Any], tree: Any) -> Any:
    """`change(module, as it was)` for each module that has a user's code, from the inside out."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_followed)
    if not any(map(_is_followed, leaves)):
        return tree
    return jax.tree.unflatten(structure, [_visited(change, leaf) for leaf in leaves])


def _visited(change: Callable[[Any, Any], Any], node: Any) -> Any:
    if not _is_followed(node):
        return node
    if node._disguised():
        return change(node, node)
    fields, structure = eqx.tree_flatten_one_level(node)
    return change(jax.tree.unflatten(structure, _each(change, fields)), node)


def _with_variables(obj: Any, _: Any) -> Any:
    return _with(obj, _code_traces=as_variables(obj._code_traces))


def _without_traces(obj: Any, _: Any) -> Any:
    given = obj._code_traces
    return _with(obj, _code_traces=given and dataclasses.replace(given, traces=(), calls=()))


def _with(obj: Any, **fields: Any) -> Any:
    changed = object.__new__(type(obj))
    vars(changed).update(vars(obj), **fields)
    return changed
