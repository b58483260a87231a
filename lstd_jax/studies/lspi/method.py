"""The experiment: gather random data, run LSPI with its default ridge, and try the policy."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import xarray as xr
from jaxtyping import Array, PRNGKeyArray

import lstd_jax as lj
from lstd_jax.studies.lspi.tasks import Chain, Episodic, MakeFeatures

TRIALS = 20
_LANES = 10
# Fits are solved one after another, so larger batches would only cost memory.
_MEMORY = 400e6


class Results(NamedTuple):
    """Each task with its runs."""

    chains: list[tuple[Chain, xr.Dataset]]
    episodic: list[tuple[Episodic, xr.Dataset]]


def on_chain(task: Chain, seeds: int) -> xr.Dataset:
    """For each seed and kind of features: Q, and in which states the action is not optimal."""
    states = task.env.evaluation_states()
    optimal = task.env.optimal_policy(task.gamma).table.argmax(1)
    draws = lj.envs.WithStarts.uniform(task.env, max_steps=1)

    def run(key: PRNGKeyArray, features: MakeFeatures) -> dict[str, Array]:
        data_key, feature_key = jax.random.split(key)
        data = lj.rollout(data_key, draws, steps=task.samples, lanes=100)
        fit = lj.control.lspi(features(feature_key, data), data, num_actions=2, gamma=task.gamma)
        q = fit.q(states)
        return {"q": q, "wrong": (q.argmax(1) != optimal) | jnp.isnan(q).any(1), **_outcome(fit)}

    dims = {"q": ["state", "action"], "wrong": "state"}
    found = _sweep(run, task, seeds, dims=dims)
    return found.assign_coords(state=states[:, 0].astype(int).tolist())


def on_episodic(task: Episodic, seeds: int) -> xr.Dataset:
    """For each seed, kind of features and amount of data: the mean steps of greedy episodes."""
    env, rows = task.env, task.room * max(task.episodes)
    assert env.num_actions is not None
    assert env.max_steps is not None
    solve = functools.partial(lj.control.lspi, num_actions=env.num_actions, gamma=task.gamma)
    trials = functools.partial(lj.rollout, steps=TRIALS * env.max_steps, lanes=TRIALS)

    def run(key: PRNGKeyArray, episodes: Array, features: MakeFeatures) -> dict[str, Array]:
        data_key, feature_key, trial_key = jax.random.split(key, 3)
        data = lj.rollout(data_key, task.source, steps=rows, lanes=_LANES, episodes=episodes)
        fit = solve(features(feature_key, data), data)
        steps = trials(trial_key, env, fit.policy, episodes=TRIALS).weight.sum() / TRIALS
        failed = jnp.isnan(fit.q.weights).any()
        return {"steps": jnp.where(failed, jnp.nan, steps), **_outcome(fit)}

    return _sweep(run, task, seeds, grid={"episodes": task.episodes})


def _outcome(fit: Any) -> dict[str, Array]:
    return {
        "feature_count": jnp.asarray(fit.q.features.size),
        "iterations": fit.iterations,
        "changed": fit.changed,
        "status": fit.status,
    }


def _sweep(run: Any, task: Chain | Episodic, seeds: int, **axes: Any) -> xr.Dataset:
    static = {"features": task.features}
    return lj.sweep(run, seeds=seeds, static=static, max_memory=_MEMORY, **axes)
