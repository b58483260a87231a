"""Four tasks on which an estimate can look reliable and be wrong."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from lstd_jax.studies.ope.simulator import Rows, Step, Task, either, epsilon_greedy


class Contract(Task):
    """Capacity is bought for 3, and earns until a deadline that the observation does not show."""

    name, gamma, episodes, limit = "contract", 1.0, 2000, 30
    truth = 52.307

    def reset(self, random: Generator, n: int) -> Rows:
        return np.zeros((n, 1), int)

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, capacity = len(state), state[:, 0]
        reward = random.normal(1 + capacity / 2 - 3 * action, 0.3)
        built = random.binomial(action, 0.8)
        return (capacity + built).clip(max=9)[:, None], reward, random.random(n) < 0.03

    def behaviour(self, observation: Rows) -> Rows:
        return either(np.full(len(observation), 0.3))

    def target(self, observation: Rows) -> Rows:
        return epsilon_greedy(observation[:, 0] < 8, 2, 0.1)


class Fatigue(Task):
    """A reminder raises this step's reward, but a hidden average of past reminders lowers it."""

    name, gamma, episodes, limit = "fatigue", 1.0, 1500, 400
    misspecified = True
    truth = 32.54

    def reset(self, random: Generator, n: int) -> Rows:
        return np.column_stack([random.integers(3, size=n), np.zeros(n)])

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, (context, fatigue) = len(state), state.T
        mean = (1 + context / 5) * np.where(action, 1.6, 1) * (1 - 0.8 * fatigue)
        after = np.column_stack([random.integers(3, size=n), fatigue + (action - fatigue) / 10])
        return after, random.normal(mean, 0.3), random.random(n) < 0.03

    def observe(self, state: Rows, t: int) -> Rows:
        return state[:, :1]

    def behaviour(self, observation: Rows) -> Rows:
        return either(np.full(len(observation), 0.2))

    def target(self, observation: Rows) -> Rows:
        return either(np.full(len(observation), 0.7))


class Ward(Task):
    """The return is 1 if a patient lives. The right dose, and so Q, is a step function of severity.

    The log has a marker of severity, the age, eight irrelevant measurements and the day.
    """

    name, gamma, episodes, limit = "ward", 1.0, 3000, 12
    misspecified = True
    truth = 0.76532
    _RIGHT_THRESHOLDS, _TARGET_THRESHOLDS = np.array([-0.3, 0.8]), np.array([0.5, 1.5])

    def reset(self, random: Generator, n: int) -> Rows:
        return random.normal(size=(n, 10))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, severity, age = len(state), state[:, 0], state[:, 1]
        dose_error = np.abs(action - self._RIGHT_THRESHOLDS.searchsorted(severity))
        severity = random.normal(0.9 * severity + 0.05 * age + 0.35 * dose_error - 0.25, 0.4)
        lives = random.random(n) >= expit(2.5 * severity - 5)
        discharged = (random.random(n) < expit(-2 * severity - 3)) | (t == self.limit - 1)
        after = np.column_stack([severity, age, random.normal(0.8 * state[:, 2:], 0.6)])
        return after, (lives & discharged).astype(float), ~lives | discharged

    def observe(self, state: Rows, t: int) -> Rows:
        marker, age = self._marker(state[:, 0]), 65 + 12 * state[:, 1]
        return np.column_stack([marker, age, state[:, 2:], np.full(len(state), t)])

    def behaviour(self, observation: Rows) -> Rows:
        dose = self._marker(self._RIGHT_THRESHOLDS).searchsorted(observation[:, 0])
        return epsilon_greedy(dose, 3, 0.3)

    def target(self, observation: Rows) -> Rows:
        dose = self._marker(self._TARGET_THRESHOLDS).searchsorted(observation[:, 0])
        return epsilon_greedy(dose, 3)

    @staticmethod
    def _marker(severity: np.ndarray) -> np.ndarray:
        return 2 * np.exp(0.6 * severity)


class Conversions(Task):
    """A bandit whose log has about 150 of the target's actions, and one or two of their rewards."""

    name, gamma, episodes, limit = "conversions", 1.0, 15_000, 1
    truth = 0.01  # Exact.

    def reset(self, random: Generator, n: int) -> Rows:
        return random.integers(5, size=(n, 1))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        rate = 0.005 * (1 + (action - state[:, 0] == 5))
        return state, random.binomial(1, rate).astype(float), True

    def behaviour(self, observation: Rows) -> Rows:
        return epsilon_greedy(observation[:, 0], 10, 0.1)

    def target(self, observation: Rows) -> Rows:
        return epsilon_greedy(observation[:, 0] + 5, 10)


TASKS = (Contract(), Fatigue(), Ward(), Conversions())
