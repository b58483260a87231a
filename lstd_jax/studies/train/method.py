"""The runs of the study."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import lstd_jax as lj
from lstd_jax.evaluation.training import make, scores
from lstd_jax.studies.ope import inventory


class Task(NamedTuple):
    """A task without a `target` had no part in the choice of the defaults."""

    name: str
    steps: int
    target: float | None = None
    needs: str = "gymnasium"


TASKS = [
    Task("CartPole-v1", 10_000, 500),
    Task("MountainCar-v0", 20_000, -103),
    Task("Pendulum-v1", 10_000, -155),
    Task("MountainCarContinuous-v0", 10_000, 93),
    Task("Acrobot-v1", 30_000, -82),
    Task("LunarLander-v3", 50_000, 150, needs="Box2D"),
    Task("InvertedDoublePendulum-v5", 20_000, needs="mujoco"),
    Task("Reacher-v5", 20_000, needs="mujoco"),
    Task("Hopper-v5", 20_000, needs="mujoco"),
    Task("Swimmer-v5", 20_000, needs="mujoco"),
]
_POINTS = 20


def trained(
    tasks: Sequence[Task], *, seeds: int, episodes: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each run, and the mean return in each twentieth of its training.

    Tasks whose simulator is not installed are left out. Each seed is scored on starts of its own.
    """
    runs, curves = [], []
    with warnings.catch_warnings(), jax.enable_x64(False):
        warnings.filterwarnings("ignore", "builtin type")  # As Box2D loads.
        for task in tqdm([x for x in tasks if find_spec(x.needs)], "train", unit="task"):
            env = make(task.name)
            random = scores(jax.random.key(seeds), env, None, episodes).mean()
            for seed in range(seeds):
                keys = jax.random.split(jax.random.key(seed))
                run = lj.control.train(keys[0], env, steps=task.steps, progress=False)
                status = lj.Status(int(run.status))
                score = (
                    scores(keys[1], env, run.policy, episodes).mean() if status.usable else np.nan
                )
                row = {"task": task.name, "steps": task.steps, "target": task.target, "seed": seed}
                found = {"score": score, "random": random, "status": status.name}
                runs.append(row | found)
                part = np.ceil(np.cumsum(np.asarray(run.lengths)) * _POINTS / task.steps)
                curve = {"step": part * task.steps / _POINTS, "return": np.asarray(run.returns)}
                curves.append(pd.DataFrame(row | curve))
    means = pd.concat(curves).groupby(["task", "seed", "step"])["return"].mean()
    return pd.DataFrame(runs), means.reset_index()


def improved(*, logs: int, episodes: int) -> pd.DataFrame:
    """A row for each log, with the true `value` of the policy that was learned from it."""
    rows, logged = [], inventory.value(inventory.Inventory().behaviour)
    for seed in tqdm(range(logs), "improve", unit="log"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # They are in `trusted`.
            log = inventory.log(episodes, seed)
            found = lj.improve(log, gamma=inventory.Inventory.gamma, behaviour="mu")
        value, (low, high) = (
            inventory.value(jax.vmap(found.policy.probabilities)),
            found.gain_interval,
        )
        truth = {"seed": seed, "episodes": episodes, "value": value, "logged_value": logged}
        rows.append(
            truth | {"gain": found.gain, "low": low, "high": high, "trusted": found.trusted}
        )
    return pd.DataFrame(rows)
