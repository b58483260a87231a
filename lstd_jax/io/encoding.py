"""Objects as a JSON tree and a list of arrays, and back. docs/formats.md describes the nodes."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import lstd_jax as lj
from lstd_jax.core.float64 import float32_parts, has_float64
from lstd_jax.core.stored import CLASSES
from lstd_jax.core.tracing import Function
from lstd_jax.core.user_code import forgetting_traces
from lstd_jax.envs import Env
from lstd_jax.io.migrations import VERSION, regrouped
from lstd_jax.io.migrations.records import Record

# Importing every public name makes every class known to `stored_as`.
_PUBLIC = [getattr(lj, name) for name in dir(lj) if name[0].isupper()]
_PUBLIC += [lj.average_reward, lj.control, lj.envs, lj.ope]
_NAMES = {cls: name for name, cls in CLASSES.items()}
_OPTIMIZERS = {name: getattr(optax, name) for name in ("sgd", "adam", "adagrad", "rmsprop")}
_SUPPLIED = "the user's own"
_PLAIN = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class Code:
    """What is left of a user's own object without its numbers. No file holds this.

    Attributes:
        kind: `"function"`, or else the name of the object's class.
        leaves: The leaves that are code, with `None` in place of each that is stored: a number, a
            learner's state, or the sums of a fit.
        stored: Those, as they were in the object that this came from.
        layouts: Their structures, if objects that differ only in those count as different code.
    """

    kind: str
    leaves: tuple[Any, ...]
    structure: Any
    stored: list[Any] = dataclasses.field(compare=False)
    layouts: tuple[Any, ...] = ()

    def describe(self) -> dict[str, Any]:
        """What a file notes in its place."""
        return {"kind": self.kind, "numbers": len(self.stored)}

    def regrouped(self, numbers: Sequence[Any], version: int) -> list[Any]:
        """What is stored, from the list that a file of this format version has."""
        if version == 1 and self.kind == "function" and not numbers:
            return self.stored  # Version 1 kept no parameters behind a Flax NNX network's method.
        remaining = iter(numbers)
        with contextlib.suppress(StopIteration, RuntimeError):
            parts = [regrouped(_record(x), remaining, version) for x in self.stored]
            if not list(remaining):
                return parts
        raise ValueError(f"the {self.kind!r:.80} in `like` has other parameters than the saved one")

    def holding(self, numbers: Sequence[Any]) -> Any:
        """The object, with these numbers."""
        remaining = iter(numbers)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


class Encoder:
    """Turns an object into nodes, collecting its arrays and its distinct pieces of user's code."""

    def __init__(self, version: int = VERSION) -> None:
        self.version = version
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
        for name, optimizer in _OPTIMIZERS.items():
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
        leaves, structure = jax.tree.flatten(forgetting_traces(obj), is_leaf=_is_state)
        ours = type(obj).__module__.startswith("lstd_jax.") and not isinstance(obj, Function | Env)
        if ours or (jax.tree_util.treedef_is_leaf(structure) and leaves and not callable(obj)):
            raise ValueError(
                f"a {type(obj).__name__} cannot be stored; "
                "give a value function, a learner, its state, a policy, or a tuple or dict of them"
            )
        is_number = [
            eqx.is_array(leaf) or isinstance(leaf, _PLAIN) or _is_state(leaf) for leaf in leaves
        ]
        rest = [None if number else leaf for leaf, number in zip(leaves, is_number, strict=True)]
        kind = "optimizer" if leaves and leaves[0] is obj else type(obj).__name__
        numbers = [leaf for leaf, number in zip(leaves, is_number, strict=True) if number]
        # Version 1 flattened a state with the object around it.
        layouts = tuple(map(jax.tree.structure, numbers)) if self.version == 1 else ()
        kind = "function" if isinstance(obj, Function) else kind
        code = Code(kind, tuple(rest), structure, numbers, layouts)
        if code not in self.code:
            self.code.append(code)
        return {"supplied": self.code.index(code), "numbers": list(map(self.node, numbers))}


def _is_state(obj: Any) -> bool:
    return type(obj) in _NAMES and (hasattr(obj, "stream") or _NAMES[type(obj)] == "sums")


def _record(obj: Any) -> Any:
    if type(obj) not in _NAMES:
        return obj
    return Record(_NAMES[type(obj)], {x: _record(getattr(obj, x)) for x in field_names(type(obj))})


def field_names(cls: Any) -> list[str]:
    """What is stored of a class."""
    return [field.name for field in dataclasses.fields(cls) if field.init]


def decode(
    node: Any, array: Callable[[int, bool], np.ndarray], code: Sequence[Code], version: int
) -> Any:
    """What a node stands for, with a `Record` for each of our objects and each of the user's.

    `array` reads an array by its index, and is told whether JAX is to hold it.
    """

    def each(nodes: Sequence[Any]) -> list[Any]:
        return [decode(part, array, code, version) for part in nodes]

    def as_wide(node: Any) -> Any:
        """Sums keep their digits even where JAX is in float32."""
        if "array" not in node or has_float64():
            return each([node])[0]
        return Record("wide", {"parts": jax.device_put(float32_parts(array(node["array"], True)))})

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"array": int(index), "key": str(implementation)}:
            return jax.random.wrap_key_data(jnp.asarray(array(index, True)), impl=implementation)
        case {"array": int(index), "weak": True}:
            return _weakly_typed(array(index, True))
        case {"array": int(index), "device": bool(device)}:
            return jax.device_put(array(index, True)) if device else array(index, False)[()]
        case {"tuple": list(parts)}:
            return tuple(each(parts))
        case {"list": list(parts)}:
            return each(parts)
        case {"dict": list(pairs)}:
            return dict(map(each, pairs))
        case {"optimizer": str(name)} if name in _OPTIMIZERS:
            return _OPTIMIZERS[name]
        case {"supplied": int(index), "numbers": list(numbers)}:
            parts = code[index].regrouped(each(numbers), version)
            return Record(_SUPPLIED, {"code": code[index], "parts": parts})
        case {"class": "sums" | "sketch" as name, "fields": dict(fields)}:
            return Record(name, {field: as_wide(x) for field, x in fields.items()})
        case {"class": str(name), "fields": dict(fields)}:
            return Record(name, dict(zip(fields, each(list(fields.values())), strict=True)))
    raise ValueError(f"it holds {node!r:.60}, which needs a newer lstd_jax")


def build(record: Record) -> Any:
    """The object that a record of the current version stands for.

    No constructor runs, so every bit is as it was saved. A field with a default may be absent, so
    adding one needs no migration.
    """
    if record.name == _SUPPLIED:
        return record.fields["code"].holding(record.fields["parts"])
    if record.name not in CLASSES:
        raise ValueError(f"it holds a {record.name!r:.60}, which needs a newer lstd_jax")
    cls: Any = CLASSES[record.name]
    defaults = {f.name: f.default for f in dataclasses.fields(cls)}
    fields = {name: x for name, x in defaults.items() if x is not dataclasses.MISSING}
    fields |= record.fields
    if fields.keys() != defaults.keys():
        raise ValueError(f"a {record.name} does not have the fields {list(record.fields)!r:.200}")
    obj = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(obj, name, value)
    return obj


def _weakly_typed(values: np.ndarray) -> jax.Array:
    """An array that yields to others' dtypes, as one made from Python numbers does."""
    blank = jnp.full(values.shape, values.dtype.type().item())
    return blank.at[...].set(values) if blank.dtype == values.dtype else jnp.asarray(values)
