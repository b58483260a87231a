"""An environment as `train` sees it, ours or Gymnasium's: a few actions, and a way to play."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.grouping import set_at
from lstd_jax.control.refit import action_values
from lstd_jax.core.arguments import is_traced, numeric, real
from lstd_jax.core.episodes import namespace
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.traces import Layout
from lstd_jax.core.transitions import Transitions
from lstd_jax.data import gymnasium
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.finite_task import FiniteTask
from lstd_jax.envs.base.stepping import EpisodeState, begin, observe, require_env, take
from lstd_jax.envs.with_starts import WithStarts
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.one_hot import OneHot

MOST_ACTIONS, MOST_DIMENSIONS, MOST_STATES = 64, 64, 1024
_LEVELS, _MOST_ACTION_DIMENSIONS = 3, 3

Plan = Int[Array, " steps"]
"""The action to explore with at each step, or −1 for the greedy one."""


class Spaces(NamedTuple):
    """What there is to see and to do.

    Attributes:
        actions: The environment's own action for each of ours, unless they are the same.
        table: Features, if observations are few and are numbered.
    """

    dim: int
    dtype: Any
    num_actions: int
    actions: Any
    table: FeatureMap | None


class _Declared(NamedTuple):
    """What an environment says of itself. Its actions may be `numbered`, or a `box`.

    Attributes:
        states: If observations are single numbers of a few states, how many, and their bounds.
    """

    shapes: list[tuple[int, ...]]
    dtype: Any
    states: tuple[int, Any] | None
    numbered: range | None
    box: Any


def spaces_of(env: Any, actions: Any, *, has_features: bool) -> Spaces:
    """Those of any environment, after refusing what cannot be served."""
    shapes, dtype, states, numbered, box = (_ours if isinstance(env, Env | type) else _theirs)(env)
    dim, table = sum(map(math.prod, shapes)), None
    if not has_features and (dim > MOST_DIMENSIONS or max(map(len, shapes)) > 2):
        raise ValueError(
            f"train makes features for vectors of up to {MOST_DIMENSIONS} numbers, and not for "
            f"images, but observations have shape {' and '.join(map(str, shapes))}. Give features, "
            "such as a trained network, or reduce the observations"
        )
    if states and not has_features:
        if states[0] > MOST_STATES:
            raise ValueError(
                f"train holds a table of up to {MOST_STATES:,} states, but there are "
                f"{states[0]:,}. Give features"
            )
        table = OneHot(max(states[0], 2), states[1])
    if actions is not None:
        actions = _listed(actions, numbered, is_box=box is not None)
    elif numbered is None:
        actions = _grid(box)
    elif numbered.start:
        actions = np.array(numbered, np.int32)
    number = len(numbered or []) if actions is None else len(actions)
    if number > MOST_ACTIONS:
        raise ValueError(
            f"train serves up to {MOST_ACTIONS} actions, but there are {number:,}; give some of "
            "them as actions"
        )
    return Spaces(dim, dtype, number, actions, table)


def _ours(env: Any) -> _Declared:
    require_env(env)
    seen = jax.eval_shape(lambda: observe(env, begin(jax.random.key(0), env).state))
    task = env.env if isinstance(env, WithStarts) else env
    states = None
    if isinstance(task, FiniteTask) and task.lattice.shape == (task.lattice.size,):
        states = task.lattice.size, task.bounds
    box = getattr(env, "action_bounds", None) if env.num_actions is None else None
    numbered = None if env.num_actions is None else range(env.num_actions)
    return _Declared([seen.shape], seen.dtype, states, numbered, box)


def _theirs(env: Any) -> _Declared:
    gymnasium.require_gymnasium(env)
    seen, space, states = env.observation_space, env.action_space, None
    if gymnasium.is_discrete(seen):
        states = int(seen.n), (seen.start, seen.start + max(seen.n - 1, 1))
    numbered = range(space.start, space.start + space.n) if gymnasium.is_discrete(space) else None
    box = (space.low, space.high) if hasattr(space, "low") and space.dtype.kind == "f" else None
    return _Declared(_shapes(seen), jnp.result_type(float), states, numbered, box)


def _shapes(space: Any) -> list[tuple[int, ...]]:
    if hasattr(space, "spaces"):
        parts = space.spaces.values() if isinstance(space.spaces, dict) else space.spaces
        return [shape for part in parts for shape in _shapes(part)]
    if space.shape is None:
        raise ValueError(f"observations must be numbers of a fixed shape, not from {space}")
    return [space.shape]


def _listed(actions: Any, numbered: range | None, *, is_box: bool) -> Any:
    listed = real("actions", actions)
    if not listed.ndim or not len(listed):
        raise ValueError(f"actions must be a list to choose from, but is {actions!r:.80}")
    if numbered is None:
        return listed if is_box else numeric("actions", actions)
    if is_traced(listed) or listed.ndim > 1 or not np.isin(listed, numbered).all():
        raise ValueError(
            f"actions must be untraced whole numbers from {numbered[0]} to {numbered[-1]}"
        )
    return listed.astype(np.int32)


def _grid(box: Any) -> Any:
    """Every combination of the two ends and the middle of each dimension."""
    if box is None:
        raise ValueError(
            "the actions are neither discrete nor a box of real numbers: give actions, a list to "
            "choose from. One of our environments can instead have action_bounds, as (low, high)"
        )
    xp = namespace(box)
    low, high = xp.broadcast_arrays(*(xp.atleast_1d(xp.asarray(x, float)) for x in box))
    if low.size > _MOST_ACTION_DIMENSIONS:
        raise ValueError(
            f"train serves boxes of up to {_MOST_ACTION_DIMENSIONS} action dimensions, but this "
            f"has {low.size}; give a list of actions to choose from as actions"
        )
    if xp is np and not (high / 2 - low / 2 < 1e30).all():
        raise ValueError("the actions have no bounds; give a list to choose from as actions")
    shares = np.array([*itertools.product(np.linspace(0, 1, _LEVELS), repeat=low.size)])
    shares = shares.reshape(-1, *low.shape)
    return (1 - shares) * low + shares * high


def blank(steps: int, spaces: Spaces) -> Transitions:
    """Room for the transitions, in NumPy, with weight 0."""
    state, zeros = np.zeros((1, spaces.dim), spaces.dtype), np.zeros(1, np.int32)
    row = Transitions(state=state, reward=zeros, next_state=state, action=zeros, weight=0)
    empty = jax.tree.map(lambda x: np.zeros((steps, *x.shape[1:]), x.dtype), row)
    return eqx.tree_at(lambda x: x.ratio, empty, np.ones(steps, spaces.dtype))


def best_action(q: ActionValue, observation: Array) -> Int[Array, ""]:
    """The best action."""
    return action_values(q, observation).argmax().astype(jnp.int32)


class Ours(eqx.Module):
    """One of our environments, at some step of an episode."""

    env: Env
    actions: Any
    key: PRNGKeyArray
    current: EpisodeState

    @staticmethod
    @filter_jit
    def begun(key: PRNGKeyArray, env: Env, actions: Any) -> "Ours":
        """At the start of its first episode."""
        keys = jax.random.split(key)
        return Ours(env, actions, keys[0], begin(keys[1], env))

    def played(
        self, q: ActionValue, plan: Plan, data: Transitions, start: Any, stop: Any
    ) -> tuple["Ours", Transitions]:
        """After these steps, and the data with their rows."""
        current, data = _play(self, q, plan, data, start, stop)
        return dataclasses.replace(self, current=current), data


@filter_jit
def _play(
    task: Ours, q: ActionValue, plan: Plan, data: Transitions, start: Array, stop: Array
) -> tuple[EpisodeState, Transitions]:
    def step(t: Array, carry: tuple[EpisodeState, Transitions]) -> tuple[EpisodeState, Transitions]:
        current, data = carry
        # Observed again, the state could round differently, and that would cut the return.
        seen = jnp.where(current.age > 0, data.next_state[t - 1], observe(task.env, current.state))
        action = jnp.where(plan[t] < 0, best_action(q, seen), plan[t])
        own = action if task.actions is None else jnp.asarray(task.actions)[action]
        keys = jax.random.split(jax.random.fold_in(task.key, t))
        current, taken = take(list(keys), task.env, own, current)
        observed = {"state": seen, "next_state": observe(task.env, taken.next_state)}
        row = Transitions(**taken._asdict() | observed | {"action": action})
        return current, set_at(data, t, row)

    return jax.lax.fori_loop(start, stop, step, (task.current, data))


class Theirs:
    """A Gymnasium environment, which plays one Python step at a time."""

    def __init__(self, key: PRNGKeyArray, env: Any, actions: Any) -> None:
        space, seed = env.action_space, int(jax.random.bits(key, dtype=jnp.uint32))
        listed = range(space.n) if actions is None else actions - gymnasium.first_action(space)
        self.actions = [gymnasium.as_action(space, action) for action in listed]
        self.choose: Callable[[np.ndarray], Any] = NotImplemented
        self.best: Callable[..., Array] = NotImplemented
        self.rows = gymnasium.play(env, seed, lambda observation: self.choose(observation))

    def played(
        self, q: ActionValue, plan: Plan, data: Transitions, start: Any, stop: Any
    ) -> tuple["Theirs", Transitions]:
        """As `Ours.played`."""
        planned, taken = np.asarray(plan)[start:stop].tolist(), list[int]()
        (layout, arrays), dtype = Layout.of(q), data.state.dtype
        arrays = jax.device_put(arrays)
        if not start:
            self.best = gymnasium.compiled(lambda x, *q: best_action(layout.holding(q), x))

        def choose(observation: np.ndarray) -> Any:
            action = planned[len(taken)]
            if action < 0:
                action = int(self.best(observation.astype(dtype), *arrays))
            taken.append(action)
            return self.actions[action]

        self.choose = choose
        rows = gymnasium.Row(*zip(*itertools.islice(self.rows, stop - start), strict=True))
        columns: dict[str, Any] = rows._asdict() | {"action": taken, "weight": 1}
        if not start:
            Transitions(**columns)  # It refuses observations that float32 would merge.
        data = jax.tree.map(np.array, data)
        for name, column in columns.items():
            getattr(data, name)[start:stop] = column
        return self, data
