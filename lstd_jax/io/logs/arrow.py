"""Logs in Parquet and Arrow: one file, a folder of them, or Minari's file for each episode."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lstd_jax.io.archive import unless_damaged
from lstd_jax.io.logs import nesting
from lstd_jax.io.logs.table import MAX_COLUMNS, Column, Table, as_cells, within_limit

_MINARI = ("rewards", "terminations", "truncations")


def read_folder(folder: Path, decimal: str) -> Table:
    """All the files below a folder, in the order of the numbers in their names."""
    files = [x for x in [*folder.rglob("*.parquet"), *folder.glob("*/*.arrow")] if x.is_file()]
    files = [x for x in files if not re.search("/[._]", f"/{x.relative_to(folder).as_posix()}")]
    files.sort(key=lambda x: re.sub(r"\d+", lambda number: number[0].zfill(20), str(x)))
    if not files:
        raise ValueError(f"{folder} has neither Parquet files nor Minari's data/main_data.hdf5")
    columns, rows = described(files, folder)
    named, number = {c.name: c for c in columns}, np.repeat(np.arange(len(files)), rows)
    if not (named.keys() >= set(_MINARI) and all(x.parent.name.isdecimal() for x in files)):
        named.setdefault("file", Column.of("file", number))
        return Table(f"{len(files):,} Parquet files", list(named.values()), decimal)

    # An episode's last row holds its final observation, and zeros in the other columns.
    is_last = np.diff(number, append=-1) != 0
    for short in number[is_last & np.any([named[name].load() for name in _MINARI], 0)][:1]:
        raise ValueError(f"episode {files[short].parent.name} lacks its final observation")
    states, steps = [x for x in named if x.startswith("observations")], np.flatnonzero(~is_last)
    # By name, which is the order that HDF5 gives to the parts of an observation.
    kept = [c if x in states else c.at(steps) for x, c in sorted(named.items()) if x[:5] != "infos"]
    return nesting.by_step(Table("Minari", kept), np.array(rows) - 1, states, [])


def described(files: Sequence[Path], folder: Path) -> tuple[list[Column], list[int]]:
    """The columns of the files end to end, and each file's rows, without unpacking any."""
    try:
        from pyarrow import compute, dataset, types, unify_schemas
    except ImportError:
        raise ValueError("Parquet and Arrow files need pyarrow: pip install pyarrow") from None

    kind, sizes = "arrow" if files[0].suffix == ".arrow" else "parquet", Counter[str]()
    with unless_damaged(f"the {kind.title()} data"):
        # A folder such as `episode=7` holds a column that its files lack.
        form = {"format": kind, "partitioning": "hive", "partition_base_dir": str(folder.resolve())}
        paths = [folder.resolve() / file.relative_to(folder) for file in files]
        parts = list((data := dataset.dataset(paths, **form)).get_fragments())
        schemas = [data.schema, *(part.physical_schema for part in parts)]
        data = dataset.dataset(paths, unify_schemas(schemas, promote_options="permissive"), **form)
        rows = [part.count_rows() for part in parts]
        for group in (x.metadata for part in parts if kind == "parquet" for x in part.row_groups):
            for x in map(group.column, range(group.num_columns)):
                name = re.sub(r"\.list\..*", "", x.path_in_schema)
                sizes[name] += max(x.num_values, x.total_uncompressed_size // 8)
    if data.schema.names == ["item"]:
        raise ValueError("RLlib's msgpack episodes are not read; set output_write_episodes=False")

    def load(path: tuple[str, ...]) -> Any:
        with unless_damaged(f"the {kind.title()} data"):
            cells = data.to_table({"": dataset.field(*path)})[0]
            is_list = types.is_nested(cells.type) and not cells.null_count
            is_even = is_list and len(compute.list_value_length(cells).unique()) == 1
            if is_even and (flat := compute.list_flatten(cells).to_numpy()).dtype.kind in "biuf":
                return flat.reshape(len(cells), -1)
            return as_cells(cells.to_pandas())

    def leaves(fields: Any, above: tuple[str, ...]) -> Iterator[Column]:
        for field in fields:
            name, form = ".".join(path := (*above, field.name)), field.type
            if types.is_struct(form):
                yield from leaves(form, path)
                continue
            width = (form.list_size,) if types.is_fixed_size_list(form) else ()
            size, lists = max(sum(rows) * sum(width or [1]), sizes[name]), types.is_nested(form)
            once = functools.cache(functools.partial(load, path))
            yield Column(name, (sum(rows), *width), once, size, lists and not width)

    within_limit(len(columns := list(leaves(data.schema, ()))), MAX_COLUMNS, "columns")
    return columns, rows
