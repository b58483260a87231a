"""LSPI's loop: evaluate a policy by LSTD-Q and take the greedy one, until it stops changing."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.grouping import get_at, set_at
from lstd_jax.control.lstdq import LSTDQ
from lstd_jax.control.support import Support, values_at
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.tracing import select
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.sketch import Vector
from lstd_jax.learners.solve import solve
from lstd_jax.learners.sums import EPS
from lstd_jax.linalg.noise import scrambled
from lstd_jax.linalg.sparse import Rows


class _Policy(NamedTuple):
    """The actions that a policy takes at the next states, and how it differs from the one before.

    Attributes:
        changes: At how many next states.
        gain: The most that a change gains, as a share of the value there.
        digest: Equal for equal policies.
    """

    choices: Bool[Array, "blocks actions steps"]
    changes: Int[Array, ""]
    gain: Float[Array, ""]
    digest: Int[Array, ""]


class _Search(NamedTuple):
    """The iteration so far. `weights` are the value of `policy`, until it is finished."""

    weights: Float[Array, "actions m"]
    ridge: Float[Array, ""]
    status: Int[Array, ""]
    rough: Bool[Array, ""]
    policy: _Policy
    iterations: Int[Array, ""]
    history: Int[Array, " iterations"]
    cycling: Bool[Array, ""]
    finished: Bool[Array, ""]


def iterate(
    equations: LSTDQ,
    features: FeatureMap,
    support: Support,
    constant: Vector,
    ridge: Array | None,
    most: int,
    status: Array,
) -> _Search:
    """Evaluate at most `most` policies, or none unless `status` is usable."""
    blocks = equations.groups.blocks
    weight, dtype = blocks.weight, blocks.state.dtype
    squares = equations.sums.sketch.squares.reshape(-1, features.capacity)
    typical = jnp.sqrt(squares.sum(0) / weight.sum())

    def advance(search: _Search) -> _Search:
        # The actions share their features, so only the gaps between their weights magnify rounding.
        gaps = jnp.finfo(dtype).eps * jnp.abs(search.weights - search.weights.mean(0))
        rounding = 2 * ((gaps + EPS * jnp.abs(search.weights)) * typical).sum(1).max()
        improve = functools.partial(_improve, search.weights, support, rounding)
        sums, policy = equations.summed(improve, unchanged._replace(choices=search.policy.choices))
        # Only the last policy's values need be exact. Rough ones still lead to the next.
        weights, used, solved = solve(sums, features, ridge, dtype, greedy=True, constant=constant)
        rough = (solved == Status.SINGULAR) & jnp.isfinite(weights).all()
        solved = jnp.where(rough, jnp.int32(Status.OK), solved)
        overflowed = flag(Status.NONFINITE, is_usable(solved) & ~jnp.isfinite(weights).all())
        onward = _Search(
            weights=weights.reshape(squares.shape),
            ridge=used,
            status=most_severe(status, solved, overflowed),
            rough=rough,
            policy=policy,
            iterations=search.iterations + 1,
            history=set_at(search.history, search.iterations, policy.digest),
            cycling=(
                (search.history == policy.digest) & (jnp.arange(most) < search.iterations)
            ).any(),
            finished=search.finished,
        )
        settled = (policy.changes == 0) & (search.iterations > 0)
        finished = search._replace(policy=policy, finished=~search.finished)
        return select(settled | search.cycling | (search.iterations == most), finished, onward)

    # At zero weights all actions tie, so the first policy is uniform over the supported ones.
    zero, no, nothing = jnp.int32(0), jnp.asarray(False), jnp.zeros((), jnp.float64)
    choices = jnp.zeros((len(weight), len(squares), weight.shape[1]), bool)
    unchanged = _Policy(choices, zero, nothing, jnp.uint32(0))
    first = _Search(
        jnp.zeros_like(squares),
        nothing,
        status,
        no,
        unchanged,
        zero,
        jnp.zeros(most, jnp.uint32),
        no,
        no,
    )
    return jax.lax.while_loop(lambda s: ~s.finished & is_usable(s.status), advance, first)


def _improve(
    weights: Array,
    support: Support,
    rounding: Array,
    policy: _Policy,
    index: Array,
    block: TransitionBlock,
    next_features: Rows,
) -> tuple[_Policy, Float[Array, "actions steps"]]:
    """Take the best supported actions at a block's next states. Ties share the step equally.

    A choice stays unless another beats it by more than the `rounding` of the terms that cancel in
    a value, or that of the solve, which would otherwise keep swapping them.
    """
    values = jnp.where(support(next_features), values_at(weights, next_features), -jnp.inf)
    top, before = values.max(0), get_at(policy.choices, index)
    rounding += 2.0**-35 * jnp.abs(top)
    gain = jnp.where(before, top - values, 0).max(0)
    counts = (block.weight != 0) & (block.discount > 0)
    best = jnp.where(
        before.any(0) & (gain <= rounding), before, counts & (top - values <= rounding / 8)
    )
    changed = (best != before).any(0)
    # Whole numbers add up alike in any order, as weights summed on a GPU do not.
    places = index.astype(jnp.uint32) * best.size + jnp.arange(best.size, dtype=jnp.uint32).reshape(
        best.shape
    )
    improved = _Policy(
        set_at(policy.choices, index, best),
        policy.changes + changed.sum(dtype=jnp.int32),
        jnp.maximum(policy.gain, jnp.where(changed, gain / jnp.abs(top), 0).max()),
        policy.digest + (best * scrambled(places)).sum(dtype=jnp.uint32),
    )
    return improved, best / jnp.maximum(best.sum(0, dtype=weights.dtype), 1)
