"""Choosing among candidates by the returns of held-out episodes."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from tqdm.auto import tqdm

from lstd_jax.core.jit import jit
from lstd_jax.core.padding import padded, to_power_of_two
from lstd_jax.core.status import Status
from lstd_jax.core.transitions import Transitions
from lstd_jax.evaluation.episodes import Returns
from lstd_jax.evaluation.fitting import Family
from lstd_jax.evaluation.table import Table
from lstd_jax.features import FeatureMap
from lstd_jax.selection.scores import Scorer
from lstd_jax.value import ValueFunction

_FOLDS = 5
_AT_ONCE = 32
_LARGE = 256
_SCREENING_WORK = 8192 * _LARGE**2
_FINAL_FEATURES = 2 * _LARGE


@dataclass(frozen=True)
class Search:
    """How the candidates did on the held-out rows.

    Attributes:
        table: A row for each candidate, with the index of its `family`, by rising error.
        ranking: The rows of `table` in order of preference.
        error: The root-mean-square error of choosing by this search.
        constant_error: That of the mean return of the rows that the candidates were fitted on.
        gain: By how many standard errors the first is the smaller.
        returns: The held-out returns, completed.
        predictions: The preferred candidate's values for them.
    """

    table: pd.DataFrame
    ranking: pd.DataFrame
    error: float
    constant_error: float
    gain: float
    returns: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True, eq=False)
class _Pass:
    """The candidates of one family and trace decay, and a column of weights for each."""

    family: Family
    table: pd.DataFrame
    weights: np.ndarray


def compare(
    families: Sequence[Family],
    returns: Returns,
    piece: np.ndarray,
    *,
    fitted: np.ndarray,
    held: np.ndarray,
) -> Search:
    """Fit candidates on the `fitted` rows, and score them on the `held` ones.

    Every family gets one pass over some of the rows, with every other ridge. The best few get one
    over all of them. Only the winner tries the other trace decays. Pruning can lose a near tie, so
    there is less of it where the features are fewer and a pass is cheaper.
    """
    unit = np.unique(piece[held], return_inverse=True)[1]
    capacity = min(families[-1].features.capacity, _LARGE)
    passes: dict[tuple[Family, float], _Pass] = {}

    def fit(family: Family, decay: float, rows: np.ndarray, every: int = 1) -> None:
        settings = list(itertools.product(family.sizes, family.ridges_per_row[::every]))
        passes[family, decay] = _fit(family, decay, rows, settings, families.index(family))

    for family in tqdm(families, "candidates", leave=False):
        if isinstance(family, Table):
            # It needs the most rows and costs the least, so it gets all that are not held out.
            for decay in family.trace_decays:
                fit(family, decay, np.setdiff1d(np.arange(len(piece)), held))
        else:
            fit(family, family.trace_decays[0], fitted[: _SCREENING_WORK // capacity**2], every=2)
    completed = _completed(list(passes.values()), returns, np.append(fitted, held))
    target = completed[held]

    @functools.cache
    def squares_of(each: _Pass) -> np.ndarray:
        """The squared errors of each held-out piece under each candidate. Failures have ∞."""
        terms = _score_terms(each, _ending_in_returns(each.family, held, unit, target))
        sums = np.column_stack([np.bincount(unit, column) for column in terms])
        return np.where(np.isnan(sums), np.inf, sums)

    def least_error(family: Family) -> float:
        return squares_of(passes[family, family.trace_decays[0]]).sum(0).min()

    smooth = [family for family in families if not isinstance(family, Table)]
    finalists = sorted(smooth, key=least_error)[: _FINAL_FEATURES // capacity]
    for family in tqdm(finalists, "finalists", leave=False):
        fit(family, family.trace_decays[0], fitted)
    winner = min(finalists, key=least_error)
    for decay in tqdm(winner.trace_decays[1:], "trace decays", leave=False):
        fit(winner, decay, fitted)

    table = pd.concat([each.table for each in passes.values()], ignore_index=True)
    squares = np.hstack([squares_of(each) for each in passes.values()])
    table["held_out_rmse"] = np.sqrt(squares.sum(0) / len(held))
    table.loc[table["status"] != Status.OK.name, "held_out_rmse"] = np.nan
    lengths, chosen, best = np.bincount(unit), _errors_of_choosing(squares), squares.sum(0).argmin()
    # Returns are noisy, so by luck alone a smooth function of the state might come first.
    preferred = isinstance(families[0], Table) and families[0].preferred
    sound = np.isfinite(squares[0, 0])
    # Where nothing is random, they might also win by rounding and the ridge.
    exact = squares[:, 0].sum() <= 1e-10 * (target**2).sum()
    if preferred and sound and (exact or _standard_errors(squares[:, 0] - chosen, lengths) <= 2):
        chosen, best = squares[:, 0], np.intp(0)

    constant = np.bincount(unit, (completed[fitted].mean() - target) ** 2)
    family, weights = [(x.family, w) for x in passes.values() for w in x.weights.T][best]
    table = table.sort_values("held_out_rmse", kind="stable")
    return Search(
        table=table,
        ranking=table.iloc[np.argsort(table.index != best, kind="stable")],
        error=float(np.sqrt(chosen.sum() / len(held))),
        constant_error=float(np.sqrt(constant.sum() / len(held))),
        gain=_standard_errors(constant - chosen, lengths),
        returns=target,
        predictions=family.values(weights, held),
    )


def _fit(
    family: Family,
    decay: float,
    rows: np.ndarray,
    settings: Sequence[tuple[int, float]],
    index: int,
) -> _Pass:
    learner, data = family.learner(decay), family.data(rows)
    state = learner.update(learner.init(data), data)
    fits = [family.learner(decay, size, x * len(rows)).solve(state) for size, x in settings]
    sizes, ridges = zip(*settings, strict=True)
    columns = {
        "family": index,
        "features": family.kind,
        "scale": family.scale,
        "size": sizes,
        "trace_decay": decay,
        "ridge_per_row": ridges,
        "status": [Status(int(fit.status)).name for fit in fits],
        "held_out_rmse": np.nan,
        "fitted_rows": len(rows),
    }
    return _Pass(family, pd.DataFrame(columns), np.column_stack([fit.weights for fit in fits]))


def _completed(passes: Sequence[_Pass], returns: Returns, rows: np.ndarray) -> np.ndarray:
    """The returns of `rows`, completed alike for all candidates so that none marks its own guess.

    That is by the median of the candidates, or of the tables, which are unbiased, if there are any.
    """
    sound = [each for each in passes if not np.isnan(each.weights).all()]
    if not sound:
        status = Status[passes[0].table["status"].iloc[0]]
        raise ValueError(f"no candidate could be fitted: {status.message}")
    judges = [each for each in sound if isinstance(each.family, Table)] or sound

    def median(cuts: np.ndarray) -> np.ndarray:
        needed, medians = np.isin(cuts, returns.last[rows]), np.zeros(len(cuts))
        if needed.any():
            values = [x.family.values(x.weights, cuts[needed], "next_state") for x in judges]
            medians[needed] = np.median(np.hstack([x[:, ~np.isnan(x[0])] for x in values]), 1)
        return medians

    return returns.completed(median)


def _ending_in_returns(
    family: Family, rows: np.ndarray, unit: np.ndarray, returns: np.ndarray
) -> Transitions:
    """These rows, with each piece's last one terminal and paid its whole return."""
    data, last = family.data(rows), np.append(np.diff(unit) != 0, True)
    return data.replace(
        reward=np.where(last, family.learned(returns), data.reward),
        next_state=np.roll(data.state, -1, axis=0),
        terminated=last,
    )


def _score_terms(found: _Pass, held_out: Transitions) -> np.ndarray:
    """For each candidate, the terms of its `score`. A piece's terms sum to its squared errors."""
    # Few shapes make few programs.
    family, candidates = found.family, len(found.table)
    weights = padded(found.weights.T, -(-candidates // _AT_ONCE) * _AT_ONCE)
    terms = _squared_errors(family.features, weights, to_power_of_two(held_out), family.gamma)
    return np.asarray(terms)[:candidates, : len(held_out)]


@jit
def _squared_errors(features: FeatureMap, weights: Array, data: Transitions, gamma: Array) -> Array:
    def of(weights: Array) -> Array:
        return Scorer(ValueFunction(features, weights), gamma, 1.0).terms(data)

    return jax.vmap(of)(weights)


def _standard_errors(gain: np.ndarray, lengths: np.ndarray) -> float:
    """The sum of the pieces' gains over its standard error."""
    noise = np.std(gain - lengths * gain.sum() / lengths.sum(), ddof=1) * np.sqrt(len(gain))
    return float(gain.sum() / max(noise, 1e-12 * np.abs(gain).sum())) if gain.any() else 0.0


def _errors_of_choosing(squares: np.ndarray) -> np.ndarray:
    """Each piece's error under the candidate that the other folds of pieces would choose.

    The least of hundreds of errors is too low by luck, so no piece scores its own choice.
    """
    fold = np.arange(len(squares)) % _FOLDS
    choices = np.array([squares[fold != each].sum(0).argmin() for each in range(_FOLDS)])
    return squares[np.arange(len(squares)), choices[fold]]
