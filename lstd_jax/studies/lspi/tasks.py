"""The tasks, the features tried on each, and what counts as success."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from jaxtyping import PRNGKeyArray

import lstd_jax as lj

PAPERS, ELM, NYSTROM = "hand-placed", "ELM", "Nyström"

MakeFeatures: TypeAlias = Callable[[PRNGKeyArray, lj.Transitions], Any]


@dataclass(frozen=True)
class Chain:
    """A chain walk, learned from uniform draws of a state and an action.

    Attributes:
        near_ties: States in which the two actions are worth almost the same.
    """

    name: str
    env: lj.envs.ChainWalk
    samples: int
    features: Mapping[str, MakeFeatures]
    near_ties: tuple[int, ...] = ()
    gamma: float = 0.9


@dataclass(frozen=True)
class Episodic:
    """A task that is learned from random episodes, and scored by the length of greedy ones.

    Attributes:
        source: The task as the data are gathered from it.
        episodes: The amounts of data to try. The goal is for the largest.
        room: Rows to allow for each random episode.
        goal: The mean number of steps to reach, or if `shorter`, to keep within.
    """

    name: str
    env: lj.envs.Env
    source: lj.envs.Env
    episodes: tuple[int, ...]
    room: int
    features: Mapping[str, MakeFeatures]
    gamma: float
    goal: int
    shorter: bool = False


AnyTask = TypeVar("AnyTask", Chain, Episodic)


def chains() -> list[Chain]:
    """Lagoudakis and Parr's chains of 4 and 50 states."""
    short, long = lj.envs.ChainWalk(4), lj.envs.ChainWalk(50)
    on_short = {
        PAPERS: _fixed(lj.features.Polynomial(short.bounds, 2)),
        ELM: _elm(short, 8, scale=5),
        NYSTROM: _nystrom(short, lengthscale=0.3, capacity=4),
    }
    on_long = {
        PAPERS: _bumps(long.bounds, 10, lengthscale=4),
        ELM: _elm(long, 80, scale=20),
        NYSTROM: _nystrom(long, lengthscale=0.05, capacity=28),
    }
    return [
        Chain("chain of 4", short, 1000, on_short),
        Chain("chain of 50", long, 50_000, on_long, near_ties=(10, 25, 26, 41)),
    ]


def episodic() -> list[Episodic]:
    """Lagoudakis and Parr's pendulum, and two of Gymnasium's tasks."""
    pendulum, pole, car = lj.envs.Pendulum(), lj.envs.CartPole(), lj.envs.MountainCar()
    return [
        Episodic(
            "pendulum",
            pendulum,
            source=pendulum,
            episodes=(50, 100, 200, 500, 1000),
            room=12,
            features={
                PAPERS: _bumps(([-math.pi / 4, -1], [math.pi / 4, 1]), 3, lengthscale=1),
                ELM: _elm(pendulum, 80, scale=5),
                NYSTROM: _nystrom(pendulum, lengthscale=0.2, capacity=32),
            },
            gamma=0.95,
            goal=2500,
        ),
        Episodic(
            "cart-pole",
            pole,
            source=pole,
            episodes=(50, 200, 1000),
            room=30,
            features={ELM: _elm(pole, 40, scale=1)},
            gamma=0.95,
            goal=300,
        ),
        Episodic(
            "mountain car",
            car,
            # Random actions almost never leave the valley from the task's own starts.
            source=lj.envs.WithStarts.uniform(car, max_steps=10),
            episodes=(100, 500, 2000),
            room=10,
            features={ELM: _elm(car, 40, scale=3)},
            gamma=0.99,
            goal=150,
            shorter=True,
        ),
    ]


def _fixed(features: Any) -> MakeFeatures:
    return lambda key, data: features


def _bumps(bounds: Any, per_axis: int, *, lengthscale: float) -> MakeFeatures:
    grid = lj.features.RBF.grid(bounds, per_axis, lengthscale=lengthscale)
    return _fixed(lj.features.Join(lj.features.Constant(), grid))


def _elm(env: lj.envs.Env, size: int, *, scale: float) -> MakeFeatures:
    return lambda key, data: lj.features.ELM.sample(key, env.bounds, size, scale=scale)


def _nystrom(env: lj.envs.Env, *, lengthscale: float, capacity: int) -> MakeFeatures:
    """`lengthscale` is a share of the task's bounds."""
    low, high = env.bounds
    kernel = lj.kernels.Gaussian(lengthscale * (high - low))
    return lambda key, data: lj.features.Nystrom.select(
        kernel, data, novelty=0.1, capacity=capacity
    )
