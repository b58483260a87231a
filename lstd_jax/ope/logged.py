"""The logged policy's value, where every ratio is 1. It rests on returns, whatever the features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from lstd_jax.ope.ladder import products
from lstd_jax.ope.linearised import Linearised
from lstd_jax.ope.model import Induction, Model
from lstd_jax.selection.families import bounds_of
from lstd_jax.selection.steps import FEW_EPISODES, discounted_sums

_NEGLIGIBLE_SHARE = 0.02
_ROUGHNESS = 3
_LEAST_NEIGHBOURS = 64


class LoggedValue(NamedTuple):
    """The mean value of the starts, how it was found, and what may make it wrong."""

    estimate: Linearised
    method: str
    doubts: tuple[str, ...] = ()


def logged_value(model: Model | Induction) -> LoggedValue:
    """The mean return. Where episodes are cut, the model completes it, after a shift.

    The shift makes the values halfway to the cut agree with the returns from there. So the result
    is right if the features are good, or if the states have settled into one distribution by then.
    """
    steps, starts = model.steps, np.flatnonzero(model.steps.first)
    completed = steps.completed(model.next_values)
    if steps.is_stream and not steps.horizon:
        return _from_stream(model, completed - model.values)
    weights, remaining = products(steps, np.ones(len(steps))), steps.remaining[starts]
    method = "The start-state value is the mean return of the episodes"
    if not remaining.any():
        found, mean = model.corrected(weights, exact=weights), float(completed[starts].mean())
        return LoggedValue(replace(found, value=mean), f"{method}, so no features bias it.")

    lengths, share = steps.last[starts] - starts + 1, remaining.mean()
    half = int(np.median(lengths[remaining > 0])) // 2
    middles = np.isin(np.arange(len(steps)), starts[lengths > half] + half)
    observed = (1 - steps.remaining[middles]).sum()
    shifts = share / observed if observed and not steps.horizon else 0
    late = shifts * steps.carried(middles, np.roll(steps.discount, 1))
    # How far the values had to move shows how far they can be trusted.
    found = model.corrected(weights + late, exact=weights + late).widened(late @ model.errors)
    method += f". Fitted values complete those that are cut off, with a weight of {share:.1%}."
    doubt = (
        f"The start-state value rests with a weight of {share:.0%} on what follows the episodes' "
        "cuts, in states that the log hardly covers. The interval cannot allow for that."
    )
    cuts = steps.last[starts[remaining > 0]]
    beyond = share > _NEGLIGIBLE_SHARE and _are_beyond(model, cuts, half)
    return LoggedValue(found, method, (doubt,) if beyond else ())


def _are_beyond(model: Model | Induction, cuts: np.ndarray, half: int) -> bool:
    """Whether many of the states at the cuts are unlike any that the log goes on from."""
    dynamics, steps = model.stationary.dynamics, model.steps
    state, after = steps.state, steps.next_state[cuts]
    if dynamics.regression.is_table:
        return bool(np.mean((dynamics.following @ dynamics.lift.missing)[cuts] > 0.5) > 0.1)
    # States that are still drifting at the cut would soon have left those in the log.
    drift = np.abs((after - state[np.maximum(cuts - half, 0)]).mean(0))
    drifting = drift > after.std(0) + 4 * state.std(0) / np.sqrt(len(cuts))
    outside = ((after < state.min(0)) | (after > state.max(0))).mean(0) > 0.1
    return bool(((drifting & (not steps.horizon) | outside) & bounds_of(state)[2]).any())


def _from_stream(model: Model | Induction, residual: np.ndarray) -> LoggedValue:
    """An interval from the returns that follow each start state, and the states nearest to it.

    More neighbours average away more chance, but share less of the start's own error. That error
    is taken to change by the residuals' whole spread over a third of the usual distance. It may be
    rougher still in the first step, so only the start's own rows speak for that step.
    """
    steps, value, starts = model.steps, model.values, np.flatnonzero(model.steps.first)
    varying = steps.state[:, bounds_of(steps.state)[2]]
    scaled = varying / (varying.std(0) * np.sqrt(2 * varying.shape[1]))
    distances = np.array([np.linalg.norm(scaled - scaled[row], axis=1) for row in starts])
    if model.stationary.dynamics.regression.is_table:
        distances = np.sign(distances)
    ordered = np.sort(distances)

    def nearest(count: int) -> np.ndarray:
        """For each start, equal weights on this many rows and any that tie with them."""
        near = distances <= ordered[:, min(count, len(value)) - 1, None]
        return near / near.sum(1, keepdims=True)

    def chance(weight: np.ndarray) -> float:
        """The variance of a weighted mean of returns, as a share of one's. They overlap by γᵏ."""
        return weight @ (2 * discounted_sums(weight, steps.onward) - weight)

    own, around = nearest(1).mean(0), nearest(_LEAST_NEIGHBOURS).mean(0)
    of_return, of_step = (around @ (x - around @ x) ** 2 for x in (residual, model.errors))
    of_return = max(of_return, np.mean(residual**2))

    def variance(count: int) -> float:
        near = nearest(count)
        weight, apart = near.mean(0), _ROUGHNESS * (near * distances).sum(1).mean()
        return of_return * (chance(weight) + apart**2) + of_step * ((own - weight) ** 2).sum()

    count = min((2**power for power in range(len(value).bit_length())), key=variance)
    independent = 1 / chance(np.full(len(value), 1 / len(value)))
    half = stdtrit(max(independent - 1, 0.5), 0.975) * np.sqrt(variance(count))
    of_starts = Linearised.mean_of(value[starts]).half_width if len(starts) > 1 else 0

    weight = nearest(count).mean(0)
    corrected = value[starts].mean() + weight @ residual + (own - weight) @ model.errors
    found = replace(model.direct, value=float(corrected), influence=0 * model.direct.influence)
    method = (
        "With so few episodes, the start-state value rests on the returns from the start states "
        f"and states like them: {np.count_nonzero(weight):,} rows."
    )
    doubt = (
        f"At this discount the log holds under {FEW_EPISODES} independent returns (about "
        f"{independent:.0f}), so the error and the interval are rough."
    )
    doubts = (doubt,) if independent < FEW_EPISODES else ()
    return LoggedValue(found.widened(half, of_starts), method, doubts)
