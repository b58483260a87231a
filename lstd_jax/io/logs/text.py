"""Logs in text: delimited tables, and JSON lines."""

import codecs
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.arrays import flattened
from lstd_jax.io.logs.cells import decimal_mark
from lstd_jax.io.logs.table import Column, Table, as_cells, joined, within_limit

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_LETTER = re.compile(r"[^\W\d_eE]")  # An e may be an exponent.
_HEAD_LINES = 200
_CHUNK_CELLS = 100_000


def read_delimited(path: Path, is_reward: Callable[[str], bool], decimal: str | None) -> Table:
    """A table whose header is the row that names the reward, whatever stands above it."""
    lines_in_all = _count_lines(path)
    with _opened(path, lines_in_all) as file:
        head = list(itertools.islice(file, _HEAD_LINES))
        separator, skipped, header = _find_header(head, is_reward)
        within_limit(len(header), limits.MAX_COLUMNS, "columns")
        within_limit(len(header) * lines_in_all, limits.MAX_NUMBERS, "cells")
        rows = _rows(itertools.chain(head[skipped:], file), separator, header, skipped)
        parts: list[list[np.ndarray]] = []
        lines = []
        while chunk := list(itertools.islice(rows, _CHUNK_CELLS // len(header))):
            numbered, records = zip(*chunk, strict=True)
            if not parts and decimal is None:
                decimal = decimal_mark(itertools.chain.from_iterable(records))
                # Those who separate by commas do not group thousands by points.
                decimal = decimal or ("." if separator == "," and not _has_comma(records) else None)
            lines.append(np.array(numbered))
            parts.append([_compact(cells, decimal) for cells in zip(*records, strict=True)])
    if not parts:
        raise ValueError("the log has a header but no rows")
    columns = [
        Column.of(name.strip(), joined(stretches))
        for name, stretches in zip(header, zip(*parts, strict=True), strict=True)
    ]
    style = f"text separated by {_SEPARATORS[separator]}"
    style += ", with decimal commas" if decimal == "," else ""
    return Table(style, columns, np.concatenate(lines), decimal)


def read_json_lines(path: Path, decimal: str | None) -> Table:
    """One object a line. A key that a line lacks is an empty cell."""
    lines_in_all = _count_lines(path)
    parts: list[dict[str, np.ndarray]] = []
    lines = []
    with _opened(path, lines_in_all) as file:
        rows = ((at, _record(at, line)) for at, line in enumerate(file, 1) if line.strip())
        while chunk := list(itertools.islice(rows, 1024)):
            keys = dict.fromkeys(key for _, record in chunk for key in record)
            within_limit(len(keys) * lines_in_all, limits.MAX_NUMBERS, "cells")
            lines.append(np.array([at for at, _ in chunk]))
            parts.append({key: as_cells([record.get(key) for _, record in chunk]) for key in keys})
    if not parts:
        raise ValueError("the log is empty")
    keys = dict.fromkeys(key for part in parts for key in part)
    within_limit(len(keys), limits.MAX_COLUMNS, "columns")
    within_limit(len(keys) * lines_in_all, limits.MAX_NUMBERS, "cells")

    def column(key: str) -> Column:
        gaps = (np.full(len(at), np.nan) for at in lines)
        stretches = [part.pop(key, gap) for part, gap in zip(parts, gaps, strict=True)]
        return Column.of(key, joined(stretches))

    return Table("JSON lines", list(map(column, keys)), np.concatenate(lines), decimal or ".")


@contextlib.contextmanager
def _opened(path: Path, lines: int) -> Iterator[Iterator[str]]:
    with path.open("rb") as raw:
        # Excel's "Unicode text" and PowerShell's redirection write UTF-16.
        wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        with (
            path.open(encoding="utf-16" if wide else "utf-8-sig", newline="") as file,
            # On a terminal only: elsewhere the bar would stay beside the one line of a refusal.
            tqdm(file, "reading", lines, leave=False, disable=None, delay=2) as bar,
        ):
            yield iter(bar)
    except UnicodeDecodeError:
        raise ValueError(
            "the log is not UTF-8 text; save it with that encoding (in a spreadsheet, 'CSV UTF-8')"
        ) from None


def _count_lines(path: Path) -> int:
    """Refuses an outsize file at the speed of the disk, before any of it is parsed."""
    within_limit(path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes of text")
    lines = unbroken = 0
    with path.open("rb") as file:
        while block := file.read(2**16):
            breaks = block.count(b"\n") or block.count(b"\r")
            lines, unbroken = lines + breaks, 0 if breaks else unbroken + len(block)
            within_limit(lines - 1, limits.MAX_ROWS, "or more rows")
            within_limit(unbroken, limits.MAX_LINE_BYTES, "or more bytes in one line")
    return lines


def _find_header(head: list[str], is_reward: Callable[[str], bool]) -> tuple[str, int, list[str]]:
    """The separator, how many lines run to the end of the header, and its names.

    A title may mention the reward too, but has fewer names than the header, or no numbers under it.
    """
    found = []
    for separator in _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        records = []
        with contextlib.suppress(csv.Error):
            for record in reader:
                if any(cell.strip() for cell in record):
                    records.append((reader.line_num, record))
        widths = [len(record) for _, record in records]
        usual = max(set(widths), key=widths.count, default=0)
        for (line, record), (_, below) in itertools.pairwise([*records, (0, [])]):
            words = list(filter(_LETTER.search, record))
            tops_numbers = any(cell.strip() and not _LETTER.search(cell) for cell in below)
            reward = len(record) - record.count("") > 1 and any(map(is_reward, words))
            fits = usual > 1 and len(record) == usual
            separated = separator != " " and len(record) > 1
            rank = (reward, separated, fits, tops_numbers, len(words), -line)
            found.append((rank, separator, line, record))
    if not found:
        raise ValueError("the log is empty")
    _, separator, _, header = max(found, key=lambda candidate: candidate[0])
    line = min(line for _, _, line, record in found if record == header)  # It may be repeated.
    if separator == " " and header[0] == "#":  # as numpy.savetxt writes it
        header = header[1:]
    return separator, line, header


def _rows(
    lines: Iterator[str], separator: str, header: list[str], skipped: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row at the header's width with its line, but no blank, comment or repeated header."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    width, line = len(header), skipped + 1
    try:
        for record in reader:
            first, line = line, skipped + reader.line_num + 1
            if not any(map(str.strip, record)) or record == header:
                continue
            if record[0].startswith(("#", "```")) and (len(record) != width or not any(record[1:])):
                continue
            if len(record) != width:
                if any(map(str.strip, record[width:])):
                    raise ValueError(
                        f"line {first} has {len(record)} cells, but the header on line {skipped} "
                        f"has {width}; name every column, and quote cells that hold {separator!r}"
                    )
                record = (record + [""] * width)[:width]
            yield first, record
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be read ({error}); is a quote left open?") from None


def _has_comma(records: Sequence[Sequence[str]]) -> bool:
    return any(
        cell.replace(",", "").lstrip("-").isdigit() and "," in cell for r in records for cell in r
    )


def _compact(cells: Sequence[str], decimal: str | None) -> np.ndarray:
    """Plain numbers as an array. Anything else stays text, for the careful parser if it is used."""
    text = "\0".join(cells)
    if "_" not in text and (decimal == "." or "." not in text):
        plain = text.replace(",", ".").split("\0") if decimal == "," else cells
        for dtype in (np.int64, np.float64):
            with contextlib.suppress(ValueError, OverflowError):
                return np.array(plain, dtype).reshape(len(cells))
    return np.array(cells, object)


def _record(line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
        if isinstance(record, dict):
            return flattened(record)
        cause = f"it holds a {type(record).__name__}"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", str(error))
    raise ValueError(f"line {line} is not one JSON object ({cause}); write one object a line")
