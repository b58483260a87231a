"""One call of a function, as a program that is known by its digest and the numbers that it reads.

Two functions that differ only in the numbers that they close over have equal programs.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun
from jaxtyping import Array

from lstd_jax.core.fingerprint import fingerprint
from lstd_jax.core.float64 import Precision
from lstd_jax.core.staging import equations_in


@dataclasses.dataclass(frozen=True)
class Layout:
    """A pytree without its arrays.

    Attributes:
        leaves: For an array, its shape and dtype. Any other leaf is as it was.
    """

    structure: Any
    leaves: tuple[Any, ...]

    @classmethod
    def of(cls, tree: Any) -> tuple[Self, list[Any]]:
        """The layout of a pytree, and its arrays."""
        leaves, structure = jax.tree.flatten(tree)
        # With their types, since 1 == 1.0 == True.
        kinds = tuple(jax.typeof(x) if _is_array(x) else (type(x), x) for x in leaves)
        return cls(structure, kinds), list(filter(_is_array, leaves))

    @property
    def arrays(self) -> list[Any]:
        """The shape and dtype of each array."""
        return [x for x in self.leaves if not isinstance(x, tuple)]

    def holding(self, arrays: Any) -> Any:
        """The pytree, with these arrays."""
        remaining = iter(arrays)
        leaves = [x[1] if isinstance(x, tuple) else next(remaining) for x in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)

    def __hash__(self) -> int:
        return hash((self.structure, *self.arrays))


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that takes the constants of a trace, and then the arrays of the call.

    Attributes:
        digest: Its fingerprint.
        untraced: What the fingerprint cannot see: callbacks, and rules for derivatives.
    """

    jaxpr: Any = dataclasses.field(compare=False)
    digest: str
    untraced: tuple[Any, ...] = dataclasses.field(hash=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trace:
    """What a function computes from arrays of some shapes, given its outer variables as they were.

    Attributes:
        constants: The arrays and floats that it read, or has in its text.
    """

    constants: list[Any]
    program: Program = dataclasses.field(metadata={"static": True})
    results: Layout = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, fn: Callable[..., Any], like: list[Any], precision: Precision) -> Self:
        """The trace of `fn`, for arrays like these."""
        results: list[Layout] = []

        def flat(*arrays: Array) -> list[Any]:
            layout, outputs = Layout.of(fn(*arrays))
            results.append(layout)
            return outputs

        with precision.restored():
            closed = jax.make_jaxpr(flat)(*like)
        jaxpr, constants = _opened(closed)
        return cls(constants, Program(jaxpr, fingerprint(jaxpr), _untraced(jaxpr)), results[0])

    def __call__(self, *arrays: Any) -> Any:
        return self.results.holding(jaxpr_as_fun(self.program.jaxpr)(*self.constants, *arrays))

    def compiled(self, *arrays: Any) -> Any:
        """The same call, compiled once for all traces of this program."""
        return self.results.holding(_compiled(self.program, self.constants, arrays))

    def repeatable(self, *like: Any) -> Callable[..., Any]:
        """`compiled` for arrays like these, without the search for the program at each call."""
        program = _compiled.lower(self.program, self.constants, like).compile()
        return lambda *arrays: self.results.holding(program(self.constants, arrays))


def as_variables(constants: Any) -> Any:
    """Numbers that XLA cannot fold, even inside a user's `jit`.

    It would turn x / 0.1 into x · 10, which puts some states in another cell.
    """
    return jax.tree.map(lambda x: x if x.ndim else jax.lax.optimization_barrier(x), constants)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(program: Program, constants: list[Array], arrays: tuple[Array, ...]) -> list[Array]:
    return jaxpr_as_fun(program.jaxpr)(*as_variables(constants), *arrays)


def _is_array(leaf: Any) -> bool:
    # NumPy's strings count as arrays.
    return eqx.is_array(leaf) and not isinstance(leaf, str)


def _opened(closed: Any) -> tuple[Any, list[Any]]:
    """A jaxpr with its constants as its first arguments, and their values."""
    jaxpr = closed.jaxpr
    opened: dict[Any, Any] = {}
    fixed = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))

    def is_passable(atom: Any) -> bool:
        # float64 that was borrowed would not survive a call of `jit`.
        return atom.aval.dtype == jax.dtypes.canonicalize_dtype(atom.aval.dtype, True)

    def variable(atom: Any) -> Any:
        # Code is much quicker for a known exponent, index or modulus.
        real = hasattr(atom, "val") and jnp.issubdtype(atom.aval.dtype, jnp.floating)
        if not (real and is_passable(atom)):
            return atom
        opened[new := Var(atom.aval)] = np.array(atom.val, atom.aval.dtype)
        return new

    for each in list(filter(is_passable, fixed)):
        value = fixed.pop(each)
        # A NumPy array may be changed in place, and JAX would not convert it again while its
        # earlier copy is held.
        opened[each] = value if isinstance(value, jax.Array) else np.array(value, each.aval.dtype)
    equations = [
        x if x.primitive.name == "pow" else x.replace(invars=list(map(variable, x.invars)))
        for x in jaxpr.eqns
    ]
    inputs = [*opened, *jaxpr.invars]
    jaxpr = jaxpr.replace(constvars=list(fixed), invars=inputs, eqns=equations)
    return ClosedJaxpr(jaxpr, list(fixed.values())), list(opened.values())


def _untraced(jaxpr: Any) -> tuple[Any, ...]:
    parameters = (item for each in equations_in(jaxpr) for item in each.params.items())
    # A rule is wrapped anew in each trace, so it is known by where it is written.
    return tuple(
        x if name == "callback" else x.debug_info.func_src_info
        for name, x in parameters
        if name in ("callback", "call_jaxpr", "jvp_jaxpr_fun", "bwd")
    )
