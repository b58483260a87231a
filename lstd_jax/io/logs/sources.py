"""A log's columns, from any source. An array is unpacked only when it is needed."""

import contextlib
import functools
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from lstd_jax.io.archive import declared, read_array, unless_damaged
from lstd_jax.io.logs import nesting, table, text
from lstd_jax.io.logs.cells import JPEG, unless_packed
from lstd_jax.io.logs.table import MAX_COLUMNS, Column, Table, flattened, shown, within_limit

_MINARI, _SUFFIXES = ("rewards", "terminations", "truncations"), (".parquet", ".pq", ".arrow")


def read(source: Any, given: Mapping[str, Any], mark: Any, files: contextlib.ExitStack) -> Table:
    """Its columns can be loaded until `files` is closed. `mark` is the decimal one, if given."""
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name is not None and name not in source]
        series = [*source.items(), *((name, source.index.get_level_values(name)) for name in named)]
        return Table("a DataFrame", [Column.of(*each) for each in series], mark or ".")
    if isinstance(source, Mapping):
        present = [item for item in flattened(source).items() if item[1] is not None]
        return Table("a dict", [Column.of(*item) for item in present])
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"a log must be a path, DataFrame or dict, not {type(source).__name__}")
    if not (path := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"there is no log at {path}")
    if not path.is_file():
        folder = path / "data" if (path / "data").is_dir() else path
        if not (path := folder / "main_data.hdf5").is_file():
            return _read_folder(folder, mark or ".")
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt" | ".tab" | ".dat" | ".log" | "":
            return text.read_delimited(path, given, mark)
        case ".jsonl" | ".ndjson" | ".json":
            return text.read_json(path, given, mark or ".")
        case ".parquet" | ".pq":
            return Table("Parquet", _described([path], path.parent)[0], mark or ".")
        case ".npz" | ".h5" | ".hdf5" | ".hdf" as suffix:
            with unless_damaged("the file"):
                file = (zipfile.ZipFile if suffix == ".npz" else h5py.File)(path)
                files.enter_context(file)
            return _read_npz(file) if suffix == ".npz" else _read_hdf5(file)
    kinds = ".csv, .tsv, .parquet, .jsonl, .npz or .hdf5"
    raise ValueError(f"{shown(path.suffix)} files are not read; save the log as {kinds}")


def _read_npz(file: zipfile.ZipFile) -> Table:
    if {"manifest.json", "0.npy"} <= set(file.namelist()):
        raise ValueError("this file is from lj.save and is not a log; open it with lj.load")
    members = [name for name in file.namelist() if name.endswith(".npy")]
    within_limit(len(members), MAX_COLUMNS, "arrays")
    loads = {name: functools.cache(functools.partial(read_array, file, name)) for name in members}
    return Table("NPZ", [_column(x[:-4], *declared(file, x), load) for x, load in loads.items()])


def _read_hdf5(file: h5py.File) -> Table:
    """Flat datasets as in D4RL, a group an episode as in Minari, or d3rlpy's numbered arrays."""
    # Among many small datasets, the cache of metadata would grow to 200 MB and save no time.
    cache = file.id.get_mdc_config()
    cache.max_size = cache.initial_size
    file.id.set_mdc_config(cache)
    numbers = [int(name[8:]) for name in file if re.fullmatch(r"episode_\d+", name)]
    columns, episodes = list[Column](), {number: dict[str, Column]() for number in numbers}

    def note(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            # By its path: open datasets take much memory, and there may be very many.
            load = functools.partial(_read_dataset, file, path)
            if match := re.fullmatch(r"episode_(\d+)/(.*)", path):
                column = _column(match[2], item.shape, item.dtype, load)
                if item.dtype == "u1" and item.ndim == 2 and bytes(item[:1, :3]) == JPEG:
                    column = Column(column.name, item.shape[:1], load, column.numbers)
                episodes[int(match[1])][column.name] = column
            else:
                columns.append(_column(path, item.shape, item.dtype, functools.cache(load)))

    with unless_damaged("the HDF5 file"):
        file.visititems(note)  # It follows no link, to this file or another.
    if episodes:
        return nesting.episodes_end_to_end("Minari", episodes)
    if not {"num_episodes", "rewards_0"} <= {column.name for column in columns}:
        counters = [Column.of(*x) for x in file.attrs.items() if isinstance(x[1], np.integer)]
        return Table("HDF5", columns + counters)
    for column in columns:
        if match := re.fullmatch(r"([a-z]+)_(\d+)(_\d+)?", column.name):
            episodes.setdefault(int(match[2]), {})[match[1] + (match[3] or "")] = column
    return nesting.episodes_end_to_end("d3rlpy", episodes)


def _column(name: str, shape: tuple[int, ...], dtype: np.dtype, load: Any) -> Column:
    return Column(name, shape, load, math.prod(shape) * max(1, dtype.itemsize // 8))


def _read_dataset(file: h5py.File, path: str) -> np.ndarray:
    if (dataset := file[path]).external or dataset.is_virtual:
        raise ValueError(f"{shown(path)} is kept in another file, and only this one's data is read")
    with unless_damaged("the HDF5 file"):
        values = np.asarray(dataset[()])
    return unless_packed(path, values)


def _read_folder(folder: Path, decimal: str) -> Table:
    """All the files below a folder, in the order of the numbers in their names."""
    files = [x for x in folder.rglob("*") if x.suffix.lower() in _SUFFIXES and x.is_file()]
    files = [x for x in files if not re.search("/[._]", f"/{x.relative_to(folder).as_posix()}")]
    files.sort(key=lambda x: re.sub(r"\d+", lambda number: number[0].zfill(20), str(x)))
    if not files:
        raise ValueError(f"{folder} has neither Parquet files nor Minari's data/main_data.hdf5")
    columns, rows = _described(files, folder)
    named, number = {c.name: c for c in columns}, np.repeat(np.arange(len(files)), rows)
    if not (named.keys() >= set(_MINARI) and all(x.parent.name.isdecimal() for x in files)):
        named.setdefault("file", Column.of("file", number))
        return Table(f"{len(files):,} Parquet files", list(named.values()), decimal)

    # An episode's last row holds its final observation, and zeros in the other columns.
    is_last = np.diff(number, append=-1) != 0
    if len(short := number[is_last & np.any([named[name].load() for name in _MINARI], 0)]):
        raise ValueError(f"episode {files[short[0]].parent.name} lacks its final observation")
    steps = np.flatnonzero(~is_last)
    # By name, which is the order that HDF5 gives to the parts of an observation.
    kept = [c if x[:3] == "obs" else c.at(steps) for x, c in sorted(named.items())]
    return nesting.by_step(Table("Minari", kept), np.array(rows) - 1)


def _described(files: Sequence[Path], folder: Path) -> tuple[list[Column], list[int]]:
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
            is_list = re.match(r"\w*list<", str(cells.type)) and not cells.null_count
            is_even = is_list and len(compute.list_value_length(cells).unique()) == 1
            if is_even and (flat := compute.list_flatten(cells).to_numpy()).dtype.kind in "biuf":
                return flat.reshape(len(cells), -1)
            return table.as_cells(cells.to_pandas())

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
