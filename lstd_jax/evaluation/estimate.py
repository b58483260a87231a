"""The fit to the whole log, and how much it would change with other episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.evaluation import fitting
from lstd_jax.evaluation.candidates import Family
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.learners.lstd import LSTD
from lstd_jax.status import Status
from lstd_jax.value import ValueFunction

RESAMPLES = 200
_GROUPS = 64
_ATTEMPTS = 10


@dataclass(frozen=True)
class Estimate:
    """The chosen candidate, fitted to every row.

    Attributes:
        choice: Its row in the search's table.
        start_value: The mean value of the episodes' first states.
        interval: A 95% percentile bootstrap interval for that.
        failures: How many refits failed, and are not in the interval.
    """

    choice: Any
    value: ValueFunction
    start_value: float
    interval: tuple[float, float]
    failures: int


def fit_best(
    families: Sequence[Family],
    ranking: pd.DataFrame,
    fields: Fields,
    piece: np.ndarray,
    *,
    gamma: float,
    random: np.random.Generator,
) -> Estimate:
    """Fit the best candidate that succeeds on all rows, and refit it on resampled episodes.

    Episodes are dealt at random into groups, which are as independent as they are, and the groups
    are resampled. Up to 64 episodes, each is a group.
    """
    group = random.permutation(piece[-1] + 1)[piece] % _GROUPS
    groups = [np.flatnonzero(group == each) for each in range(group.max() + 1)]
    everything = np.ones(len(groups))
    for _, choice in ranking[:_ATTEMPTS].iterrows():
        features = families[choice["family"]].features
        learner = fitting.with_settings(
            LSTD(features, gamma=gamma, trace_decay=choice["trace_decay"]),
            size=choice["size"],
            ridge=choice["ridge_per_row"] * len(piece),
        )
        refits = fitting.Refits(learner, fields, groups)
        value = refits.fit(everything)
        if int(value.status) == Status.OK:
            break
    value.check()

    starts = [fields["state"][rows[fields["first"][rows]]] for rows in groups]
    zero = np.zeros(features.capacity)
    summed = np.array(
        [sum((rows.sum(0) for rows in fitting.encoded(features, each)), zero) for each in starts]
    )
    numbers = np.array([len(each) for each in starts])

    def start_value(counts: np.ndarray) -> float:
        # Where episodes were cut into stretches, a resample might hold no start at all.
        share = counts if numbers.sum() == piece[-1] + 1 else everything
        return float(share @ summed @ np.asarray(refits.fit(counts).weights) / (share @ numbers))

    draws = random.multinomial(len(groups), everything / len(groups), RESAMPLES)
    values = np.array([start_value(counts) for counts in draws])
    low, high = np.nanquantile(values, [0.025, 0.975])
    failures = int(np.isnan(values).sum())
    return Estimate(choice, value, start_value(everything), (float(low), float(high)), failures)
