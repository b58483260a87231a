"""Reading arrays from a zip file that may be damaged, and never through pickle."""

import contextlib
import zipfile
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def unless_damaged(what: str) -> Iterator[None]:
    """Turn a parser's failure into a `ValueError`.

    Zip, zlib, NumPy, HDF5 and Arrow each meet damage with several exceptions of their own.
    """
    try:
        yield
    except (MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise ValueError(f"{what} is damaged or of another format: {error!s:.200}") from error


def declared(file: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype of an `.npy` member, without unpacking it."""
    with unless_damaged(f"the array {member!r:.80}"), file.open(member) as stream:
        first = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(stream)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    return shape, dtype


def read_array(file: zipfile.ZipFile, member: str) -> np.ndarray:
    """An `.npy` member, whose checksum is verified."""
    if declared(file, member)[1].hasobject:
        raise ValueError(
            f"the array {member!r:.80} holds pickled objects, which could run code and are never "
            "loaded; save it as a rectangular array of numbers"
        )
    with unless_damaged(f"the array {member!r:.80}"), file.open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):
            raise ValueError("it is longer than it declares")
    return array
