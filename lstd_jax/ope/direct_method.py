"""The direct method: the fitted value of the start states, and its error."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.jit import jit
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.transitions import Transitions
from lstd_jax.core.user_code import one_call
from lstd_jax.features.base import SparseFeatureMap
from lstd_jax.learners.equations import td_error
from lstd_jax.learners.solve import TOLERANCE
from lstd_jax.ope.choices import Choices, require_valid
from lstd_jax.ope.coverage import Visits, far_from_data, never_tried
from lstd_jax.ope.estimate import (
    CONFIDENCE,
    LEAST_EPISODES,
    Estimate,
    divided,
    effective_number,
    estimate,
    segment_sum,
    student_quantile,
)
from lstd_jax.ope.fitting import HorizonFit, QFit, adjoint, as_observations, horizon_of, problem_of
from lstd_jax.ope.mistakes import with_known_starts
from lstd_jax.ope.problem import Problem

_DRAWS = 4096
LEAST_SUPPORT = 0.9
LEAST_SPARSE_SUPPORT = 0.6
MOST_AVOIDED = 0.05
_MOST_SUPPORT = 2


@one_call()
def direct(
    q: QFit, data: Transitions, *, starts: Numbers | None = None, confidence: Numbers = 0.95
) -> Estimate:
    """Estimate a target policy's value by the direct method: average `q.value` over start states.

    This needs no behaviour probabilities. The estimate equals Σ w·ω·r, where the weights ω = ξᵀA⁻ᵀu
    estimate how much more often the target visits each state-action pair than the data do. Its
    variance is that of Σ w·ω·δ, where δ are the TD errors. The interval does not include the bias
    from features that cannot represent Q. With a horizon, ω·δ is summed over the stages.

    With tabular or tile features, a state-action pair that is not in the data has the value 0 in
    `q`. So the estimate is divided by its support, which values such pairs like the others, and the
    interval is widened.

    Args:
        q: The result of `lstdq`.
        data: The transitions that `q` was fitted to, or others like them, in time order.
        starts: The observations to average over, which are taken as exact. By default the first
            states of the episodes, whose sampling error is then included.
        confidence: The confidence level of the interval.

    Returns:
        The estimate's `value`, with its `interval`, `support` and `status`.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> target = env.table_policy([[0.2, 0.8]] * 2 + [[0.8, 0.2]] * 2)  # Head for the middle.
        >>> data = lj.rollout(jax.random.key(0), env, target=target, steps=1000, lanes=100)
        >>> features = lj.features.OneHot(4, env.bounds)
        >>> q = lj.ope.lstdq(features, data, target, gamma=0.5, num_actions=2)
        >>> low, high = lj.ope.direct(q, data).check().interval
        >>> print(low < env.true_value(env.all_states(), 0.5, target).mean() < high)
        True

    References:
        Shi, Zhang, Lu and Song, *Statistical Inference of the Value Function for Reinforcement
        Learning in Infinite-Horizon Settings*, 2022.
    """
    confidence, problem = CONFIDENCE.check(confidence), problem_of(q, data)
    if starts is None:
        problem = problem._replace(episodes=with_known_starts(problem.episodes, data))
        # Without the target, one compiled program serves every kind of policy.
        return findings(dataclasses.replace(q, target=None), problem, None, confidence)

    states = as_observations(q, starts).reshape(-1, len(q.summary) - 2)
    if not len(states):
        raise ValueError("starts must hold at least one observation")
    given = _asked_at(q, states)
    require_valid(given.choices, True, "start")
    return findings(q, problem, given, confidence)


@jit
def _asked_at(q: QFit, states: Array) -> Visits:
    assert q.target is not None
    draws = max(1, _DRAWS // len(states)) if q.target.is_drawn else 1
    states = jnp.tile(states.astype(q.weights.dtype), (draws, 1))
    # The transitions' draws count up from 0.
    choices = q.target.at(states, ~jnp.arange(len(states), dtype=jnp.uint32))
    return Visits(states, choices, jnp.ones(len(states), states.dtype))


@jit
def findings(q: QFit, problem: Problem, given: Visits | None, confidence: Array) -> Estimate:
    """`direct`, over the `given` starts or else the episodes' own."""
    episodes, steps, features = problem.episodes, problem.episodes.steps, q.features
    rows, weights = len(steps.weight), jnp.atleast_2d(q.weights)
    starts = given or Visits(steps.state, problem.here, episodes.starts * steps.weight)
    valid = CONFIDENCE.holds(confidence) & (starts.choices.valid | (starts.weight == 0)).all()
    shares = divided(starts.weight, starts.weight.sum())
    starts = Visits(starts.state, starts.choices.normalised(shares != 0), shares)

    def at_starts(weights: Array) -> Array:
        return starts.choices.mean(features, weights, starts.state)

    def mean_at_starts(weights: Array) -> Array:
        return (shares * at_starts(weights)).sum()

    # If the data are not those of the fit, they stand in for as much weight as the fit had.
    scale = divided(q.summary[0], steps.weight.sum())
    start = jax.grad(mean_at_starts)(jnp.zeros_like(weights))
    value, weight = mean_at_starts(weights), scale * steps.weight
    filling: Array | float = 0
    if q.support_weights is not None:
        support = mean_at_starts(q.support_weights)
        value = filling = divided(value, support)
        weights, weight = weights - value * q.support_weights, divided(weight, support)

    fitted = problem.taken.mean(features, weights, steps.state) + filling
    if isinstance(q, HorizonFit):
        terms = q.stages.influences(features, problem, start, filling)
        (omega, going, influence), errors = weight * terms[:3], episodes.live * terms[3]
    else:
        omega = weight * problem.taken.mean(features, adjoint(q, start), steps.state)
        following = problem.following.mean(features, weights, steps.next_state) + filling
        errors = episodes.live * td_error(fitted, steps.reward, steps.discount, following)
        going, influence = omega * steps.discount, omega * errors
    if q.support_weights is None:
        support = (omega - going).sum()
    # A fit draws its own TD errors towards 0, by its leverage on each.
    leverage = _leverage(q, problem)
    noise = divided((errors**2).sum(), (episodes.live * (1 - leverage)).sum())
    variance = (segment_sum(influence, episodes.stretch, rows) ** 2).sum()
    variance = (variance + noise * (leverage * omega**2).sum()) / scale
    stretches = effective_number(segment_sum(omega, episodes.stretch, rows))

    spread = shares * (at_starts(weights) + filling - value)
    sampled = given is None or (q.target is not None and q.target.is_drawn)
    draws = effective_number(shares)
    of_starts = sampled * (spread**2).sum() * divided(draws, draws - 1)
    # Welch's degrees of freedom, for a sum of two variances.
    total = variance + of_starts
    parts = divided(jnp.stack([variance, of_starts]), total) ** 2
    freedom = 1 / jnp.maximum(divided(parts, jnp.stack([stretches, draws]) - 1).sum(), 1e-6)
    half_width = student_quantile(confidence, freedom) * jnp.sqrt(total)

    onward = Visits(steps.next_state, problem.following, jnp.maximum(going, 0))
    visits = jax.tree.map(lambda *each: jnp.concatenate(each), starts, onward)
    if _is_table(q, problem.taken):
        gaps = never_tried(features, problem, visits)
        low = support * gaps.share.sum() > MOST_AVOIDED
    else:
        gaps = far_from_data(Visits(steps.state, problem.taken, steps.weight), visits)
        # Other data than the fit's get huge weights where they hold what the fit lacked.
        support = jnp.where(support > _MOST_SUPPORT, 1 / jnp.maximum(support, 1), support)
        low = 1 - gaps.share.sum() < LEAST_SUPPORT
        support = jnp.minimum(support, 1 - gaps.share.sum())
    low |= support < (LEAST_SUPPORT if q.support_weights is None else LEAST_SPARSE_SUPPORT)
    # What is not covered may differ from the rest by about as much as the rest varies.
    typical = divided((steps.weight * (fitted - value) ** 2).sum(), steps.weight.sum())
    half_width = jnp.hypot(half_width, (1 - support) * jnp.sqrt(typical))
    low |= is_impossible(steps, horizon_of(q), value, half_width + TOLERANCE * jnp.sqrt(typical))
    return estimate(
        most_severe(q.status, episodes.status, flag(Status.INVALID, ~valid)),
        low | (stretches < LEAST_EPISODES),
        value=value,
        standard_error=jnp.sqrt(total),
        half_width=half_width,
        support=support,
        effective_episodes=effective_number(segment_sum(omega, episodes.number, rows)),
    )


def is_impossible(steps: Any, horizon: int | None, value: Any, reach: Any) -> Bool[Any, ""]:
    """Whether no path of logged steps is worth anything near `value`.

    The equations can have a solution when the target has no value, as when it is unstable.
    """
    reach += (1 - LEAST_SUPPORT) * abs(value)
    if horizon:
        return value**2 - reach * abs(value) > horizon * (value * steps.reward).max(initial=0)
    # Some step must keep a value up to it, or lift it: v ≤ r + γ·v. Likewise from above.
    lost = 1 - steps.discount
    counts = getattr(steps, "weight", 1) != 0
    counts &= (lost > 0) | (steps.reward != 0)
    high = ~(counts & (steps.reward >= lost * (value - reach))).any()
    return high | ~(counts & (steps.reward <= lost * (value + reach))).any()


def _is_table(q: QFit, taken: Choices) -> bool:
    if not isinstance(q.features, SparseFeatureMap) or taken.actions is not None:
        return False
    return jax.eval_shape(q.features.active, jnp.zeros(q.features.dim)).size == 1


def _leverage(q: QFit, problem: Problem) -> Float[Array, " rows"]:
    """About how much of each step's own target is in its fitted value: 1/N in a table."""
    live, taken = problem.episodes.live, problem.taken
    if not _is_table(q, taken):
        unknowns = jnp.count_nonzero(q.weights) / jnp.maximum(live.sum(), 1)
        return jnp.full(len(live), jnp.minimum(unknowns, 0.9), q.weights.dtype)
    cell = jax.vmap(q.features.active)(problem.episodes.steps.state)[:, 0]  # type: ignore[attr-defined]
    pair = cell, taken.probabilities.argmax(1)
    counts = jnp.zeros(q.weights.shape[::-1], q.weights.dtype).at[pair].add(live)
    return 1 / jnp.maximum(counts[pair], 1)
