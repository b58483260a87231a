"""Columns of names: the ids of episodes, and the categories in states and actions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs import cells
from lstd_jax.io.logs.table import Column, Table, shown

# Numbers that are refused, with a currency, a per cent sign or a gap, are no names either.
_AMOUNT = re.compile(r"[-+($€£\s]*\d[\d.,'’\s]*[%$€£)]*|.*\.\.\..*[\])]", re.DOTALL)


def contents(column: Column) -> str:
    """Whether a column holds "numbers", "text" or "nothing". One number among words counts."""
    loaded = cells.unless_packed(column.name, column.load())
    if (kind := loaded.dtype.kind) not in "OUST":
        return "numbers" if kind in "biuf" and not np.isnan(loaded).all() else "nothing"
    declared, found = isinstance(loaded, pd.Categorical), set()
    for cell in map(str, column.distinct[1][:1000]) if declared else column.distinct[1][:1000]:
        try:
            found |= {type(number) for number in cells.parse(cell, ".")[:1]}
        except ValueError:
            found.add(float if _AMOUNT.fullmatch(str(cell).strip()) else str)
        if float in found and not declared:
            return "numbers"
    return "text" if str in found else "numbers" if found else "nothing"


def ids(table: Table, column: Column) -> np.ndarray:
    """A column of names or numbers as codes from 0, in order of first appearance."""
    codes = column.distinct[0] if column.load().dtype.kind in "biufM" else _named(table, column)[0]
    if codes.min() < 0:
        raise table.fault(codes.argmin(), column, " is empty")
    return codes


def numbered(table: Table, columns: Sequence[Column]) -> tuple[list[np.ndarray], list[str]]:
    """Each column's categories as a column of numbers, NaN where it is empty, and their names."""
    found = [_named(table, column, cells.MISSING) for column in columns]
    seen = sorted({name for _, each in found for name in each}, key=lambda x: (x.lower(), x))
    if len(seen) > max(50, len(found[0][0]) / 2):
        fault = f"has {len(seen):,} different texts, too many for categories; make it numbers"
        raise ValueError(f"column {shown(columns[0].name)} {fault}")
    declared = [str(name).strip() for name in getattr(columns[0].load(), "categories", [])]
    names = pd.Index([*declared, *seen]).unique()
    return [np.append(names.get_indexer(x), np.nan)[at, None] for at, x in found], names.tolist()


def _named(table: Table, column: Column, missing: Sequence[str] = ("",)) -> tuple[np.ndarray, Any]:
    """Each row's place among the names, and the names. 7, 7.0 and ' 07' are one."""
    codes, distinct = column.distinct
    is_bytes = any(isinstance(first, bytes) for first in distinct[:1])
    text = pd.Series(list(map(cells.tidy, distinct)) if is_bytes else distinct).astype(str)
    text = text.str.strip().str.replace(r"^'?0*(\d+)([.,]0*)?$", r"\1", regex=True)
    merged, names = pd.factorize(text.mask(text.isin(missing)))
    codes = codes if len(names) == len(text) else np.append(merged, -1)[codes]
    # Ids such as aB and Ab may be two. But then neither stands alone, or next to the other.
    if len(names) > (folded := pd.factorize(names.str.lower())[0]).max(initial=-1) + 1:
        group, visits = np.append(folded, -1)[codes], np.bincount(codes + 1)[codes + 1]
        touches = np.isin(group, group[1:][(np.diff(group) == 0) & (np.diff(codes) != 0)])
        alone = np.append(np.bincount(folded) > 1, False)[group] & (visits == 1)
        if (wrong := touches | alone).any():
            row = np.flatnonzero(wrong)[visits[wrong].argmin()]
            other = names[codes[(group == group[row]) & (codes != codes[row])][0]]
            fault = f": {shown(names[codes[row]])} differs from {shown(other)} only in case"
            raise table.fault(row, column, f"{fault}; spell them alike, or further apart")
    return codes, names
