"""A whole log on the host, and what it says without any model: its episodes and their returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lstd_jax.core.episodes import numbers, positions, stretch_length, stretches

FEW_EPISODES = 20
_BY_CHANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Steps:
    """Transitions in time order, in float64.

    The return from each row is `observed + remaining · V(next_state[last])`.

    Attributes:
        next_state: Where a step terminates, this repeats its state.
        discount: γ times the row's own discount, or 0 where it terminates.
        first: Where an episode starts.
        ends: Where the following row does not go on from this one.
        horizon: The number of steps that count, if the state does not show how many are left.
    """

    state: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    first: np.ndarray
    ends: np.ndarray
    horizon: int | None = None

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, kept: np.ndarray) -> Self:
        """The flagged rows. One that loses its successor is cut off."""
        ends = self.ends | ~np.append(kept[1:], False)
        columns = self.state, self.next_state, self.reward, self.discount, self.first, ends
        return type(self)(*(x[kept] for x in columns), horizon=self.horizon)  # type: ignore[misc]

    @cached_property
    def time(self) -> np.ndarray:
        """Each row's step in its episode, from 0."""
        return positions(self.first)

    @cached_property
    def episode(self) -> np.ndarray:
        """Each row's episode, from 0."""
        return numbers(self.first)

    @cached_property
    def gamma(self) -> float:
        """The mean discount of the steps that do not terminate."""
        return float(self.discount.sum() / max(np.count_nonzero(self.discount), 1))

    @cached_property
    def is_stream(self) -> bool:
        """Whether episodes are so few and long that their starts are little of the evidence."""
        episodes, horizons = self.first.sum(), len(self) * (1 - self.gamma)
        return bool(episodes < 4 or (self.gamma and episodes < min(FEW_EPISODES, horizons / 5)))

    @cached_property
    def unit(self) -> np.ndarray:
        """Each row's nearly independent part of the log: its episode, or a stream's stretch."""
        length = stretch_length(len(self), FEW_EPISODES, self.gamma)
        return stretches(self.first, length=length, only=self.is_stream)

    def by_unit(self, terms: np.ndarray) -> np.ndarray:
        """The sum of the rows' terms in each unit."""
        return np.add.reduceat(terms, np.flatnonzero(np.diff(self.unit, prepend=-1)))

    @cached_property
    def onward(self) -> np.ndarray:
        """The discount on the following row's return."""
        return self.discount * ~self.ends

    @cached_property
    def observed(self) -> np.ndarray:
        """The discounted rewards up to the next end."""
        return discounted_sums(self.reward, self.onward)

    @cached_property
    def remaining(self) -> np.ndarray:
        """The product of the discounts up to a cut, such as γᵏ, or 0 for a termination."""
        return discounted_sums(self.discount * self.ends, self.onward)

    @cached_property
    def last(self) -> np.ndarray:
        """The row of the next end."""
        rows = np.arange(len(self))
        return np.minimum.accumulate(np.where(self.ends, rows, rows[-1])[::-1])[::-1]

    @property
    def have_constant_returns(self) -> bool:
        """Whether one value satisfies the Bellman equation in every row."""
        slope = 1 - self.discount
        value = self.reward[slope.argmax()] / (slope.max() or 1)
        return bool(np.allclose(self.reward, slope * value, rtol=1e-6, atol=0))

    def found_horizon(self, terminated: np.ndarray) -> int | None:
        """The last step, if all that reach it terminate, and earlier steps make that unlikely."""
        present, ending = np.bincount(self.time), np.bincount(self.time, terminated)
        if len(present) == 1 or ending[-1] < present[-1]:
            return None
        before = slice(-min(len(present), 6), -1)
        hazard = (ending[before].sum() + 1) / (present[before].sum() + 1)
        return len(present) if hazard ** present[-1] < _BY_CHANCE else None

    def within(self, horizon: int) -> Self:
        """These steps, which all lie before the horizon, with their episodes ending there.

        If the state tells the last step from all others, that end is one like any other.
        """
        is_last = self.time == horizon - 1
        ended = replace(self, discount=self.discount * ~is_last, ends=self.ends | is_last)
        if not (goes_on := ended.discount > 0).any():
            return ended
        columns = zip(self.state[is_last].T, self.state[goes_on].T, strict=True)
        is_shown = is_last.any() and any(_are_apart(*pair) for pair in columns)
        return ended if is_shown else replace(ended, horizon=horizon)

    def completed(self, next_value: np.ndarray) -> np.ndarray:
        """The returns, given the value of each row's next state."""
        return self.observed + self.remaining * next_value[self.last]

    def carried(self, terms: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """All xₜ = termsₜ + factorₜ·xₜ₋₁, where nothing is carried past an end."""
        return discounted_sums(terms[::-1], (factor * ~np.roll(self.ends, 1))[::-1])[::-1]


def discounted_sums(terms: np.ndarray, onward: np.ndarray) -> np.ndarray:
    """All xₜ = termsₜ + onwardₜ·xₜ₊₁, by sums over spans that double. The last `onward` is 0."""
    sums, kept, span = np.array(terms.T, float, order="C"), onward.astype(float), 1
    while kept.any():
        sums[..., :-span] += kept[:-span] * sums[..., span:]
        kept[:-span] *= kept[span:]
        span *= 2
    return sums.T


def _are_apart(last: np.ndarray, others: np.ndarray) -> bool:
    if last.min() > others.max() or last.max() < others.min():
        return True
    return 10 * len(np.unique(last)) <= len(last) and not np.isin(last, others).any()
