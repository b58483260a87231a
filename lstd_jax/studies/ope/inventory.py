"""Choosing among five rules for restocking an inventory, from one log."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtr, softmax
from scipy.stats import poisson

import lstd_jax as lj
from lstd_jax.studies.ope import simulator
from lstd_jax.studies.ope.estimates import Case, Outcome
from lstd_jax.studies.ope.simulator import Policy, Rows, Step, Task, epsilon_greedy

TASK, LEVELS = "inventory", (12, 16, 20, 24, 28)
SMALL, LARGE = 500, 5000
_CAPACITY, _ORDERS, _FIRST_STOCKS = 40, 21, 15
_PERSISTENCE, _SHOCK = 0.8, 0.6


@dataclass
class Inventory(Task):
    """The state is the stock x and the market z, which moves the mean of a Poisson demand.

    When x < 6, the target orders up to `level` + 4z.
    """

    level: int = 20
    episodes: int = SMALL
    name, gamma, limit, truncates = TASK, 0.95, 60, True

    def reset(self, random: Generator, n: int) -> Rows:
        return np.column_stack([random.integers(_FIRST_STOCKS, size=n), random.normal(size=n)])

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        stock, market = state.T
        held = (stock + action).clip(max=_CAPACITY)
        sales = np.minimum(held, random.poisson(_mean_demand(market)))
        after = np.column_stack([held - sales, random.normal(_PERSISTENCE * market, _SHOCK)])
        return after, _profit(action, held, sales), False

    def behaviour(self, observation: Rows) -> Rows:
        usual = (14 - observation[:, :1]).clip(0, _ORDERS - 1)
        return 0.9 * softmax(-0.5 * ((np.arange(_ORDERS) - usual) / 2) ** 2, axis=1) + 0.1 / _ORDERS

    def target(self, observation: Rows) -> Rows:
        stock, market = np.asarray(observation).T
        order = np.floor(self.level + 4 * market - stock).clip(0, _ORDERS - 1)
        return epsilon_greedy(np.where(stock < 6, order, 0), _ORDERS)


def _mean_demand(market: np.ndarray) -> np.ndarray:
    return 8 * np.exp(0.3 * market)


def _profit(order: np.ndarray, held: np.ndarray, sales: np.ndarray) -> np.ndarray:
    return 4 * sales - 2 * order - 0.3 * (held - sales) - 5 * (order > 0)


def value(policy: Policy) -> float:
    """The mean return without a cut, by dynamic programming on a fine grid of markets."""
    edges = np.linspace(-5, 5, 401)  # The targets' orders change only at edges.
    market, stock = (edges[1:] + edges[:-1]) / 2, np.arange(_CAPACITY + 1)
    edges[[0, -1]] = -np.inf, np.inf
    moves = np.diff(ndtr((edges - _PERSISTENCE * market[:, None]) / _SHOCK))

    # The chance of each stock that is left, by market and stock held.
    sales, demand = stock[:, None] - stock, poisson(_mean_demand(market)[:, None, None])
    left = np.where(stock == 0, demand.sf(sales - 1), demand.pmf(sales))
    order = np.arange(_ORDERS)
    held = (stock[:, None] + order).clip(max=_CAPACITY)
    states = np.stack(np.meshgrid(stock, market), axis=-1)
    chosen = policy(states.reshape(-1, 2)).reshape(len(market), len(stock), _ORDERS)
    reward = (chosen * _profit(order, held, (left * sales).sum(2)[:, held])).sum(2)
    chain = np.einsum("zxa,xah->zxh", chosen, np.eye(len(stock))[held]) @ left

    values = reward
    for _ in range(300):
        values = reward + Inventory.gamma * np.einsum("zxy,zy->zx", chain, moves @ values)
    return float(np.diff(ndtr(edges)) @ values[:, :_FIRST_STOCKS].mean(1))


def log(episodes: int, seed: int) -> pd.DataFrame:
    """The behaviour's episodes, without any target's probabilities."""
    rows = simulator.log(Inventory(episodes=episodes), seed)
    return rows.drop(columns=rows.filter(like="pi_").columns)


def cases(episodes: int, logs: int) -> list[Case]:
    """A case for each candidate, from one call of `compare` on each log of this size."""
    targets = {f"S = {level}": Inventory(level).target for level in LEVELS}
    outcomes: dict[str, list[Outcome]] = {name: [] for name in targets}
    for seed in range(logs):
        data = log(episodes, seed)
        found = lj.compare(data, gamma=Inventory.gamma, targets=targets, behaviour="mu")
        for name, each in outcomes.items():
            row = found.table.loc[name]
            low, high, warned = float(row["low"]), float(row["high"]), not row["trusted"]
            each.append(Outcome(float(row["value"]), low, high, warned, name in found.best))
    return [
        Case(TASK, f"{name}, {episodes:,} episodes", value(targets[name]), each, episodes=episodes)
        for name, each in outcomes.items()
    ]
