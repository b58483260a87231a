"""Reading a sweep's file into its tables and axes."""

import collections
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import lstd_jax as lj
from lstd_jax.io.logs import OPTIONS
from lstd_jax.selection.cross_validation import scores_with_status
from lstd_jax.sweeps.axes import RESERVED
from lstd_jax.sweeps.files.makers import Maker, known, makers

_FOR_A_TASK = ["env", "features", "learner", "rollout"]
_FOR_A_LOG = ["features", "learner"]
_READING = ["path", *OPTIONS]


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
        written: The tables but [log], as they stand in the file.
        axes: Its lists, by the names that they have in the results.
        makers: For each table, the constructor behind each of its names.
        log: The arguments of `read_transitions`, if the data are a log and not a task's.
    """

    source: str
    seeds: Any
    written: dict[str, dict[str, Any]]
    axes: dict[str, Axis]
    makers: dict[str, dict[Any, Maker]]
    log: dict[str, Any] | None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            source = path.read_text(encoding="utf-8-sig")
            document = tomllib.loads(source)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} must be TOML, saved as UTF-8: {error}") from None
        for key in document:
            known("table or top-level key", key, ["seeds", *_FOR_A_TASK, "log", "score"])
        names = _FOR_A_TASK
        if "log" in document:
            names, document = _FOR_A_LOG, {"score": {}} | document
            if document.keys() & {"env", "rollout"}:
                raise ValueError(f"{path} takes its data from [log], so remove [env] and [rollout]")
        for table in [*names, *document.keys() & {"log", "score"}]:
            if not isinstance(document.get(table), dict):
                raise ValueError(f"{path} needs one table [{table}]")
        if "seeds" not in document:
            raise ValueError(f"{path} needs seeds, such as seeds = 10, above its first table")
        written = {table: document[table] for table in [*names, "score"] if table in document}
        axes, chosen = _axes(written), {table: _makers(table, written[table]) for table in written}
        log = _reading(document["log"], path.parent) if "log" in document else None
        return cls(source, document["seeds"], written, axes, chosen, log)

    @property
    def problem_axes(self) -> list[str]:
        """The axes that change what is to be learnt, from how much, or how it is judged."""
        axes = self.axes.items()
        return [k for k, axis in axes if axis.sets_truth or axis.table in ("rollout", "score")]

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
    functions: dict[str, Any] = {"rollout": lj.rollout, "score": scores_with_status}
    if table not in functions:
        return makers(table, written)
    maker = Maker(table, table, functions[table])
    for key in written:
        known("key", key, maker.keys(written), f" in [{table}]")
    return {None: maker}


def _reading(written: dict[str, Any], folder: Path) -> dict[str, Any]:
    """[log] as arguments. Its lists name columns, and its path starts at the file's folder."""
    options = {known("key", key, _READING, " in [log]"): x for key, x in written.items()}
    if not isinstance(path := options.pop("path", None), str):
        raise ValueError('[log] needs one path, such as path = "log.csv"')
    return {"source": folder / Path(path).expanduser(), **options}


def _axes(written: dict[str, dict[str, Any]]) -> dict[str, Axis]:
    """The lists, each called by its key, with its table in front where that would be ambiguous."""
    lists = [
        Axis(table, key, values)
        for table in written
        for key, values in written[table].items()
        if isinstance(values, list)
    ]
    uses = collections.Counter([*(axis.key for axis in lists), *RESERVED, "mae", "score", "status"])
    axes = {}
    for axis in lists:
        if not axis.values:
            raise ValueError(f"{axis.key} in [{axis.table}] is empty; give it at least one value")
        name = axis.key if uses[axis.key] == 1 else f"{axis.table}_{axis.key}"
        axes[axis.table if axis.key == "name" else name] = axis
    return axes
