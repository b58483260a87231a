"""The chain, the three learners, and how each is tuned."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

import lstd_jax as lj
from lstd_jax.studies.jobs import in_threads
from lstd_jax.studies.sparse.task import NoisyFeatures, with_noise

GAMMA, STATES, RBFS = 0.9, 20, 5
EPISODES, LENGTH, FOLDS = 100, 10, 5
RIDGE, OMP, LARS = "ridge", "OMP-TD", "LARS-TD"


class Method(NamedTuple):
    """A learner, and the setting that it is tuned over."""

    make: Callable[..., lj.Learner]
    setting: str
    values: tuple[float, ...]


METHODS = {
    RIDGE: Method(lj.LSTD, "ridge", (0.1, 1, 3, 10, 30, 100)),
    OMP: Method(lj.OMPTD, "nonzero", (2, 3, 4, 5, 6, 10, 20)),
    LARS: Method(lj.LARSTD, "penalty", (4, 7, 12, 20, 35)),
}


def measure(seeds: int, groups: list[tuple[int, ...]]) -> pd.DataFrame:
    """A row for each method, number of irrelevant features, seed and setting.

    The numbers in a group share one compiled program, with room for the largest of them.
    """
    env = lj.envs.ChainWalk(STATES)
    policy = env.table_policy(np.eye(2).repeat(STATES // 2, axis=0))
    bumps = lj.features.RBF.grid(env.bounds, RBFS, lengthscale=(STATES - 1) / (RBFS - 1) / 2)
    states = env.all_states()
    truth = env.true_value(states, GAMMA, policy)

    @functools.partial(jax.jit, static_argnums=1)
    def gather(key: PRNGKeyArray, numbers: int) -> lj.Transitions:
        walk_key, noise_key = jax.random.split(key)
        walk = lj.rollout(walk_key, env, policy, steps=EPISODES * LENGTH, lanes=EPISODES)
        return with_noise(noise_key, walk, numbers)

    def work(job: tuple[str, tuple[int, ...]]) -> pd.DataFrame:
        (name, group), tables = job, []
        for seed in range(seeds):
            data = gather(jax.random.key(seed), max(group))
            for irrelevant in group:
                found = try_settings(METHODS[name], GAMMA, bumps, data, irrelevant, states, truth)
                run = {"method": name, "irrelevant": irrelevant, "seed": seed}
                tables.append(pd.DataFrame(run | jax.device_get(found)))
        return pd.concat(tables)

    jobs = [(name, group) for group in reversed(groups) for name in reversed(METHODS)]
    table = pd.concat(in_threads(work, jobs, "sparse", most=2).values())
    return table.sort_values(["method", "irrelevant", "seed", "setting"], ignore_index=True)


@functools.partial(jax.jit, static_argnums=0)
def try_settings(
    method: Method,
    gamma: float,
    relevant: lj.features.FeatureMap,
    data: lj.Transitions,
    irrelevant: int,
    states: Array,
    truth: Array,
) -> dict[str, Array]:
    """At each setting, the cross-validated score, and how the fit to all the data turns out."""
    features = NoisyFeatures(relevant, data, irrelevant)

    def at(setting: Array) -> dict[str, Array]:
        learner = method.make(features, gamma=gamma, **{method.setting: setting})
        value = learner.fit(data)
        return {
            "setting": setting,
            "score": lj.cross_validate(learner, data, folds=FOLDS).mean(),
            "error": features.error(value, states, truth),
            "kept": (jnp.abs(value.weights) > 0).sum(),
            "status": value.status,
        }

    return jax.vmap(at)(jnp.array(method.values, float))


def chosen(table: pd.DataFrame, name: str, by: str = "score") -> pd.DataFrame:
    """For each data set, the method's row with the least `by`. If all are NaN, so is its error."""
    rows = table[table["method"] == name].sort_values(by, kind="stable")
    best = rows.drop_duplicates(["irrelevant", "seed"]).set_index(["irrelevant", "seed"])
    return best.assign(error=best["error"].where(best[by].notna())).sort_index()
