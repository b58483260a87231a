"""The results in tables, with a verdict on each goal."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lstd_jax.studies.ope import cart_pole, everyday, hard, inventory, sepsis, switching
from lstd_jax.studies.ope.estimates import Case, table
from lstd_jax.studies.ope.simulator import Task
from lstd_jax.studies.reporting import section, verdict

_COVERAGE, _LENGTH_TOLERANCE = (0.92, 0.98), 0.1
_LEAST_COVERING, _LEAST_TRUSTED = 0.93, 0.8
_MOST_MISSING, _LEAST_COVERING_CONTRACTS = 0.08, 0.85
_LEAST_KEEPING_BEST = 0.9

_COUNTS = [
    "logs",
    "trusted",
    "trusted and covering",
    "trusted and missing",
    "RMSE",
    "median length",
]
_ABOUT = {
    switching.TASK: "The direct method on cubic polynomials, with the start distribution known. "
    "The published lengths are those of Shi, Zhang, Lu and Song (2022), read by eye from a plot. "
    "The goals are for all intervals, trusted or not.",
    sepsis.TASK: f"The direct method on a table, from {sepsis.EPISODES:,} of the clinicians' "
    "episodes, without behaviour probabilities. The tilted target takes only actions that they "
    "take. The other two do not.",
    cart_pole.TASK: f"Logs of {cart_pole.STEPS:,} transitions from a controller that acts "
    f"uniformly with probability ε. The target has ε = {cart_pole.TARGET_EPSILON}, which ε = 0.6 "
    "covers well and ε = 0.8 does not. Each goes through `evaluate` twice: with its importance "
    "ratios, and without.",
}


def summarise(cases: list[Case]) -> str:
    """The text of `summary.md`."""
    rows = table(cases)
    sections = [
        "# Off-policy evaluation",
        "An estimate is trusted if it comes without a warning. It covers if its 95% interval holds "
        "the truth, and otherwise misses. RMSE and length are over all logs, trusted or not.",
        _overall(rows),
    ]
    for task, about in _ABOUT.items():
        if found := [case_row(case) for case in cases if case.task == task]:
            header = ["case", "truth", *_COUNTS, "goal", "verdict"]
            sections.append(section(task[0].upper() + task[1:], about, header, found))
        elif task == sepsis.TASK:
            sections.append(sepsis.SKIPPED)
    sections += [*_hard(cases), *_everyday(cases), *_inventory(cases)]
    about = "The cases of each task together. In the inventory, a log counts once for each policy."
    totals = [[task, *counts(each)] for task, each in rows.groupby("task", sort=False)]
    return "\n\n".join([*sections, section("Each task", about, ["task", *_COUNTS], totals)]) + "\n"


def counts(rows: pd.DataFrame) -> list[object]:
    """The numbers that `_COUNTS` names."""
    covers = rows["covers"][rows["trusted"]]
    length = float((rows["high"] - rows["low"]).median(skipna=False))
    return [len(rows), len(covers), covers.sum(), (~covers).sum(), _rmse(rows), length]


def case_row(case: Case) -> list[object]:
    """A case's numbers, its goal and the verdict. A log whose estimate failed fails the goal."""
    rows = table([case])
    if case.published_length is not None:
        low, high = _COVERAGE
        coverage, length = rows["covers"].mean(), (rows["high"] - rows["low"]).mean(skipna=False)
        goal = (
            f"coverage {low} to {high} (it is {coverage:.3f}), mean length within "
            f"{_LENGTH_TOLERANCE:.0%} of {case.published_length} (it is {length:.3g})"
        )
        met = low <= coverage <= high
        met &= abs(length / case.published_length - 1) <= _LENGTH_TOLERANCE
    elif case.most_error is not None:
        goal, met = f"RMSE at most {case.most_error}", _rmse(rows) <= case.most_error
    elif case.task == sepsis.TASK:
        goal, met = "none is trusted", not rows["trusted"].any()
    else:
        goal, met = "none is trusted and misses", rows["covers"][rows["trusted"]].all()
    return [case.name, f"{case.truth:.4g}", *counts(rows), goal, verdict(met)]


def overall_row(rows: pd.DataFrame) -> list[str]:
    """How many trusted intervals cover, and how many right models are trusted, with verdicts."""
    return [
        *_at_least(_LEAST_COVERING, rows["covers"][rows["trusted"]]),
        *_at_least(_LEAST_TRUSTED, rows["trusted"][rows["model_right"]]),
    ]


def _overall(rows: pd.DataFrame) -> str:
    parts = {"all": rows, f"all but {switching.TASK}": rows[rows["task"] != switching.TASK]}
    return section(
        "Overall",
        f"At least {_LEAST_COVERING:.0%} of the trusted intervals should cover, and at least "
        f"{_LEAST_TRUSTED:.0%} of the logs whose model is right should be trusted. A model is "
        "right if a table or a smooth function of the log's columns can describe the values, and "
        "the behaviour covers the target. The switching task has most of the logs.",
        ["tasks", "cover, of the trusted", "verdict", "trusted, of the right models", "verdict"],
        [[name, *overall_row(part)] for name, part in parts.items()],
    )


def _hard(cases: list[Case]) -> list[str]:
    rows = []
    for case in _of(cases, hard.TASKS):
        found = table([case])
        goal = f"at most {_MOST_MISSING:.0%} trusted and missing"
        met = (found["trusted"] & ~found["covers"]).mean() <= _MOST_MISSING
        if case.task == hard.Contract.name:
            goal += f", at least {_LEAST_COVERING_CONTRACTS:.0%} trusted and covering"
            met &= (found["trusted"] & found["covers"]).mean() >= _LEAST_COVERING_CONTRACTS
        rows.append([*_task_row(case), goal, verdict(met)])
    about = "Simulated logs on which an estimate can look reliable and be wrong."
    header = ["task", "model", "truth", *_COUNTS, "goal", "verdict"]
    return [section("Hard tasks", about, header, rows)] if rows else []


def _everyday(cases: list[Case]) -> list[str]:
    rows = [_task_row(case) for case in _of(cases, everyday.TASKS)]
    about = "Simulated logs of the kind that analysts have. They count in the overall goals."
    header = ["task", "model", "truth", *_COUNTS]
    return [section("Everyday tasks", about, header, rows)] if rows else []


def _inventory(cases: list[Case]) -> list[str]:
    cases = [case for case in cases if case.task == inventory.TASK]
    if not cases:
        return []
    claims = []
    for episodes in dict.fromkeys(case.episodes for case in cases):
        worst, *_, best = sorted(
            (x for x in cases if x.episodes == episodes), key=lambda x: x.truth
        )
        claim = f"`best` holds the best policy on at least {_LEAST_KEEPING_BEST:.0%} of logs"
        kept = table([best])["in_best"].astype(bool)
        claims.append([claim, f"{episodes:,}", *_at_least(_LEAST_KEEPING_BEST, kept)])
        if episodes == inventory.LARGE:
            out = ~table([worst])["in_best"].astype(bool)
            claim = "`best` rules out the worst policy on most logs"
            claims.append([claim, f"{episodes:,}", _share(out), verdict(out.mean() > 0.5)])
    about = "Five rules that order up to S + 4z, all evaluated on each log by `compare`."
    rows = [
        [case.name, f"{case.truth:.4g}", *counts(each), each["in_best"].sum()]
        for case, each in ((case, table([case])) for case in cases)
    ]
    return [
        section("Inventory", about, ["case", "truth", *_COUNTS, "in `best`"], rows),
        section(
            "Choosing a policy",
            "`best` lists the inventory's rules that `compare` does not rule out.",
            ["claim", "episodes", "logs", "verdict"],
            claims,
        ),
    ]


def _of(cases: list[Case], tasks: Sequence[Task]) -> list[Case]:
    return [case for task in tasks for case in cases if case.task == task.name]


def _task_row(case: Case) -> list[object]:
    model = "wrong" if case.misspecified else "right"
    return [case.task, model, f"{case.truth:.4g}", *counts(table([case]))]


def _rmse(rows: pd.DataFrame) -> float:
    return float(np.sqrt(((rows["value"] - rows["truth"]) ** 2).mean(skipna=False)))


def _share(met: pd.Series) -> str:
    return f"{met.sum():,} of {len(met):,}"


def _at_least(share: float, met: pd.Series) -> list[str]:
    return [_share(met), verdict(met.mean() >= share) if len(met) else "undecided: no logs"]
