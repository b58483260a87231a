"""What a log says without any model: its returns, and the pieces that are nearly independent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lstd_jax.core.episodes import stretch_length, stretches, totals
from lstd_jax.io.logs.episodes import Fields

FEW_EPISODES = 20
SEARCH_ROWS = 2**16
_HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Returns:
    """The return from each row is `observed + remaining · V(next_state[last])`.

    Attributes:
        observed: The discounted rewards up to the next termination or break.
        remaining: The product of the discounts up to a break, such as γᵏ, or 0 for a termination.
        last: The row at which that happens.
        onward: The discount on the following row's return, which is 0 in such a row.
    """

    observed: np.ndarray
    remaining: np.ndarray
    last: np.ndarray
    onward: np.ndarray

    @classmethod
    def of(cls, fields: Fields, gamma: float) -> Self:
        """The returns of all rows."""
        rows = np.arange(len(fields["reward"]))
        ends = fields["terminated"] | fields["truncated"] | (rows == rows[-1])
        last = np.minimum.accumulate(np.where(ends, rows, rows[-1])[::-1])[::-1]
        discount = discounts(fields, gamma)
        onward = discount * ~ends
        remaining = discounted_sums(discount * ends, onward)
        return cls(discounted_sums(fields["reward"], onward), remaining, last, onward)

    def completed(self, value_after: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The returns, given the values of the next states of any rows."""
        cuts, tail = np.unique(self.last[self.remaining > 0]), np.zeros(len(self.last))
        if len(cuts):
            tail[cuts] = value_after(cuts)
        return self.observed + self.remaining * tail[self.last]


def discounts(fields: Fields, gamma: float) -> np.ndarray:
    """γ times each row's own discount, or 0 where it terminates."""
    return np.where(fields["terminated"], 0, gamma * np.asarray(fields.get("discount", 1), float))


def mean_discount(fields: Fields, gamma: float) -> float:
    """γ times the mean of the rows' own discounts, which sets the horizon."""
    own = np.asarray(fields["discount"][~fields["terminated"]] if "discount" in fields else [])
    return gamma * float(own.mean(dtype=float)) if len(own) else gamma


def discounted_sums(terms: np.ndarray, onward: np.ndarray) -> np.ndarray:
    """All xₜ = termsₜ + onwardₜ·xₜ₊₁, by sums over spans that double. The last `onward` is 0."""
    sums, kept, span = terms.astype(float), onward.astype(float), 1
    while kept.any():
        sums[:-span] += kept[:-span] * sums[span:]
        kept[:-span] *= kept[span:]
        span *= 2
    return sums


def is_stream(fields: Fields, gamma: float) -> bool:
    """Whether episodes are few, and so long that their starts are a small part of the evidence."""
    episodes, rows = fields["first"].sum(), len(fields["first"])
    horizons = rows * (1 - mean_discount(fields, gamma))
    return bool(episodes < 4 or episodes < min(FEW_EPISODES, horizons / 5))


def units(fields: Fields, gamma: float) -> np.ndarray:
    """For each row, the number of its episode, or in a stream that of its stretch."""
    first = fields["first"]
    length = stretch_length(len(first), 4, mean_discount(fields, gamma))
    return stretches(first, length=length, only=is_stream(fields, gamma))


def has_constant_returns(fields: Fields, gamma: float) -> bool:
    """Whether one value satisfies the Bellman equation in every row."""
    reward, slope = fields["reward"], 1 - discounts(fields, gamma)
    value = reward[slope.argmax()] / slope.max()
    return bool(np.allclose(reward, slope * value, rtol=1e-6, atol=0))


def pieces(first: np.ndarray) -> np.ndarray:
    """For each row, the number of its episode, with very long episodes cut into stretches."""
    rows = len(first)
    too_long = totals(first, np.ones(rows, bool)) > min(rows / 4, SEARCH_ROWS / 16)
    # Held-out returns reach far, so the stretches are as long as the search has room for.
    length = min(stretch_length(rows, 20, gamma=1), SEARCH_ROWS // 64)
    return stretches(first, length=length, only=too_long)


def split(piece: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit candidates on and the rows to hold out: whole pieces, in random order."""
    lengths = np.bincount(piece)
    turn = random.permutation(len(lengths))
    drawn = int((np.cumsum(lengths[np.argsort(turn)]) <= SEARCH_ROWS).sum())
    rows = np.argsort(turn[piece], kind="stable")
    ends = np.searchsorted(turn[piece[rows]], [max(2, round(_HELD_OUT_SHARE * drawn)), drawn])
    held, fitted, _ = np.split(rows, ends)
    return fitted, held
