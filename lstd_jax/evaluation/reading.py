"""From what the user gives to the steps that count, with an account of how they were read."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from lstd_jax.core.arguments import ZERO_TO_ONE, count
from lstd_jax.io.counted import counted_log
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.episodes import AT_A_LIMIT, Fields
from lstd_jax.selection.families import Table, table_for
from lstd_jax.selection.steps import Steps

_LEAST_ROWS = 4
_LONGEST_HORIZON = 100_000


@dataclass(frozen=True)
class Reading:
    """A log, without the rows beyond any horizon.

    Attributes:
        horizon: The number of steps that count, which `is_found` in the log unless it was given.
    """

    log: Log
    steps: Steps
    gamma: float
    horizon: int | None
    is_found: bool

    @classmethod
    def of(cls, source: Any, gamma: Any, horizon: Any, options: dict[str, Any]) -> Self:
        """With the `options` of `read_transitions`."""
        gamma = float(ZERO_TO_ONE.check("gamma", gamma))
        if horizon is not None and (horizon := count("horizon", horizon)) > _LONGEST_HORIZON:
            raise ValueError(f"horizon is {horizon:,}, but the limit is {_LONGEST_HORIZON:,}")
        log = counted_log(source, options | {"horizon": horizon or 0})
        steps = _steps(log.fields, gamma)
        found = steps.found_horizon(log.fields["terminated"])
        if horizon is not None:
            log.remarks.warnings[:] = [x for x in log.remarks.warnings if AT_A_LIMIT not in x]
            if late := np.count_nonzero(steps.time >= horizon):
                log.remarks.notes.append(f"Rows after the horizon were left out: {late:,}.")
            fields = {name: x[steps.time < horizon] for name, x in log.fields.items()}
            log, steps = dataclasses.replace(log, fields=fields), _steps(fields, gamma)
        if (rows := len(steps)) < _LEAST_ROWS:
            raise ValueError(f"the log needs at least {_LEAST_ROWS} transitions, but has {rows}")
        if counted := min(filter(None, [horizon, found]), default=None):
            steps = steps.within(counted)
        elif (steps.discount == 1).all():
            raise ValueError(
                "gamma is 1 and no episode terminates, so no value is finite; lower gamma, or "
                "give horizon"
            )
        return cls(log, steps, gamma, counted, counted != horizon)

    @cached_property
    def table(self) -> Table | None:
        """A table of the states, if they recur."""
        fields = self.log.fields
        return table_for(self.steps, fields["next_state"][fields["terminated"]])


def _steps(fields: Fields, gamma: float) -> Steps:
    terminated, state = fields["terminated"], np.ascontiguousarray(fields["state"], float)
    return Steps(
        state=state,
        next_state=np.where(terminated[:, None], state, fields["next_state"]),
        reward=np.asarray(fields["reward"], float),
        discount=gamma * np.asarray(fields.get("discount", 1), float) * ~terminated,
        first=fields["first"],
        ends=terminated | fields["truncated"] | np.append(fields["first"][1:], True),
    )
