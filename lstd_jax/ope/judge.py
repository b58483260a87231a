"""What each of some targets would earn, by the tightest estimate that the tests allow."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from lstd_jax.ope import ladder
from lstd_jax.ope.choices import Choices
from lstd_jax.ope.coverage import Gaps
from lstd_jax.ope.fitted import Fitted
from lstd_jax.ope.ladder import Rung
from lstd_jax.ope.limits import limits
from lstd_jax.ope.linearised import Linearised
from lstd_jax.ope.logged import logged_value
from lstd_jax.ope.model import Induction, Model
from lstd_jax.ope.probes import FEATURES, HISTORY, REMEDIES, Probe, columns
from lstd_jax.ope.question import Question, estimated_behaviour, inputs
from lstd_jax.ope.support import supported
from lstd_jax.selection.choosing import commonest, for_targets, plain
from lstd_jax.selection.families import Table, smooth_families
from lstd_jax.selection.steps import Steps

DIRECT, SAMPLING, ROBUST = "direct", "importance sampling", "doubly robust"
REJECTED = "REJECTED"

_DISAGREES = 0.998
_HANDICAPS = {DIRECT: 1.2, SAMPLING: 2}
"""One relies on the model, and the other's width is the least sure."""
_SLIGHT = 0.05
_FLOOR = 0.05
_AS_GOOD = 1.5
_BIASES = 1.5
_APPROXIMATE = 1.12
"""Room for a bias of half a standard error, which smooth features can have and no test shows."""
_ENOUGH = 50


@dataclass(frozen=True)
class Verdict:
    """What a target would earn.

    Attributes:
        chosen: The place of the model's features in the search.
        estimates: By the name of the estimator, of which `leading` is the one to go by.
        faults: Why the model was rejected, if it was.
        doubts: Why the leading interval may miss. It is trusted if there are none.
    """

    chosen: int
    model: Model | Induction
    estimates: dict[str, Rung]
    leading: str
    faults: list[str]
    doubts: list[str]
    gaps: Gaps
    ratios_are_estimated: bool

    @property
    def estimate(self) -> Linearised:
        return self.estimates[self.leading].estimate


class Judge:
    """All that does not depend on the target: the features, the logged policy, and the probes.

    Args:
        taken: The logged actions.
        table: A table of the states, if they recur.
        features: The user's, or `None`.
        behaviour: The probability of each logged action, if it is known.
        weight: If the ratios are all that is known of the target, they weight a task of one action.
    """

    def __init__(
        self,
        steps: Steps,
        taken: Choices,
        table: Table | None,
        random: np.random.Generator,
        *,
        features: Any = None,
        behaviour: np.ndarray | None = None,
        weight: np.ndarray | float = 1.0,
    ) -> None:
        self.steps, self.taken, self.limits = steps, taken, [*limits(steps, table)]
        table, action = table if table and table.preferred else None, taken.probabilities
        family = table or smooth_families(steps.state, random, outputs=commonest(action))[0]
        self.states = Fitted(steps, plain(family))
        logged, seen = self.states.model(), replace(steps, state=inputs(steps.state, taken))
        of_pairs, ahead = table if taken.actions is None else None, logged.stationary.next_values
        self.search, places = for_targets(of_pairs, features, seen, action, ahead, random)
        if taken.actions is None and table is None:
            self.states = Fitted(steps, self.search.candidates[places[0]])
            logged = self.states.model()
        self.logged, self.is_given = logged_value(logged), features is not None
        is_exact = bool(of_pairs) and not self.is_given
        self.columns = [*columns(steps, taken, logged.first_values, random, exact=is_exact)]
        returns = steps.completed(logged.next_values)[steps.first | steps.is_stream]
        self.slight = _SLIGHT * returns.std()

        self.behaviour, self.avoided = np.ones(len(steps)), False
        if action.shape[1] > 1:
            phi = family.encoded(steps.state, min(max(len(steps) // 50, 16), 64))
            self.behaviour, self.avoided = estimated_behaviour(steps, phi, action)
        if action.shape[1] > 1 and not is_exact:
            # An approximate Q should be as good for the actions that the log seldom takes.
            chance = self.behaviour if behaviour is None else behaviour
            weight = 1 / (chance + _FLOOR * (action @ action.mean(0)))
            weight *= (action @ action.sum(0)) / (action @ (weight @ action))
        self.fits = {x: Fitted(steps, self.search.candidates[x], taken, weight) for x in places}
        self._probes = cache(
            lambda x: [Probe(*each, self.fits[x].regression, steps) for each in self.columns]
        )

    @cached_property
    def _constant(self) -> Model | Induction:
        pooled = Table("", 0, None, (1,), states=self.steps.state[:0])
        return Fitted(self.steps, plain(pooled)).model()

    def __call__(self, question: Question) -> Verdict:
        chosen, model, spread = self._model(question)
        covered, gaps = supported(model, self.taken, question, self.avoided)
        if not (is_table := self.fits[chosen].regression.is_table):
            inflated = _APPROXIMATE * covered.estimate.influence
            covered = replace(covered, estimate=replace(covered.estimate, influence=inflated))
        direct, slight = covered.widened(_BIASES * spread), max(self.slight, _BIASES * spread)
        chance = (question.here.probabilities * self.taken.probabilities).sum(1)
        tested, ratio = model.stationary, question.ratio
        shifts = {
            probe.fault: probe.shift(tested, question, chance)
            for probe in self._probes(chosen)
            if np.isfinite(direct.estimate.value) and probe.finds(tested, chance)
        }
        tolerance = max(direct.estimate.half_width, slight)
        faults = [fault for fault, shift in shifts.items() if not abs(shift) <= tolerance]
        doubts = [*question.doubts, *self.limits, *self.logged.doubts]
        estimates, rungs, apart = {DIRECT: direct}, list[Rung](), list[float]()

        if ratio is not None:
            doubts += _of_ratios(ratio)
        elif self.taken.actions is None:
            ratio = chance / self.behaviour / (np.mean(chance / self.behaviour) or 1)
        if ratio is not None:
            rungs = ladder.rungs(tested, ratio)
            estimates[SAMPLING] = ladder.importance_sampling(self._constant, ratio)
            estimates[ROBUST] = ladder.doubly_robust(model, ratio)
            pairs = [(x, tested.direct) for x in rungs] + [(estimates[ROBUST], model.direct)]
            pairs = pairs[:1] if question.ratio is None else pairs
            apart = [x.estimate.value - y.value for x, y in pairs if x.is_ok and _differ(x, y)][:1]
            if apart and abs(apart[0]) > slight and not faults:
                faults = [FEATURES if any(x[0] == FEATURES for x in self.columns) else HISTORY]
        direct = direct.widened(_BIASES * max(map(abs, [0, *shifts.values(), *apart])))
        estimates[DIRECT] = replace(direct, status=REJECTED) if faults else direct
        if FEATURES in faults and model is tested and question.ratio is not None:
            estimates |= _settled(rungs, model.direct, shifts)

        # Estimated ratios can be wrong in just the places where the model is, so they never lead.
        names = [*estimates] if question.ratio is not None else [DIRECT]
        for name in names[2:]:
            # The model's bias stays where the weights fall short. So does a table's guess at
            # untried pairs, since its errors sum to 0 in each pair.
            short = (1 - estimates[name].support) * direct.estimate.slack
            estimates[name] = estimates[name].widened(short, is_table * covered.estimate.slack)
            if is_table and not covered.is_ok:
                estimates[name] = replace(estimates[name], status=covered.status)
        widths = {
            name: _HANDICAPS.get(name, 1) * x.estimate.half_width
            for name, x in estimates.items()
            if name in names and x.is_ok and (name == DIRECT or x.effective_episodes >= _ENOUGH)
        }
        leading = min(widths, key=widths.__getitem__, default=DIRECT)
        doubts += [] if widths else [_why_not(direct, faults, len(names) > 1, self.is_given)]
        estimated = ratio is not question.ratio
        return Verdict(chosen, model, estimates, leading, faults, doubts, gaps, estimated)

    def _model(self, question: Question) -> tuple[int, Model | Induction, float]:
        """The one with the least TD error, and how far the runner-up differs beyond chance."""
        models = {place: fitted.model(question) for place, fitted in self.fits.items()}
        errors = {x: np.nan_to_num(np.linalg.norm(y.errors), nan=np.inf) for x, y in models.items()}
        best, *others = sorted(errors, key=errors.__getitem__)
        rival = others[0] if others and errors[others[0]] <= _AS_GOOD * errors[best] else best
        apart = models[rival].direct - models[best].direct
        return best, models[best], np.sqrt(max(apart.value**2 - apart.standard_error**2, 0))


def _settled(rungs: list[Rung], direct: Linearised, shifts: dict[str, float]) -> dict[str, Rung]:
    """The first rung that agrees with the one below, if further features explain the fault.

    A hidden state can fade so slowly that rungs agree long before they are right.
    """
    largest = max(shifts.values(), key=abs, default=0)
    if abs(largest) > 1.5 * abs(shifts.get(FEATURES, 0)):
        return {}
    for depth, (below, rung) in enumerate(itertools.pairwise(rungs), 2):
        low, high = (rung.estimate - below.estimate).interval()
        if rung.is_ok and low <= 0 <= high:
            left = max(abs(largest) - np.sign(largest) * (rung.estimate.value - direct.value), 0)
            return {f"{depth} steps of ratios": rung.widened(low + high, 2 * left)}
    return {}


def may_be_best(verdicts: Mapping[str, Verdict]) -> list[str]:
    """The names, by falling value, that no trusted target beats beyond chance.

    The best is lost only if one of its rivals seems to beat it, so each of those tests is
    one-sided, and they share the 5%.
    """
    trusted = {name: x.estimate for name, x in verdicts.items() if not x.doubts}
    confidence = 1 - 2 * 0.05 / max(len(trusted) - 1, 1)
    beaten = [
        name
        for (name, own), (_, rival) in itertools.permutations(trusted.items(), 2)
        if (rival - own).interval(confidence)[0] > 0
    ]
    ranked = sorted(verdicts, key=lambda x: (x not in trusted, -verdicts[x].estimate.value))
    return [name for name in ranked if name not in beaten]


def _differ(rung: Rung, direct: Linearised) -> bool:
    low, high = (replace(rung.estimate, slack=0) - direct).interval(_DISAGREES)
    return low > 0 or high < 0


def _of_ratios(ratio: np.ndarray) -> list[str]:
    doubt = (
        f"The ratios average {ratio.mean():.3g}, but must average 1. Either the probabilities are "
        "wrong, or the target takes actions that the logged policy never takes."
    )
    return [doubt] * bool(abs(ratio.mean() - 1) > max(0.02, 4 * ratio.std() / np.sqrt(len(ratio))))


def _why_not(direct: Rung, faults: list[str], logged: bool, given: bool) -> str:
    if direct.is_ok:
        ratios = "Too few episodes follow the target" if logged else "No probabilities are logged"
        causes = " ".join(f"It may be {fault}: {REMEDIES[fault]}." for fault in faults)
        return f"The model of the task fails its tests. {causes} {ratios}, so ratios cannot help."
    if direct.support > 0.99:
        return "Too few episodes carry the estimate, or its value is beyond what rewards allow."
    return (
        f"The log does not cover what the target does: the support is {direct.support:.2f}. Gather "
        "more episodes, from a policy nearer the target."
    ) + " Or add a constant to your features, if they lack one." * given
