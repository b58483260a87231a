"""Writing to a sweep's folder. docs/formats.md describes the format."""

import contextlib
import io
import json
import threading
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lstd_jax.io import atomic
from lstd_jax.io.lock import locked
from lstd_jax.sweeps import finished
from lstd_jax.sweeps.record import Record
from lstd_jax.sweeps.results import Chunk, Results, chunks_of
from lstd_jax.sweeps.stored import Stored, chunk_name, log, taken


class Folder:
    """The files of one sweep. A file gets its name only once it is whole.

    Attributes:
        record: At first this call's. Once the folder is held, that of the call that began the
            sweep, with this call's trace added.
        stored: What the folder had when it was taken hold of.
        retraced: Whether its runs come from another release, which traced the function otherwise.
    """

    stored: Stored
    _claim: Path
    _ours: dict[Path, tuple[int, int] | None]

    def __init__(self, path: Path, record: Record, results: Results) -> None:
        self.path, self._results, self._finished = path, results, path / "results.nc"
        self._record_file = path / "sweep.json"
        self.record, self.retraced = record, False
        self._recorded, self._recording = False, threading.Lock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the folder against other sweeps, with its finished runs added to the results."""
        # First without the lock, since even taking that would touch the folder.
        with Stored(self.path) as stored:
            self._require_same_sweep(stored)
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                self._claim = stack.enter_context(locked(self.path, "sweep", wait=False))
            except BlockingIOError:
                raise ValueError(
                    f"{self.path} is in use by another sweep; let that finish, or use another "
                    "folder"
                ) from None
            self.stored = stack.enter_context(Stored(self.path))
            begun = self._require_same_sweep(self.stored)
            self.retraced = not begun.has_trace_of(self.record)
            self.record = begun.continued_by(self.record)
            self.stored.fill(self._results, self.record)
            self._ours = {path: _stamp(path) for path in self.stored.unedited()}
            yield

    def save(self, chunk: Chunk, outputs: Mapping[str, np.ndarray]) -> None:
        """Keep a finished chunk. Several threads may do so at once."""
        arrays: dict[str, Any] = {
            "sweep": self.record.identity,
            "case": chunk.case,
            "seeds": chunk.seeds,
            "box": np.array(chunk.box, np.int64).reshape(-1, 2),
            **{f"outputs/{name}": values for name, values in outputs.items()},
        }
        np.savez(buffer := io.BytesIO(), **arrays)
        content = buffer.getvalue()
        self._write_record()
        (self.path / "chunks").mkdir(exist_ok=True)
        # A file that has this name already is this chunk, whole or damaged.
        target = self.path / "chunks" / chunk_name(content)
        with atomic.replacing(target, self._claim / "*.part") as path:
            path.write_bytes(content)

    def finish(self) -> None:
        """Bring `results.nc` up to date, and lose nothing that it held."""
        results, earlier = self._results, self.stored.results
        dataset = results.dataset()
        if earlier is not None:
            seeds = np.union1d(earlier["seed"], results.axes.seeds)
            named_alike = all(earlier[name].dims == dataset[name].dims for name in dataset)
            if named_alike and len(seeds) == earlier.sizes["seed"]:
                if not self.stored.attributes:
                    self._write_record()
                return
            if len(seeds) > len(results.axes.seeds):
                both = results.for_seeds(seeds)
                for each in (earlier, dataset):
                    for chunk, outputs in chunks_of(each, self.record.axes(each["seed"].values)):
                        both.add(chunk, outputs)
                dataset = both.dataset()
        self.stored.close()
        self._write_record()
        with self._replacing(self._finished) as path:
            finished.write(dataset.assign_attrs(self.record.attributes), path)

    def _require_same_sweep(self, stored: Stored) -> Record:
        """The folder's own record, or this call's if it has none."""
        for record in stored.records:
            if difference := self.record.difference(record):
                raise taken(self.path, difference)
        if stored.records:
            return stored.records[0]
        # The record is lost, but each chunk still tells whose it is.
        chunks = sum(1 for _ in stored.chunks(self.record))
        for name in ("sweep.json", "results.nc"):
            if (self.path / name).exists() and not chunks:
                raise taken(self.path, f"its {name} is damaged, or was not written by lj.sweep")
        return self.record

    def _write_record(self) -> None:
        # Not before there is work to protect: a function that fails at once can still be mended.
        with self._recording:
            if self._recorded:
                return
            seeds = np.sort(self._results.axes.seeds)
            ranges = np.split(seeds, 1 + np.flatnonzero(np.diff(seeds) > 1))
            ends = [[int(each[0]), int(each[-1]) + 1] for each in ranges]
            call = {"seeds": ends, "dims": self._results.dims}
            text = json.dumps(self.record.attributes | call, indent=1) + "\n"
            with self._replacing(self._record_file) as path:
                path.write_bytes(text.encode())
            self._recorded = True

    @contextlib.contextmanager
    def _replacing(self, target: Path) -> Iterator[Path]:
        """A path to write `target` to. What was there is kept, unless it is as we wrote it."""
        with atomic.replacing(target, self._claim / "*.part") as path:
            yield path
            if _stamp(target) not in (None, self._ours.get(target)):
                aside = target.with_stem(f"{target.stem}-changed-{uuid.uuid4().hex[:8]}")
                self._claim.stat()  # If the folder was taken over, the file is another sweep's.
                target.rename(aside)
                log.warning("%s may be damaged or edited, and is kept as %s", target, aside.name)


def _stamp(path: Path) -> tuple[int, int] | None:
    """What shows that a file was changed while the sweep ran, or `None` if there is no file."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns
