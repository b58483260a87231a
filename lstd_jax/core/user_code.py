"""Modules that hold a user's code, and the traces that run in its place. See `core.jit`."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from lstd_jax.core.arguments import replaced
from lstd_jax.core.fingerprint import fingerprint
from lstd_jax.core.float64 import Precision
from lstd_jax.core.traces import Layout, Trace

Fn = TypeVar("Fn", bound=Callable[..., Any])

_DECLARED = ("dim", "capacity", "size", "num_states", "num_actions", "max_steps", "needs_state")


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
class Traces:
    """What stands for an object's code inside `jit`.

    Attributes:
        declared: What its class says of `_DECLARED`, which programs read directly.
        place: Counts it among the arguments.
    """

    traces: tuple[Trace, ...]
    calls: tuple[Call, ...] = dataclasses.field(metadata={"static": True})
    declared: tuple[Any, ...] = dataclasses.field(metadata={"static": True})
    place: int = dataclasses.field(metadata={"static": True})
    attempt: "Attempt" = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(unsafe_hash=True)
class Attempt:
    """One try at tracing a program. All are equal, so that none is part of a key."""

    is_over: bool = dataclasses.field(default=False, compare=False)


class Untraced(BaseException):
    """Ends an attempt that needs one more trace. No handler of errors should see it."""


class Kept(dict[Call, Trace]):
    """The traces that a result was computed with, and goes on using. They are not leaves."""

    def __eq__(self, other: object) -> bool:
        # A loop may start from a value that has none, and carry one that has.
        shared = self.keys() & other.keys() if isinstance(other, dict) else ()
        return all(_is_same(self[call], other[call]) for call in shared)  # type: ignore[index]

    __ne__ = object.__ne__

    def __hash__(self) -> int:  # type: ignore[override]
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def __deepcopy__(self, memo: Any) -> "Kept":
        return self


class Followed(eqx.Module):
    """A module that may hold a user's code, which it runs only in `followed` methods.

    A base class lists in `_user_methods` those that a user's subclass may define.
    """

    _code_traces: Any = eqx.field(default=None, init=False, repr=False)
    _kept_traces: Any = eqx.field(default=None, init=False, repr=False, static=True)
    _has_user_code: ClassVar[Any] = False
    _user_methods: ClassVar[tuple[str, ...]] = ()
    _user_attributes: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._user_methods:
            owner = next((each for each in cls.__mro__ if name in vars(each)), Followed)
            is_new = owner is cls or not issubclass(owner, Followed)
            if is_new and is_users(owner) and hasattr(own := vars(owner)[name], "__get__"):
                setattr(cls, name, _Method(own, lambda x: cls._calling(followed(x))))
                cls._has_user_code = True
        defined = {name for each in cls.__mro__ if is_users(each) for name in vars(each)}
        if attributes := tuple(name for name in _DECLARED if name in defined):
            cls._user_attributes, cls._has_user_code = attributes, True

    def _declared(self) -> tuple[Any, ...]:
        given = (getattr(self, x) for x in self._user_attributes if x not in vars(self))
        return tuple(x if isinstance(x, int | np.integer) else None for x in given)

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
        own = [x for x in _flattened(self)[0] if not isinstance(x, Traces)]
        kinds = tuple(jax.typeof(x) if eqx.is_array(x) else None for x in own)
        trace = trace_of(self, Call(method, kinds, layout, Precision.now()))
        return trace(*filter(eqx.is_array, own), *arrays)

    return call  # type: ignore[return-value]


def forgetting_traces(tree: Any) -> Any:
    """A pytree whose code is as it is now, and not as it was when the tree was computed."""
    return map_code(lambda obj, _: replaced(obj, _kept_traces=None), tree)


_traced: contextvars.ContextVar[Any] = contextvars.ContextVar("traced", default=None)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """A block that calls several programs, for which one trace of a user's code will do."""
    token = _traced.set({} if _traced.get() is None else _traced.get())
    try:
        yield
    finally:
        _traced.reset(token)


def trace_of(obj: Any, call: Call) -> Trace:
    """The trace that stands for this call: one that was handed in or kept, or else a new one."""
    if (given := obj._code_traces) is not None:
        if call in given.calls:
            return given.traces[given.calls.index(call)]
        # Later, a program may yet be traced for another kind of device.
        if not given.attempt.is_over:
            raise Untraced(given.attempt, given.place, call)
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
        own = [x if isinstance(x, Traces) or not next(kinds) else next(remaining) for x in leaves]
        live = replaced(jax.tree.unflatten(structure, own), _code_traces=None, _kept_traces=None)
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


def is_followed(node: Any) -> bool:
    # Every call asks this of every node, and `isinstance` is slow for abstract classes.
    return Followed in type(node).__mro__ and node._has_user_code


def has_user_code(tree: Any) -> bool:
    """Whether any module in a pytree has."""
    return any(map(is_followed, jax.tree.leaves(tree, is_leaf=is_followed)))


def _flattened(obj: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(obj, is_leaf=lambda node: isinstance(node, Traces))


def map_code(change: Callable[[Any, Any], Any], tree: Any) -> Any:
    """`change(module, as it was)` for each module that has a user's code, from the inside out."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_followed)
    if not any(map(is_followed, leaves)):
        return tree
    return jax.tree.unflatten(structure, [visited(change, leaf) for leaf in leaves])


def visited(change: Callable[[Any, Any], Any], node: Any) -> Any:
    if not is_followed(node):
        return node
    if node._disguised():
        return change(node, node)
    fields, structure = eqx.tree_flatten_one_level(node)
    return change(jax.tree.unflatten(structure, map_code(change, fields)), node)
