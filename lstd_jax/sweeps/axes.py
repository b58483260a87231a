"""The axes of a sweep: which runs it consists of, and how each is labelled."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Set, Sized
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from lstd_jax.core.arguments import count, numeric

_MAX_LENGTH = 2**24
_MAX_NAME = 256
RESERVED = {
    "seed": "the sweep has such an axis already",
    **dict.fromkeys(["method", "tolerance", "drop"], "xarray's sel takes it for an option"),
}


@dataclass(frozen=True)
class Axes:
    """Checked axes.

    Attributes:
        seeds: The seeds, in the order given.
        grid: The numbers along each mapped axis.
        static: The values along each looped axis, by their labels.
    """

    seeds: np.ndarray
    grid: dict[str, np.ndarray]
    static: dict[str, dict[Any, Any]]

    @classmethod
    def checked(cls, seeds: Any, grid: Any, static: Any, max_memory: int) -> Self:
        """The axes that these arguments of `sweep` describe."""
        grid, static = _by_name("grid", grid), _by_name("static", static)
        if both := grid.keys() & static.keys():
            raise ValueError(f"{min(both)} is under both grid and static; keep one")
        one_number = not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0
        seeds = range(count("seeds", seeds)) if one_number else _listed("seeds", seeds)

        # Lengths come first, so that a vast range is refused before it is spelt out.
        lengths = {name: len(axis) for name, axis in {"seeds": seeds, **grid, **static}.items()}
        require_room(math.prod(map(len, [seeds, *grid.values(), *static.values()])), 1, max_memory)
        for name, length in lengths.items():
            if length > _MAX_LENGTH:
                raise ValueError(f"{name} has {length:,} values, and the limit is {_MAX_LENGTH:,}")
        return cls(
            _seeds(seeds),
            {name: _numbers(name, values) for name, values in grid.items()},
            {name: _labelled(name, values) for name, values in static.items()},
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """Seeds × grid axes: the runs of one compiled program."""
        return len(self.seeds), *map(len, self.grid.values())

    @property
    def cases(self) -> list[dict[str, Any]]:
        """Every combination of the static values, with the last axis changing fastest."""
        values = (axis.values() for axis in self.static.values())
        return [dict(zip(self.static, case, strict=True)) for case in itertools.product(*values)]

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """The coordinates of the result, in the order of its dimensions."""
        static = {name: np.array(list(axis)) for name, axis in self.static.items()}
        return {"seed": self.seeds, **self.grid, **static}


def require_room(runs: int, bytes_each: int, max_memory: int) -> None:
    """Refuse a sweep whose results alone are over the limit."""
    if runs * bytes_each > max_memory:
        raise ValueError(
            f"the results of {runs:,} runs would not fit: they alone take at least "
            f"{runs * bytes_each:,} bytes, and max_memory is {max_memory:,}. Use fewer seeds or "
            "values, return smaller arrays, or raise max_memory"
        )


def require_name(kind: str, name: Any) -> None:
    """Refuse what cannot name an axis or an output, in xarray or in a NetCDF file."""
    if not isinstance(name, str) or not name.strip(".") or "/" in name or not name.isprintable():
        raise ValueError(f"the name of {kind} must be text without a '/', but is {name!r}")
    if len(name) > _MAX_NAME or name == "__values__" or name.startswith("_nc4_non_coord_"):
        raise ValueError(f"a NetCDF file cannot store {name!r:.60} as {kind}'s name; rename it")


def _by_name(argument: str, axes: Any) -> dict[str, Any]:
    if not isinstance(axes, Mapping | None):
        raise ValueError(f"{argument} must be a dict from names to lists, but is {axes!r:.80}")
    for name in axes or {}:
        require_name("an axis", name)
        if name in RESERVED:
            raise ValueError(f"an axis cannot be called {name}, as {RESERVED[name]}; rename it")
    return {name: _listed(name, values) for name, values in (axes or {}).items()}


def _listed(name: str, values: Any) -> Any:
    single = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if single or isinstance(values, set | frozenset) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list of values, but is {values!r:.80}")
    if isinstance(values, range) and values[_MAX_LENGTH**2 :]:
        raise ValueError(f"the results would not fit: {name} has over {_MAX_LENGTH**2:,} values")
    if isinstance(values, Set) or not isinstance(values, Sized):
        values = list(itertools.islice(values, _MAX_LENGTH + 1))
    if not len(values):
        raise ValueError(f"{name} is empty; give it at least one value")
    return values


def _require_distinct(name: str, labels: np.ndarray) -> None:
    values, counts = np.unique(labels, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"{name} has the repeated value {values[counts.argmax()].item()!r}")


def _seeds(values: Any) -> np.ndarray:
    seeds = numeric("seeds", values)
    # A larger seed gives one key with JAX's x64 option and another without it.
    if seeds.ndim != 1 or seeds.dtype.kind not in "iu" or seeds.min() < 0 or seeds.max() >= 2**32:
        raise ValueError(f"seeds must be whole numbers from 0 to 2**32 - 1, not {values!r:.80}")
    _require_distinct("seeds", seeds)
    return seeds.astype(np.int64)


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        numbers = numeric(name, values)
    except ValueError:
        numbers = None
    if numbers is None or numbers.ndim != 1:
        raise ValueError(
            f"the grid axis {name} must hold single numbers, but is {values!r:.80}; "
            "put anything else under static"
        )
    if np.isnan(numbers).any():
        raise ValueError(f"the grid axis {name} holds NaN")
    _require_distinct(name, numbers)
    # By way of its digits, float32's 0.1 gets the label 0.1, under which `sel` finds it.
    if numbers.dtype == np.float32:
        numbers = numbers.astype(str).astype(float)
    wide = np.array(numbers.tolist())
    with np.errstate(over="ignore"):
        narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype))
    lost = ~np.isclose(narrow, wide, rtol=1e-6, atol=0)
    if lost.any():
        raise ValueError(
            f"{name} has the value {wide[lost][0]}, which {narrow.dtype} cannot hold; "
            "turn on jax_enable_x64"
        )
    return wide


def _labelled(name: str, values: Any) -> dict[Any, Any]:
    if isinstance(values, Mapping):
        labels, values = list(values), list(values.values())
    else:
        labels = values = values.tolist() if hasattr(values, "tolist") else list(values)
    if not all(isinstance(label, int | float | np.number) for label in labels):
        labels = [_text(name, label) for label in labels]
    for label in labels:
        if not _storable(label):
            raise ValueError(
                f"the static axis {name} has the label {label!r:.60}, which a NetCDF file cannot "
                "store; give the axis as a dict whose keys are real numbers of up to 64 bits, or "
                "Unicode text with no null character"
            )
    _require_distinct(name, np.array(labels))
    return dict(zip(labels, values, strict=True))


def _storable(label: Any) -> bool:
    if isinstance(label, str):
        return not re.search(r"[\0\ud800-\udfff]", label)
    dtype = np.asarray(label).dtype
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _text(name: str, value: Any) -> str:
    if all(np.isscalar(leaf) for leaf in jax.tree.leaves(value)) and isinstance(
        value, str | int | float | np.generic | tuple | list | None
    ):
        return str(value)
    if getattr(value, "__name__", "").isidentifier():
        return value.__name__
    raise ValueError(
        f"the static axis {name} holds {value!r:.60}, which has no short name; "
        "give the axis as a dict from labels to values"
    )
