"""Logs in text: delimited tables, which pandas parses once their header is found, and JSON."""

import contextlib
import csv
import functools
import json
import re
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from lstd_jax.io.logs import cells, names
from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.table import Column, Table, as_cells, flattened, joined, within_limit

MAX_BYTES, MAX_LINE_BYTES, MAX_JSON_BYTES = 8 * 10**9, 2**20, 2**28
_MOST_ABOVE_HEADER = 199
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_LETTER = re.compile(r"[^\W\d_eE]")  # An e may be an exponent.


def read_delimited(path: Path, given: Mapping[str, Any], decimal: str | None) -> Table:
    """A table whose header is the row that names the reward, whatever stands above it."""
    with _opened(path) as file:
        head, encoding = _first_lines(file, MAX_LINE_BYTES), file.encoding
    sep, skipped, header = _find_header(head, names.reward_test(given))
    _require_size(path, head[skipped:], len(header))
    roles = _roles(header, given)
    records, top = functools.partial(_records, path, sep, header, skipped), "".join(head[skipped:])
    if not (sample := [cell for _, record in islice(records(), 50) for cell in record]):
        raise ValueError("the log has a header but no rows")
    # Those who separate by commas do not group thousands by points.
    usual = "." if sep == "," and not re.search(r'"-?[\d.]+,[\d,]+"', top) else None
    decimal = decimal or usual or cells.decimal_mark(sample)
    # While the mark is unknown, pandas is to parse only whole numbers.
    form: dict[str, Any] = {"decimal": decimal or "\1", "names": range(len(header))}
    ids = [roles[x] for x in ("episode", "lane", "person") if x in roles]  # 1.1 is not 1.10.
    missing = {i: [""] if i in ids else cells.MISSING for i in form["names"]}
    form |= {"index_col": False, "na_values": missing, "keep_default_na": False}
    form["dtype"] = {i: str for i in ids if re.search("[.,]", "".join(sample[i :: len(header)]))}

    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        warnings.simplefilter("error", pd.errors.ParserWarning)
        frame = pd.DataFrame(columns=form["names"])
        # pandas skips records and not lines, so the two must be the same above the rows.
        if all(line.endswith("\n") and not line.count('"') % 2 for line in head[:skipped]):
            with contextlib.suppress(ValueError, pd.errors.ParserWarning):
                own = {"encoding": encoding, "skipinitialspace": sep == " " or f"{sep} " in top}
                frame = pd.read_csv(path, sep=sep, skiprows=skipped, **own, **form)
        # It keeps comments, repeated headers and rows of empty cells. Each shows in one of these.
        first, reward = frame[0], frame[roles["reward"]]
        has_comment = first.dtype.kind == "O" and first.astype(str).str.startswith("#").any()
        if has_comment or reward.dtype.kind not in "biuf" or reward.hasnans:
            with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as tidy:
                csv.writer(tidy).writerows(record for _, record in records())
                tidy.seek(0)
                frame = pd.read_csv(tidy, **form)
    columns = [Column.of(name.strip(), frame[i]) for i, name in enumerate(header)]
    texts = (str(x) for c in columns if c.load().dtype.kind == "O" for x in c.distinct[1][:1000])
    decimal = decimal or cells.decimal_mark(texts)
    style = f"text separated by {_SEPARATORS[sep]}" + ", with decimal commas" * (decimal == ",")
    return Table(style, columns, decimal, lambda row: next(islice(records(), row, None))[0])


def read_json(path: Path, given: Mapping[str, Any], decimal: str) -> Table:
    """One object a line, or an array of them. A key that an object lacks is an empty cell."""
    with _opened(path) as file:
        opening = "".join((head := _first_lines(file, MAX_JSON_BYTES))[:9]).lstrip()
        is_one = re.match(r"[\[{]\s*\n" + r"|\[" * (path.suffix.lower() == ".json"), opening)
        if is_one:
            within_limit(path.stat().st_size, MAX_JSON_BYTES, "bytes in one JSON value")
            whole = _decoded("".join(head) + file.read(), 1)
            items: Any = enumerate(whole if isinstance(whole, list) else [whole], 1)
        else:
            _require_size(path, head, 1)
            items = ((i, _decoded(x, i)) for i, x in enumerate(chain(head, file), 1) if x.strip())
        keys, parts, lines = dict[str, None](), list[dict[str, Any]](), list[np.ndarray]()
        unit = "item" if is_one else "line"
        # The first comes alone, so that one that is too wide is refused at once.
        while chunk := {i: _record(x, i, unit) for i, x in islice(items, 256 if parts else 1)}:
            keys |= (present := dict.fromkeys(chain(*chunk.values())))
            within_limit(len(keys), limits.MAX_COLUMNS, "columns")
            within_limit(len(keys) * max(chunk), limits.MAX_NUMBERS, "or more cells")
            lines.append(np.array(list(chunk)))
            parts.append({key: as_cells([x.get(key) for x in chunk.values()]) for key in present})
            if len(parts) == 1 and len(keys) > limits.MAX_DIMENSIONS:
                _roles(keys, given)
    if not parts:
        raise ValueError("the log is empty")
    pairs = [(part, np.full(len(at), np.nan)) for part, at in zip(parts, lines, strict=True)]
    columns = [Column.of(key, joined([part.pop(key, gap) for part, gap in pairs])) for key in keys]
    return Table("JSON", columns, decimal, None if is_one else np.concatenate(lines).item)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as raw:  # Excel's "Unicode text" and PowerShell write UTF-16.
        encoding = json.detect_encoding(raw.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise ValueError("the log is not UTF-8 text; save it so, as with 'CSV UTF-8'") from None


def _first_lines(file: TextIO, longest: int) -> list[str]:
    """Enough to see a header that is too far down. A few wide rows tell as much as many."""
    lines, size = list[str](), 0
    while size < MAX_LINE_BYTES and len(lines) < 400 and (line := file.readline(longest + 1)):
        within_limit(len(line), longest, "or more bytes in one line")
        lines, size = [*lines, line], size + len(line)
    return lines


def _require_size(path: Path, lines: list[str], width: int) -> None:
    """Refuse an outsize file unparsed. Its lines are counted if these show that it may be one."""
    within_limit(size := path.stat().st_size, MAX_BYTES, "bytes of text")
    within_limit(width, limits.MAX_COLUMNS, "columns")
    most = min(limits.MAX_ROWS, limits.MAX_NUMBERS // width)
    if size * len(lines) > 0.8 * most * sum(map(len, lines)):
        with path.open("rb") as file:
            for rows in accumulate(x.count(b"\n") for x in iter(lambda: file.read(2**20), b"")):
                within_limit(rows - 1, most, f"or more rows of {width:,} cells")


def _roles(header: Iterable[str], given: Mapping[str, Any]) -> dict[str, int]:
    """The place of each role's first column. What the names show to be wrong is refused at once."""
    columns = [Column.of(name.strip(), [0]) for name in header]
    names.check_sizes(roles := names.assign(columns, given)[0])
    return {role: columns.index(roles[role][0]) for role in roles}


def _find_header(head: list[str], is_reward: Callable[[str], bool]) -> tuple[str, int, list[str]]:
    """The separator, how many lines run to the end of the header, and its names.

    A title may mention the reward too, but is narrower than the rows, or has fewer words.
    """
    found, most = [], _MOST_ABOVE_HEADER
    for sep in [sep for sep in _SEPARATORS if sep in "".join([",", *head])]:
        reader, rows = csv.reader(head, delimiter=sep, skipinitialspace=True), list[Any]()
        with contextlib.suppress(csv.Error):
            rows.extend((reader.line_num, row) for row in reader if "".join(row).strip())
        usual = statistics.mode([len(row) for _, row in rows[::-1]] or [0])
        for line, row in rows:
            words = list(filter(_LETTER.search, row))
            named = len(row) - row.count("") > 1 and any(map(is_reward, words))
            if named or line == rows[0][0]:
                rank = (named and sep != " ", named, len(row) == usual > 1)
                found.append((rank, len(words), line, sep, row))
    if not found:
        raise ValueError("the log is empty")
    *_, sep, header = max(found, key=lambda candidate: candidate[:3])
    if (line := min(x[2] for x in found if x[4] == header)) > most + 1:  # It may be repeated.
        raise ValueError(f"the header is on line {line}, but at most {most} lines may be above it")
    return sep, line, header[header[0] == "#" and sep == " " :]  # as numpy.savetxt writes it


def _records(path: Path, sep: str, header: list[str], skipped: int) -> Iterator[tuple[int, Any]]:
    """Each row with its line, but no blank row, comment or repeated header."""
    width, line = len(header), skipped + 1
    with _opened(path) as file:
        reader = csv.reader(islice(file, skipped, None), delimiter=sep, skipinitialspace=True)
        try:
            for row in reader:
                first, line = line, skipped + reader.line_num + 1
                is_short = len(row) != width or not any(row[1:])
                is_comment = is_short and "".join(row).startswith(("#", "```"))
                if row == header or is_comment or not "".join(row).strip():
                    continue
                if "".join(row[width:]).strip():
                    fault = f"line {first} has {len(row)} cells, but the header on line {skipped}"
                    remedy = f"name every column, and quote cells that hold {sep!r}"
                    raise ValueError(f"{fault} has {width}; {remedy}")
                yield first, (row + [""] * width)[:width]
        except csv.Error as error:
            raise ValueError(f"line {line} cannot be read ({error}); is a quote open?") from None


def _decoded(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += min(getattr(error, "lineno", 1) - 1, text.rstrip().count("\n"))
        fault = f"line {line} is not one JSON object ({getattr(error, 'msg', error)})"
        raise ValueError(f"{fault}; write one object a line, or one array of them") from None


def _record(value: Any, at: int, unit: str) -> dict[str, Any]:
    is_episode = isinstance(value, list) and set(map(type, value)) == {dict}
    if not (is_episode or isinstance(value, dict)):
        raise ValueError(f"{unit} {at} is not one JSON object (it holds a {type(value).__name__})")
    return flattened({"steps": value} if is_episode else value)
