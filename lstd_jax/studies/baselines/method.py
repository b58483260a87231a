"""The learners, the settings that each is tuned over, and the pairs that are left out."""

import functools
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray

import lstd_jax as lj
from lstd_jax.studies.baselines import tasks
from lstd_jax.studies.baselines.tasks import BAIRD, BOYAN, MDPS, OFF_POLICY, POLES, SMALL, WALK
from lstd_jax.studies.jobs import in_threads

Runs = dict[str, dict[str, xr.Dataset]]
"""For each task, the sweep of each learner that ran on it."""

EMPHATIC_LSTD = "emphatic LSTD"
DIRECT = ["LSTD", EMPHATIC_LSTD, "RecursiveLSTD", "BRM", "LSSVM", "GPTD", "KTD"]
GRADIENT = ["TD", "TrueOnlineTD", "EmphaticTD", "ResidualGradient", "GTD2", "TDC", "TDRC"]
LEARNERS = [*DIRECT, "LSPE", "FPKF", *GRADIENT]


class Omission(NamedTuple):
    """Pairs of a learner and a task that are not run."""

    learners: Collection[str]
    tasks: Collection[str]
    reason: str


def _besides(*kept: str) -> list[str]:
    return [name for name in tasks.SITUATIONS if name not in kept]


OMISSIONS = [
    Omission(["GPTD", "KTD"], OFF_POLICY, "they refuse importance ratios"),
    Omission(DIRECT, [BAIRD], "nothing is paid, so a direct solve is exact from the start"),
    Omission(["RecursiveLSTD"], _besides(BOYAN), "it is LSTD, as the chain shows"),
    Omission(["KTD"], _besides(BOYAN), "these values never change, and with no drift it is GPTD"),
    Omission(["LSSVM"], _besides(BOYAN, WALK), "it is BRM on a kernel, not the task's features"),
    Omission(["LSPE", "FPKF"], MDPS, "tuning 201² operations a step would take too long"),
    Omission(["OMPTD", "LARSTD"], _besides(), "they are for irrelevant features, and none is here"),
]


def grid(learner: str, group: tuple[str, ...]) -> dict[str, Any]:
    """The settings that a learner is tuned over."""
    traces: dict[str, Any] = {"trace_decay": [0.0, 0.4, 0.8, 0.95]}
    ridges = {"ridge": 10.0 ** np.arange(-3, 2)}
    # Near the largest, TD diverges. That depends on the size of the features.
    steps = {"step_size": 2.0 ** (np.arange(-11, 1) - {SMALL: 0, MDPS: 4, POLES: 6}[group])}
    ratios = {"step_ratio": [1 / 16, 1 / 4, 1.0, 4.0]}
    noises = {"noise": np.sqrt(ridges["ridge"])}
    # These learners make a pass of m² a step for each ridge.
    recursive = traces | {"ridge": [0.1, 1.0, 10.0]}
    if group == POLES:
        recursive = {"trace_decay": [0.0, 0.8], "ridge": [1.0, 100.0, 1e4]}
    grids: dict[str, Any] = {
        "BRM": ridges,
        "LSSVM": {"width": [0.2, 0.8]} | ridges,
        "GPTD": noises,
        "KTD": noises | {"drift": [1e-4, 1e-3, 1e-2]},
        "LSPE": recursive | {"step_size": 8.0 ** np.arange(-2, 1)},
        "FPKF": recursive | {"step_size": 4.0 ** np.arange(-1, 4)},
        "ResidualGradient": steps,
        "GTD2": traces | steps | ratios,
        "TDC": traces | steps | ratios,
    }
    return grids.get(learner, traces | (steps if learner in GRADIENT else ridges))


def make(name: str, problem: tasks.Problem, **settings: Any) -> lj.Learner:
    """The learner at one point of its grid."""
    settings["gamma"] = problem.gamma
    if name == "LSSVM":
        gaussian = lj.kernels.Gaussian(settings.pop("width") * problem.span)
        return lj.LSSVM(gaussian, capacity=16, **settings)
    if name in ("LSTD", EMPHATIC_LSTD):
        return lj.LSTD(problem.features, emphatic=name == EMPHATIC_LSTD, **settings)
    if name not in DIRECT:
        settings["initial_weights"] = problem.initial_weights
    if "step_ratio" in settings:
        settings["secondary_step_size"] = settings.pop("step_ratio") * settings["step_size"]
    return getattr(lj, name)(problem.features, **settings)


def measure(quick: bool) -> Runs:
    """The error along one trajectory, for every task, learner, seed and setting."""
    found: Runs = {}
    with warnings.catch_warnings():
        # The grids reach step sizes that diverge on purpose, and the summary counts those runs.
        warnings.simplefilter("ignore", RuntimeWarning)
        if quick:
            return _measure_group(SMALL, [BOYAN, BAIRD], ["LSTD", "TD"], seeds=4, steps=500)
        for group in tasks.GROUPS:
            found |= _measure_group(group, group, LEARNERS, seeds=24 if group == SMALL else 16)
    return {name: found[name] for name in tasks.SITUATIONS}


def _measure_group(
    group: tuple[str, ...],
    names: Collection[str],
    learners: list[str],
    seeds: int,
    steps: int = 5000,
) -> Runs:
    keys, every = jax.vmap(jax.random.key)(np.arange(seeds)), 100 if group == SMALL else 500
    built = {name: tasks.build(name, keys, steps) for name in names}
    at = np.arange(every, steps + 1, every)

    def kept(learner: str) -> list[str]:
        left_out = [task for each in OMISSIONS if learner in each.learners for task in each.tasks]
        return [name for name in names if name not in left_out]

    def sweep(learner: str) -> xr.Dataset:
        runs = lj.sweep(
            functools.partial(_run, learner, [built[name] for name in kept(learner)], keys, at),
            seeds=seeds,
            grid=grid(learner, group),
            dims={"error": ["task", "steps"], "status": "task"},
            max_memory=4e8,
            progress=False,
        ).assign_coords(task=kept(learner), steps=at)
        error = runs["error"]
        return runs.assign(
            area=error.mean("steps", skipna=False), final=error[..., -1].drop_vars("steps")
        )

    sweeps = in_threads(sweep, filter(kept, learners), group[0].partition(",")[0], most=2)
    return {
        name: {x: runs.sel(task=name, drop=True) for x, runs in sweeps.items() if name in kept(x)}
        for name in names
    }


def _run(
    name: str, group: list[tasks.Task], keys: Array, at: Any, key: PRNGKeyArray, **settings: Array
) -> dict[str, Array]:
    """One seed of one learner, on each of a group's tasks in turn."""
    seed, errors = jnp.argmax(keys == key), [task.squared_error for task in group]
    problems = jax.tree.map(
        lambda *parts: jnp.stack([x[seed] for x in parts]), *(task.problems for task in group)
    )

    def learn(numbered: tuple[Array, tasks.Problem]) -> dict[str, Array]:
        number, problem = numbered
        squares, statuses = lj.learning_curve(
            make(name, problem, **settings),
            problem.data,
            lambda value: (jax.lax.switch(number, errors, value), value.status),
            at=at,
        )
        return {"error": jnp.sqrt(squares), "status": statuses[-1]}

    return jax.lax.map(learn, (jnp.arange(len(group)), problems))


def settings_of(runs: xr.Dataset) -> list[str]:
    """The names of a sweep's settings."""
    return [str(dim) for dim in runs["area"].dims if dim != "seed"]


def tuned(runs: xr.Dataset, output: str, *, keep: str | None = None) -> xr.DataArray:
    """An output on half the seeds, at the settings with the least area on the other half."""
    if over := [name for name in settings_of(runs) if name != keep]:
        return lj.stats.held_out(runs[output], over, by=runs["area"])
    return runs[output].isel(seed=slice(runs.sizes["seed"] // 2, None))


def relative_areas(runs: dict[str, xr.Dataset]) -> dict[str, float]:
    """Each learner's tuned area on one task over the least, in order. A failure is infinite."""
    areas = {name: tuned(x, "area").fillna(np.inf).mean().item() for name, x in runs.items()}
    return {
        name: areas[name] / min(areas.values()) for name in sorted(areas, key=areas.__getitem__)
    }
