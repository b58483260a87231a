"""`results.nc`, the finished result of a sweep.

HDF5 can hang on a damaged file and crash on a full disk, so it is shown neither.
"""

import contextlib
import hashlib
import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

# Which of these a damaged file raises depends on where it is damaged.
_UNREADABLE = (OSError, KeyError, RuntimeError, TypeError, ValueError)
_NUMBERS_AT_A_TIME = 2**18
_SEAL = b"lstd_jax sha256 "
_SEAL_LENGTH = len(_SEAL) + hashlib.sha256().digest_size
_TRIAL_SECONDS = 10
_TRIAL = """
import faulthandler, sys, h5netcdf, xarray
faulthandler.dump_traceback_later(float(sys.argv[2]), exit=True)
with open(sys.argv[1], "rb") as file:
    xarray.open_dataset(file, engine="h5netcdf").head(1).load()
"""
_passed_trial: set[bytes] = set()


def write(dataset: xr.Dataset, path: Path) -> None:
    """Write a dataset with its checksum, and then the file's own digest, which readers ignore."""
    with _DeferringErrors(path, "w+") as file:
        dataset.assign_attrs(checksum=checksum(dataset)).to_netcdf(file, engine="h5netcdf")
    with path.open("r+b") as sealed:
        sealed.write(_SEAL + _digest(sealed, path.stat().st_size))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[xr.Dataset | None]:
    """The dataset, whose values stay on the disk, or `None` if the file is missing or damaged."""
    with contextlib.ExitStack() as stack:
        dataset = None
        if path.is_file() and _safe_to_open(path, file := stack.enter_context(path.open("rb"))):
            with contextlib.suppress(*_UNREADABLE):
                dataset = stack.enter_context(xr.open_dataset(file, engine="h5netcdf", cache=False))
        yield dataset


def is_intact(dataset: xr.Dataset) -> bool:
    """Whether a dataset from `opened` is as it was written."""
    try:
        return dataset.attrs["checksum"] == checksum(dataset)
    except _UNREADABLE:
        return False


def is_sealed(path: Path) -> bool:
    """Whether a file that `opened` could open ends in its digest, and so is unchanged."""
    with path.open("rb") as file:
        file.seek(-_SEAL_LENGTH, os.SEEK_END)
        return file.read().startswith(_SEAL)


def checksum(dataset: xr.Dataset) -> str:
    """A digest of the names, axes and values. It is part of the format, so it may never change."""
    digest = hashlib.sha256()
    for name in sorted(map(str, dataset.variables)):
        variable = dataset.variables[name]
        digest.update(json.dumps([name, variable.dims, variable.shape]).encode())
        if variable.dtype.kind not in "biuf":
            digest.update(json.dumps(variable.values.tolist()).encode())
            continue
        for part in _in_order(variable):
            # A NaN has many bit patterns, and a reader need not keep them apart.
            digest.update(np.where(np.isnan(part), np.nan, part).astype("<f8").tobytes())
    return digest.hexdigest()


def slices(length: int, numbers: int) -> list[slice]:
    """Cuts along an axis of this length, which leave few of its `numbers` to each part."""
    step = max(1, _NUMBERS_AT_A_TIME * length // max(1, numbers))
    return [slice(start, start + step) for start in range(0, length, step)]


def _in_order(variable: xr.Variable) -> Iterator[np.ndarray]:
    if variable.size <= _NUMBERS_AT_A_TIME:
        yield variable.values
    elif len(variable) == 1:
        yield from _in_order(variable[0])
    else:
        for part in slices(len(variable), variable.size):
            yield from _in_order(variable[part])


def _safe_to_open(path: Path, file: BinaryIO) -> bool:
    size = os.fstat(file.fileno()).st_size
    digest, seal = _digest(file, size - _SEAL_LENGTH), file.read()
    file.seek(0)
    if seal.startswith(_SEAL):
        return seal == _SEAL + digest
    # Release 0.1.0 wrote no digest. A process that can be ended opens such a file first.
    if digest + seal not in _passed_trial:
        command = [sys.executable, "-P", "-c", _TRIAL, str(path), str(_TRIAL_SECONDS)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        if subprocess.run(command, env=environment, capture_output=True).returncode:
            return False
        _passed_trial.add(digest + seal)
    return True


def _digest(file: BinaryIO, length: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, length, 2**20):
        digest.update(file.read(min(2**20, length - start)))
    return digest.digest()


class _DeferringErrors(io.FileIO):
    """A file whose writes all seem to succeed. The first error is raised when it is left."""

    _error: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        length = len(rest)
        with self._deferring():
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        return length

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        if self._error:
            raise self._error

    @contextlib.contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self._error = self._error or error
