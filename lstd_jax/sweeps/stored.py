"""Reading a sweep's folder, which changes nothing in it. docs/formats.md describes the format."""

import contextlib
import functools
import hashlib
import io
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import xarray as xr

from lstd_jax.sweeps import finished
from lstd_jax.sweeps.axes import Axes
from lstd_jax.sweeps.record import Record
from lstd_jax.sweeps.results import Chunk, Results, chunks_of

log = logging.getLogger("lstd_jax.sweeps")


def load_sweep(out: Path | str) -> xr.Dataset:
    """Load the results from a sweep's folder, finished or not, without the sweep's function.

    The folder is only read, so the sweep may still be running.

    Args:
        out: The folder that was given to `lj.sweep`.

    Returns:
        The dataset that `lj.sweep` returns. It has the seeds of the latest call, and any other seed
        with a finished run. Missing runs are NaN, so if there are any, integers and booleans become
        floats.

    Raises:
        FileNotFoundError: If there is no such folder.
        ValueError: If the folder holds no finished run of a sweep.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> def run(key):
        ...     return {"error": jax.random.uniform(key)}
        >>> result = lj.sweep(run, seeds=4, out="results/demo", progress=False)
        >>> lj.load_sweep("results/demo").equals(result)
        True
    """
    path = folder_path(out)
    if not path.exists():
        raise FileNotFoundError(f"there is no folder {path}")
    with Stored(path) as stored:
        if not stored.records:
            raise ValueError(f"{path} holds no sweep: it has no readable sweep.json or results.nc")
        record = stored.records[0]
        outputs: dict[str, jax.ShapeDtypeStruct] = {}
        seeds = [np.arange(*ends) for ends in stored.attributes.get("seeds", [])]
        for chunk, arrays in stored.chunks(record):
            seeds.append(chunk.seeds)
            for name, array in arrays.items():
                dtype = np.result_type(array, outputs.get(name, array).dtype)
                outputs[name] = jax.ShapeDtypeStruct(array.shape[1 + len(chunk.box) :], dtype)
        if stored.results is None and (path / "results.nc").exists():
            log.warning("%s was damaged or edited, and is not used", path / "results.nc")
        if not outputs:
            raise ValueError(f"{path} holds no finished run")

        axes = record.axes(np.unique(np.concatenate(seeds)))
        dims = stored.attributes.get("dims")
        if stored.results is not None:
            dims = {k: output.dims[len(axes.labels) :] for k, output in stored.results.items()}
            if stored.results.sizes["seed"] == len(axes.seeds):
                axes = record.axes(stored.results["seed"].values)
        results = Results(axes, outputs, dims)
        stored.fill(results, record)
    return results.dataset().assign_attrs(record.attributes)


def folder_path(out: Any) -> Path:
    """The argument `out` as a path."""
    if not isinstance(out, str | os.PathLike) or out == "":
        raise ValueError(f"out must be the path of a folder, but is {out!r:.80}")
    path = Path(out).expanduser()
    if path.exists() and not path.is_dir():
        raise ValueError(f"out must be a folder, but {path} is a file")
    return path


def taken(path: Path, reason: str) -> ValueError:
    """The error for a folder that holds another sweep."""
    return ValueError(
        f"{path} holds a different sweep: {reason}. Use another folder; lj.load_sweep reads a "
        "sweep without its function"
    )


def chunk_name(content: bytes) -> str:
    """A chunk is named after its checksum, so that any damage shows."""
    return f"{hashlib.sha256(content).hexdigest()[:32]}.npz"


class Stored(contextlib.ExitStack):
    """What a folder held when this was entered.

    Attributes:
        attributes: Those in `sweep.json`, or none if it is missing or damaged.
        records: The records in `sweep.json` and `results.nc`, as far as they can be read.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._damaged: list[Path] = []

    def __enter__(self) -> Self:
        self._files = sorted(self.path.glob("chunks/" + "[0-9a-f]" * 32 + ".npz"))
        try:
            attributes = json.loads((self.path / "sweep.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
            attributes = {}
        in_json = Record.from_attributes(attributes)
        self.attributes: dict[str, Any] = attributes if in_json else {}
        with contextlib.ExitStack() as opening:
            self._dataset = opening.enter_context(finished.opened(self.path / "results.nc"))
            in_results = Record.from_attributes(getattr(self._dataset, "attrs", {}))
            self.push(opening.pop_all())
        self.records = [record for record in (in_json, in_results) if record]
        return self

    @functools.cached_property
    def results(self) -> xr.Dataset | None:
        """`results.nc`, unless it is missing, damaged or edited."""
        intact = self._dataset is not None and finished.is_intact(self._dataset)
        return self._dataset if intact else None

    def unedited(self) -> Iterator[Path]:
        """Those of `sweep.json` and `results.nc` that hold nothing but what a sweep writes."""
        if self.attributes and self.attributes.keys() <= {
            *self.records[0].attributes,
            "seeds",
            "dims",
        }:
            yield self.path / "sweep.json"
        # The checksum leaves out what a user may add, such as attributes and groups.
        if self.results is not None and finished.is_sealed(self.path / "results.nc"):
            yield self.path / "results.nc"

    def chunks(self, record: Record) -> Iterator[tuple[Chunk, dict[str, np.ndarray]]]:
        """Every finished run, a few at a time and some twice. All must be of this sweep."""
        if any(each.identity != record.identity for each in self.records):
            raise ValueError(f"{self.path} has the sweep.json and the results.nc of two sweeps")
        if self.results is not None:
            yield from chunks_of(self.results, record.axes(self.results["seed"].values))
        for path in self._files:
            if path not in self._damaged and (chunk := self._read(path, record)):
                yield chunk

    def fill(self, results: Results, record: Record) -> None:
        """Add the finished runs to `results`, as far as it has their seeds."""
        for chunk, outputs in self.chunks(record):
            if difference := results.misfit(chunk, outputs):
                raise taken(self.path, difference)
            results.add(chunk, outputs)

    def finished_seeds(self, record: Record, axes: Axes) -> list[np.ndarray]:
        """For each static case, the seeds that have a finished run."""
        seeds = [[np.zeros(0, np.int64)] for _ in axes.cases]
        for chunk, _ in self.chunks(record):
            seeds[chunk.case].append(chunk.seeds)
        return [np.unique(np.concatenate(each)) for each in seeds]

    def _read(self, path: Path, record: Record) -> tuple[Chunk, dict[str, np.ndarray]] | None:
        content = path.read_bytes()
        if path.name != chunk_name(content):
            log.warning("%s is damaged or is not a chunk, and is not used", path)
            self._damaged.append(path)
            return None
        with np.load(io.BytesIO(content)) as arrays:
            if arrays.get("sweep") != record.identity:
                raise taken(self.path, f"chunks/{path.name} has another function, grid or dtype")
            chunk = Chunk(int(arrays["case"]), arrays["seeds"], tuple(map(tuple, arrays["box"])))
            names = [name for name in arrays if name.startswith("outputs/")]
            return chunk, {name.removeprefix("outputs/"): arrays[name] for name in names}
