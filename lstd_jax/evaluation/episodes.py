"""What a log says without any model: its returns, and the pieces that are nearly independent."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lstd_jax.io.logs.episodes import Fields

SEARCH_ROWS = 2**16
_HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Returns:
    """The return from each row is `observed + remaining · V(next_state[last])`.

    Attributes:
        observed: The discounted rewards up to the next termination or break.
        remaining: γᵏ if a break comes after k rows, and 0 if a termination comes first.
        last: The row at which that happens.
    """

    observed: np.ndarray
    remaining: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, fields: Fields, gamma: float) -> Self:
        """The returns of all rows, by sums over spans that double."""
        rows = np.arange(len(fields["reward"]))
        ends = fields["terminated"] | fields["truncated"] | (rows == rows[-1])
        last = np.minimum.accumulate(np.where(ends, rows, rows[-1])[::-1])[::-1]
        ahead, observed, span = last - rows, fields["reward"].copy(), 1
        while span <= ahead.max():
            observed[:-span] += np.where(ahead[:-span] >= span, gamma**span * observed[span:], 0)
            span *= 2
        return cls(observed, np.where(fields["terminated"][last], 0, gamma ** (ahead + 1.0)), last)


def has_constant_returns(fields: Fields, gamma: float) -> bool:
    """Whether one value satisfies the Bellman equation in every row."""
    reward, slope = fields["reward"], np.where(fields["terminated"], 1, 1 - gamma)
    value = reward[slope.argmax()] / slope.max()
    return bool(np.allclose(reward, slope * value, rtol=1e-6, atol=0))


def pieces(first: np.ndarray) -> np.ndarray:
    """For each row, the number of its episode, with very long episodes cut into stretches."""
    rows = np.arange(len(first))
    episode = np.cumsum(first) - 1
    too_long = np.bincount(episode)[episode] > min(len(rows) / 4, SEARCH_ROWS / 16)
    stretch = np.clip(len(rows) // 20, 1, SEARCH_ROWS // 64)
    position = rows - rows[first][episode]
    return np.cumsum(first | too_long & (position % stretch == 0)) - 1


def split(piece: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit candidates on and the rows to hold out: whole pieces, drawn at random."""
    lengths = np.bincount(piece)
    drawn = random.permutation(len(lengths))
    drawn = drawn[np.cumsum(lengths[drawn]) <= SEARCH_ROWS]
    held, fitted = np.split(drawn, [max(2, round(_HELD_OUT_SHARE * len(drawn)))])
    return np.flatnonzero(np.isin(piece, fitted)), np.flatnonzero(np.isin(piece, held))
