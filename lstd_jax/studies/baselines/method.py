"""The tasks, the learners and the settings that each is tuned over."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray

import lstd_jax as lj
from lstd_jax.studies.jobs import in_threads

BOYAN, WALK, BAIRD = "Boyan's chain", "random walk", "Baird's star"
MEASURES = {BOYAN: "√MSVE", WALK: "√MSVE", BAIRD: "√MSPBE"}

STEP_SIZES = {"step_size": 2.0 ** np.arange(-11, 1)}
TRACES = {"trace_decay": [0.0, 0.4, 0.8, 0.95]}
RIDGES = {"ridge": 10.0 ** np.arange(-3, 2)}
RATIOS = {"step_ratio": [1 / 16, 1 / 4, 1.0, 4.0]}


class Task(NamedTuple):
    """An environment with its discount and features, and where iterative learners start."""

    env: Any
    gamma: float
    features: Any
    initial_weights: Any
    error: Callable[[lj.ValueFunction], Array]

    @classmethod
    def named(cls, name: str) -> "Task":
        env: Any = {
            BOYAN: lj.envs.BoyanChain(),
            WALK: lj.envs.RandomWalk(1000, jump=100),
            BAIRD: lj.envs.Baird(),
        }[name]
        gamma, features = 0.99 if name == BAIRD else 1.0, env.features()
        exact = lj.truth.Exact(env, gamma=gamma)
        if name == BAIRD:
            error = functools.partial(exact.mspbe, features=features)
            return cls(env, gamma, features, env.initial_weights(), error)
        return cls(env, gamma, features, None, exact.msve)


def direct(learner: Any, task: Task, **settings: Any) -> lj.Learner:
    return learner(task.features, gamma=task.gamma, **settings)


def iterative(learner: Any, task: Task, step_ratio: Any = None, **settings: Any) -> lj.Learner:
    if step_ratio is not None:
        settings["secondary_step_size"] = step_ratio * settings["step_size"]
    return direct(learner, task, initial_weights=task.initial_weights, **settings)


def kernel(learner: Any, task: Task, width: Any, ridge: Any) -> lj.Learner:
    low, high = task.env.bounds
    gaussian = lj.kernels.Gaussian(width * (high - low))
    return learner(gaussian, gamma=task.gamma, ridge=ridge, capacity=16)


LEARNERS: dict[str, tuple[Callable[..., lj.Learner], dict[str, Any]]] = {
    "LSTD": (direct, TRACES | RIDGES),
    "RecursiveLSTD": (direct, TRACES | RIDGES),
    "LSPE": (iterative, TRACES | RIDGES | {"step_size": 2.0 ** np.arange(-6, 1, 3)}),
    "BRM": (direct, RIDGES),
    "LSSVM": (kernel, {"width": [0.2, 0.8]} | RIDGES),
    "TD": (iterative, TRACES | STEP_SIZES),
    "GTD2": (iterative, TRACES | STEP_SIZES | RATIOS),
    "TDC": (iterative, TRACES | STEP_SIZES | RATIOS),
    "TDRC": (iterative, TRACES | STEP_SIZES),
}


def measure(quick: bool) -> dict[str, xr.Dataset]:
    """For each learner, the error along one trajectory for every task, seed and setting."""
    seeds, steps = (4, 500) if quick else (40, 5000)
    tasks = {name: Task.named(name) for name in ([BOYAN, BAIRD] if quick else MEASURES)}
    names = ["RecursiveLSTD", "TD"] if quick else list(LEARNERS)
    at = np.arange(100, steps + 1, 100)

    def run(name: str, key: PRNGKeyArray, task: Task, **settings: Array) -> dict[str, Array]:
        policy, target = lj.envs.standard_policies(task.env, task.gamma)
        data = lj.rollout(key, task.env, policy, target=target, steps=steps)
        learner = LEARNERS[name][0](getattr(lj, name), task, **settings)
        squares, statuses = lj.learning_curve(
            learner, data, lambda value: (task.error(value), value.status), at=at
        )
        error = jnp.sqrt(squares)
        return {"error": error, "area": error.mean(), "final": error[-1], "status": statuses[-1]}

    def sweep(name: str) -> xr.Dataset:
        return lj.sweep(
            functools.partial(run, name),
            seeds=seeds,
            grid=LEARNERS[name][1],
            static={"task": tasks},
            dims={"error": "steps"},
            max_memory=6e8,
            progress=False,
        ).assign_coords(steps=at)

    with warnings.catch_warnings():
        # The grids reach step sizes that diverge on purpose, and the summary counts those runs.
        warnings.simplefilter("ignore", RuntimeWarning)
        return in_threads(sweep, names, "baselines", most=2)


def tuned(runs: xr.Dataset, output: str, *, keep: str | None = None) -> xr.DataArray:
    """An output on half the seeds, at the settings with the least area on the other half."""
    over = [str(dim) for dim in runs["area"].dims if dim not in ("seed", "task", keep)]
    if not over:
        return runs[output].isel(seed=slice(runs.sizes["seed"] // 2, None))
    return lj.stats.held_out(runs[output], over, by=runs["area"])
