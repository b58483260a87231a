"""A log of only the rows that count, from `Transitions` or from anything that the reader takes."""

import dataclasses
from typing import Any

import jax
import numpy as np

from lstd_jax.core.episodes import Boundaries, Path, is_terminal, numbers
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.io.logs import Log, read_log
from lstd_jax.io.logs.names import kind


def counted_log(source: Any, reading: dict[str, Any]) -> Log:
    """Read with these options. Weights may leave rows out, but not make them differ."""
    if isinstance(source, Transitions):
        log = _of_transitions(jax.tree.map(np.asarray, require_rows(source)), reading)
    else:
        log = read_log(source, **reading)
        data = log.transitions()  # The states must suit JAX's dtype, though few go into each fit.
        if not np.all(log.fields.get("weight", 1)):
            live, found = _counted(data)
            log.remarks.notes.append(f"Rows that weights leave out: {len(data) - len(live):,}.")
            fields = {name: x[live] for name, x in log.fields.items()}
            leads_on = np.append(found.continues[live][1:], live[-1] == len(data) - 1)
            fields["truncated"] |= ~leads_on & ~fields["terminated"]
            log = dataclasses.replace(log, fields=fields | {"first": found.starts[live]})
    if np.ptp(log.fields.get("weight", 1)):
        raise ValueError(
            "evaluate counts every episode alike, so all weights but 0 must be equal; "
            "use lj.LSTD or lj.ope for weighted rows"
        )
    return log


def _counted(data: Transitions) -> tuple[np.ndarray, Boundaries]:
    """The weighted rows of the episodes whose starts have weight. Masked steps leave gaps."""
    if not len(live := np.flatnonzero(data.weight)):
        raise ValueError("the log has no rows")
    found = Boundaries.of(Path.of(data))
    if not found.starts.any():
        raise ValueError(
            "the first transition of every episode has weight 0, so there is no start to evaluate. "
            "Give them weight, or leave them out to start later"
        )
    return live[found.starts[found.first][numbers(found.first)[live]]], found


def _of_transitions(data: Transitions, reading: dict[str, Any]) -> Log:
    if any(
        x for role, x in reading.items() if kind(role) in ("target", "behaviour", "weight", "ratio")
    ):
        raise ValueError(
            "Transitions have no columns to name; give target as a policy, and the ratio in "
            "place of behaviour"
        )
    live, found = _counted(data)
    columns = vars(data) | {"terminated": is_terminal(data)}
    table = {name: x[live] for name, x in columns.items() if x is not None}
    discount = table.pop("discount", None)
    options: dict[str, Any] = reading | {"weight": "weight", "ratio": "ratio"}
    log = read_log(table, **options)
    fields = log.fields | {"row": live[log.fields["row"]]}
    if discount is not None:
        fields["discount"] = discount[log.fields["row"]]
    fields["first"] = fields["first"] & (found.starts | found.continues)[fields["row"]]
    return dataclasses.replace(log, format="Transitions", fields=fields)
