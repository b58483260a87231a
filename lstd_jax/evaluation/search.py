"""Choosing among candidates by the returns of held-out episodes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lstd_jax.evaluation import fitting
from lstd_jax.evaluation.candidates import RIDGES_PER_ROW, TRACE_DECAYS, Family
from lstd_jax.evaluation.episodes import Returns
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.learners.lstd import LSTD
from lstd_jax.status import Status

_FOLDS = 5


@dataclass(frozen=True)
class Search:
    """How the candidates did on the held-out rows.

    Attributes:
        table: A row for each candidate, with the index of its `family`, best first.
        error: The root-mean-square error of choosing by this search.
        constant_error: That of the mean return of the rows that the candidates were fitted on.
        beats_constant: Whether the difference is above twice its standard error.
        returns: The held-out returns, completed.
        predictions: The best candidate's values for them.
        starting_return: The mean completed return from the starts of episodes, if any was drawn.
    """

    table: pd.DataFrame
    error: float
    constant_error: float
    beats_constant: bool
    returns: np.ndarray
    predictions: np.ndarray
    starting_return: float


def compare(
    families: Sequence[Family],
    fields: Fields,
    returns: Returns,
    piece: np.ndarray,
    *,
    gamma: float,
    fitted: np.ndarray,
    held: np.ndarray,
) -> Search:
    """Fit every candidate on the `fitted` rows, and score it on the `held` ones."""
    table, weights = _fit_all(families, fields, fitted, gamma)
    sound = (table["status"] == Status.OK.name).to_numpy()
    if not sound.any():
        status = Status[table["status"].iloc[0]]
        raise ValueError(f"no candidate could be fitted: {status.message}")
    owner, weights = table["family"].to_numpy()[sound], weights[sound]

    def predictions(states: np.ndarray) -> Iterator[np.ndarray]:
        """A column for each sound candidate, a chunk of states at a time."""
        streams = (fitting.encoded(family.features, states) for family in families)
        for chunk in zip(*streams, strict=True):
            yield np.hstack([rows @ weights[owner == i].T for i, rows in enumerate(chunk)])

    # The median is the same for all candidates, so none is scored against its own guess.
    drawn = np.concatenate([fitted, held])
    cuts = np.unique(returns.last[drawn[returns.remaining[drawn] > 0]])
    tail = np.zeros(len(piece))
    if len(cuts):
        medians = [np.median(each, 1) for each in predictions(fields["next_state"][cuts])]
        tail[cuts] = np.concatenate(medians)
    completed = returns.observed + returns.remaining * tail[returns.last]

    target, states = completed[held], fields["state"][held]
    unit = np.unique(piece[held], return_inverse=True)[1]
    squares, start = np.zeros((unit.max() + 1, sound.sum())), 0
    for values in predictions(states):
        own = slice(start, start := start + len(values))
        np.add.at(squares, unit[own], (values - target[own, None]) ** 2)
    table.loc[sound, "held_out_rmse"] = np.sqrt(squares.sum(0) / len(held))

    chosen = _errors_of_choosing(squares)
    constant = np.bincount(unit, (completed[fitted].mean() - target) ** 2)
    gain, lengths = constant - chosen, np.bincount(unit)
    noise = np.std(gain - lengths * gain.sum() / len(held), ddof=1) * np.sqrt(len(gain))
    best, starts = squares.sum(0).argmin(), completed[drawn[fields["first"][drawn]]]
    return Search(
        table=table.sort_values("held_out_rmse", kind="stable", ignore_index=True),
        error=float(np.sqrt(chosen.sum() / len(held))),
        constant_error=float(np.sqrt(constant.sum() / len(held))),
        beats_constant=bool(gain.sum() > 2 * noise),
        returns=target,
        predictions=fitting.values_at(families[owner[best]].features, weights[best], states),
        starting_return=float(starts.mean()) if len(starts) else np.nan,
    )


def _fit_all(
    families: Sequence[Family], fields: Fields, rows: np.ndarray, gamma: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """Settings and weights. There is one pass for each family and trace decay."""
    data = list(fitting.chunks(fields, rows))
    records, weights = [], []
    passes = list(itertools.product(enumerate(families), TRACE_DECAYS))
    for (index, family), decay in tqdm(passes, "candidates", leave=False):
        learner = LSTD(family.features, gamma=gamma, trace_decay=decay, ridge=0.0)
        state = fitting.learn(learner, fitting.blank_state(learner, fields["state"][rows]), data)
        for size, ridge in itertools.product(family.sizes, RIDGES_PER_ROW):
            value = fitting.with_settings(learner, size=size, ridge=ridge * len(rows)).solve(state)
            status = Status(int(value.status)).name
            records.append((index, family.kind, family.scale, size, decay, ridge, status))
            weights.append(np.asarray(value.weights))
    names = ["family", "features", "scale", "size", "trace_decay", "ridge_per_row", "status"]
    return pd.DataFrame(records, columns=names), np.array(weights)


def _errors_of_choosing(squares: np.ndarray) -> np.ndarray:
    """Each piece's error under the candidate that the other folds of pieces would choose.

    The least of hundreds of errors is too low by luck, so no piece scores its own choice.
    """
    fold = np.arange(len(squares)) % _FOLDS
    choices = np.array([squares[fold != each].sum(0).argmin() for each in range(_FOLDS)])
    return squares[np.arange(len(squares)), choices[fold]]
