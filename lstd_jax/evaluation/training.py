"""The report on an agent that `train` taught a Gymnasium task."""

import time
import warnings
from typing import Any

import gymnasium
import jax
import numpy as np
import pandas as pd

from lstd_jax.control import train
from lstd_jax.core.episodes import episode_returns
from lstd_jax.core.status import Status
from lstd_jax.data.gymnasium import collect
from lstd_jax.evaluation.summary import with_interval
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import Report, markdown_table
from lstd_jax.io.storage import save
from lstd_jax.ope.linearised import Linearised
from lstd_jax.plots import reports as figures

_LONGEST_EPISODE = 1000


def report(name: str, *, steps: int, gamma: float, episodes: int, seed: int) -> Report:
    """Train on the task that has this id, and score the greedy policy on further episodes."""
    env, keys, start = make(name), jax.random.split(jax.random.key(seed)), time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "train was interrupted")
        run = train(keys[0], env, steps=steps, gamma=gamma)
    seconds, status = time.perf_counter() - start, Status(int(run.status))
    if not status.usable:
        raise ValueError(f"{name} gave an observation or a reward that is NaN or infinite")
    try:
        score = Linearised.mean_of(scores(keys[1], env, run.policy, episodes))
        scored = f"**Score: {with_interval(score)}.** That is the mean undiscounted return of the "
        scored += f"greedy policy over {episodes:,} further episodes."
    except KeyboardInterrupt:
        score, scored = None, "**The scoring was interrupted.**"

    lengths = np.asarray(run.lengths)
    table = pd.DataFrame({"step": lengths.cumsum(), "length": lengths, "return": run.returns})
    facts = [
        ("Steps", f"{len(run.data):,}" + f" of {steps:,}, as it was interrupted" * bool(status)),
        ("Episodes", f"{len(table):,}, of at most {env.spec.max_episode_steps:,} steps"),
        ("Seconds", f"{seconds:.1f}"),
        ("Discount", f"{gamma:g}"),
        ("Seed", seed),
    ]
    paragraphs = [
        f"# A policy for {code_span(name)}",
        scored,
        markdown_table(["Training", ""], facts),
        "The episodes of the training include random actions, so they earn less. "
        '`lj.load("policy.npz")` gives the policy, to call as `policy(key, observation)`.',
    ]
    return Report(
        table,
        "\n\n".join(paragraphs) + "\n",
        {"returns": figures.training(table, score)},
        {"policy.npz": lambda path: save(path, run.policy)},
    )


def make(name: str) -> Any:
    """A Gymnasium environment, with a time limit if it has none."""
    try:
        env = gymnasium.make(name)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from None
    if env.spec and env.spec.max_episode_steps:
        return env
    return gymnasium.wrappers.TimeLimit(env, _LONGEST_EPISODE)


def scores(key: Any, env: Any, policy: Any, episodes: int) -> np.ndarray:
    """The undiscounted return of each of so many episodes."""
    return episode_returns(jax.device_get(collect(key, env, policy, episodes=episodes)))[0]
