"""The folder in which a sweep keeps its work. docs/sweeps.md describes the format."""

import contextlib
import hashlib
import io
import json
import logging
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import xarray as xr

from lstd_jax.io import atomic
from lstd_jax.sweeps import finished
from lstd_jax.sweeps.record import Record
from lstd_jax.sweeps.results import Chunk, Results

_UNFINISHED = ".sweep-*.part"


class Folder:
    """The files of one sweep. A file gets its name only once it is whole."""

    def __init__(self, path: Path, record: Record) -> None:
        self._path, self._record, self._identity = path, record, record.identity
        self._chunks, self._finished = path / "chunks", path / "results.nc"
        self._recorded = False

    @contextlib.contextmanager
    def resumed(self, results: Results) -> Iterator[Record]:
        """Hold the folder against other sweeps, with its finished runs added to `results`.

        Yields:
            The record of the call that began the sweep, with the versions of that time.
        """
        # First without the lock, since even taking that would touch the folder.
        self._require_same_sweep()
        self._path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"{self._path} is in use by another sweep; let that finish, or use another folder"
            ) from None
        with lock:
            self._record = self._require_same_sweep() or self._record
            self._recorded = self._record_in_json() is not None
            for path in self._path.glob(_UNFINISHED):
                path.unlink()
            if (earlier := finished.read(self._finished)) is not None:
                results.add_dataset(earlier)
            del earlier
            for path in self._chunk_files():
                if stored := self._read(path):
                    results.add(*stored)
                else:
                    logging.getLogger(__name__).warning("%s is damaged, and is not used", path)
                    path.unlink()
            yield self._record

    def save(self, chunk: Chunk, outputs: Mapping[str, np.ndarray]) -> None:
        """Keep a finished chunk."""
        arrays: dict[str, Any] = {
            "sweep": self._identity,
            "case": chunk.case,
            "seeds": chunk.seeds,
            "box": np.array(chunk.box, np.int64).reshape(-1, 2),
            **{f"outputs/{name}": values for name, values in outputs.items()},
        }
        np.savez(buffer := io.BytesIO(), **arrays)
        content = buffer.getvalue()
        self._write_record()
        self._chunks.mkdir(exist_ok=True)
        with self._replacing(self._chunks / _name_for(content)) as path:
            path.write_bytes(content)

    def finish(self, dataset: xr.Dataset) -> None:
        """Bring `results.nc` up to date, and lose nothing that it held."""
        self._write_record()
        if (earlier := finished.read(self._finished)) is not None:
            if finished.covers(earlier, dataset):
                return
            dataset = finished.joined(earlier, dataset)
        elif self._finished.exists():
            aside = self._finished.with_stem(f"results-changed-{uuid.uuid4().hex[:8]}")
            self._finished.rename(aside)
            logging.getLogger(__name__).warning(
                "%s was damaged or edited, and is kept as %s", self._finished, aside.name
            )
        with self._replacing(self._finished) as path:
            finished.write(dataset, path)

    def _require_same_sweep(self) -> Record | None:
        """The folder's own record, if it has one."""
        if self._path.exists() and not self._path.is_dir():
            raise ValueError(f"out must be a folder, but {self._path} is a file")
        records = [each for each in (self._record_in_json(), self._record_in_results()) if each]
        for stored in records:
            if stored.identity != self._identity:
                raise self._taken(self._record.difference(stored))
        if records:
            return records[0]
        # The record is lost, but each chunk still tells whose it is.
        whole = [self._read(path) is not None for path in self._chunk_files()]
        for name in ("sweep.json", "results.nc"):
            if (self._path / name).exists() and not any(whole):
                raise self._taken(f"its {name} is damaged, or was not written by lj.sweep")
        return None

    def _taken(self, reason: str) -> ValueError:
        reading = f'xarray.load_dataset({str(self._finished)!r}, engine="h5netcdf")'
        advice = f", or read this one with {reading}" if self._finished.exists() else ""
        return ValueError(
            f"{self._path} holds a different sweep: {reason}. Use another folder{advice}"
        )

    def _record_in_json(self) -> Record | None:
        try:
            attributes = json.loads((self._path / "sweep.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
            return None
        return Record.from_attributes(attributes)

    def _record_in_results(self) -> Record | None:
        try:
            with xr.open_dataset(self._finished, engine="h5netcdf") as dataset:
                attributes = dataset.attrs
        except finished.UNREADABLE:
            return None
        return Record.from_attributes(attributes)

    def _chunk_files(self) -> list[Path]:
        return sorted(self._chunks.glob("[0-9a-f]" * 32 + ".npz"))

    def _read(self, path: Path) -> tuple[Chunk, dict[str, np.ndarray]] | None:
        """A stored chunk with its outputs, or `None` if the file is damaged."""
        content = path.read_bytes()
        if path.name != _name_for(content):
            return None
        with np.load(io.BytesIO(content)) as arrays:
            if arrays["sweep"] != self._identity:
                raise self._taken(f"chunks/{path.name} has another function, grid or dtype")
            chunk = Chunk(int(arrays["case"]), arrays["seeds"], tuple(map(tuple, arrays["box"])))
            names = [name for name in arrays if name.startswith("outputs/")]
            return chunk, {name.removeprefix("outputs/"): arrays[name] for name in names}

    def _write_record(self) -> None:
        # Not before there is work to protect: a function that fails at once can still be mended.
        if not self._recorded:
            text = json.dumps(self._record.attributes, indent=1) + "\n"
            with self._replacing(self._path / "sweep.json") as path:
                path.write_bytes(text.encode())
            self._recorded = True

    def _replacing(self, target: Path) -> contextlib.AbstractContextManager[Path]:
        return atomic.replacing(target, self._path / _UNFINISHED)


def _name_for(content: bytes) -> str:
    """A chunk is named after its checksum, so that any damage shows."""
    return f"{hashlib.sha256(content).hexdigest()[:32]}.npz"
