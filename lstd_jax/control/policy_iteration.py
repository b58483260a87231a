"""LSPI's loop: evaluate a policy by LSTD-Q and take the greedy one, until it stops changing."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.grouping import get_at, set_at
from lstd_jax.control.offline import Outcome, Problem
from lstd_jax.control.support import values_at
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.tracing import select
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.sketch import Ends
from lstd_jax.learners.solve import solve
from lstd_jax.learners.sums import EPS
from lstd_jax.linalg.noise import scrambled


class _Policy(NamedTuple):
    """The actions that a policy takes at the next states, and how it differs from the one before.

    Attributes:
        changes: At how many next states.
        gain: The most that a change gains, as a share of the value there.
        residual: The summed squares of r + γ·max Q(s′, ·) − Q(s, a), for the Q it is greedy on.
        digest: Equal for equal policies.
    """

    choices: Bool[Array, "blocks actions steps"]
    changes: Int[Array, ""]
    gain: Float[Array, ""]
    residual: Float[Array, ""]
    digest: Int[Array, ""]


class _Fit(NamedTuple):
    """The value of a policy. It is `rough` if the data do not determine it to 1%."""

    weights: Float[Array, "actions m"]
    ridge: Float[Array, ""]
    rough: Bool[Array, ""]


class _Search(NamedTuple):
    """The iteration so far.

    Attributes:
        fit: The value of `policy`, until it is finished.
        best: Of the fits so far, the one whose greedy policy has the least `residual`, with that
            residual and the policy's `changes`.
    """

    fit: _Fit
    status: Int[Array, ""]
    policy: _Policy
    best: tuple[_Fit, Float[Array, ""], Int[Array, ""]]
    iterations: Int[Array, ""]
    history: Int[Array, " iterations"]
    cycling: Bool[Array, ""]
    finished: Bool[Array, ""]


def iterate(problem: Problem, most: int) -> Outcome:
    """Evaluate at most `most` policies, or none unless the problem's status is usable."""
    equations, features = problem.equations, problem.features
    blocks = equations.groups.blocks
    weight, dtype = blocks.weight, blocks.state.dtype
    squares = equations.sums.sketch.squares.reshape(-1, features.capacity)
    typical = jnp.sqrt(squares.sum(0) / weight.sum())

    def advance(search: _Search) -> _Search:
        # The actions share their features, so only the gaps between their weights magnify rounding.
        weights = search.fit.weights
        gaps = jnp.finfo(dtype).eps * jnp.abs(weights - weights.mean(0))
        rounding = 2 * ((gaps + EPS * jnp.abs(weights)) * typical).sum(1).max()
        improve = functools.partial(_improve, problem, weights, rounding)
        sums, policy = equations.summed(improve, unchanged._replace(choices=search.policy.choices))
        is_best = (search.iterations <= 1) | (policy.residual < search.best[1])
        best = select(is_best, (search.fit, policy.residual, policy.changes), search.best)

        # Only the values that are returned need be exact. Rough ones still lead to the next.
        weights, used, solved = solve(
            sums, features, problem.ridge, dtype, greedy=True, constant=problem.constant
        )
        rough = (solved == Status.SINGULAR) & jnp.isfinite(weights).all()
        solved = jnp.where(rough, jnp.int32(Status.OK), solved)
        overflowed = flag(Status.NONFINITE, is_usable(solved) & ~jnp.isfinite(weights).all())
        onward = _Search(
            fit=_Fit(weights.reshape(squares.shape), used, rough),
            status=most_severe(problem.status, solved, overflowed),
            policy=policy,
            best=best,
            iterations=search.iterations + 1,
            history=set_at(search.history, search.iterations, policy.digest),
            cycling=(
                (search.history == policy.digest) & (jnp.arange(most) < search.iterations)
            ).any(),
            finished=search.finished,
        )
        settled = (policy.changes == 0) & (search.iterations > 0)
        finished = search._replace(policy=policy, best=best, finished=~search.finished)
        return select(settled | search.cycling | (search.iterations == most), finished, onward)

    # At zero weights all actions tie, so the first policy is uniform over the supported ones.
    zero, no, nothing = jnp.int32(0), jnp.asarray(False), jnp.zeros((), jnp.float64)
    choices = jnp.zeros((len(weight), len(squares), weight.shape[1]), bool)
    unchanged = _Policy(choices, zero, nothing, nothing, jnp.uint32(0))
    fit, history = _Fit(jnp.zeros_like(squares), nothing, no), jnp.zeros(most, jnp.uint32)
    first = _Search(fit, problem.status, unchanged, (fit, nothing, zero), zero, history, no, no)
    last = jax.lax.while_loop(lambda s: ~s.finished & is_usable(s.status), advance, first)

    # Where actions tie, rounding can keep swapping them for gains that mean nothing.
    changing = (last.policy.changes > 0) & (last.policy.gain > EPS ** (2 / 3))
    fit, _, changes = select(changing, last.best, (last.fit, nothing, zero))
    ending = jnp.where(changing, jnp.int32(Status.NOT_CONVERGED), flag(Status.SINGULAR, fit.rough))
    status = most_severe(last.status, ending)
    return Outcome(fit.weights, last.iterations, changes, fit.ridge, status)


def _improve(
    problem: Problem,
    weights: Array,
    rounding: Array,
    policy: _Policy,
    index: Array,
    block: TransitionBlock,
    ends: Ends,
) -> tuple[_Policy, Float[Array, "actions steps"]]:
    """Take the best supported actions at a block's next states. Ties share the step equally.

    A choice stays unless another beats it by more than the `rounding` of the terms that cancel in
    a value, or that of the solve, which would otherwise keep swapping them.
    """
    values = jnp.where(problem.options(index, ends[1]), values_at(weights, ends[1]), -jnp.inf)
    top, before = values.max(0), get_at(policy.choices, index)
    rounding += 2.0**-35 * jnp.abs(top)
    gain = jnp.where(before, top - values, 0).max(0)
    counts = (block.weight != 0) & (block.discount > 0)
    best = jnp.where(
        before.any(0) & (gain <= rounding), before, counts & (top - values <= rounding / 8)
    )
    changed = (best != before).any(0)
    taken = get_at(weights, get_at(problem.equations.groups.action, index))
    errors = block.reward + block.discount * top - values_at(taken[None], ends[0])[0]
    # Whole numbers add up alike in any order, as weights summed on a GPU do not.
    places = index.astype(jnp.uint32) * best.size + jnp.arange(best.size, dtype=jnp.uint32).reshape(
        best.shape
    )
    improved = _Policy(
        set_at(policy.choices, index, best),
        policy.changes + changed.sum(dtype=jnp.int32),
        jnp.maximum(policy.gain, jnp.where(changed, gain / jnp.abs(top), 0).max()),
        policy.residual + (block.weight * errors**2).sum(),
        policy.digest + (best * scrambled(places)).sum(dtype=jnp.uint32),
    )
    return improved, best / jnp.maximum(best.sum(0, dtype=weights.dtype), 1)
