"""An estimate with the influence of each episode on it, so that two can be paired."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True, eq=False)
class Linearised:
    """A value whose error is a sum of independent terms.

    Attributes:
        influence: Those terms. Estimates from one log have them in the same order.
        freedom: The degrees of freedom of their sum of squares.
        jumps: How far down, and how far up, one rare outcome would move the value.
        slack: A half-width for errors that are not in the influences, such as bias.
        limits: What the value cannot be beyond.
    """

    value: float
    influence: np.ndarray
    freedom: float
    jumps: tuple[float, float] = (0.0, 0.0)
    slack: float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def mean_of(cls, samples: np.ndarray) -> Self:
        """The mean of independent samples."""
        count, mean = len(samples), float(samples.mean())
        return cls(mean, (samples - mean) / np.sqrt(count * (count - 1)), count - 1)

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.influence))

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Student's interval, longer on the side of any long tail.

        A sample with too few of the rare outcomes also understates its variance. So, as in Wilson's
        score interval, the variance is taken to grow by one jump for each unit that the mean moves.
        """
        t, variance = stdtrit(max(self.freedom, 0.5), (1 + confidence) / 2), self.standard_error**2
        skew = np.square(self.influence) @ self.influence / variance if variance else 0.0
        lean = t**2 / 2 * np.maximum(self.jumps, [-skew, skew])
        below, above = np.hypot(lean + np.sqrt(lean**2 + t**2 * variance), self.slack).tolist()
        low, high = np.clip([self.value - below, self.value + above], *self.limits).tolist()
        return min(self.value, low), max(self.value, high)

    @property
    def half_width(self) -> float:
        low, high = self.interval()
        return (high - low) / 2

    def numbers(self, *names: str) -> dict[str, float]:
        """The value and the ends of its interval, under these names or plain ones."""
        return dict(
            zip(names or ("value", "low", "high"), (self.value, *self.interval()), strict=True)
        )

    def widened(self, *slacks: float) -> Self:
        """With more errors that are not in the influences."""
        return replace(self, slack=float(np.linalg.norm([self.slack, *slacks])))

    def __sub__(self, other: "Linearised") -> "Linearised":
        """The paired difference, in which the luck that both share cancels."""
        return Linearised(
            self.value - other.value,
            self.influence - other.influence,
            min(self.freedom, other.freedom),
            (max(self.jumps[0], other.jumps[1]), max(self.jumps[1], other.jumps[0])),
            float(np.hypot(self.slack, other.slack)),
        )


def kish(weights: np.ndarray) -> float:
    """The effective number of equal weights, (Σ w)² / Σ w²."""
    largest = np.abs(weights).max()
    return (
        float(np.sum(weights / largest) ** 2 / np.sum((weights / largest) ** 2)) if largest else 0
    )
