"""Our objects as a file has them, before any class is built."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(eq=False)
class Record:
    """One of our objects as a file has it: the stored name of its class, and its fields."""

    name: str
    fields: dict[str, Any]


def map_records(change: Callable[[Record], Any], tree: Any) -> Any:
    """`change` of every record in a tree, from the inside out."""
    if isinstance(tree, Record):
        return change(Record(tree.name, map_records(change, tree.fields)))
    if type(tree) is dict:
        return dict(map_records(change, list(tree.items())))
    if type(tree) in (tuple, list):
        return type(tree)(map_records(change, part) for part in tree)
    return tree


def on_host(array: Any) -> np.ndarray:
    """An array to compute with, in float64 whatever JAX's flags."""
    return np.asarray(array, np.float64)


def stored_like(array: Any, values: np.ndarray) -> Any:
    """`values` in the dtype of `array`, and held where it is."""
    values = np.asarray(values, array.dtype)
    return jax.device_put(values) if isinstance(array, jax.Array) else values


def unwhitened(whitening: Record, columns: np.ndarray) -> np.ndarray:
    """Rᵀ·columns, for the R of which the stored inverse is the exact one."""
    return np.linalg.solve(on_host(whitening.fields["inverse"]).mT, columns)
