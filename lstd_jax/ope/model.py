"""The linear model of a task that LSTD-Q implies, and a policy's value in it.

Least squares predicts the reward and the next features from ξ(s, a). The value in that model is
LSTD-Q's, and stepping back through it values a finite horizon. Every estimate here is a weighted
sum of the logged rewards, and its error is the same sum of the TD errors.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from lstd_jax.ope.linearised import Linearised, kish
from lstd_jax.selection.design import Design, Regression, dense
from lstd_jax.selection.steps import Steps

_MOST_NUMBERS = 2**22
_NORMAL_TAIL = 0.8
"""E δ₊³ over σ³, for a normal δ."""


class Lift(NamedTuple):
    """From the weights of Q to those of V, which in a table has one for each state.

    Attributes:
        matrix: In a table, the policy. What was never tried in a state is replaced by what was.
        missing: The share of each state's actions that were replaced.
    """

    matrix: Any
    missing: np.ndarray

    @classmethod
    def of(cls, regression: Regression, policy: np.ndarray) -> "Lift":
        """Given the `policy`'s probabilities in each row."""
        phi = regression.design.phi
        if not regression.is_table:
            size = regression.design.size
            return cls(sparse.eye_array(size, format="csr"), np.zeros(size))
        counts, shares = regression.counts.reshape(-1, phi.size), (phi.whole.T @ policy).T
        shares = shares / np.maximum(shares.sum(0), 1e-300) * (counts > 0)
        missing = 1 - shares.sum(0)
        shares += missing * counts / np.maximum(counts.sum(0), 1e-300)
        known = sparse.hstack([sparse.diags_array(x) for x in shares])
        # A state without data is worth as much as a typical one.
        unseen, typical = ~counts.any(0)[:, None], counts.reshape(1, -1) / counts.sum()
        return cls((known + sparse.csr_array(unseen) @ sparse.csr_array(typical)).tocsr(), missing)


class Dynamics:
    """How the features move under a policy.

    Attributes:
        here: With the weights of V, this gives V(s) in each row, and `following` gives V(s′).
        moved: From the weights of V to those of Q that predict γV(s′).
        start: The mean row of `here` at the starts of the episodes.
    """

    def __init__(
        self, steps: Steps, regression: Regression, here: Design, following: Design
    ) -> None:
        self.steps, self.regression, self.policy = steps, regression, here.shares
        of_values = (Design(x.phi) if regression.is_table else x for x in (here, following))
        self.here, self.following = of_values
        self.lift = Lift.of(regression, self.policy)
        weight = regression.weight * steps.discount
        self.moved = regression.solve(regression.design.cross(weight, self.following))
        self.start = self.here.inner(steps.first / steps.first.sum())


class Model:
    """A policy's value in the model, with no horizon.

    Attributes:
        discount: Each row's, times the probability of `going_on`.
        values: V(s) in each row, as `next_values` are V(s′) and `errors` the TD errors.
        visits: ω, or how much of the policy's discounted visits each row stands for.
        arrivals: The same for each row's next state.
        missed: The discounted number of steps at which a table replaces the policy's action.
    """

    def __init__(self, dynamics: Dynamics, reward: np.ndarray, going_on: float = 1.0) -> None:
        self.dynamics, self.reward, self.going_on = dynamics, reward, going_on
        self.steps, self.discount = dynamics.steps, going_on * dynamics.steps.discount
        transition = going_on * dense(dynamics.lift.matrix @ dynamics.moved)
        # Where the policy loops for ever, the values are then huge, and the support shows it.
        self._factor = linalg.lu_factor((1 + 1e-13) * np.eye(len(transition)) - transition)
        weights, self.next_values, self.errors = self.solved(reward)
        self.values = self.first_values = dynamics.here @ weights
        self.visits = self._implied(dynamics.start)
        self.arrivals = self.visits * self.discount
        self.missed = float(dynamics.lift.missing @ self._solve(dynamics.start, trans=1))

    def solved(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights of V, V(s′) and the TD errors, for a vector of rewards or for each column."""
        dynamics, regression = self.dynamics, self.dynamics.regression
        paid = regression.fit(rewards)
        weights = self._solve(dynamics.lift.matrix @ paid)
        next_values = dynamics.following @ weights
        q = regression.design @ (paid + self.going_on * (dynamics.moved @ weights))
        return weights, next_values, rewards + (self.discount * next_values.T).T - q

    @property
    def stationary(self) -> "Model":
        """The model on which to test this one."""
        return self

    @cached_property
    def direct(self) -> Linearised:
        """The mean value of the starts."""
        return self.estimate(self.visits)

    def balanced(self, weights: np.ndarray) -> np.ndarray:
        """The weights on the rewards in `direct + Σ weights·δ`, for each column of `weights`.

        They add what the model supplies where the given ones run out, as after a cut.
        """
        dynamics, regression = self.dynamics, self.dynamics.regression
        beyond = weights - regression.spread(regression.design.inner(weights))
        left = dynamics.following.inner(self.discount[:, None] * beyond)
        return beyond + self._implied(dynamics.start[:, None] + left)

    def corrected(self, weights: np.ndarray, *, exact: Any = 0) -> Linearised:
        """`direct + Σ weights·δ`. The `exact` part of the weights adds up to returns."""
        return self.estimate(self.balanced(weights[:, None])[:, 0], exact=exact)

    def estimate(self, weights: np.ndarray, *, exact: Any = 0) -> Linearised:
        """The weighted sum of the rewards."""
        terms = (weights - exact) * self.errors
        return self.linearised(
            weights @ self.reward, terms, weights, self.values, exact, self.errors
        )

    def linearised(
        self, value: Any, terms: Any, weights: Any, values: Any, exact: Any = 0, errors: Any = 0
    ) -> Linearised:
        """An estimate whose error is Σ terms + Σ exact·errors, and that of the starts' `values`."""
        steps, regression, (noise, tails) = self.steps, self.dynamics.regression, self._noise
        starts = steps.first * (values - value) / steps.first.sum()
        # A fit draws its own TD errors towards 0, by its leverage on each.
        lost = 1 - (1 - regression.leverage) * regression.held_out
        hidden = (weights - exact) * np.sqrt(noise * lost.clip(0))
        sizes = np.abs(weights)
        units, typical = kish(steps.by_unit(sizes)), sizes @ sizes / max(sizes.sum(), 1e-300)
        by_unit = steps.by_unit(terms * regression.held_out + exact * errors + starts)
        by_unit *= np.sqrt(units / max(units - 1, 0.5))
        jumps = typical * tails[0], typical * tails[1]
        least, most = steps.reward.min(), steps.reward.max()
        signs = -np.inf if least < 0 else 0, 0 if least < 0 >= most else np.inf
        return Linearised(float(value), np.append(by_unit, hidden), units - 1, jumps, 0, signs)

    @cached_property
    def _noise(self) -> tuple[float, np.ndarray]:
        """The variance of a TD error, and the size of the rare ones below and above."""
        regression, reward = self.dynamics.regression, self.steps.reward
        errors = self.errors[regression.weight > 0]
        squares, size = errors @ errors, max(np.ptp(reward), np.abs(reward).max()) or 1.0
        # A variance of 0 proves nothing: an outcome as large as any may just not have occurred.
        if not squares > 1e-12 * size**2 * len(errors):
            return 0.0, np.full(2, size)
        noise = squares / max(len(errors) - regression.leverage.sum(), 1)
        cubes = np.array([np.sum(x.clip(0) * x * x) for x in (-errors, errors)])
        return noise, np.maximum(cubes / squares - _NORMAL_TAIL * np.sqrt(noise), 0)

    def _solve(self, right: np.ndarray, trans: int = 0) -> np.ndarray:
        return linalg.lu_solve(self._factor, right, trans, check_finite=False)

    def _implied(self, start: np.ndarray) -> np.ndarray:
        dynamics = self.dynamics
        return dynamics.regression.spread(dynamics.lift.matrix.T @ self._solve(start, trans=1))


class Induction:
    """A policy's value over a horizon, by backward induction on transitions pooled over time.

    It has the attributes of a `Model`, with each row valued at its own step.

    Attributes:
        first_values: V(s) in each row, with the whole horizon ahead.
        stationary: A model on which to test this one. Each of its steps may be the last but one.
    """

    def __init__(self, dynamics: Dynamics, early: Regression, final: Regression) -> None:
        """The rewards of the last step are fitted by `final`, and the others by `early`."""
        self.steps = steps = dynamics.steps
        horizon, regression, lift = steps.horizon or 0, dynamics.regression, dynamics.lift
        last_lift = Lift.of(final, dynamics.policy)
        paid, last_paid = early.fit(steps.reward), final.fit(steps.reward)
        transition = lift.matrix @ dynamics.moved
        weights, reached = [last_lift.matrix @ last_paid], [dynamics.start]
        for _ in range(horizon - 1):
            weights.append(lift.matrix @ paid + transition @ weights[-1])
            reached.append(transition.T @ reached[-1])
        by_step, reach = np.column_stack(weights[::-1]), np.column_stack(reached)
        before = reach[:, :-1].sum(1)
        self.missed = float(lift.missing @ before + last_lift.missing @ reach[:, -1])

        left = [steps.reward - regression.design @ x for x in (paid, last_paid)]
        visits = early.spread(lift.matrix.T @ before)
        last = final.spread(last_lift.matrix.T @ reach[:, -1])
        self.visits, self._terms = visits + last, visits * left[0] + last * left[1]
        self.arrivals = steps.discount * regression.spread(lift.matrix.T @ before)
        self.errors = np.where(steps.time < horizon - 1, *left)
        self.values = self.first_values = dynamics.here @ by_step[:, 0]
        self.next_values = np.zeros(len(steps))
        stages = max(_MOST_NUMBERS // max(len(steps), len(paid)), 1)
        for now in np.split(np.arange(horizon - 1), range(stages, horizon - 1, stages)):
            ahead = dynamics.following @ by_step[:, now + 1]
            surprise = steps.discount[:, None] * ahead
            surprise -= regression.design @ (dynamics.moved @ by_step[:, now + 1])
            own = regression.spread(lift.matrix.T @ reach[:, now])
            self._terms += np.einsum("nt,nt->n", own, surprise)
            rows = np.flatnonzero((steps.time >= now[0]) & (steps.time <= now[-1]))
            self.errors[rows] += surprise[rows, steps.time[rows] - now[0]]
            self.next_values[rows] = ahead[rows, steps.time[rows] - now[0]]
        follows = ~np.roll(steps.ends, 1)
        self.values = np.where(follows, np.roll(self.next_values, 1), self.first_values)

        ending = steps.discount * (dynamics.following @ weights[0]) / (horizon - 1)
        self.stationary = Model(dynamics, steps.reward + ending, 1 - 1 / (horizon - 1))
        value, values = dynamics.start @ by_step[:, 0], self.first_values
        self.direct = self.stationary.linearised(value, self._terms, self.visits, values)

    def corrected(self, weights: np.ndarray, *, exact: Any = 0) -> Linearised:
        """`direct + Σ weights·δ`. Where the weights run out, so much of the model's error stays."""
        left = np.clip(1 - weights.sum() / self.visits.sum(), 0, 1)
        value, total = self.direct.value + weights @ self.errors, weights + left * self.visits
        parts = left * self._terms, total, self.first_values, weights, self.errors
        return self.stationary.linearised(value, *parts)
