"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(target: Path, pattern: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` once it is safely on the disk.

    Until then it is `pattern`, with something unique in place of the `*` in its name.
    """
    unfinished = pattern.with_name(pattern.name.replace("*", uuid.uuid4().hex))
    try:
        yield unfinished
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
