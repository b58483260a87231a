"""What the study keeps of each estimate."""

from typing import Any, NamedTuple, Self

import pandas as pd

import lstd_jax as lj


class Outcome(NamedTuple):
    """An estimate, its 95% interval, and whether it came with a warning.

    Attributes:
        in_best: Whether `compare` listed the target in `best`, if it was compared with others.
    """

    value: float
    low: float
    high: float
    warned: bool
    in_best: bool | None = None

    @classmethod
    def of(cls, estimate: Any) -> Self:
        """From one of `lj.ope`'s estimators, for which any status but `OK` is a warning."""
        low, high = map(float, estimate.interval)
        return cls(float(estimate.value), low, high, int(estimate.status) != lj.Status.OK)

    @classmethod
    def reported(cls, found: Any) -> Self:
        """From what `lj.evaluate` returns for a target."""
        low, high = found.interval
        return cls(found.start_value, low, high, not found.off_policy.trusted)


class Case(NamedTuple):
    """A kind of log and a target, with the outcome on each log.

    Attributes:
        well_covered: Whether the behaviour covers the target.
        published_length: That of the interval in the task's paper, if it gives one.
        most_error: The goal for the RMSE, if there is one.
        misspecified: Whether no table or smooth function of the log's columns can describe Q.
        episodes: The size of the logs, for targets that are compared on the same ones.
    """

    task: str
    name: str
    truth: float
    outcomes: list[Outcome]
    well_covered: bool = True
    published_length: float | None = None
    most_error: float | None = None
    misspecified: bool = False
    episodes: int | None = None


def table(cases: list[Case]) -> pd.DataFrame:
    """A row for each log of each case. An interval that is missing does not cover the truth."""
    rows = pd.DataFrame(
        {"task": case.task, "case": case.name, "seed": seed, "well_covered": case.well_covered}
        | {"truth": case.truth, **outcome._asdict()}
        | {"model_right": case.well_covered and not case.misspecified}
        for case in cases
        for seed, outcome in enumerate(case.outcomes)
    )
    covers = rows["truth"].between(rows["low"], rows["high"])
    rows.insert(rows.columns.get_loc("warned") + 1, "covers", covers)
    return rows.assign(trusted=~rows["warned"])
