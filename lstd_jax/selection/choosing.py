"""What the search is asked, for the logged policy and for targets, and what is made of its table.

Both need the values of the next states under the logged policy. Those come from a `plain` fit.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lstd_jax.selection.families import Family, Table, given, smooth_families
from lstd_jax.selection.search import FINALISTS, Candidate, Search, search
from lstd_jax.selection.steps import Steps

_TIED, _ROUGH = 1.002, 1.02
_MOST_RIDGE = 1e-6
_PER_DIMENSION = 12
_MOST_ACTIONS = 8


def plain(family: Family) -> Candidate:
    """A candidate for the states that needs no search."""
    return Candidate(family, max(x for x in family.sizes if x <= max(32, family.sizes[0])), 1e-6)


def commonest(taken: np.ndarray) -> np.ndarray:
    """The columns of the few one-hot actions that were taken most."""
    return taken[:, np.argsort(-taken.sum(0))[:_MOST_ACTIONS]]


def for_logged_policy(
    own: list[Family],
    features: Any,
    steps: Steps,
    next_value: np.ndarray,
    random: np.random.Generator,
) -> Search:
    """Among the user's `features`, or else our `own`, against the held-out returns.

    These are completed alike for all candidates, so that none marks its own guess.
    """
    families = own if features is None else given(features, steps.state.shape[1])
    found = search(families, steps, steps.completed(next_value), random)
    if features is not None or not steps.have_constant_returns:
        return found
    # Where a constant is exact, the held-out errors differ only by the bias of the ridges.
    return replace(found, best=int(found.table.sort_values(["size", "ridge_per_row"]).index[0]))


def for_targets(
    table: Table | None,
    features: Any,
    steps: Steps,
    taken: np.ndarray,
    next_value: np.ndarray,
    random: np.random.Generator,
) -> tuple[Search, list[int]]:
    """Among the user's `features`, or else a `table`, or else our own; and the candidates to fit.

    The log has no returns of a target. But each step has a value r + γV(s′), which features of its
    state and of the one-hot action that was `taken` should predict.
    """
    goal, families = steps.reward + steps.discount * next_value, list[Any]([table])
    if features is not None:
        families = given(features, steps.state.shape[1])
    elif table is None:
        # Q may jump where the logged policy does, and then its actions show the place best.
        outputs = np.column_stack([steps.reward, goal, commonest(taken)])
        # A target leaves the logged states' centre, and there bumps fade whatever the values do.
        families = [
            x for x in smooth_families(steps.state, random, None, outputs) if x.kind != "RBF"
        ]
    found = search(families, replace(steps, reward=goal, discount=0 * goal), goal, random, taken)

    order = {"by": ["fitted_rows", "held_out_rmse"], "ascending": [False, True]}
    ranking, chosen = found.table.dropna().sort_values(**order), []
    # Where half as many features do clearly worse, the errors are more approximation than noise.
    # Then the next best families are fitted too, to see how far they disagree.
    error, size = ranking["held_out_rmse"], ranking["size"]
    is_rough = error[size <= size.iloc[0] / 2].min() > _ROUGH * error.iloc[0]
    families = [family for _, family in ranking.groupby(["features", "scale"], sort=False)]
    for family in families[: FINALISTS if is_rough else 1]:
        # What predicts best has as much bias as variance, and an interval would not show the bias.
        best, size = family.iloc[0], family["size"]
        enough = size[family["held_out_rmse"] <= _TIED * best["held_out_rmse"]].min()
        # Noise can hide what rare actions need, so the size also grows with the rows of each.
        enough = max(enough / best["fitted_rows"] ** (1 / 3), taken.shape[1] ** (-1 / 3))
        most = max(1.5 * enough * len(steps) ** (1 / 3), _PER_DIMENSION * steps.state.shape[1])
        ridges = family.loc[size == size[size <= max(most, size.min())].max(), "ridge_per_row"]
        chosen.append(int((ridges <= _MOST_RIDGE).idxmax()))
    return found, chosen
