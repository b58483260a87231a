"""Tests of a fit against the log's own returns, and of the log against itself."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lstd_jax.core.episodes import positions
from lstd_jax.evaluation.estimate import Estimate, mean_interval
from lstd_jax.evaluation.fitting import Fit
from lstd_jax.evaluation.search import Search
from lstd_jax.evaluation.table import Table
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.io.logs.table import shown

_FALSE_ALARMS = 0.002
_LEAST_UNITS = 8
_MOST_DIMENSIONS = 16
_MOST_ACTIONS = 32
_MOST_RUNS = 256
_SAMPLE = 4096


def contradiction(
    log: Log, fit: Fit, value: np.ndarray, completed: np.ndarray, estimate: Estimate
) -> str | None:
    """The worst case of rows whose mean value is not their mean return, if there is one.

    It must be beyond chance, allowing for the number of cases, and over a tenth of the values'
    spread: any approximation fails a test, given enough rows.
    """
    residual, first = completed - value, log.fields["first"]
    least = max(0.1 * value.std(), 1e-3 * np.abs(value).mean())
    cases = [("At the start states", first, np.ones(1))]
    for name, key in _orderings(log, fit, value):
        edges = np.unique(np.quantile(key[:: 1 + len(key) // _SAMPLE], [0.2, 0.4, 0.6, 0.8]))
        band = np.searchsorted(edges, key)
        cases += [(name, band == each, key) for each in range(len(edges) + 1)]

    found, noise = [], np.mean(residual**2)
    for name, rows, key in cases:
        counts = np.bincount(fit.unit[rows], minlength=fit.unit.max() + 1)
        if np.count_nonzero(counts) < _LEAST_UNITS or abs(gap := residual[rows].mean()) <= least:
            continue
        sums = np.bincount(fit.unit[rows], residual[rows] - gap, len(counts))
        low, high = mean_interval(gap + sums / counts.mean(), 1 - _FALSE_ALARMS / len(cases))
        # Where a rare reward happens not to occur, the returns look far steadier than they are.
        if low * high > 0 and gap**2 > 16 * noise / counts.sum():
            span = f" {key[rows].min():.4g} to {key[rows].max():.4g}" if len(key) > 1 else ""
            found.append((abs(gap), name + span, value[rows].mean(), completed[rows].mean()))

    # This also serves a log with too few episodes for the test above.
    fitted, (low, high) = value[first].mean(), estimate.interval
    if abs(fitted - estimate.value) > max(least, high - low):
        found.append((abs(fitted - estimate.value), cases[0][0], fitted, estimate.value))
    if not found:
        return None
    _, where, said, earned = max(found)
    return (
        f"The fitted values contradict the returns. {where}, the mean value is {said:.4g} but the "
        f"returns show {earned:.4g}. The features may be too poor, or the state may leave out "
        "something that matters. Trust the start-state value more than the value function."
    )


def _orderings(log: Log, fit: Fit, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """What is known before a row's return is, and so cannot predict a true value's error."""
    yield "Where values run from", value
    yield "At the episodes' steps", positions(log.fields["first"]) + 1
    if not isinstance(fit.family, Table):
        for name, column in zip(
            log.dimensions[:_MOST_DIMENSIONS], log.fields["state"].T, strict=False
        ):
            yield f"Where {shown(name)} runs from", column


def change_of_policy(
    fields: Fields, fit: Fit, value: np.ndarray, completed: np.ndarray, random: np.random.Generator
) -> str | None:
    """Whether episodes from different parts of the log differ more than shuffled ones do."""
    unit, residual = fit.unit, completed - value
    heads, lengths = np.unique(unit, return_index=True)[1], np.bincount(unit)
    episodic = fields["first"][heads].all()
    # Rounding and the ridge leave a residual even where nothing is random.
    residual = residual * (residual.std() > 1e-3 * np.abs(completed).mean())
    signs = {"returns": [np.bincount(unit, residual) / lengths, residual[heads]]}
    if "action" in fields and (episodic or isinstance(fit.family, Table)):
        signs["actions"] = [np.bincount(unit, x) / lengths for x in _surprises(fields, fit)]

    # Lanes run side by side, so time is a row's place in its own.
    lane = fields.get("lane", np.zeros(len(unit)))
    time = pd.Series(fields["row"]).groupby(lane).rank().to_numpy()
    order = np.argsort(time[heads], kind="stable")
    # The log's end cuts the last episode of every lane short, which alone would set those apart.
    order = order[time[heads[order]] <= time.max() + 1 - np.quantile(lengths, 0.95)]
    changed = [name for name, x in signs.items() if _drifts(np.column_stack(x)[order], random)]
    if not changed:
        return None
    early, *_, late = (completed[heads[part]].mean() for part in np.array_split(order, 4))
    return (
        f"The policy or the task changed during the log, as in a training run: the "
        f"{' and '.join(changed)} differ between its parts by more than chance. The mean return is "
        f"{early:.4g} in the first quarter and {late:.4g} in the last. The results describe a "
        "mixture; evaluate a part in which the policy was fixed."
    )


def _surprises(fields: Fields, fit: Fit) -> Iterator[np.ndarray]:
    """How each row's action differs from the usual one: in its state, if states recur."""
    action = fields["action"].reshape(len(fit.unit), -1)[:, :_MOST_DIMENSIONS].astype(float)
    action = np.nan_to_num(action, posinf=0, neginf=0)
    tabular = isinstance(fit.family, Table)
    state = fit.family.fields["state"][:, 0].astype(int) if tabular else np.zeros(len(action), int)

    def usual(column: np.ndarray) -> np.ndarray:
        return (np.bincount(state, column) / np.maximum(np.bincount(state), 1))[state]

    kinds = np.unique(action[:, 0])
    columns = action.T
    if action.shape[1] == 1 and len(kinds) <= _MOST_ACTIONS:
        columns = kinds[:, None] == action.T
    squares = np.zeros(len(action))
    for column in columns:
        surprise = np.where(np.isclose(column, mean := usual(column)), 0, column - mean)
        squares += surprise**2
        yield surprise
    # Exploration that dies down changes the size of the surprises, and not their mean.
    yield np.where(np.isclose(squares, mean := usual(squares)), 0, squares - mean)


def _drifts(signs: np.ndarray, random: np.random.Generator) -> bool:
    """A permutation test that no column's mean differs between blocks of rows, of several sizes."""
    if len(signs) < _LEAST_UNITS:
        return False
    runs = min(len(signs), _MOST_RUNS)
    starts = np.arange(runs) * len(signs) // runs
    sizes = np.diff(starts, append=len(signs))[:, None]
    sums = np.add.reduceat(signs - signs.mean(0), starts) / np.sqrt(sizes)
    shuffles = np.tile(np.arange(runs), (round(2 / _FALSE_ALARMS), 1))
    shuffles[1:] = random.permuted(shuffles[1:], axis=1)

    scores = np.zeros(len(shuffles))
    for column in sums.T:
        shuffled = column[shuffles]
        for blocks in (x for x in (2, 4, 16, 64) if x <= runs / 2):
            totals = np.add.reduceat(shuffled, np.arange(blocks) * runs // blocks, axis=1)
            apart = np.linalg.norm(totals, axis=1)
            if apart.std() > 1e-9 * apart.mean():
                scores = np.maximum(scores, (apart - apart.mean()) / apart.std())
    return bool(scores[0] > scores[1:].max() + 1e-9)


def against_a_constant(
    found: Search, fit: Fit, value: np.ndarray, random: np.random.Generator, *, constant: bool
) -> tuple[str, bool]:
    """How the values compare with a constant, and whether the evidence backs them."""
    if constant:
        return "One value fits every row.", True
    if found.gain > 2:
        return "The value function predicts them better than a constant does.", True
    # Returns can be so noisy as to hide good values. Then the fit's own steadiness is the evidence.
    share = _chance_error(fit, value, random)
    moved = f"chance in the log moves its values by about {share:.0%} of their spread"
    if share < 0.5 and found.gain > -2:
        return (
            "That randomness hides any gain of the value function over a constant. But refits "
            f"show that states do differ in value: {moved}."
        ), True
    return (
        "On held-out episodes the value function does no better than a constant, beyond what "
        f"chance would explain{f', and {moved}' if 0.5 <= share < np.inf else ''}. The state may "
        "not predict the rewards, or the log is too short."
    ), False


def _chance_error(fit: Fit, value: np.ndarray, random: np.random.Generator) -> float:
    """The jackknife's error of the differences between states' values, over their spread."""
    if value.std() <= 1e-6 * np.abs(value).mean():
        return np.inf
    refits = fit.refitted_values(random.permutation(len(value))[:_SAMPLE])
    variance = (refits.shape[1] - 1) * np.var(refits - refits.mean(0), axis=1).mean()
    return float(np.sqrt(variance) / value.std()) if np.isfinite(variance) else np.inf
