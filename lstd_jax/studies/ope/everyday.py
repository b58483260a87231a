"""Eight tasks of the kind that analysts have. The last two hide a part of their state."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit, softmax

from lstd_jax.studies.ope.simulator import Rows, Step, Task, either, epsilon_greedy


class Maintenance(Task):
    """A machine with eight levels of wear is run, serviced or replaced. Breakdowns are costly."""

    name, gamma, episodes, limit = "maintenance", 0.95, 250, 40
    truncates = True
    truth = 166.14

    def reset(self, random: Generator, n: int) -> Rows:
        return random.integers(4, size=(n, 1))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        wear = np.choose(action, [state[:, 0], (state[:, 0] - 2).clip(min=0), 0])
        breaks = random.random(len(state)) < 0.004 * wear**2
        reward = random.normal(10 - 0.8 * wear, 1) - np.array([0, 4, 12])[action] - 30 * breaks
        after = np.where(breaks, 0, (wear + random.binomial(2, 0.3, len(state))).clip(max=7))
        return after[:, None], reward, False

    def behaviour(self, observation: Rows) -> Rows:
        return epsilon_greedy(np.digitize(observation[:, 0], [5, 6]), 3, 0.3)

    def target(self, observation: Rows) -> Rows:
        return epsilon_greedy(np.digitize(observation[:, 0], [2, 5]), 3)


class Subscriptions(Task):
    """Each month a subscriber gets nothing, a message or a discount, until they cancel.

    The state is one of five levels of engagement, and one of two plans.
    """

    name, gamma, episodes, limit = "subscriptions", 0.98, 1200, 500
    gives_behaviour = False
    truth = 107.63

    def reset(self, random: Generator, n: int) -> Rows:
        return np.column_stack([random.integers(1, 4, n), random.binomial(1, 0.3, n)])

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, (engagement, premium) = len(state), state.T
        reward = (10 + 8 * premium) * np.where(action == 2, 0.7, 1) - 0.5 * (action == 1)
        cancels = random.random(n) < expit(-1.2 - 0.5 * engagement - 0.7 * (action == 2))
        change = random.binomial(1, np.array([0.15, 0.3, 0.25])[action]) - random.binomial(
            1, 0.3, n
        )
        upgrades = random.binomial(1, 0.01 * engagement)
        after = np.column_stack([(engagement + change).clip(0, 4), premium | upgrades])
        return after, reward, cancels

    def behaviour(self, observation: Rows) -> Rows:
        return np.where(observation[:, :1] < 2, [0.5, 0.3, 0.2], [0.7, 0.2, 0.1])

    def target(self, observation: Rows) -> Rows:
        return np.where(observation[:, :1] < 2, [0.1, 0.3, 0.6], [0.35, 0.6, 0.05])


class Heating(Task):
    """A heater with three settings trades energy for comfort, as the outdoor temperature varies."""

    name, gamma, episodes, limit = "heating", 0.9, 150, 48
    truncates, gives_behaviour = True, False
    truth = -7.3269

    def reset(self, random: Generator, n: int) -> Rows:
        return random.normal([19, 8], [1.5, 4], (n, 2))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        indoors, outdoors = state.T
        indoors = random.normal(indoors + 0.08 * (outdoors - indoors) + action, 0.3)
        outdoors = random.normal(8 + 0.95 * (outdoors - 8), 1.25)
        reward = -0.5 * action - 0.3 * (indoors - 20.5) ** 2
        return np.column_stack([indoors, outdoors]), reward, False

    def behaviour(self, observation: Rows) -> Rows:
        return 0.85 * self._near(1 + 0.35 * (19.5 - observation[:, 0]), 0.8) + 0.05

    def target(self, observation: Rows) -> Rows:
        indoors, outdoors = observation.T
        return self._near(0.08 * (20 - outdoors) + 0.6 * (20.3 - indoors), 0.5)

    @staticmethod
    def _near(setting: np.ndarray, width: float) -> Rows:
        return softmax(-0.5 * ((np.arange(3) - setting[:, None]) / width) ** 2, axis=1)


class Tickets(Task):
    """Seats are offered at one of three prices for ten days. The days left are observed."""

    name, gamma, episodes, limit = "tickets", 1.0, 900, 10
    truth = 474.79

    def reset(self, random: Generator, n: int) -> Rows:
        return random.integers(5, 9, (n, 1))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        price = 60.0 + 30 * action
        demand = random.poisson(np.exp(-(price - 60) / (45 + 4 * t)))
        sold = np.minimum(demand, state[:, 0])
        return state - sold[:, None], price * sold, sold == state[:, 0]

    def observe(self, state: Rows, t: int) -> Rows:
        return np.column_stack([state, np.full(len(state), self.limit - t)])

    def behaviour(self, observation: Rows) -> Rows:
        return np.where(observation[:, 1:] > 4, [0.5, 0.3, 0.2], [0.25, 0.4, 0.35])

    def target(self, observation: Rows) -> Rows:
        seats, days = observation.T
        return epsilon_greedy(np.digitize(days / seats, [0.8, 1.6]), 3)


class Coupons(Task):
    """A bandit with four coupons and three traits of a customer. Purchases are log-normal."""

    name, gamma, episodes, limit = "coupons", 1.0, 12_000, 1
    truth = 4.5752

    def reset(self, random: Generator, n: int) -> Rows:
        return random.normal(size=(n, 3))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        loyalty, thrift, income = state.T
        buys = random.binomial(1, expit(-1.8 + 0.6 * loyalty + 0.7 * action * expit(2 * thrift)))
        basket = random.lognormal(3.5 + 0.3 * income, 0.9)
        return state, buys * basket * (0.4 - 0.05 * action), True

    def behaviour(self, observation: Rows) -> Rows:
        return 0.8 * softmax(np.outer(-0.3 - 0.4 * observation[:, 0], np.arange(4)), axis=1) + 0.05

    def target(self, observation: Rows) -> Rows:
        loyalty, thrift, _ = observation.T
        return epsilon_greedy(np.digitize(thrift - 0.3 * loyalty, [-0.4, 0, 0.5]), 4)


class Leads(Task):
    """A sales lead is emailed or called until it signs, which is rare, or is lost."""

    name, gamma, episodes, limit = "leads", 1.0, 3000, 200
    truth = 0.11419

    def reset(self, random: Generator, n: int) -> Rows:
        return np.column_stack([random.normal(0, 0.8, n), random.uniform(-1, 1, n)])

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, (interest, fit) = len(state), state.T
        push = action * (0.15 + 0.35 * fit)
        interest = random.normal(0.8 * interest + push - 0.05, 0.45)
        signs = random.random(n) < expit(1.2 * interest - 4.8)
        lost = random.random(n) < 0.08 + 0.25 * expit(-1.5 * interest)
        return np.column_stack([interest, fit]), signs.astype(float), signs | lost

    def behaviour(self, observation: Rows) -> Rows:
        return either(0.15 + 0.5 * expit(observation[:, 0]))

    def target(self, observation: Rows) -> Rows:
        return either(expit(0.3 + 0.5 * observation[:, 0] + 2.5 * observation[:, 1]))


class Tutoring(Task):
    """Easy or hard lessons take a pupil through six levels. The pupil's aptitude is hidden."""

    name, gamma, episodes, limit = "tutoring", 0.97, 1500, 300
    misspecified = True
    truth = 6.5074

    def reset(self, random: Generator, n: int) -> Rows:
        return np.column_stack([np.zeros(n), random.normal(size=n)])

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        n, (level, aptitude) = len(state), state.T
        log_odds = np.where(action, 1.8 * aptitude, 0.8 + 0.4 * aptitude) - 0.1 * level
        passes = random.random(n) < expit(log_odds)
        after = (level + passes * (1 + action)).clip(max=6)
        quits = random.random(n) < np.where(passes, 0.02, 0.1)
        reward = after - level + 5 * (after == 6)
        return np.column_stack([after, aptitude]), reward, quits | (after == 6)

    def observe(self, state: Rows, t: int) -> Rows:
        return state[:, :1]

    def behaviour(self, observation: Rows) -> Rows:
        return either(0.25 + 0.03 * observation[:, 0])

    def target(self, observation: Rows) -> Rows:
        return either(np.where(observation[:, 0] < 4, 0.8, 0.5))


class Steering(Task):
    """A boat is pushed left, not at all or right to hold its course. Its velocity is not logged."""

    name, gamma, episodes, limit = "steering", 0.9, 300, 40
    truncates, misspecified = True, True
    truth = -5.6542

    def reset(self, random: Generator, n: int) -> Rows:
        return random.normal(0, [1, 0.2], (n, 2))

    def step(self, random: Generator, state: Rows, action: np.ndarray, t: int) -> Step:
        offset, velocity = state.T
        velocity = random.normal(0.7 * velocity + 0.2 * (action - 1), 0.1)
        reward = -np.abs(offset) - 0.1 * (action != 1)
        return np.column_stack([offset + velocity, velocity]), reward, False

    def observe(self, state: Rows, t: int) -> Rows:
        return state[:, :1]

    def behaviour(self, observation: Rows) -> Rows:
        return 0.7 * softmax(observation * [0.8, 0, -0.8], axis=1) + 0.1

    def target(self, observation: Rows) -> Rows:
        return epsilon_greedy(np.digitize(-observation[:, 0], [-0.4, 0.4]), 3, 0.3)


TASKS = (
    Maintenance(),
    Subscriptions(),
    Heating(),
    Tickets(),
    Coupons(),
    Leads(),
    Tutoring(),
    Steering(),
)
