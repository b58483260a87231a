"""Estimators that weight each step by the product of its episode's ratios so far."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers, count, is_traced
from lstd_jax.core.episodes import positions
from lstd_jax.core.jit import jit
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.tracing import when
from lstd_jax.core.transitions import Transitions
from lstd_jax.core.user_code import one_call
from lstd_jax.learners.equations import eligibility_traces, td_error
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
from lstd_jax.ope.fitting import HorizonFit, QFit, fit_as, horizon_of, problem_of
from lstd_jax.ope.mistakes import is_unlike_target, with_known_starts
from lstd_jax.ope.problem import Episodes, Problem, checked_rows

_FOLDS, _PLENTY = 5, 64
_MOST_UNSEEN, _MOST_BOOTSTRAPPED = 0.05, 0.5

Rows = Float[Array, " rows"]


def importance_sampling(
    data: Transitions, *, gamma: Numbers, horizon: int | None = None, confidence: Numbers = 0.95
) -> Estimate:
    """Estimate a target policy's value by self-normalised per-decision importance sampling.

        Σₜ γᵗ · Σₑ Wₑₜ·rₑₜ / Σₑ Wₑₜ        where Wₑₜ = ρₑ₀ ⋯ ρₑₜ in episode e

    This needs only the rewards r and the importance ratios ρ, and no features. A terminated episode
    keeps its last W. A truncated episode passes its W on to the episodes that continue. Rewards
    after the last logged step are missing from the estimate, which lowers its support and widens
    the interval. A transition's own `discount` counts as its probability of not terminating.

    Args:
        data: Episodes in time order, with the target's importance ratios in `ratio`. An episode's
            weight is that of its first transition.
        gamma: The discount factor γ.
        horizon: If given, only this many steps of an episode count.
        confidence: The confidence level of the interval.

    Returns:
        The estimate's `value`, with its `interval`, `support` and `status`.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> target = env.table_policy([[0.2, 0.8]] * 2 + [[0.8, 0.2]] * 2)  # Head for the middle.
        >>> data = lj.rollout(jax.random.key(0), env, target=target, steps=1000, lanes=100)
        >>> low, high = lj.ope.importance_sampling(data, gamma=0.5).check().interval
        >>> print(low < env.true_value(env.all_states(), 0.5, target).mean() < high)
        True

    References:
        Precup, Sutton and Singh, *Eligibility Traces for Off-Policy Policy Evaluation*, 2000.
    """
    gamma, confidence = GAMMA.check(gamma), CONFIDENCE.check(confidence)
    horizon = None if horizon is None else count("horizon", horizon)
    episodes = with_known_starts(_episodes_of(checked_rows(data), gamma, horizon), data)
    return weighted(episodes, episodes.steps.reward, None, confidence)


_episodes_of = jax.jit(Episodes.of, static_argnames="horizon")


@one_call()
def doubly_robust(q: QFit, data: Transitions, *, confidence: Numbers = 0.95) -> Estimate:
    """Estimate a target policy's value by the direct method, corrected by importance sampling.

        mean V(s₀) + Σₜ γᵗ · Σₑ Wₑₜ·δₑₜ / Σₑ Wₑₜ        where δ = r + γV(s′) − Q(s, a)

    This is the weighted doubly robust estimator, with W as in `importance_sampling`. Poor features
    increase its variance, not its bias. If `q` has a horizon, each step uses its own stage's Q.

    The correction needs episodes that `q` was not fitted to. So if `q` was fitted to `data`, it is
    cross-fitted: the episodes are split into five folds, or two if there are plenty of data, and
    each fold is corrected with a fit to the others.

    Args:
        q: The result of `lstdq`, on these data or on other episodes.
        data: Episodes in time order, with the importance ratios of `q`'s target in `ratio`. An
            episode's weight is that of its first transition.
        confidence: The confidence level of the interval.

    Returns:
        The estimate's `value`, with its `interval`, `support` and `status`.

    Raises:
        ValueError: If every ratio is 1, although the target does not act as the data do.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> target = env.table_policy([[0.2, 0.8]] * 2 + [[0.8, 0.2]] * 2)  # Head for the middle.
        >>> data = lj.rollout(jax.random.key(0), env, target=target, steps=1000, lanes=100)
        >>> features = lj.features.OneHot(4, env.bounds)
        >>> q = lj.ope.lstdq(features, data, target, gamma=0.5, num_actions=2)
        >>> low, high = lj.ope.doubly_robust(q, data).check().interval
        >>> print(low < env.true_value(env.all_states(), 0.5, target).mean() < high)
        True

    References:
        Thomas and Brunskill, *Data-Efficient Off-Policy Policy Evaluation for Reinforcement
        Learning*, 2016.
    """
    problem = problem_of(q, data)
    problem = problem._replace(episodes=with_known_starts(problem.episodes, data))
    found, forgotten = corrected(q, problem, CONFIDENCE.check(confidence))
    if not is_traced(forgotten) and np.asarray(forgotten):
        raise ValueError(
            "every ratio in data is 1, but the target does not act as the data do. Give "
            "Transitions the target's ratio, pass target= to rollout, or use lj.ope.direct"
        )
    return found


@jit
def corrected(q: QFit, problem: Problem, confidence: Array) -> tuple[Estimate, Array]:
    """`doubly_robust`, and whether ratios were left out."""
    episodes, steps = problem.episodes, problem.episodes.steps
    # With data to spare, half of them fit nearly as well as four fifths, at a quarter of the cost.
    plenty = episodes.live.sum() >= _PLENTY * q.weights.size
    folds = jnp.where(plenty & (episodes.first.sum() >= _PLENTY), 2, _FOLDS)
    # Plain turns would fall in step with any pattern in the log, such as every other episode cut.
    fold = (episodes.number + jax.lax.population_count(episodes.number // folds)) % folds
    tabled, horizon = q.pair_shares is not None, horizon_of(q)

    def refitted() -> Array:
        def without(values: Array, left_out: Array) -> Array:
            others = problem.with_steps(weight=steps.weight * (fold != left_out))
            refit = fit_as(q.features, others, q.gamma, q.given_ridge, tabled, horizon)
            mine = (fold == left_out) & is_usable(refit.status)
            return jnp.where(mine, values_of(refit, problem), values)

        def step(values: Array, left_out: Array) -> tuple[Array, None]:
            return when(left_out < folds, lambda: without(values, left_out), values), None

        # Any values leave the estimate sound, so where a refit fails they stay constant.
        constant = jnp.full((3, len(fold)), _typical_value(problem))
        return jax.lax.scan(step, constant, jnp.arange(_FOLDS))[0]

    sizes = jnp.sqrt(steps.weight.sum()) * 1e-3 + 1e-5 * abs(q.summary)
    own = (abs(q.summary - episodes.summary) <= sizes).all()
    taken, here, following = when(own, refitted, values_of(q, problem))

    # With the right ratios, the actions taken are on average as good as the target's.
    gains = steps.weight * steps.ratio * (taken - here)
    rounding = 1e-4 * abs(steps.weight * here).sum()
    mismatched = abs(gains.sum()) > 5 * jnp.sqrt((gains**2).sum()) + rounding
    unlike = is_unlike_target(problem, drawn=q.target is None or q.target.is_drawn)
    forgotten = (mismatched | unlike) & (steps.ratio == episodes.live).all()
    flags = flag(Status.INVALID, forgotten), flag(Status.LOW_SUPPORT, mismatched)
    status = most_severe(episodes.status, q.status, *flags)
    errors = td_error(taken, steps.reward, steps.discount, following)
    return weighted(episodes._replace(status=status), errors, here, confidence), forgotten


def values_of(q: QFit, problem: Problem) -> Float[Array, "3 rows"]:
    """Q(s, a), V(s) and V(s′). A pair that was never tried gets a typical value."""
    steps, stage = problem.episodes.steps, problem.episodes.stage
    filling = 0 if q.support_weights is None else _typical_value(problem)
    states = steps.state, steps.state, steps.next_state
    choices = problem.taken, problem.here, problem.following
    if isinstance(q, HorizonFit):
        each = zip((stage, stage, stage + 1), choices, states, strict=True)
        return jnp.stack([q.stages.values(q.features, filling, *rows) for rows in each])
    weights = jnp.atleast_2d(q.weights)
    weights = weights if q.support_weights is None else weights - filling * q.support_weights
    values = [x.mean(q.features, weights, s) for x, s in zip(choices, states, strict=True)]
    return jnp.stack(values) + filling


def _typical_value(problem: Problem) -> Array:
    steps = problem.episodes.steps
    return divided((steps.weight * steps.reward).sum(), (steps.weight * (1 - steps.discount)).sum())


@jax.jit
def weighted(episodes: Episodes, terms: Rows, baseline: Rows | None, confidence: Array) -> Estimate:
    """The mean `baseline` at the starts plus the weighted sum of `terms`."""
    steps, time, number = episodes.steps, positions(episodes.first, episodes.live), episodes.number
    rows, start = len(time), episodes.starts * steps.weight
    start = divided(start, start.sum())
    # The product of the ratios is the eligibility trace of a feature that marks the starts.
    onward = steps.ratio * steps.survival
    decay = episodes.continues * jnp.where(episodes.live, onward, 1)
    product = eligibility_traces(start[:, None], decay, onward, jnp.zeros(1, start.dtype))[0]
    before = episodes.live * (start + episodes.continues * jnp.roll(product[:, 0], 1))
    after, survival = before * steps.ratio, steps.survival
    columns = jnp.column_stack([before, after * survival, after * (1 - survival), after * terms])
    powers = episodes.gamma ** jnp.arange(rows, dtype=start.dtype)

    def total(counts: Rows) -> tuple[Array, tuple[Array, ...]]:
        """The estimate, if each episode counted this many times."""
        times = counts[number]
        arriving, going, ending, paid = segment_sum(times[:, None] * columns, time, rows).T
        # Truncated episodes hand their weight to those that go on.
        # The derivative squares the divisor, which discounts can make tiny, so it is scaled first.
        reached = arriving[1:] > jnp.finfo(start.dtype).tiny ** 0.75
        scale = jax.lax.stop_gradient(jnp.where(reached, arriving[1:], 1))
        growth = jnp.where(
            reached, going[:-1] / scale / jnp.where(reached, arriving[1:] / scale, 1), 1
        )
        handed = jnp.cumprod(jnp.pad(growth, (1, 0), constant_values=1))
        share = powers * divided(handed, handed * going + jnp.cumsum(handed * ending))
        is_last = jnp.append(going[1:] + ending[1:], 0) == 0
        correction, unseen = (share * paid).sum(), episodes.gamma * (is_last * share * going).sum()
        base = 0 if baseline is None else divided(start * times, (start * times).sum()) * baseline
        return jnp.sum(base) + correction, (correction, unseen, handed, share)

    (value, parts), influence = jax.value_and_grad(total, has_aux=True)(jnp.ones_like(start))
    correction, unseen, handed, share = parts
    # A path of the target ends once, so without normalising these sum to about 1.
    ends = after * (1 - steps.discount)
    mass = segment_sum((powers * handed)[time] * ends, number, rows)
    luck = jnp.sqrt(((mass - segment_sum(start, number, rows) * mass.sum()) ** 2).sum())
    support = mass.sum() + (0 if baseline is None else unseen)
    effective = effective_number(segment_sum(share[time] * ends, number, rows))

    error = jnp.sqrt((influence**2).sum() * effective / jnp.maximum(effective - 1, 0))
    # The sum for the steps that were seen is the best guess at what the unseen ones would add.
    reach = student_quantile(confidence, effective - 1) * error + unseen * abs(correction)
    low = abs(mass.sum() + unseen - 1) > jnp.minimum(0.05 + 3 * luck, 0.5)
    low |= unseen > (_MOST_UNSEEN if baseline is None else _MOST_BOOTSTRAPPED)
    return estimate(
        most_severe(episodes.status, flag(Status.INVALID, ~CONFIDENCE.holds(confidence))),
        low | (effective < LEAST_EPISODES),
        value=value,
        standard_error=jnp.where(effective > 1, error, jnp.inf),
        half_width=reach / jnp.maximum(1 - unseen, 0),
        support=support,
        effective_episodes=effective,
    )
