"""A digest of what a traced function computes, the same in every process.

It is taken from the jaxpr, so it sees through helpers, globals and closures, and ignores names and
comments. A jaxpr's own text will not do: it holds addresses, and leaves out the data.
"""

import hashlib
import re
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np

from lstd_jax.core.staging import equations_in

_COSMETIC = {"name", "debug_info"}
_UNTRACED = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}


def fingerprint(computation: Any) -> str:
    """The SHA-256, in hexadecimal, of jaxprs, arrays and plain values in lists and dicts."""
    return _hash(_Describer().text(computation).encode())


def calls_untraced_code(jaxpr: Any) -> bool:
    """Whether its outputs may depend on code that JAX calls but never traces, nor a digest sees."""
    return any(equation.primitive.name in _UNTRACED for equation in equations_in(jaxpr))


def _hash(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


class _Describer:
    def __init__(self) -> None:
        # Inner jaxprs recur many times. Holding each keeps its id from being used again.
        self._known: dict[int, tuple[Any, str]] = {}

    def text(self, value: Any) -> str:
        if hasattr(value, "eqns"):
            if id(value) not in self._known:
                self._known[id(value)] = (value, self._jaxpr(value))
            return self._known[id(value)][1]
        if isinstance(value, Mapping):
            return self.text(sorted(value.items(), key=lambda item: item[0]))
        if isinstance(value, Set):
            return self.text(sorted(map(self.text, value)))
        if isinstance(value, list | tuple):
            return f"[{','.join(map(self.text, value))}]"
        if isinstance(value, np.ndarray | jax.Array):
            return _array(value)
        if callable(value) and not isinstance(value, type):
            # A rule for derivatives or batching, on which no value depends, or a callback.
            return "rule"
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

    def _jaxpr(self, closed: Any) -> str:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        inputs = [*jaxpr.constvars, *jaxpr.invars][len(constants) :]
        names = dict(zip(jaxpr.constvars, map(_array, constants), strict=False))
        names |= {variable: f"in{i}" for i, variable in enumerate(inputs)}

        def named(atoms: Any) -> list[str]:
            return [_array(atom.val) if hasattr(atom, "val") else names[atom] for atom in atoms]

        lines = [str([str(variable.aval) for variable in inputs])]
        for number, equation in enumerate(jaxpr.eqns):
            params = {k: v for k, v in equation.params.items() if k not in _COSMETIC}
            lines.append(f"{equation.primitive}{self.text(params)}{named(equation.invars)}")
            names |= {variable: f"{number}.{i}" for i, variable in enumerate(equation.outvars)}
        return _hash("\n".join([*lines, *named(jaxpr.outvars)]).encode())


def _array(value: Any) -> str:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return f"{value.dtype}{_array(jax.random.key_data(value))}"
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}{_hash(np.ravel(array).view(np.uint8))}"
