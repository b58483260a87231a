"""A log's columns, from any source. An array is unpacked only when it is needed."""

import contextlib
import functools
import math
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from lstd_jax.io.archive import declared, read_array, unless_damaged
from lstd_jax.io.logs import arrow, cells, nesting, text
from lstd_jax.io.logs.table import MAX_COLUMNS, Column, Table, flattened, shown, within_limit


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
            return arrow.read_folder(folder, mark or ".")
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt" | ".tab" | ".dat" | ".log" | "":
            return text.read_delimited(path, given, mark)
        case ".jsonl" | ".ndjson" | ".json":
            return text.read_json(path, given, mark or ".")
        case ".parquet" | ".pq":
            return Table("Parquet", arrow.described([path], path.parent)[0], mark or ".")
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
    columns, episodes = list[Column](), dict[int, dict[str, Column]]()

    def note(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            # By its path: open datasets take much memory, and there may be very many.
            load = functools.partial(_read_dataset, file, path)
            if match := re.fullmatch(r"episode_(\d+)/(.*)", path):
                column = _column(match[2], item.shape, item.dtype, load)
                if item.dtype == "u1" and item.shape[1:] > (3,) and item.ndim == 2:  # perhaps JPEG
                    column = Column(column.name, item.shape[:1], load, column.numbers)
                episodes.setdefault(int(match[1]), {})[column.name] = column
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
    return cells.unless_packed(path, values)
