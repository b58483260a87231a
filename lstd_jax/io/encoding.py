"""Objects as a JSON tree and a list of arrays, and back. docs/formats.md describes the nodes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from lstd_jax.envs import Env
from lstd_jax.io.catalogue import CLASSES, OPTIMIZERS
from lstd_jax.tracing import Function

_NAMES = {cls: name for name, cls in CLASSES.items()}
_PLAIN = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class Code:
    """What is left of a user's own object without its numbers. No file holds this.

    Attributes:
        kind: `"function"`, or else the name of the object's class.
        leaves: The leaves that are not numbers, with `None` in place of each that is.
    """

    kind: str
    leaves: tuple[Any, ...]
    structure: Any

    def describe(self) -> dict[str, Any]:
        """What a file notes in its place."""
        return {"kind": self.kind, "numbers": sum(leaf is None for leaf in self.leaves)}

    def holding(self, numbers: Sequence[Any]) -> Any:
        """The object, with these numbers."""
        remaining = iter(numbers)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


class Encoder:
    """Turns an object into nodes, collecting its arrays and its distinct pieces of user's code."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.code: list[Code] = []

    def node(self, obj: Any) -> Any:
        """The JSON for one object."""
        # NumPy's strings count as arrays.
        if eqx.is_array(obj) and not isinstance(obj, str):
            return self._array(obj)
        if obj is None or isinstance(obj, _PLAIN):
            return obj
        if type(obj) in _NAMES:
            fields = {name: self.node(getattr(obj, name)) for name in field_names(type(obj))}
            return {"class": _NAMES[type(obj)], "fields": fields}
        if type(obj) in (tuple, list):
            return {type(obj).__name__: list(map(self.node, obj))}
        if type(obj) is dict:
            return {"dict": [[self.node(key), self.node(value)] for key, value in obj.items()]}
        for name, optimizer in OPTIMIZERS.items():
            if obj is optimizer:
                return {"optimizer": name}
        return self._supplied(obj)

    def _array(self, array: Any) -> dict[str, Any]:
        node: dict[str, Any] = {"array": len(self.arrays), "device": isinstance(array, jax.Array)}
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            node["key"], array = str(jax.random.key_impl(array)), jax.random.key_data(array)
        if getattr(array, "weak_type", False):
            node["weak"] = True
        self.arrays.append(array)
        return node

    def _supplied(self, obj: Any) -> dict[str, Any]:
        leaves, structure = jax.tree.flatten(obj)
        ours = type(obj).__module__.startswith("lstd_jax.") and not isinstance(obj, Function | Env)
        if ours or (jax.tree_util.treedef_is_leaf(structure) and leaves and not callable(obj)):
            raise ValueError(
                f"a {type(obj).__name__} cannot be stored; "
                "give a value function, a learner, its state, a policy, or a tuple or dict of them"
            )
        is_number = [eqx.is_array(leaf) or isinstance(leaf, _PLAIN) for leaf in leaves]
        rest = [None if number else leaf for leaf, number in zip(leaves, is_number, strict=True)]
        kind = "optimizer" if leaves and leaves[0] is obj else type(obj).__name__
        code = Code("function" if isinstance(obj, Function) else kind, tuple(rest), structure)
        if code not in self.code:
            self.code.append(code)
        numbers = [leaf for leaf, number in zip(leaves, is_number, strict=True) if number]
        return {"supplied": self.code.index(code), "numbers": list(map(self.node, numbers))}


def field_names(cls: Any) -> list[str]:
    """What is stored of a class."""
    return [field.name for field in dataclasses.fields(cls)]


def decode(node: Any, array: Callable[[int], np.ndarray], code: Sequence[Code]) -> Any:
    """The object that a node stands for. No constructor runs, so every bit is as it was saved."""

    def each(nodes: Sequence[Any]) -> list[Any]:
        return [decode(part, array, code) for part in nodes]

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"array": int(index), "key": str(implementation)}:
            return jax.random.wrap_key_data(jnp.asarray(array(index)), impl=implementation)
        case {"array": int(index), "weak": True}:
            return _weakly_typed(array(index))
        case {"array": int(index), "device": bool(device)}:
            return jnp.asarray(array(index)) if device else array(index)[()]
        case {"tuple": list(parts)}:
            return tuple(each(parts))
        case {"list": list(parts)}:
            return each(parts)
        case {"dict": list(pairs)}:
            return dict(map(each, pairs))
        case {"optimizer": str(name)} if name in OPTIMIZERS:
            return OPTIMIZERS[name]
        case {"supplied": int(index), "numbers": list(numbers)}:
            return code[index].holding(each(numbers))
        case {"class": str(name), "fields": dict(fields)} if name in CLASSES:
            if fields.keys() != set(field_names(CLASSES[name])):
                raise ValueError(f"a {name} does not have the fields {list(fields)!r:.200}")
            obj: Any = object.__new__(CLASSES[name])
            for field, value in zip(fields, each(list(fields.values())), strict=True):
                object.__setattr__(obj, field, value)
            return obj
    raise ValueError(f"it holds {node!r:.60}, which only a newer lstd_jax could know")


def _weakly_typed(values: np.ndarray) -> jax.Array:
    """An array that yields to others' dtypes, as one made from Python numbers does."""
    blank = jnp.full(values.shape, values.dtype.type().item())
    return blank.at[...].set(values) if blank.dtype == values.dtype else jnp.asarray(values)
