"""Reading a log of transitions, in whatever shape its owner saved it."""

import contextlib
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from lstd_jax.arguments import choice, count
from lstd_jax.io.archive import unless_damaged
from lstd_jax.io.logs import arrays, cells, episodes, fields, names, resets, text
from lstd_jax.io.logs.episodes import Fields, Remarks
from lstd_jax.io.logs.table import Column, Table, listed, shown
from lstd_jax.transitions import Transitions

__all__ = ["read_transitions"]

_STORED = ("state", "reward", "next_state", "terminated", "truncated", "action", "weight", "ratio")


@dataclass(frozen=True)
class Log:
    """Transitions in NumPy, with an account of where they came from.

    Attributes:
        fields: Those of `Transitions`; `row`, each one's position among the log's rows; and
            `first`, whether it begins an episode.
        dimensions: A name for each dimension of the state.
        columns: The names of the columns in each role, and under "not used" the others.
    """

    format: str
    fields: Fields
    dimensions: list[str]
    columns: dict[str, list[str]]
    remarks: Remarks


def read_transitions(
    source: Any,
    *,
    ends: str | None = None,
    time_limit: int | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Transitions:
    """Read a log, finding its columns by their usual names.

    A log with no next states gets them from the following rows of each episode. A terminal row
    keeps a next state of NaN. A truncated row is dropped, and the row before it becomes truncated.

    Args:
        source: A DataFrame, a dict of arrays, or the path of a CSV, TSV, Parquet, JSON lines, NPZ
            or HDF5 file or of a Minari folder.
        ends: `"terminated"` or `"truncated"`: how episodes end, if no flag in the log says.
        time_limit: Episodes that reach this many steps are truncated, whatever else says. Where
            only flags mark the episodes, a new one also begins there.
        decimal: `"."` or `","`, for text whose numbers do not show which it is.
        **columns: The column for `state`, `next_state`, `action`, `reward`, `terminated`,
            `truncated`, `done`, `last`, `start`, `episode`, `step`, `lane`, `weight` or `ratio`.
            A vector takes a list of names, or the stem of numbered ones. `False` means none.

    Raises:
        ValueError: If the log is ambiguous, damaged or too large, with the cause and the remedy.
    """
    log = read_log(source, ends=ends, time_limit=time_limit, decimal=decimal, **columns)
    for warning in log.remarks.warnings:
        warnings.warn(warning, stacklevel=2)
    return Transitions(**{name: log.fields[name] for name in _STORED if name in log.fields})


def read_log(
    source: Any,
    *,
    ends: str | None = None,
    time_limit: int | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Log:
    """`read_transitions`, keeping the account of what was done."""
    ends = None if ends is None else choice("ends", ends, ["terminated", "truncated"])
    time_limit = None if time_limit is None else count("time_limit", time_limit)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}")
    given = {role: name for role, name in columns.items() if name is not None}
    for role in given:
        choice("a column's role", role, names.ROLES)

    remarks = Remarks()
    with _opened(source, given, decimal) as table:
        roles, guessed = names.assign(table.columns, given)
        fields.check_sizes(roles)
        _drop_impostors(table, roles, given, guessed, remarks)
        used = {column for chosen in roles.values() for column in chosen}
        unused = [column for column in table.columns if column not in used and column.name]
        _warn_of_unused(unused, roles, given, remarks)
        roles = fields.lanes_end_to_end(roles, remarks)
        data, dimensions = fields.read_fields(table, roles)
        if "state" not in given and "next_state" not in roles and len(roles["state"]) > 1:
            fields.refuse_hidden_next_state(data["state"], dimensions)
        if "step" in data and "step" not in given and not episodes.counts_steps(data):
            step = roles.pop("step")
            remarks.warnings.append(f"Column {listed(step)} does not count steps and was not used.")
            unused += step
            del data["step"]
        data = episodes.in_time_order(data, remarks)
        episodes.mark_ends(data, ends, time_limit, remarks)
        resets.warn_of_autoreset(data, remarks)
        if "next_state" in data:
            fields.require_next_states(table, roles, data)
            fields.warn_of_unfilled_rows(data, remarks)

    if "next_state" not in data:
        if roles.keys() <= {"state", "action", "reward"}:
            remarks.warnings.append("Nothing marks episodes, so the log was read as one long one.")
        data = episodes.with_next_states(data, remarks)
        if not len(data["reward"]):
            raise ValueError("no row of the log has a next state or a successor in its episode")
    chosen = {role: roles[role] for role in names.ROLES if role in roles} | {"not used": unused}
    found = {role: [column.name for column in each] for role, each in chosen.items()}
    return Log(table.format, data, dimensions, found, remarks)


@contextlib.contextmanager
def _opened(source: Any, given: Mapping[str, Any], decimal: str | None) -> Iterator[Table]:
    if isinstance(source, pd.DataFrame):
        yield arrays.read_frame(source, decimal)
    elif isinstance(source, Mapping):
        yield arrays.read_mapping(source)
    elif isinstance(source, str | os.PathLike):
        with contextlib.ExitStack() as files:
            yield _read_file(_located(Path(source).expanduser()), given, decimal, files)
    else:
        raise ValueError(
            f"a log must be a path, a DataFrame or a dict of arrays, not {type(source).__name__}"
        )


def _located(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"there is no log at {path}")
    for file in (path, path / "data" / "main_data.hdf5", path / "main_data.hdf5"):
        if file.is_file():
            return file
    raise ValueError(f"{path} is neither a file nor a Minari folder with data/main_data.hdf5")


def _read_file(
    path: Path, given: Mapping[str, Any], decimal: str | None, files: contextlib.ExitStack
) -> Table:
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt" | ".tab" | ".dat" | ".log" | "":
            return text.read_delimited(path, names.reward_test(given), decimal)
        case ".jsonl" | ".ndjson" | ".json":
            return text.read_json_lines(path, decimal)
        case ".parquet" | ".pq":
            return arrays.read_parquet(files.enter_context(path.open("rb")), decimal)
        case ".npz":
            with unless_damaged("the NPZ file"):
                zipped = files.enter_context(zipfile.ZipFile(path))
            return arrays.read_npz(zipped)
        case ".h5" | ".hdf5" | ".hdf":
            with unless_damaged("the HDF5 file"):
                file = files.enter_context(h5py.File(path, "r"))
            return arrays.read_hdf5(file)
    raise ValueError(
        f"{shown(path.suffix)} files are not read; "
        "save the log as .csv, .tsv, .parquet, .jsonl, .npz or .hdf5"
    )


def _drop_impostors(
    table: Table, roles: names.Roles, given: Mapping[str, Any], guessed: bool, remarks: Remarks
) -> None:
    """Give up the columns that have a usual name, or none, but not the contents to go with it."""
    for role in ("action", "step"):
        found = [] if role in given else roles.get(role, [])
        if found and not cells.holds_numbers(table, found[0]):
            remarks.notes.append(f"The {role} holds no numbers and was not used.")
            del roles[role]
    for column in [] if "episode" in given else roles.get("episode", []):
        if names.key(column.name) == "id" and not fields.repeats(table, column):
            del roles["episode"]
    if guessed:
        state = roles["state"]
        state = [column for column in state if cells.holds_numbers(table, column)] or state
        may_be_index = len(state) > 1 and "next_state" not in roles and state[0] is table.columns[0]
        roles["state"] = state[1:] if may_be_index and fields.is_counter(table, state[0]) else state
        remarks.warnings.append(
            f"No column is named as the state, so it was taken to be {listed(roles['state'])}. "
            f"If that is wrong, use {names.option('state')}."
        )


def _warn_of_unused(
    unused: list[Column], roles: names.Roles, given: Mapping[str, Any], remarks: Remarks
) -> None:
    """Point out the columns whose names suggest that the log is misread without them."""
    unused = [column for column in unused if column.shape[:1] == roles["reward"][0].shape[:1]]
    for role in ("weight", "ratio"):
        if any(names.key(column.name) == role for column in unused):
            remarks.warnings.append(f"The log's {role} is used only if named: {role}= in Python.")
    masks = [column for column in unused if names.means_going_on(column.name)]
    if masks and not roles.keys() & {"terminated", "done"}:
        remarks.warnings.append(
            f"Not used: {listed(masks)}. If that is 0 where episodes terminate, add a column "
            "`terminated` that is true there."
        )
    # A lone S may be one variable of several, as in an epidemic's S, I and R.
    lone = "next_state" not in roles and names.key(roles["state"][0].name) == "s"
    suspicious = names.may_be_state if lone else names.resembles_state
    others = [column for column in unused if suspicious(column.name)]
    if others and not given.keys() & {"state", "next_state"}:
        remarks.warnings.append(
            f"{listed(roles['state'])} alone was taken as the state, and not {listed(others)}. "
            f"If that is wrong, use {names.option('state')} and {names.option('next_state')}."
        )
