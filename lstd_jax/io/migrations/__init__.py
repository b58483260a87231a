"""Bringing a saved file up to the current format version.

To rename or reshape a stored field, raise `VERSION`, add a migration from the version before, and
run `python tests/stored/make.py`. A migration sees records alone, so it never has to change again.
"""

from collections.abc import Iterator
from typing import Any

from lstd_jax.io.migrations import version_1, version_2, version_3
from lstd_jax.io.migrations.records import Record, map_records

VERSION = 4


def migrated(tree: Any, version: int) -> Any:
    """The records of a file of this version, as the current version would have them."""
    for older in [version_1, version_2, version_3][version - 1 :]:
        tree = map_records(older.upgraded, tree)
    return tree


def regrouped(like: Any, numbers: Iterator[Any], version: int) -> Any:
    """The next part of a user's own object, where an older version kept its arrays alone.

    `like` is that part as it would be stored today.
    """
    if isinstance(like, Record) and version == 1:
        return version_1.state(like, numbers)
    if isinstance(like, Record) and like.name == "sums" and version == 2:
        return version_2.statistics(numbers)
    return next(numbers)
