"""From cells as people write them to numbers or categories. A bad cell is named, never guessed."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.table import Column, Table, shown, within_limit

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
JPEG = b"\xff\xd8\xff"
_NO_NUMBER = {"none", *map(str.lower, MISSING)}  # Among words, "none" is one like any other.
TRUTH = {word: word[0] in "ty" for word in ["true", "false", "t", "f", "yes", "no", "y", "n"]}
# A number whose decimal mark is @, and whose thousands may be grouped by #.
_FORM = r"[+-]?(?=@?\d)(\d*|[1-9]\d{0,2}([#'’\s]\d{3})+)(@\d*)?([eE][+-]?\d+)?"
_NUMBER = {x: re.compile(_FORM.replace("@", f"[{x}]").replace("#", ".,".strip(x))) for x in ".,"}
_UNDECIDED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# A half-open interval is a name. (1.5) is −1.5 to a spreadsheet and 1.5 to Python.
_VECTOR = re.compile(r"(?!\(.*\]$|\[.*\)$|\(-?\d+(\.\d*)?\)$).*[\])]", re.DOTALL)
# What surrounds the numbers when NumPy, JAX or PyTorch print an array.
_PRINTING = re.compile(r"[\w.]+\(|,\s*(dtype|device|weak_type|grad_fn|requires_grad)=[^,)]*")
_BRACKETS = str.maketrans("[]();\r\n", " " * 7)
# Text with decimals, money or per cents was meant as numbers, unless it is an interval.
_AMOUNT = re.compile(r"(?![(\[][^,]*, [^,]*[)\]]$).*(\d[.,]\d|[$€£%]|\.\.\.)", re.DOTALL)
_WHOLE, _SLIGHT = r"^'?0*(\d+)([.,]0*)?$", "[ \u200b]|[.,;:!]+$"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove to be decimal. 1,234 and 1.234 prove nothing."""
    telling = [cell for cell in map(tidy, cells) if not _UNDECIDED.fullmatch(cell)]
    votes = [m for x in telling for m in ".," if m in x and _NUMBER[m].fullmatch(x)]
    return max(".,", key=votes.count) if votes else None


def unless_packed(name: str, cells: Any) -> Any:
    """The cells, unless the first begins as a JPEG does, or as an LZ4 frame does in Base64."""
    first = cells[0] if cells.ndim and len(cells) else None
    start = first.tobytes() if isinstance(first, np.ndarray) and first.dtype == np.uint8 else first
    if isinstance(start, bytes) and start.startswith(JPEG):
        remedy = "name other parts as the state, or load them with Minari and give their features"
        raise ValueError(f"{shown(name)} holds JPEG frames, which are not read; {remedy}")
    if isinstance(start, str) and start.startswith("BCJNG"):
        remedy = "have RLlib write plain numbers with output_compress_columns=[]"
        raise ValueError(f"{shown(name)} holds pickles, which could run code; {remedy}")
    return cells


def numbers(table: Table, column: Column, is_flag: bool = False) -> np.ndarray:
    """A column as `(rows, width)` numbers. Empty cells are NaN."""
    cells = unless_packed(column.name, column.load())
    if cells.dtype.kind not in "biufOUST" or not cells.size:
        what = f"{cells.dtype}, not real numbers" if cells.size else "no numbers"
        raise ValueError(f"column {shown(column.name)} holds {what}")
    is_ready = cells.dtype.kind in "biuf"
    return cells.reshape(len(cells), -1) if is_ready else _parsed(table, column, is_flag)


def scalars(table: Table, column: Column, is_flag: bool = False) -> np.ndarray:
    """A column with one number a row."""
    if (width := (values := numbers(table, column, is_flag)).shape[1]) != 1:
        raise ValueError(f"column {shown(column.name)} must have one number a row, not {width}")
    return values[:, 0]


def flags(table: Table, column: Column, most: int = 1) -> np.ndarray:
    """A column of true and false, or else of whole numbers from 0 to `most`."""
    values = scalars(table, column, is_flag=True)
    if column.name.endswith("TimeLimit.truncated"):  # Gym's `info` has it only at that step.
        values = np.nan_to_num(values)
    require_finite(table, column, values)
    if values.dtype != bool and (wrong := np.all([values != x for x in range(most + 1)], 0)).any():
        needed = "true, false, 1 or 0" if most == 1 else f"a whole number up to {most}"
        raise table.fault(wrong.argmax(), column, f" is {values[wrong][0]:g}, and not {needed}")
    return values.astype(bool, copy=False) if most == 1 else values


def require_finite(table: Table, column: Column, x: Any, rows: Any = True, hint: str = "") -> None:
    """Refuse the first of these rows that lacks a number."""
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        for row in np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(1) & rows)[:1]:
            fault = " is infinite" if np.isinf(x[row]).any() else f" is empty or NaN{hint}"
            raise table.fault(row, column, fault)


def contents(column: Column) -> str:
    """What a column holds: "numbers", even if among words; "text", "amounts", "other" or "none"."""
    loaded = unless_packed(column.name, column.load())
    if (kind := loaded.dtype.kind) not in "OUST":
        return "other" if kind in "mM" else "none" if pd.isna(loaded).all() else "numbers"
    declared, found = isinstance(loaded, pd.Categorical), set[Any]()
    for cell in column.distinct[1][:200]:
        cell, errors = str(cell) if declared else cell, 0
        for mark in ".,":
            try:
                found |= {type(number) for number in parse(cell, mark)[:1]}
            except ValueError:
                errors += 1
        if errors == 2 and not isinstance(cell, str | bytes):
            return "other"
        if errors == 2:
            found.add("amounts" if _AMOUNT.match(tidy(cell)) and not declared else "text")
        if float in found and not declared:
            return "numbers"
    return next((x for x in ("text", "amounts") if x in found), "numbers" if found else "none")


def times(table: Table, column: Column) -> np.ndarray:
    """A counter or a clock as numbers. Dates must be written as 2024-01-31."""
    if contents(column) != "numbers":
        with contextlib.suppress(ValueError):
            dates = pd.to_datetime(pd.Index(column.load()).astype(str), format="ISO8601", utc=True)
            return np.asarray((dates - dates.min()).total_seconds() * 1000)
    return np.asarray(scalars(table, column), float)


def ids(table: Table, column: Column) -> np.ndarray:
    """A column of names or numbers as codes from 0, in order of first appearance."""
    codes = column.distinct[0] if column.load().dtype.kind in "biufmM" else _named(table, column)[0]
    if codes.min() < 0:
        raise table.fault(codes.argmin(), column, " is empty")
    return codes.astype(np.int32)


def numbered(table: Table, columns: Sequence[Column]) -> tuple[list[np.ndarray], list[str]]:
    """Each column's categories as a column of numbers, NaN where it is empty, and their names."""
    found = [_named(table, column, MISSING) for column in columns]
    seen = sorted({name for _, each in found for name in each}, key=lambda x: (x.lower(), x))
    if len(seen) > max(50, len(found[0][0]) / 2):
        fault = f"has {len(seen):,} different texts, too many for categories; make it numbers"
        raise ValueError(f"column {shown(columns[0].name)} {fault}")
    declared = [str(name).strip() for name in getattr(columns[0].load(), "categories", [])]
    names = pd.Index([*declared, *seen]).unique()
    return [np.append(names.get_indexer(x), np.nan)[at, None] for at, x in found], names.tolist()


def _parsed(table: Table, column: Column, is_flag: bool) -> np.ndarray:
    """Each different cell is parsed once. Lists of one length go to NumPy's own parsers."""
    codes, cells = column.distinct[0], column.distinct[1].tolist()
    with contextlib.suppress(ValueError, TypeError, IndexError, AttributeError):
        if codes.min() >= 0 and isinstance(cells[0], list | tuple | np.ndarray):
            return np.array(cells, float).reshape(len(cells), -1)[codes]
        if codes.min() >= 0 and re.fullmatch(r"(?s)\[.*\..*\]", cells[0]):
            lines = [x.replace(",", " ").translate(_BRACKETS) for x in cells if x[-1] == "]"]
            return np.loadtxt(lines, ndmin=2, comments=None)[codes]  # Any left out is an error.
    values, is_word = np.full((len(cells) + 1, 1), np.nan), dict[bool, int]()
    for i, cell in enumerate(cells):
        try:
            if (parsed := parse(cell, table.decimal)) and not is_word:
                within_limit(len(parsed) * len(codes), limits.MAX_NUMBERS, "numbers")
                values = np.full((len(values), len(parsed)), np.nan)
            if len(parsed) not in (0, width := values.shape[1]):
                raise ValueError(f"has length {len(parsed)} where earlier rows have {width}")
        except ValueError as error:
            raise table.fault((codes == i).argmax(), column, f": {shown(cell)} {error}") from None
        if parsed:
            values[i] = parsed
            is_word.setdefault(isinstance(parsed[0], bool), i)
    if len(is_word) > 1 and not is_flag:
        fault = f": {shown(cells[is_word[True]])} is not a number"
        raise table.fault((codes == is_word[True]).argmax(), column, fault)
    return values[codes]


def parse(cell: Any, decimal: str | None) -> list[float]:
    """The numbers in one cell: none if it is empty."""
    if isinstance(cell, list | tuple) or np.ndim(cell):
        return [float(x) for part in cell for x in parse(part, decimal) or [np.nan]]
    if not isinstance(cell, str | bytes):
        with contextlib.suppress(TypeError, OverflowError):
            return [] if pd.isna(cell) else [float(cell)]
        raise ValueError("is not a number or a list of numbers")
    if not _VECTOR.fullmatch(text := tidy(cell)):
        return [] if text.lower() in _NO_NUMBER else [_number(text, decimal)]
    if "..." in (inside := _PRINTING.sub(" ", text).translate(_BRACKETS)):
        raise ValueError("was shortened with '...' when it was printed")
    if "." not in inside and len(inside.split()) > 1:
        # Where something else separates the numbers, a comma between digits is a decimal one.
        pointed = re.sub(r"(?<=\d),(?=\d)", ".", inside)
        if "," not in pointed or (decimal == "," and not re.search(r"[\])],|,\s*[\[(]", text)):
            inside = pointed
    return [float(_number(word, ".")) for word in inside.replace(",", " ").split()]


def tidy(cell: str | bytes) -> str:
    """Without the apostrophe that spreadsheets put before a number that they keep as text."""
    text = cell if isinstance(cell, str) else cell.decode(errors="replace")
    return text.strip().removeprefix("'").replace("−", "-")


def _number(text: str, decimal: str | None) -> float:
    mark, remedy = decimal or ".", "say which is decimal with --decimal (decimal= in Python)"
    if decimal is None and _UNDECIDED.fullmatch(text):
        raise ValueError(f"may have a decimal mark or a thousands separator; {remedy}")
    if _NUMBER[mark].fullmatch(text) or text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return float(re.sub(rf"[^\w{mark}+-]", "", text).replace(",", "."))
    if any(form.fullmatch(text) for form in _NUMBER.values()):
        raise ValueError(f"does not use the decimal mark {mark!r} of the rest of the log; {remedy}")
    if text.lower() not in TRUTH:
        raise ValueError("is not a number")
    return TRUTH[text.lower()]


def _named(table: Table, column: Column, missing: Sequence[str] = ("",)) -> tuple[np.ndarray, Any]:
    """Each row's place among the names, and the names. 7, 7.0 and ' 07' are one."""
    codes, distinct = column.distinct
    is_bytes = any(isinstance(first, bytes) for first in distinct[:1])
    text = pd.Series(list(map(tidy, distinct)) if is_bytes else distinct).astype(str)
    text = text.str.normalize("NFKC").str.strip().str.replace(_WHOLE, r"\1", regex=True)
    merged, names = pd.factorize(text.mask(text.isin(missing)))
    codes = codes if len(names) == len(text) else np.append(merged, -1)[codes]
    # Ids such as aB and Ab may be two. But then neither stands alone, or next to the other.
    folded, fewer = pd.factorize(names.str.lower().str.replace(_SLIGHT, "", regex=True))
    if len(fewer) < len(names):
        group, visits = np.append(folded, -1)[codes], np.bincount(codes + 1)[codes + 1]
        touches = np.isin(group, group[1:][(np.diff(group) == 0) & (np.diff(codes) != 0)])
        alone = np.append(np.bincount(folded) > 1, False)[group] & (visits == 1)
        if (wrong := touches | alone).any():
            row = np.flatnonzero(wrong)[visits[wrong].argmin()]
            other = names[codes[(group == group[row]) & (codes != codes[row])][0]]
            fault = f": {shown(names[codes[row]])} hardly differs from {shown(other)}"
            raise table.fault(row, column, f"{fault}; spell them alike, or further apart")
    return codes, names
