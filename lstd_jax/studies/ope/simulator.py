"""Logs of decisions, and true values, for tasks that are written in NumPy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.random import Generator

Rows = Float[np.ndarray, "episodes columns"]
Step = tuple[Rows, Float[np.ndarray, " episodes"], Bool[np.ndarray, " episodes"] | bool]
Policy = Callable[[Rows], Rows]

_NEGLIGIBLE_DISCOUNT = 1e-5


class Task(ABC):
    """Dynamics and two policies. Each method has a row for each episode that is still running.

    The policies get only the observation, so neither can read what the log leaves out.

    Attributes:
        episodes: How many a log has.
        limit: The most steps that a logged episode has.
        truncates: Whether the limit only cuts the log. Otherwise it terminates the episode.
        truth: The target's mean return, with whatever would follow a cut. Unless it is exact, it
            is the mean of 1,000 logs' worth of the target's `returns`.
        misspecified: Whether no table or smooth function of the log's columns can describe Q.
        gives_behaviour: Whether the estimator is told the behaviour's probabilities.
    """

    name: str
    gamma: float
    episodes: int
    limit: int
    truth: float
    truncates = False
    misspecified = False
    gives_behaviour = True

    @abstractmethod
    def reset(self, random: Generator, n: int) -> Rows:
        """The first states of `n` episodes."""

    @abstractmethod
    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        """The next states, the rewards, and which episodes terminate."""

    def observe(self, state: Rows, t: int) -> Rows:
        """What the log shows of the states."""
        return state

    @abstractmethod
    def behaviour(self, observation: Rows) -> Rows:
        """The logged policy's probability of each action."""

    @abstractmethod
    def target(self, observation: Rows) -> Rows:
        """The target's probability of each action."""


def epsilon_greedy(action: np.ndarray, actions: int, epsilon: float = 0.0) -> Rows:
    """The probabilities of taking `action`, but with probability `epsilon` acting uniformly."""
    return (1 - epsilon) * np.eye(actions)[action.astype(int)] + epsilon / actions


def either(second: np.ndarray) -> Rows:
    """The probabilities of two actions, from that of the second."""
    return np.column_stack([1 - second, second])


def log(task: Task, seed: int) -> pd.DataFrame:
    """The behaviour's episodes, in time order, with both policies' probabilities."""
    steps = list(_steps(task, task.behaviour, task.episodes, task.limit, seed))
    rows = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    rows["truncated"] = (rows["t"] == task.limit - 1) & ~rows["terminated"]
    rows["pi"] = task.target(rows["obs"])
    if not task.truncates:
        del rows["next_obs"]
    columns = {}
    for name, values in rows.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{i}": column for i, column in enumerate(values.T)}
    return pd.DataFrame(columns).sort_values(["episode", "t"], ignore_index=True)


def returns(task: Task, policy: Policy, episodes: int, seed: int) -> Float[np.ndarray, " episodes"]:
    """Discounted returns of episodes that run on where a log would cut them."""
    limit = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, task.gamma)) if task.truncates else task.limit
    total = np.zeros(episodes)
    for t, step in enumerate(_steps(task, policy, episodes, limit, seed)):
        total[step["episode"]] += task.gamma**t * step["reward"]
    return total


def _steps(
    task: Task, policy: Policy, episodes: int, limit: int, seed: int
) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(seed)
    episode, state = np.arange(episodes), task.reset(random, episodes)
    for t in range(limit):
        n, observation = len(episode), task.observe(state, t)
        probabilities = policy(observation)
        so_far = probabilities.cumsum(1)
        action = (so_far <= random.random((n, 1)) * so_far[:, -1:]).sum(1)
        after, reward, ends = task.step(random, state, action, t)
        terminated = np.full(n, t == limit - 1 and not task.truncates) | ends
        yield {
            "episode": episode,
            "t": np.full(n, t),
            "obs": observation,
            "next_obs": task.observe(after, t + 1),
            "action": action,
            "reward": reward,
            "terminated": terminated,
            "mu": probabilities[np.arange(n), action],
        }
        if terminated.all():
            return
        episode, state = episode[~terminated], after[~terminated]
