"""Fitted Q iteration for `train` and `improve`, which must not mistake its errors for action gaps.

Q is one value for all actions, plus each action's advantage. The value is regressed on λ-returns.
The advantages are regressed on TD errors, in which most of the value's own error cancels, and under
a larger ridge. docs/control.md gives the method in full.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.backups import Backups, Column, solved
from lstd_jax.control.grouping import Groups, get_at
from lstd_jax.control.support import values_at
from lstd_jax.core.float64 import via_float64
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.adapted import Adapted
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import Stream, TransitionBlock
from lstd_jax.learners.ridge import pooled
from lstd_jax.learners.sums import encode_rows
from lstd_jax.linalg.loops import in_turns
from lstd_jax.linalg.noise import share_of
from lstd_jax.linalg.products import product
from lstd_jax.linalg.sparse import Rows, dense

_PER_DIMENSION, _MOST_FEATURES = 128, 768
_SAMPLE = 2048
_VALUE_DECAY, _ADVANTAGE_DECAY = 0.7, 0.6
_RIDGES, _VALUE_SHARE = (1.0, 30.0), 0.03
"""The range of the advantages' ridge, and the share of it that the value gets."""
_MOST_RESTORED = 1.5
"""The ridge shrinks the advantages, and so what a better action adds to the value. One factor, by
least squares, restores them. A large one would mostly magnify noise."""
_OF_GRAM, _OF_SQUARES = 1e-3, 0.1
"""The penalty on a user's features is on the values at the data and on the weights."""
_SETTLED = 1e-6


def untrained(features: FeatureMap | None, dim: int, num_actions: int, dtype: Any) -> ActionValue:
    """Q = 0, on the user's features or else on ours."""
    if features is None:
        capacity = min(_PER_DIMENSION * dim, _MOST_FEATURES)
        features = Adapted(*(jnp.zeros(x, dtype) for x in [dim, (dim, dim), (capacity, dim)]))
    return ActionValue(features, jnp.zeros((num_actions, features.capacity), dtype))


def refit(
    key: PRNGKeyArray,
    q: ActionValue,
    data: Transitions,
    gamma: Any,
    sweeps: Any,
    *,
    adapts: bool,
    greedy: Bool[Array, " rows"] | None = None,
    caution: Any = None,
) -> tuple[ActionValue, Int[Array, ""]]:
    """Q after up to `sweeps` more iterations, and a status. Any rows of weight 0 come last.

    Args:
        adapts: Whether to make the features anew. The values at the next states carry Q across.
        greedy: Where the agent did not explore. Returns are cut elsewhere, or else everywhere.
        caution: Q is lowered by this many standard errors of each advantage, and what the ridge
            takes from the advantages is not restored.
    """
    features, keys = q.features, jax.random.split(key)
    sample = data[jax.random.randint(keys[0], (_SAMPLE,), 0, (data.weight != 0).sum(), jnp.int32)]
    if adapts:
        features = Adapted.to(
            keys[1], sample.state, features.capacity, functools.partial(action_values, q)
        )
    fit = via_float64(lambda *x: in_turns(lambda: _iterated(*x)), data.state.dtype)
    weights, status = fit(
        features, q, data, greedy, gamma, _ridge(q, sample, gamma), sweeps, caution
    )
    return ActionValue(features, weights), status


def action_values(q: ActionValue, observation: Float[Array, " dim"]) -> Float[Array, " actions"]:
    """`q(observation)`, in the least work."""
    return values_at(q.weights, encode_rows(q.features, observation[None]))[:, 0]


def _ridge(q: ActionValue, sample: Transitions, gamma: Any) -> Float[Array, ""]:
    """Noise over signal, as for any prior: the mean squares of the TD errors and the advantages."""
    states = jnp.concatenate([sample.state, sample.next_state])
    here, there = jnp.split(values_at(q.weights, encode_rows(q.features, states)), 2, axis=1)
    discount = gamma * (1 if sample.discount is None else sample.discount)
    ahead = jnp.where(sample.terminated, 0, discount * there.max(0))
    errors = sample.reward + ahead - here[sample.action, jnp.arange(len(sample))]
    return jnp.nan_to_num((errors**2).mean() / here.var(0).mean(), posinf=1).clip(*_RIDGES)


def _iterated(
    features: FeatureMap,
    old: ActionValue,
    data: Transitions,
    greedy: Bool[Array, " rows"] | None,
    gamma: Array,
    ridge: Array,
    sweeps: Int[Array, ""],
    caution: Array | None,
) -> tuple[Array, Array]:
    data, dtype = jax.lax.optimization_barrier(data), data.state.dtype
    steps, stream = Stream.before(data.state).read(data, gamma, linked=True, dtype=jnp.float64)
    groups = Groups.of(steps, jnp.asarray(data.action), old.num_actions)
    backups = Backups.of(features, steps, groups)
    grams = backups.grams()
    total = grams.sum(0)
    penalty = _penalty(features, total, steps.weight.sum())
    ridges = ridge * jnp.append(_VALUE_SHARE, jnp.ones(len(grams)))[:, None, None]
    lower = jnp.linalg.cholesky(jnp.concatenate([total[None], grams]) + ridges * penalty)
    doubt = None if caution is None else caution * _standard_errors(backups, lower)
    # Sums in float32 would lose the action gaps beside a large level.
    constant = isinstance(features, Adapted) & (jnp.arange(features.capacity) == 0)
    follows = None if greedy is None else backups.continued & jnp.roll(greedy, -1)

    def best(weights: Array, rows: Rows) -> Float[Array, " steps"]:
        return values_at(weights.astype(dtype), rows).max(0)

    def sweep(carry: tuple[Array, Column, Array]) -> tuple[Array, Column, Array]:
        weights, ahead, left = carry
        returns = [
            backups.returns(ahead, None if follows is None else decay * follows)
            for decay in (_VALUE_DECAY, _ADVANTAGE_DECAY)
        ]
        level = constant.any() * jnp.average(returns[0], weights=steps.weight)
        long, short = (groups.sorted(x - level).astype(dtype) for x in returns)
        relative = jnp.where(weights.any(), weights - level * constant, 0)

        def targets(index: Array, here: Rows) -> Array:
            errors = get_at(short, index) - best(relative, here)
            return jnp.stack([get_at(long, index), errors, *[errors**2] * (caution is not None)])

        sums = backups.sums(targets)
        value, common = solved(lower[0], sums.sum(0)[:2])
        rest = sums[:, 1] - product(grams, common)
        advantages = solved(lower[1:], rest[:, None])[:, 0]
        if doubt is None:
            fitted = jax.vmap(product)(grams, advantages)
            factor = share_of((advantages * rest).sum(), (advantages * fitted).sum())
            advantages *= factor.clip(max=_MOST_RESTORED)
        weights = level * constant + value + advantages
        if doubt is not None:
            weights -= doubt * jnp.sqrt(sums[:, 2, 0].sum() / steps.weight.sum())
        values = groups.mapped(lambda index, _: best(weights, backups.encoded(index)[1]))
        values = groups.unsorted(values)
        moves = abs(values - ahead).max() > _SETTLED * abs(values).max()
        return weights, values, moves * (left - 1)

    def inherited(_: Array, block: TransitionBlock) -> Array:
        return best(old.weights, encode_rows(old.features, block.next_state))

    start = jnp.zeros(old.weights.shape, jnp.float64), groups.unsorted(groups.mapped(inherited))
    weights, *_ = jax.lax.while_loop(lambda x: x[2] > 0, sweep, (*start, jnp.int32(sweeps)))
    status = most_severe(
        stream.requiring(GAMMA.holds(gamma)).status,
        features.status,
        flag(Status.NONFINITE, ~jnp.isfinite(weights.astype(dtype)).all()),
    )
    return jnp.where(is_usable(status), weights, jnp.nan), status


def _penalty(features: FeatureMap, gram: Float[Array, "m m"], rows: Array) -> Float[Array, "m m"]:
    """P, for a penalty βᵀPβ under which a value of about 1 costs as much as an error in one row."""
    if isinstance(features, Adapted):
        return features.norm
    squares = jnp.diagonal(gram) / rows
    sizes = pooled(squares, features.in_use, features.same_units | (squares == 0))
    return _OF_GRAM * gram + _OF_SQUARES * jnp.diag(sizes)


def _standard_errors(backups: Backups, lower: Array) -> Float[Array, "actions m"]:
    """Weights whose values are near each advantage's standard error, where noise has size 1."""
    one = jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower[1:].shape)
    dtype = backups.steps.state.dtype
    roots = jax.scipy.linalg.solve_triangular(lower[1:], one, lower=True).astype(dtype)

    def errors(_: Array, here: Rows) -> Array:
        return jax.lax.map(lambda x: jnp.linalg.norm(product(dense(here), x.T), axis=1), roots)

    return solved(lower[0], backups.sums(errors).sum(0))
