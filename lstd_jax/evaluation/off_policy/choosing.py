"""Choosing features for a target. The log has none of its returns, so the TD error decides."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from tqdm.auto import tqdm

from lstd_jax.core.jit import jit
from lstd_jax.core.status import Status
from lstd_jax.evaluation.fitting import Family, Given
from lstd_jax.evaluation.off_policy.question import Question
from lstd_jax.evaluation.table import Table
from lstd_jax.features import FeatureMap
from lstd_jax.learners.equations import td_error
from lstd_jax.ope.direct_method import Findings, findings
from lstd_jax.ope.fitting import QFit, fit, solved_again
from lstd_jax.ope.problem import Problem
from lstd_jax.ope.weighting import values_of

CONFIDENCE = 0.95

_SCREENING_ROWS = 8192
_FINALISTS = 3
_RIDGES_PER_ROW = (1e-9, 1e-6)


@dataclass(frozen=True, eq=False)
class Candidate:
    """LSTD-Q on the first `size` features of a family.

    Attributes:
        rows: How many transitions it was fitted to.
        error: Its root-mean-square TD error on those, raised to allow for its number of weights.
    """

    family: Family
    size: int
    problem: Problem
    q: QFit
    rows: int
    error: float

    @cached_property
    def direct(self) -> Findings:
        """Its estimate by the direct method."""
        return jax.device_get(findings(self.q, self.problem, None, CONFIDENCE))

    @property
    def values(self) -> np.ndarray:
        """The target's value at each row's state."""
        return np.asarray(_values(self.q, self.problem), float)[: self.rows]

    @property
    def constant_error(self) -> float:
        """The root-mean-square TD error of the constant that LSTD-Q would fit."""
        steps = jax.device_get(self.problem.episodes.steps)
        slope = 1 - steps.discount
        constant = (steps.weight @ steps.reward) / (steps.weight @ slope)
        return float(np.sqrt(np.average((steps.reward - constant * slope) ** 2, 0, steps.weight)))


@jit
def _values(q: QFit, problem: Problem) -> Float[Array, " rows"]:
    return values_of(q, problem)[1]


def compare(
    question: Question, families: Sequence[Family], random: np.random.Generator
) -> tuple[list[Candidate], pd.DataFrame]:
    """The best candidate of each of the best families, by rising error, and a table of all.

    Our own smooth families are first screened on some of the rows.
    """
    rows = len(question.fields["row"])
    some = np.sort(random.permutation(rows)[:_SCREENING_ROWS])
    smooth = [x for x in families if not isinstance(x, Table | Given)]
    tried = {
        x: _fitted(question, x, some, screening=len(some) < rows)
        for x in tqdm(smooth, "candidates", leave=False, disable=not smooth)
    }
    best = sorted(smooth, key=lambda x: tried[x][0].error)[:_FINALISTS]
    finalists = [x for x in families if x in best or x not in smooth]
    for family in tqdm(finalists, "finalists", leave=False, disable=not smooth):
        if len(some) < rows or family not in tried:
            tried[family] = _fitted(question, family, np.arange(rows))

    table = pd.concat([each for _, each in tried.values()], ignore_index=True)
    table = table.sort_values(["fitted_rows", "td_error"], ascending=[False, True], kind="stable")
    ranking = sorted((tried[x][0] for x in finalists), key=lambda x: x.error)
    return ranking, table.reset_index(drop=True)


def _fitted(
    question: Question, family: Family, rows: np.ndarray, *, screening: bool = False
) -> tuple[Candidate, pd.DataFrame]:
    """The family's best candidate on these rows, and a table of all its candidates."""
    problem = question.weighted(question.problem(family, rows))
    if isinstance(family, Table | Given):
        settings, fits = [(family.sizes[0], 0.0)], [fit(family.features, problem, None)]
    else:
        # Many rows are screened at the largest size, and then try the next two as well.
        largest = 1 if screening else 3
        sizes = (
            family.sizes[-largest:] if screening or len(rows) > _SCREENING_ROWS else family.sizes
        )
        settings = list(itertools.product(sizes[::-1], _RIDGES_PER_ROW))
        first, *others = ((family.sized(size), ridge * len(rows)) for size, ridge in settings)
        fits = [fit(first[0], problem, np.asarray(first[1], problem.episodes.gamma.dtype))]
        fits += [solved_again(fits[0], *each) for each in others]

    weights = np.stack([np.atleast_2d(q.weights) for q in fits])
    # Generalised cross-validation: a fit draws its own errors towards 0.
    spare = np.maximum(1 - np.count_nonzero(weights, axis=(1, 2)) / len(rows), 0.01)
    errors = np.asarray(_td_errors(family.sized(family.sizes[-1]), weights, problem)) / spare
    best = int(np.nan_to_num(errors, nan=np.inf).argmin())
    sizes, ridges = zip(*settings, strict=True)
    columns = {
        "family": [family] * len(fits),
        "features": family.kind,
        "scale": family.scale,
        "size": sizes,
        "ridge_per_row": ridges,
        "status": [Status(int(q.status)).name for q in fits],
        "td_error": errors,
        "fitted_rows": len(rows),
    }
    error = float(np.nan_to_num(errors[best], nan=np.inf, posinf=np.inf))
    candidate = Candidate(family, sizes[best], problem, fits[best], len(rows), error)
    return candidate, pd.DataFrame(columns)


@jit
def _td_errors(
    features: FeatureMap, weights: Float[Array, "fits actions m"], problem: Problem
) -> Float[Array, " fits"]:
    """The root-mean-square TD error of each of these fits."""
    steps = problem.episodes.steps

    def error(weights: Array) -> Array:
        value = problem.taken.mean(features, weights, steps.state)
        following = problem.following.mean(features, weights, steps.next_state)
        errors = td_error(value, steps.reward, steps.discount, following)
        return jnp.sqrt(jnp.average(errors**2, weights=steps.weight))

    return jax.vmap(error)(weights)
