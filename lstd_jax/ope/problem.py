"""Transitions as the estimators take them: in episodes, and with the target's choices."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.grouping import check_actions
from lstd_jax.core.arguments import is_traced
from lstd_jax.core.episodes import Boundaries, Path, numbers, positions, stretch_length, stretches
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import to_power_of_two
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.learners.blocks import Stream, TransitionBlock
from lstd_jax.ope.choices import Choices, Target, require_valid

_SHARES = 8


class Episodes(NamedTuple):
    """Transitions in time order.

    Attributes:
        first: The first step of each episode that is not masked.
        starts: Those of them that are at the episode's true start.
        continues: 1 where a step follows the one before it, or is padding, and otherwise 0.
    """

    steps: TransitionBlock
    first: Bool[Array, " rows"]
    starts: Bool[Array, " rows"]
    continues: Float[Array, " rows"]
    gamma: Float[Array, ""]
    status: Int[Array, ""]

    @classmethod
    def of(cls, data: Transitions, gamma: Array, first: Array | None = None) -> Self:
        """`first`, if given, is where a log says that its episodes start."""
        # Given constant weights, XLA would spend seconds working through them as it compiles.
        data = jax.lax.optimization_barrier(data)
        gamma, found = jnp.asarray(gamma, data.reward.dtype), Boundaries.of(Path.of(data))
        steps, stream = Stream.before(data.state).read(data, gamma)
        continues = (found.continues | (data.weight == 0)).astype(gamma.dtype)
        first, starts = (found.first, found.starts) if first is None else (first, first)
        status = stream.requiring(GAMMA.holds(gamma)).status
        return cls(steps, first, starts, continues, gamma, status)

    @property
    def live(self) -> Bool[Array, " rows"]:
        """Where a step is not padding."""
        return self.steps.weight != 0

    @property
    def number(self) -> Int[Array, " rows"]:
        """Each step's episode."""
        return numbers(self.first)

    @property
    def time(self) -> Int[Array, " rows"]:
        """Each step's place in its episode, from 0."""
        return positions(self.first, self.live)

    @property
    def stretch(self) -> Int[Array, " rows"]:
        """Each step's nearly independent part of the data: a few horizons of its episode."""
        length = stretch_length(self.live.sum(), _SHARES, self.gamma)
        return stretches(self.first, self.live, length=length)

    @property
    def summary(self) -> Float[Array, " dim+2"]:
        """Σ w·(1, r, s), by which the same transitions can be told from others."""
        columns = jnp.column_stack([self.live, self.steps.reward, self.steps.state])
        return (self.steps.weight[:, None] * columns).sum(0)


class Problem(NamedTuple):
    """Episodes, with the action that each step took and those that the target would take.

    Attributes:
        here: The target's choices at each state.
        following: Its choices at each next state.
    """

    episodes: Episodes
    taken: Choices
    here: Choices
    following: Choices

    @classmethod
    def of(cls, episodes: Episodes, taken: Choices, here: Choices, following: Choices) -> Self:
        """With choices that are not valid recorded in the status, and made harmless."""
        live, bootstraps = episodes.live, episodes.steps.discount > 0
        needs = [(taken, live), (here, live), (following, bootstraps)]
        wrong = functools.reduce(jnp.logical_or, (rows & ~each.valid for each, rows in needs))
        status = most_severe(episodes.status, flag(Status.INVALID, wrong.any()))
        return cls(episodes._replace(status=status), *(x.normalised(rows) for x, rows in needs))

    def with_steps(self, **fields: Any) -> Self:
        """The same problem with other weights or rewards."""
        steps = dataclasses.replace(self.episodes.steps, **fields)
        return self._replace(episodes=self.episodes._replace(steps=steps))


def checked_rows(data: Transitions) -> Transitions:
    """`data`, if it has any rows, padded to a length that has perhaps been compiled for."""
    if not len(data := require_rows(data)):
        raise ValueError("data has no rows")
    return to_power_of_two(data)


def problem_for(data: Transitions, target: Target, gamma: Array) -> tuple[Problem, Target]:
    """The problem of evaluating `target`, after refusing what is concrete and wrong.

    The target that is returned goes on acting as it did here, whatever variables change later.
    """
    check_actions(require_rows(data), target.num_actions)
    problem, target, here, following = _ask(checked_rows(data), target, gamma)
    if not target.is_drawn and target.num_actions is None:
        _require_columns(data, here.probabilities.shape[1])
    if not is_traced(problem) and int(problem.episodes.status) != Status.NONFINITE:
        steps = problem.episodes.steps
        if np.asarray(steps.weight).any() and np.isfinite(steps.state).all():
            require_valid(here, np.asarray(steps.weight) != 0, "the state of row")
            require_valid(following, np.asarray(steps.discount) > 0, "the next state of row")
    return problem, target


def _require_columns(data: Transitions, columns: int) -> None:
    """Refuse a logged action that is not the number of one of the target's probabilities."""
    if is_traced((data.action, data.weight)):
        return
    action = np.ravel(np.asarray(data.action))
    if (wrong := (np.ravel(data.weight) != 0) & ~np.isin(action, np.arange(columns))).any():
        raise ValueError(
            f"action must be a whole number from 0 to {columns - 1}, as target gives {columns} "
            f"probabilities, but is {action[wrong][0]} in row {wrong.argmax()}"
        )


@jit
def _ask(
    data: Transitions, target: Target, gamma: Array
) -> tuple[Problem, Target, Choices, Choices]:
    episodes = Episodes.of(data, gamma)
    taken = Choices.certain(jnp.asarray(data.action), target.num_actions, data.reward.dtype)
    # Padding takes no number, so that it changes no draw.
    draw = 2 * jnp.cumsum(episodes.live, dtype=jnp.int32)
    here = target.at(episodes.steps.state, draw)
    following = target.at(episodes.steps.next_state, draw + 1)
    if taken.actions is not None and here.actions is not None:
        logged, chosen = taken.actions.shape[-1], here.actions.shape[-1]
        if logged != chosen:
            raise ValueError(
                f"target's actions have dimension {chosen}, but those in data have {logged}"
            )
        if not target.is_drawn:
            # Features map the action as a number, but it must still be one of the target's.
            known = (taken.actions == here.actions).any(1)
            taken = Choices(taken.probabilities * known, taken.actions)
    return Problem.of(episodes, taken, here, following), target, here, following
