"""Logs in arrays: dicts, DataFrames, NPZ, HDF5, Minari and Parquet.

Files are only described here, by the sizes that they declare. An array is unpacked when it is
needed, and after the limits have been checked.
"""

import functools
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
import pandas as pd

from lstd_jax.io import archive
from lstd_jax.io.logs.table import MAX_COLUMNS, Column, Table, as_cells, shown, within_limit

_MINARI_EPISODE = re.compile(r"episode_(\d+)")


def flattened(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one, with keys such as `info/timeout`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}/")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def read_mapping(arrays: Mapping[Any, Any]) -> Table:
    """A dict of arrays or lists."""
    present = {key: value for key, value in flattened(arrays).items() if value is not None}
    return Table("a dict", [Column.of(key, as_cells(value)) for key, value in present.items()])


def read_frame(frame: pd.DataFrame, decimal: str | None) -> Table:
    """A DataFrame. Named levels of its index count as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    series = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in named)]
    columns = [Column.of(name, cells.to_numpy()) for name, cells in series]
    return Table("a DataFrame", columns, decimal=decimal or ".")


def read_npz(file: zipfile.ZipFile) -> Table:
    """What `numpy.savez` writes."""
    if {"manifest.json", "0.npy"} <= set(file.namelist()):
        raise ValueError("this file is from lj.save and is no log; open it with lj.load")
    members = [name for name in file.namelist() if name.endswith(".npy")]
    within_limit(len(members), MAX_COLUMNS, "arrays")
    columns = []
    for member in members:
        shape, dtype = archive.declared(file, member)
        load = functools.cache(functools.partial(archive.read_array, file, member))
        columns.append(Column.declared(member.removesuffix(".npy"), shape, dtype.itemsize, load))
    return Table("NPZ", columns)


def read_hdf5(file: h5py.File) -> Table:
    """Flat datasets as in D4RL, or one group an episode as in Minari."""
    episodes = {int(match[1]): name for name in file if (match := _MINARI_EPISODE.fullmatch(name))}
    if not episodes:
        return Table("HDF5", _datasets(file))
    for name in episodes.values():
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link, and only data in the file itself is read")
    return _minari([file[episodes[number]] for number in sorted(episodes)])


def read_parquet(handle: Any, decimal: str | None) -> Table:
    """Parquet, with vectors as lists or as columns of their own."""
    try:
        import pyarrow as arrow
        from pyarrow import parquet
    except ImportError:
        raise ValueError("Parquet needs pyarrow: pip install pyarrow") from None

    with archive.unless_damaged("the Parquet file"):
        metadata = parquet.read_metadata(handle)
        schema = metadata.schema.to_arrow_schema()
        # Repeated text is kept once, as the file keeps it.
        texts = [field.name for field in schema if field.type in ("string", "large_string")]
        file = parquet.ParquetFile(handle, read_dictionary=texts)
    within_limit(metadata.num_columns, MAX_COLUMNS, "columns")
    sizes: dict[str, int] = {}
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            size = max(part.num_values, part.total_uncompressed_size // 8)
            sizes[part.path_in_schema] = sizes.get(part.path_in_schema, 0) + size

    def load(path: str) -> np.ndarray:
        with archive.unless_damaged("the Parquet file"):
            cells = file.read([path])
            while arrow.types.is_struct(cells.column(0).type):
                cells = cells.flatten()
            return cells.column(0).to_pandas().to_numpy()

    def column(path: str) -> Column:
        name = re.sub(r"(\.list\.\w+)+$", "", path)
        cached = functools.cache(functools.partial(load, name))
        return Column(name, (metadata.num_rows,), cached, sizes[path])

    return Table("Parquet", list(map(column, sizes)), decimal=decimal or ".")


def _datasets(group: h5py.Group) -> list[Column]:
    """Every dataset below a group. `visititems` follows no link, to this file or another."""
    columns: list[Column] = []

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            load = functools.cache(functools.partial(_read_dataset, item))
            columns.append(Column.declared(name, item.shape, item.dtype.itemsize, load))

    with archive.unless_damaged("the HDF5 file"):
        group.visititems(note)
    return columns


def _read_dataset(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise ValueError(
            f"{shown(dataset.name)} is kept in another file, and only this one's data is read"
        )
    with archive.unless_damaged("the HDF5 file"):
        return dataset[()]


def _minari(groups: list[h5py.Group]) -> Table:
    """Episodes end to end. One observation more than there are rewards gives the next states."""
    parts: dict[str, list[tuple[Column, slice]]] = {}
    lengths = []
    for group in groups:
        datasets = {column.name: column for column in _datasets(group)}
        if "rewards" not in datasets or not datasets["rewards"].shape:
            raise ValueError(f"{shown(group.name)} has no 'rewards', as a Minari episode has")
        lengths.append(steps := datasets["rewards"].shape[0])
        for name, column in datasets.items():
            if name.startswith("observations") and column.shape[:1] == (steps + 1,):
                parts.setdefault(name, []).append((column, slice(-1)))
                parts.setdefault(f"next_{name}", []).append((column, slice(1, None)))
            elif column.shape[:1] == (steps,):
                parts.setdefault(name, []).append((column, slice(None)))
            elif not name.startswith("infos"):
                raise ValueError(
                    f"{shown(group.name)} has {steps} rewards, "
                    f"but its {shown(name)} has shape {column.shape}"
                )

    def across_episodes(name: str) -> Column:
        stretches = parts[name]
        shapes = {column.shape[1:] for column, _ in stretches}
        if len(stretches) != len(groups) or len(shapes) > 1:
            raise ValueError(f"the episodes do not all have {shown(name)} in one shape")
        load = functools.cache(lambda: np.concatenate([c.load()[cut] for c, cut in stretches]))
        numbers = sum(column.numbers for column, _ in stretches)
        return Column(name, (sum(lengths), *shapes.pop()), load, numbers)

    episode = Column.declared(
        "episode", [sum(lengths)], 8, lambda: np.repeat(np.arange(len(lengths)), lengths)
    )
    wanted = [name for name in parts if not name.startswith("infos")]
    return Table("Minari", [episode, *map(across_episodes, wanted)])
