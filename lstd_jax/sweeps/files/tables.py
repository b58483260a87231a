"""Reading a sweep's file into its tables and axes."""

import collections
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import lstd_jax as lj
from lstd_jax.sweeps.axes import RESERVED
from lstd_jax.sweeps.files.makers import Maker, known, makers

_TABLES = ["env", "features", "learner", "rollout"]


class Axis(NamedTuple):
    """A key whose value is a list."""

    table: str
    key: str
    values: list[Any]

    @property
    def sets_truth(self) -> bool:
        return self.table == "env" or self.key == "gamma"


@dataclass(frozen=True)
class Tables:
    """A file whose names and keys all exist.

    Attributes:
        source: Its text.
        seeds: A count, or a list.
        written: The four tables, as they stand in the file.
        axes: Its lists, by the names that they have in the results.
        makers: For each table, the constructor behind each of its names.
    """

    source: str
    seeds: Any
    written: dict[str, dict[str, Any]]
    axes: dict[str, Axis]
    makers: dict[str, dict[Any, Maker]]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            source = path.read_text(encoding="utf-8-sig")
            document = tomllib.loads(source)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} must be TOML, saved as UTF-8: {error}") from None
        for key in document:
            known("table or top-level key", key, ["seeds", *_TABLES])
        for table in _TABLES:
            if not isinstance(document.get(table), dict):
                raise ValueError(f"{path} needs one table [{table}]")
        if "seeds" not in document:
            raise ValueError(f"{path} needs seeds, such as seeds = 10, above its first table")
        written = {table: document[table] for table in _TABLES}
        axes, chosen = _axes(written), {table: _makers(table, written[table]) for table in _TABLES}
        return cls(source, document["seeds"], written, axes, chosen)

    @property
    def problem_axes(self) -> list[str]:
        """The axes that change what is to be learnt, or from how much, and not how."""
        return [k for k, axis in self.axes.items() if axis.sets_truth or axis.table == "rollout"]

    def at(self, table: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A table with each list replaced by its axis's setting, or else by its first value."""
        axes = [(name, axis) for name, axis in self.axes.items() if axis.table == table]
        return self.written[table] | {a.key: settings.get(name, a.values[0]) for name, a in axes}

    def maker(self, table: str, settings: Mapping[str, Any]) -> Maker:
        """The constructor that a table names at these settings."""
        return self.makers[table][self.at(table, settings).get("name")]

    def build(self, table: str, settings: Mapping[str, Any], **passed: Any) -> Any:
        """What a table describes at these settings."""
        return self.maker(table, settings)(self.at(table, settings), **passed)


def _makers(table: str, written: dict[str, Any]) -> dict[Any, Maker]:
    if table != "rollout":
        return makers(table, written)
    rollout = Maker(table, "rollout", lj.rollout)
    for key in written:
        known("key", key, rollout.keys(written), " in [rollout]")
    return {None: rollout}


def _axes(written: dict[str, dict[str, Any]]) -> dict[str, Axis]:
    """The lists, each called by its key, with its table in front where that would be ambiguous."""
    lists = [
        Axis(table, key, values)
        for table in written
        for key, values in written[table].items()
        if isinstance(values, list)
    ]
    uses = collections.Counter([*(axis.key for axis in lists), *RESERVED, "mae", "status"])
    axes = {}
    for axis in lists:
        if not axis.values:
            raise ValueError(f"{axis.key} in [{axis.table}] is empty; give it at least one value")
        name = axis.key if uses[axis.key] == 1 else f"{axis.table}_{axis.key}"
        axes[axis.table if axis.key == "name" else name] = axis
    return axes
