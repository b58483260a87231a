"""A log of any format as named columns, and the limits on its size."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

MAX_ROWS, MAX_COLUMNS, MAX_NUMBERS, MAX_DIMENSIONS = 20_000_000, 10_000, 500_000_000, 1024


@dataclass(frozen=True, eq=False)
class Column:
    """One column or array. Its file declares its `shape`, and how many `numbers` it unpacks to.

    `load` gives its cells. They may be text, or `lists` whose lengths the shape does not show.
    """

    name: str
    shape: tuple[int, ...]
    load: Callable[[], Any]
    numbers: int
    lists: bool = False

    @classmethod
    def of(cls, name: object, values: Any) -> "Column":
        """Values that are in memory."""
        cells = as_cells(values)
        return cls(str(name), cells.shape, lambda: cells, cells.size, cells.dtype == object)

    def changed(self, shape: Sequence[int], change: Callable, prefix: str = "") -> "Column":
        """The column after a change that gives it this shape, which is put off until it loads."""
        numbers = self.numbers * math.prod(shape) // max(1, math.prod(self.shape))
        return Column(prefix + self.name, tuple(shape), lambda: change(self.load()), numbers)

    def at(self, rows: np.ndarray, prefix: str = "") -> "Column":
        return self.changed((len(rows), *self.shape[1:]), lambda cells: cells[rows], prefix)

    def swapped(self) -> "Column":
        return self.changed((*self.shape[1::-1], *self.shape[2:]), lambda x: x.swapaxes(0, 1))

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, Any]:
        """Each row's place among the different cells, or -1 if it is empty, and those cells."""
        cells = self.load()
        with contextlib.suppress(TypeError, ValueError):  # Lists cannot be hashed.
            return pd.factorize(cells[:, 0] if cells.shape[1:] == (1,) else cells)
        return np.arange(len(cells)), cells


@dataclass
class Remarks:
    """How a log was understood, and what about it may be wrong."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    """Columns, and what it takes to understand and point at their cells.

    Attributes:
        decimal: The decimal mark, or `None` if nothing in the text shows it.
        line: For text, finds the line of the file on which a row is.
        lane: Each row's environment, if the log had an axis for them.
        origin: Each row's place in the log, if padding was left out.
    """

    format: str
    columns: Sequence[Column]
    decimal: str | None = "."
    line: Callable[[int], int] | None = None
    lane: Column | None = None
    origin: np.ndarray | None = None
    remarks: Remarks = field(default_factory=Remarks)

    def fault(self, row: Any, column: Column, fault: str) -> ValueError:
        """An error that says where a cell is."""
        at = int(row if self.origin is None else self.origin[row])
        place = self.line and f"{at + 1} of the data (line {self.line(at)})"
        place = place or f"{at} (counting from 0)"
        return ValueError(f"row {place}, column {shown(column.name)}{fault}")


def shown(text: object, most: int = 60) -> str:
    """A user's text as one short line with no control characters, in quotes."""
    return repr(str(text)[:most] + "…" * (len(str(text)) > most))


def listed(columns: Sequence[Column | str], most: int = 12) -> str:
    """The first few of the columns' names."""
    names = ", ".join(shown(getattr(each, "name", each)) for each in columns[:most])
    return names + f" and {len(columns) - most} more" * (len(columns) > most)


def within_limit(size: int, limit: int, things: str) -> None:
    if size > limit:
        raise ValueError(f"the log is too large: it has {size:,} {things}; the limit is {limit:,}")


def as_cells(values: Any) -> Any:
    """An array of numbers if the values are a rectangle of them, and else one object a row."""
    if isinstance(getattr(values, "dtype", None), pd.StringDtype | pd.CategoricalDtype):
        cells = getattr(values, "array", values)  # As objects, text would be slow to compare.
        return np.asarray(cells) if np.asarray(cells[:1]).dtype.kind in "biuf" else cells
    if not (isinstance(values, list | tuple) and str in set(map(type, values))):
        with contextlib.suppress(ValueError):
            return np.asarray(values)
    return np.fromiter(values, object, len(values))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Stretches of one column end to end, as objects unless all are numbers of one shape."""
    if all(x.dtype.kind in "biuf" and x.shape[1:] == parts[0].shape[1:] for x in parts):
        return np.concatenate(parts)
    return np.fromiter(itertools.chain(*parts), object)


def flattened(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one, with keys such as `info/timeout`. Lists of dicts give lists."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            within_limit(len(inner := dict.fromkeys(itertools.chain(*value))), MAX_COLUMNS, "keys")
            value = {name: [each.get(name) for each in value] for name in inner}
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}/") if isinstance(value, dict) else {name: value}
    return flat
