"""The search for features: fit each candidate to some episodes, and score it on the others."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from tqdm.auto import tqdm

from lstd_jax.core.episodes import stretch_length, stretches, totals
from lstd_jax.core.status import Status
from lstd_jax.selection.design import Design, dense, ridges
from lstd_jax.selection.families import Family, Table
from lstd_jax.selection.steps import Steps, discounted_sums

SEARCH_ROWS = 2**16
TRACE_DECAYS = (0.7, 0.95, 1.0)

_HELD_OUT_SHARE = 0.3
_SCREENING_ROWS, FINALISTS = 8192, 3
_MOST_WEIGHTS = 1024
_FOLDS = 5


class Candidate(NamedTuple):
    """The first `size` features of a family."""

    family: Family
    size: int
    ridge_per_row: float
    trace_decay: float = 0.0


@dataclass(frozen=True)
class Search:
    """How the candidates did on the held-out rows.

    Attributes:
        table: A row for each of the `candidates`, of which `best` is the place of the chosen one.
        error: The root-mean-square error of choosing by this search.
        constant_error: That of the mean of the goal.
        gain: By how many standard errors the first is the smaller.
        goal: What was to be predicted in the held-out rows, and the chosen one's `predictions`.
    """

    candidates: list[Candidate]
    table: pd.DataFrame
    best: int
    error: float
    constant_error: float
    gain: float
    goal: np.ndarray
    predictions: np.ndarray


class _Pass(NamedTuple):
    """Candidates that were fitted together, with a column of weights and of squares for each."""

    candidates: list[Candidate]
    rows: int
    weights: np.ndarray
    squares: np.ndarray


def search(
    families: Sequence[Family],
    steps: Steps,
    goal: np.ndarray,
    random: np.random.Generator,
    taken: np.ndarray | None = None,
) -> Search:
    """Fit LSTD candidates to the `steps`, and score their values against the `goal`.

    Every family gets one pass over some of the rows, and the best few get one over all that are
    drawn. Only the winner tries λ-returns. With the one-hot actions that were `taken`, the steps
    must all terminate, so that candidates are regressions of the reward.
    """
    piece = pieces(steps.first)
    fitted, held = split(piece, random)
    heads = np.flatnonzero(np.diff(piece[held], prepend=-1))
    actions = 1 if taken is None else taken.shape[1]

    def sizes(family: Family) -> list[int]:
        most = min(_MOST_WEIGHTS, len(steps) // (1 if taken is None else 10)) // actions
        return [x for x in family.sizes if x <= max(most, 8, family.sizes[0])]

    def design(family: Family, rows: np.ndarray | slice, column: str = "state") -> Design:
        phi = family.encoded(getattr(steps, column)[rows], sizes(family)[-1])
        return Design(phi, None if taken is None else taken[rows])

    def tried(family: Family, data: Steps, rows: np.ndarray, decay: float = 0.0) -> _Pass:
        settings = itertools.product(sizes(family), family.ridges_per_row)
        candidates = [Candidate(family, size, ridge, decay) for size, ridge in settings]
        here = design(family, rows)
        onward = design(family, rows, "next_state") if data.discount.any() else None
        weights = _solved(candidates, here, onward, data.reward[rows], data.discount[rows])
        errors = design(family, held) @ weights - goal[held, None]
        squares = np.add.reduceat(np.nan_to_num(errors, nan=0).clip(-1e100, 1e100) ** 2, heads)
        squares[:, np.isnan(errors[0])] = np.inf
        return _Pass(candidates, len(rows), weights, squares)

    def least(each: _Pass) -> float:
        return each.squares.sum(0).min()

    # A table needs the most rows and costs the least, so it gets all that are not held out.
    tables = [x for x in families if isinstance(x, Table)]
    passes = [tried(x, steps, np.setdiff1d(np.arange(len(steps)), held)) for x in tables]
    others = tqdm(families[len(tables) :], "candidates", leave=False, delay=1)
    smooth = sorted((tried(x, steps, fitted[:_SCREENING_ROWS]) for x in others), key=least)
    if len(fitted) > _SCREENING_ROWS:
        finalists = tqdm(smooth[:FINALISTS], "finalists", leave=False, delay=1)
        smooth[:FINALISTS] = [tried(x.candidates[0].family, steps, fitted) for x in finalists]
    passes += smooth
    if not np.isfinite(least(winner := min(passes, key=least))):
        raise ValueError(f"no candidate could be fitted: {Status.SINGULAR.message}")
    if steps.onward.any():
        family, weights = winner.candidates[0].family, winner.weights[:, _best(winner.squares)]
        next_value = design(family, slice(None), "next_state") @ weights
        for decay in TRACE_DECAYS:
            paid = lambda_returns(steps, next_value, decay)
            data = replace(steps, reward=paid, discount=0 * paid)
            passes.append(tried(family, data, fitted, decay))

    candidates = [x for each in passes for x in each.candidates]
    squares, lengths = np.hstack([x.squares for x in passes]), np.diff(heads, append=len(held))
    errors = np.sqrt(squares.sum(0) / len(held))
    columns = {
        "features": [x.family.kind for x in candidates],
        "scale": [x.family.scale for x in candidates],
        "size": [x.size for x in candidates],
        "trace_decay": [x.trace_decay for x in candidates],
        "ridge_per_row": [x.ridge_per_row for x in candidates],
        "status": np.where(np.isfinite(errors), Status.OK.name, Status.SINGULAR.name),
        "held_out_rmse": np.where(np.isfinite(errors), errors, np.nan),
        "chosen": False,
        "fitted_rows": [each.rows for each in passes for _ in each.candidates],
    }
    constant = np.add.reduceat((goal[fitted].mean() - goal[held]) ** 2, heads)
    best, honest = _best(squares), errors_of_choosing(squares)
    # Returns are noisy, so by luck alone a smooth function of the state might come first.
    # Where nothing is random, one might also win by rounding.
    if tables and tables[0].preferred and np.isfinite(errors[0]):
        exact = squares[:, 0].sum() <= 1e-10 * (goal[held] ** 2).sum()
        beaten = _standard_errors(squares[:, 0] - honest, lengths) > stdtrit(len(heads) - 1, 0.995)
        if exact or not beaten:
            best, honest = 0, squares[:, 0]
    weights = [column for each in passes for column in each.weights.T][best]
    predictions = design(candidates[best].family, held) @ weights
    errors = np.sqrt([x.sum() / len(held) for x in (honest, constant)]).tolist()
    gain, table = _standard_errors(constant - honest, lengths), pd.DataFrame(columns)
    return Search(candidates, table, best, errors[0], errors[1], gain, goal[held], predictions)


def lambda_returns(steps: Steps, next_value: np.ndarray, decay: float) -> np.ndarray:
    """Each row's λ-return, given the value of each next state."""
    onward = decay * steps.onward
    return discounted_sums(steps.reward + (steps.discount - onward) * next_value, onward)


def _solved(
    candidates: Sequence[Candidate],
    here: Design,
    onward: Design | None,
    reward: np.ndarray,
    discount: np.ndarray,
) -> np.ndarray:
    """A column of weights for each candidate, with those of each action end to end."""
    actions, m = here.shares.shape[1], here.phi.size
    is_table = isinstance(candidates[0].family, Table)
    # A table learns differences from the best constant, which is then the value of an unseen state.
    level = is_table * reward.sum() / max((1 - discount).sum(), 1e-9)
    vector = here.inner(reward - level * (1 - discount)).reshape(actions, m)
    gram = here.cross(np.ones(len(reward)), here)
    if is_table and onward is None:
        return (level + vector.ravel() / np.maximum(gram.diagonal(), 1))[:, None]
    matrix = gram if onward is None else gram - here.cross(discount, onward)
    blocks = np.stack([dense(matrix[i : i + m, i : i + m]) for i in range(0, actions * m, m)])
    squares = gram.diagonal().reshape(actions, m).sum(0)

    weights = np.zeros((len(candidates), actions, m))
    for found, (_, size, ridge, _) in zip(weights, candidates, strict=True):
        size = m if is_table else size
        left = blocks[:, :size, :size] + np.diag(ridges(squares[:size], 1, ridge))
        try:
            found[:, :size] = np.linalg.solve(left, vector[:, :size, None])[..., 0] + level
        except np.linalg.LinAlgError:
            found[:] = np.nan
    return weights.reshape(len(candidates), -1).T


def _standard_errors(gain: np.ndarray, lengths: np.ndarray) -> float:
    """The sum of the pieces' gains over its standard error."""
    noise = np.std(gain - lengths * gain.sum() / lengths.sum(), ddof=1) * np.sqrt(len(gain))
    return float(gain.sum() / max(noise, 1e-12 * np.abs(gain).sum())) if gain.any() else 0.0


def _best(squares: np.ndarray) -> int:
    return int(squares.sum(0).argmin())


def errors_of_choosing(squares: np.ndarray) -> np.ndarray:
    """Each piece's error under the candidate that the other folds of pieces would choose.

    The least of hundreds of errors is too low by luck, so no piece scores its own choice.
    """
    fold = np.arange(len(squares)) % _FOLDS
    choices = np.array([_best(squares[fold != each]) for each in range(_FOLDS)])
    return squares[np.arange(len(squares)), choices[fold]]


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
