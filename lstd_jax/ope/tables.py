"""LSTD-Q on a table, by way of the values of its states: m equations in place of m for each action.

With N(s, a) the weight of a pair's transitions, LSTD-Q's equations are

    Q(s, a) = Σ w·(r + γV(s′)) / (N(s, a) + ridge)        V(s) = Σₐ π(a|s)·Q(s, a)

Put the first into the second, and they are LSTD's for V, with weights w·π(a|s) / (N + ridge).
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import is_traced
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.one_hot import OneHot
from lstd_jax.learners.solve import Solution
from lstd_jax.ope.estimate import segment_sum
from lstd_jax.ope.problem import Problem

_WORTH_IT, _NEEDED = 512, 4096


def is_large_table(features: FeatureMap, problem: Problem) -> bool:
    """Whether to go by way of the states. That needs a target that tells no states of a cell apart.

    If that cannot be seen yet, it is assumed only of tables too large for the plain way.
    """
    actions = problem.taken.probabilities.shape[1]
    if not isinstance(features, OneHot) or actions == 1 or actions * features.capacity <= _WORTH_IT:
        return False
    if is_traced(fits := _fits(features, problem)):
        return actions * features.capacity > _NEEDED
    return bool(fits)


class Table(NamedTuple):
    """What the equations need of each cell.

    Attributes:
        cells: The cell of each step's state, and of its next state.
        policy: π(a|s), or uniform for a cell that was never visited.
        totals: N + ridge.
        unseen: The share of each state's value that no transition speaks for, and so is 0.
        examples: A state in each visited cell.
        fits: Whether the target does the same at all states of a cell.
    """

    cells: Int[Array, "2 rows"]
    policy: Float[Array, "actions m"]
    totals: Float[Array, "actions m"]
    unseen: Float[Array, " m"]
    examples: Float[Array, "m dim"]
    ridge: Float[Array, ""]
    fits: Bool[Array, ""]

    @classmethod
    def of(cls, features: Any, problem: Problem, ridge: Array | None) -> Self:
        """The table of these transitions."""
        steps, m = problem.episodes.steps, features.capacity
        ridge = jnp.asarray(0 if ridge is None else ridge, steps.weight.dtype)
        cells = jax.vmap(jax.vmap(features.active))(jnp.stack([steps.state, steps.next_state]))
        cells, live = cells[..., 0], problem.episodes.live
        row = jnp.full(m, -1).at[cells[0]].max(jnp.where(live, jnp.arange(len(live)), -1))
        policy = problem.here.probabilities[row]

        def differs(choices: Array, cell: Array) -> Array:
            return (row[cell] >= 0) & (abs(choices - policy[cell]).sum(1) > 1e-4)

        wrong = live & differs(problem.here.probabilities, cells[0])
        wrong |= (steps.discount > 0) & differs(problem.following.probabilities, cells[1])
        counts = segment_sum(steps.weight[:, None] * problem.taken.probabilities, cells[0], m).T
        totals = jnp.where(counts > 0, counts + ridge, 1)
        unseen = (row >= 0) * (policy.T * jnp.where(counts > 0, ridge / totals, 1)).sum(0)
        return cls(cells, policy.T, totals, unseen, steps.state[row], ridge, ~wrong.any())

    @property
    def pair_shares(self) -> Float[Array, "actions m"]:
        """π(a|s) / (N + ridge)."""
        return self.policy / self.totals

    def equations(self, problem: Problem) -> tuple[Any, Array, Array]:
        """Steps of one action whose LSTD solution is V. What is unseen ends at once, unpaid."""
        steps = problem.episodes.steps
        shares = (problem.taken.probabilities * self.pair_shares.T[self.cells[0]]).sum(1)
        seen, zero = dataclasses.replace(steps, weight=steps.weight * shares), 0 * self.unseen
        unseen = type(steps)(
            self.examples, self.examples, zero, self.unseen, zero, zero, zero, None
        )
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), seen, unseen)
        return both, jnp.zeros(len(both.weight), jnp.int32), jnp.ones_like(both.weight)[:, None]

    def backed_up(self, found: Solution, problem: Problem) -> Solution:
        """Q from V."""
        steps = problem.episodes.steps
        targets = steps.weight * (steps.reward + steps.discount * found.weights[self.cells[1]])
        sums = segment_sum(
            targets[:, None] * problem.taken.probabilities, self.cells[0], len(self.unseen)
        )
        return Solution((sums.T / self.totals).ravel(), self.ridge, found.status)


@jax.jit
def _fits(features: OneHot, problem: Problem) -> Bool[Array, ""]:
    return Table.of(features, problem, None).fits
