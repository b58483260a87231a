"""What can be seen of a function that JAX calls on the host, and so never traces."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Set
from types import CodeType
from typing import Any

import jax
import numpy as np


def ingredients(callback: Any) -> Any:
    """Its code and the values that this reads, as arrays and plain values in nested lists.

    The functions of its own module are followed. Other functions and objects count by name alone,
    since they may hold caches, clocks and handles that differ from one process to the next.
    """
    innermost = callback
    while wrapped := _wrapped(innermost):
        innermost = wrapped[0]
    home = getattr(innermost, "__module__", None)
    # Holding each value keeps its id from being used again.
    seen: dict[int, tuple[int, Any]] = {}

    def of(value: Any) -> Any:
        if isinstance(value, str | bytes | int | float | complex | range | np.generic | None):
            return value
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            return value
        if id(value) in seen:
            return f"as {seen[id(value)][0]}"
        if not isinstance(value, tuple):
            seen[id(value)] = (len(seen), value)
        parts = [of(part) for part in _parts(value, home)]
        if parts and inspect.isfunction(value):
            return parts
        return [getattr(value, "__name__", type(value).__name__), parts]

    return of(callback)


def _parts(value: Any, home: str | None) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple | np.ndarray):
        return list(np.ravel(value) if isinstance(value, np.ndarray) else value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if inspect.isfunction(value) and value.__module__ == home:
        outer = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, outer]
    if type(value).__module__ == home or dataclasses.is_dataclass(type(value)):
        return [type(value).__call__ if callable(value) else None, getattr(value, "__dict__", None)]
    return _wrapped(value)


def _wrapped(value: Any) -> list[Any]:
    """The function inside a wrapper, and then what the wrapper passes to it."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, np.vectorize):
        return [value.pyfunc]
    return [value.__wrapped__] if callable(value) and hasattr(value, "__wrapped__") else []


def _names(code: CodeType) -> list[str]:
    """The names that code looks up, with those of the lambdas and generators inside it."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]
