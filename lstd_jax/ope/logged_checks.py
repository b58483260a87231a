"""Tests of the logged policy's values against its returns, and of the log against itself."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lstd_jax.ope.linearised import Linearised
from lstd_jax.ope.model import Model
from lstd_jax.selection.search import Search
from lstd_jax.selection.steps import Steps

_FALSE_ALARMS = 0.002
_LEAST_UNITS = 8
_MOST_DIMENSIONS = 16
_MOST_ACTIONS = 32
_MOST_RUNS = 256
_SAMPLE = 4096
_DRAWS = 16


def contradiction(
    steps: Steps,
    coordinates: Mapping[str, np.ndarray],
    value: np.ndarray,
    completed: np.ndarray,
    estimate: Linearised,
) -> str | None:
    """The worst case of rows whose mean value is not their mean return, if there is one.

    It must be beyond chance, allowing for the number of cases, and over a tenth of the values'
    spread: any approximation fails a test, given enough rows.
    """
    residual, least = completed - value, max(0.1 * value.std(), 1e-3 * np.abs(value).mean())
    cases = [("At the start states", steps.first, np.ones(1))]
    # What is known before a row's return is cannot predict a true value's error.
    keys = [("Where values run from", value), ("At the episodes' steps", steps.time + 1)]
    keys += [(f"Where {x} runs from", y) for x, y in coordinates.items()][:_MOST_DIMENSIONS]
    for name, key in keys:
        edges = np.unique(np.quantile(key[:: 1 + len(key) // _SAMPLE], [0.2, 0.4, 0.6, 0.8]))
        band = np.searchsorted(edges, key)
        cases += [(name, band == each, key) for each in range(len(edges) + 1)]

    found, noise = [], np.mean(residual**2)
    for name, rows, key in cases:
        counts = steps.by_unit(1 * rows)
        if np.count_nonzero(counts) < _LEAST_UNITS or abs(gap := residual[rows].mean()) <= least:
            continue
        samples = gap + steps.by_unit(rows * (residual - gap)) / counts.mean()
        low, high = Linearised.mean_of(samples).interval(1 - _FALSE_ALARMS / len(cases))
        # Where a rare reward happens not to occur, the returns look far steadier than they are.
        if low * high > 0 and gap**2 > 16 * noise / counts.sum():
            span = f" {key[rows].min():.4g} to {key[rows].max():.4g}" if len(key) > 1 else ""
            found.append((abs(gap), name + span, value[rows].mean(), completed[rows].mean()))

    # This also serves a log with too few episodes for the test above.
    fitted = value[steps.first].mean()
    if abs(fitted - estimate.value) > max(least, 2 * estimate.half_width):
        found.append((abs(fitted - estimate.value), cases[0][0], fitted, estimate.value))
    if not found:
        return None
    _, where, said, earned = max(found)
    return (
        f"The fitted values contradict the returns. {where}, the mean value is {said:.4g} but the "
        f"returns show {earned:.4g}. The features may be too poor, or the state may leave out "
        "something that matters. Trust the start-state value more than the value function."
    )


def change_of_policy(
    steps: Steps,
    fields: Mapping[str, np.ndarray],
    cells: np.ndarray | None,
    value: np.ndarray,
    completed: np.ndarray,
    random: np.random.Generator,
) -> str | None:
    """Whether episodes from different parts of the log differ more than shuffled ones do.

    `fields` has each step's `row`, and any `action` and `lane`. `cells` are those of a table.
    """
    heads, lengths = np.unique(steps.unit, return_index=True, return_counts=True)[1:]
    # Rounding and the ridge leave a residual even where nothing is random.
    residual = (completed - value) * ((completed - value).std() > 1e-3 * np.abs(completed).mean())
    signs = {"returns": [steps.by_unit(residual) / lengths, residual[heads]]}
    if "action" in fields and (steps.first[heads].all() or cells is not None):
        state = np.zeros(len(steps), int) if cells is None else cells
        signs["actions"] = [steps.by_unit(x) / lengths for x in _surprises(fields["action"], state)]

    # Lanes run side by side, so time is a row's place in its own.
    lane = fields.get("lane", np.zeros(len(steps)))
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


def _surprises(action: np.ndarray, state: np.ndarray) -> Iterator[np.ndarray]:
    """How each row's action differs from the usual one in its numbered state."""
    action = action.reshape(len(state), -1)[:, :_MOST_DIMENSIONS].astype(float)
    action = np.nan_to_num(action, posinf=0, neginf=0)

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
    found: Search, model: Model, random: np.random.Generator
) -> tuple[str, bool]:
    """How the values compare with a constant, and whether the evidence backs them."""
    steps, gain = model.steps, found.gain
    if steps.have_constant_returns:
        return "One value fits every row.", True
    if gain > 2:
        return "The value function predicts them better than a constant does.", True
    # Returns can be so noisy as to hide good values. Then the fit's own steadiness is the evidence,
    # by a wild bootstrap: the TD errors as rewards, with a random sign for each episode.
    signs = random.choice([-1, 1], (steps.unit[-1] + 1, _DRAWS))[steps.unit]
    errors = model.dynamics.here @ model.solved(signs * model.errors[:, None])[0]
    spread = model.values.std()
    varies = spread > 1e-6 * np.abs(model.values).mean()
    share = np.sqrt(errors.var(0).mean()) / spread if varies else np.inf
    moved = f"chance in the log moves its values by about {share:.0%} of their spread"
    if share < 0.5 and gain > -2:
        return (
            "That randomness hides any gain of the value function over a constant. But resampling "
            f"shows that states do differ in value: {moved}."
        ), True
    return (
        "On held-out episodes the value function does no better than a constant, beyond what "
        f"chance would explain{f', and {moved}' if 0.5 <= share < np.inf else ''}. The state may "
        "not predict the rewards, or the log is too short."
    ), False
