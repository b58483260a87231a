"""Transitions as the estimators take them: in episodes, and with the target's choices."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.control.grouping import check_actions
from lstd_jax.core.arguments import is_traced, replaced
from lstd_jax.core.episodes import Boundaries, Path, numbers, positions, stretch_length, stretches
from lstd_jax.core.jit import jit
from lstd_jax.core.order import Need, require_order
from lstd_jax.core.padding import to_power_of_two
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.learners.blocks import Stream, TransitionBlock
from lstd_jax.ope.choices import Choices, Target, require_valid

_SHARES = 8
_ORDER = Need("a horizon counts the steps of each episode", "leave out horizon")


class Episodes(NamedTuple):
    """Transitions in time order.

    Attributes:
        first: The first step of each episode that is not masked.
        starts: Those of them that are at the episode's true start.
        continues: 1 where a step follows the one before it, or is padding, and otherwise 0.
        stage: With a horizon, how many steps of its episode came before each, masked ones too.
    """

    steps: TransitionBlock
    first: Bool[Array, " rows"]
    starts: Bool[Array, " rows"]
    continues: Float[Array, " rows"]
    gamma: Float[Array, ""]
    status: Int[Array, ""]
    stage: Any

    @classmethod
    def of(cls, data: Transitions, gamma: Array, horizon: int | None = None) -> Self:
        """With a `horizon`, an episode terminates there, and the rest of it is padding."""
        # Given constant weights, XLA would spend seconds working through them as it compiles.
        data, stage = jax.lax.optimization_barrier(data), None
        gamma, found = jnp.asarray(gamma, data.reward.dtype), Boundaries.of(Path.of(data))
        valid = GAMMA.holds(gamma)
        if horizon is not None:
            stage, valid = _stages(Path.of(data), found), valid & require_order(data, _ORDER)
            weight, ends = jnp.where(stage < horizon, data.weight, 0), stage == horizon - 1
            data = replaced(data, weight=weight, terminated=data.terminated | ends)
        steps, stream = Stream.before(data.state).read(data, gamma)
        continues = (found.continues | (data.weight == 0)).astype(gamma.dtype)
        first, status = found.first & (data.weight != 0), stream.requiring(valid).status
        return cls(steps, first, found.starts, continues, gamma, status, stage)

    @property
    def live(self) -> Bool[Array, " rows"]:
        """Where a step is not padding."""
        return self.steps.weight != 0

    @property
    def number(self) -> Int[Array, " rows"]:
        """Each step's episode."""
        return numbers(self.first)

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


def _stages(path: Path, found: Boundaries) -> Int[Array, " rows"]:
    """Rows of weight 0 count as steps if they lead up to the next weighted row, as masks do."""
    breaks = Boundaries.of(path._replace(live=jnp.ones_like(path.live))).first
    masked = positions(breaks | jnp.roll(path.live, 1))
    masked *= ~found.starts & ~(found.continues & (masked == positions(breaks)))
    count = jnp.cumsum(path.live * (1 + masked), dtype=jnp.int32)
    return count - jax.lax.cummax(jnp.where(found.first, count - masked, 0))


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

    def with_steps(self, **fields: Any) -> Self:
        """The same problem with other weights or rewards."""
        steps = dataclasses.replace(self.episodes.steps, **fields)
        return self._replace(episodes=self.episodes._replace(steps=steps))


def checked_rows(data: Transitions) -> Transitions:
    """`data`, if it has any rows, padded to a length that has perhaps been compiled for."""
    if not len(data := require_rows(data)):
        raise ValueError("data has no rows")
    return to_power_of_two(data)


def problem_for(
    data: Transitions, target: Target, gamma: Any, horizon: int | None
) -> tuple[Problem, Target]:
    """The problem of evaluating `target`, after refusing what is concrete and wrong.

    The target that is returned goes on acting as it did here, whatever variables change later.
    """
    check_actions(require_rows(data), target.num_actions)
    require_order(require_rows(data), None if horizon is None else _ORDER)
    problem, target, here, following = _ask(checked_rows(data), target, gamma, horizon)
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


@functools.partial(jit, static_argnames="horizon")
def _ask(
    data: Transitions, target: Target, gamma: Array, horizon: int | None
) -> tuple[Problem, Target, Choices, Choices]:
    episodes = Episodes.of(data, gamma, horizon)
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
    # Choices that are not valid are recorded in the status, and made harmless.
    needs = (taken, episodes.live), (here, episodes.live), (following, episodes.steps.discount > 0)
    wrong = jnp.stack([rows & ~each.valid for each, rows in needs]).any()
    episodes = episodes._replace(status=most_severe(episodes.status, flag(Status.INVALID, wrong)))
    return Problem(episodes, *(x.normalised(rows) for x, rows in needs)), target, here, following
