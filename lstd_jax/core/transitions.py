"""Experience, as every learner takes it."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from lstd_jax.core import time_major
from lstd_jax.core.arguments import (
    NON_NEGATIVE,
    ZERO_TO_ONE,
    Numbers,
    Range,
    converted,
    floats,
    is_concrete,
    is_traced,
    numeric,
    replaced,
)
from lstd_jax.core.columns import (
    as_actions,
    as_array,
    as_column,
    as_flags,
    as_states,
    exact_floats,
    filled,
    joined,
    refuse_outside,
)
from lstd_jax.core.episodes import Boundaries, Path, is_terminal
from lstd_jax.core.narrowing import narrows, require_distinct
from lstd_jax.core.padding import is_eager
from lstd_jax.core.stored import stored_as

__all__ = ["Transitions"]


@stored_as("transitions")
class Transitions(eqx.Module):
    """A batch of transitions (s, r, s′) in time order, one in each row of its arrays.

    States have shape `(rows, dim)`, or `(rows,)` if they have one dimension. A scalar `reward`
    makes a single transition. All numbers are converted to the dtype of the states. For any
    optional field except `action`, you can give one value for all transitions. For arrays shaped
    `(time, envs, ...)`, use `from_time_major`.

    An episode ends where it terminates, is truncated or has a `discount` of 0, and where the next
    transition does not start at its `next_state`. That last kind of end is not stored, so sorting
    undoes a shuffle.

    Attributes:
        state: The observation before the step.
        reward: The reward for the step.
        next_state: The observation after the step and before any reset, even if the episode ended.
        terminated: Whether `next_state` is terminal. Its value is then 0, and it may even be NaN.
        truncated: Whether the episode was cut off here, as by a time limit. Learners still
            bootstrap from `next_state`, but restart their eligibility traces.
        action: The action taken. Only control and off-policy evaluation need it.
        weight: How much the transition counts. One of weight 0 is ignored: it is padding, or
            masks a step of an episode.
        ratio: The importance ratio: the action's probability under the target policy, divided by
            its probability under the behaviour policy.
        discount: A factor from 0 to 1 that multiplies γ for this transition, and so also the
            eligibility trace that is carried past it. 0 acts as `terminated`. `None` is 1.

    Raises:
        ValueError: If states or actions would lose differences that matter in 32 bits, as
            timestamps and ids over 2²⁴ do. Under `jit`, such whole states become NaN.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(
        ...     state=[0, 1, 0], reward=[0, 1, 0], next_state=[1, 2, 1], terminated=[0, 1, 0]
        ... )
        >>> len(data), data.state.shape, data[1:].reward.tolist()
        (3, (3, 1), [1.0, 0.0])

    References:
        Pardo, Tavakoli, Levdik and Kormushev, *Time Limits in Reinforcement Learning*, 2018.

        White, *Unifying Task Specification in Reinforcement Learning*, 2017.
    """

    state: Float[Array, "rows dim"]
    reward: Float[Array, " rows"]
    next_state: Float[Array, "rows dim"]
    terminated: Bool[Array, " rows"]
    truncated: Bool[Array, " rows"]
    action: Shaped[Array, "rows ..."] | None
    weight: Float[Array, " rows"]
    ratio: Float[Array, " rows"]
    discount: Float[Array, " rows"] | None = None

    def __init__(
        self,
        *,
        state: Numbers,
        reward: Numbers,
        next_state: Numbers,
        terminated: Numbers | None = None,
        truncated: Numbers | None = None,
        action: Numbers | None = None,
        weight: Numbers | None = None,
        ratio: Numbers | None = None,
        discount: Numbers | None = None,
    ) -> None:
        reward = floats("reward", reward)
        if reward.shape[1:] not in [(), (1,)]:
            raise ValueError(
                f"reward must have shape (rows,), not {reward.shape}. For arrays shaped (time, "
                "envs, ...), use lj.Transitions.from_time_major; for several rewards, use jax.vmap"
            )
        single = reward.ndim == 0
        rows = 1 if single else len(reward)
        reward = as_column("reward", reward, rows)

        # Integers and lists have no precision of their own to follow.
        follows = not jnp.issubdtype(getattr(state, "dtype", int), jnp.floating)
        given = as_array("state", state), as_array("next_state", next_state)
        state = converted(exact_floats("state", given[0]), reward.dtype) if follows else given[0]
        next_state = exact_floats("next_state", given[1])
        self.state = as_states("state", state, rows, single)
        dtype = self.state.dtype
        self.next_state = converted(as_states("next_state", next_state, rows, single), dtype)
        if self.next_state.shape != self.state.shape:
            raise ValueError(
                f"next_state has dimension {self.next_state.shape[1]}, "
                f"but state has dimension {self.state.shape[1]}"
            )
        self.reward = filled(reward, dtype, rows)

        weight = as_column("weight", 1.0 if weight is None else weight, rows)

        def factors(name: str, value: Any, allowed: Range) -> Array:
            refuse_outside(allowed, name, column := as_column(name, value, rows), weight)
            return filled(column, dtype, rows)

        self.weight = factors("weight", weight, NON_NEGATIVE)
        self.ratio = factors("ratio", 1.0 if ratio is None else ratio, NON_NEGATIVE)
        self.discount = None if discount is None else factors("discount", discount, ZERO_TO_ONE)

        self.terminated = as_flags("terminated", False if terminated is None else terminated, rows)
        self.truncated = as_flags("truncated", False if truncated is None else truncated, rows)
        action = None if action is None else numeric("action", action)
        self.action = None if action is None else as_actions(action, rows, single)
        _require_distinct(self, *given, action)

    @classmethod
    def from_time_major(
        cls,
        *,
        state: Numbers,
        reward: Numbers,
        next_state: Numbers | None = None,
        last_state: Numbers | None = None,
        **fields: Numbers | None,
    ) -> Self:
        """Transitions from arrays shaped `(time, envs, ...)`, as vectorised environments give them.

        The environments are laid end to end, so that eligibility traces run along each. Each ends
        truncated, unless it terminated. A plain `reshape` would interleave them and cut all traces.

        Args:
            state: The observation at each step.
            reward: What each step paid.
            next_state: What each step led to, before any reset. Without it, a step leads to the
                following `state`. A step that is truncated, or is the last and has no `last_state`,
                then has a `next_state` of NaN, and weight 0 unless it terminates.
            last_state: The observations after the last step, shaped `(envs, ...)`.
            **fields: Any other fields of `Transitions`.

        Raises:
            ValueError: If there is no `last_state`, and keeping only those last steps that
                terminate would bias the data. Under `jit` the weights are NaN instead, and a fit
                to them has the status `INVALID`.

        Example:
            >>> import lstd_jax as lj
            >>> data = lj.Transitions.from_time_major(
            ...     state=[[0, 10], [1, 11]], reward=[[0, 0], [1, 1]], last_state=[2, 12]
            ... )
            >>> data.next_state[:, 0].tolist(), data.truncated.tolist()
            ([1.0, 2.0, 11.0, 12.0], [False, True, False, True])
        """
        if next_state is not None and last_state is not None:
            raise ValueError("give next_state or last_state, not both")
        shape = time_major.shape_of(reward)
        fields |= {"state": state, "reward": reward, "next_state": next_state}
        columns = {name: time_major.end_to_end(name, x, shape) for name, x in fields.items()}
        if next_state is None:
            following = time_major.following_states(state, last_state)
            columns["next_state"] = time_major.end_to_end("state", following, shape)
        data = cls(**columns)

        xp: Any = np if is_eager(data) else jnp
        terminal = xp.asarray(is_terminal(data))
        weight, truncated = xp.asarray(data.weight), xp.asarray(data.truncated)
        is_last, changes = np.arange(len(data)) % shape[0] == shape[0] - 1, {}
        if next_state is None:
            if last_state is None:
                biased = time_major.favours_endings(weight != 0, terminal, is_last)
                if is_concrete(biased) and biased:
                    raise ValueError(
                        "many terminations are in the last time step, whose other transitions have "
                        "no successor, so episodes would seem to end too soon. Give last_state or "
                        "next_state"
                    )
                weight = xp.where(biased, np.nan, weight)
            unknown = truncated | is_last & (last_state is None)
            if last_state is None or fields.get("truncated") is not None:
                changes["next_state"] = xp.where(unknown[:, None], np.nan, data.next_state)
            weight = xp.where(dropped := unknown & ~terminal, 0, weight)
            truncated = truncated | ~terminal & xp.roll(dropped, -1)
        if fields.get("weight") is not None:
            is_last = is_last | time_major.last_weighted(weight, shape)
        changes |= {"weight": weight, "truncated": truncated | ~terminal & is_last}
        changed = list(map(converted, changes.values()))
        return eqx.tree_at(lambda x: [getattr(x, name) for name in changes], data, changed)

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """The rows of all the parts, one part after another.

        An episode goes on into the next part only if no flag ends it, and that part starts at its
        `next_state`. So pieces of one run join up again, and separate rollouts stay apart.

        Example:
            >>> import lstd_jax as lj
            >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 2])
            >>> lj.Transitions.concatenate([data, data[:1]]).reward.tolist()
            [0.0, 1.0, 0.0]
        """
        listed = [] if isinstance(parts, Transitions) else [*map(require_rows, parts)]
        if not listed:
            raise ValueError("parts must be a list of at least one lj.Transitions")
        columns = {name: [getattr(x, name) for x in listed] for name in vars(listed[0])}
        if any(x.discount is not None for x in listed):
            ones = (np.ones(len(x), x.reward.dtype) for x in listed)
            columns["discount"] = [
                y if x.discount is None else x.discount for x, y in zip(listed, ones, strict=True)
            ]
        return replaced(listed[0], **{name: joined(name, x) for name, x in columns.items()})

    def replace(self, **fields: Numbers | None) -> Self:
        """A copy with some fields changed, which are checked as in the constructor.

        A transition of weight 0 whose successor is unknown keeps that weight. To keep all other
        padding too, multiply `weight`.

        Example:
            >>> import lstd_jax as lj
            >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 2])
            >>> data.replace(reward=2 * data.reward).reward.tolist()
            [0.0, 2.0]
        """
        current: dict[str, Any] = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(self)
        }
        if wrong := sorted(fields.keys() - current.keys()):
            raise ValueError(f"Transitions has no field {wrong[0]}, only {', '.join(current)}")
        if self.reward.ndim > 1:
            require_rows(self)
        if self.reward.ndim and "reward" in fields:
            # To the constructor, one reward would mean one transition.
            reward = floats("reward", fields["reward"])
            fields["reward"] = reward if reward.ndim else filled(reward, reward.dtype, len(self))
        current.update(fields)
        data = type(self)(**current)
        if "weight" not in fields or len(data) != self.weight.size:
            return data
        xp: Any = np if is_eager(self, data) else jnp
        unknown = xp.isnan(xp.asarray(data.next_state)).any(-1) & ~is_terminal(data)
        weight = xp.where(unknown & (xp.asarray(self.weight) == 0), 0, data.weight)
        return eqx.tree_at(lambda x: x.weight, data, converted(weight))

    def __len__(self) -> int:
        return self.reward.shape[-1]

    def __getitem__(self, rows: Any) -> Self:
        """The rows that a slice, an index or an array of indices picks."""
        if not isinstance(rows, slice):
            if is_traced(rows):
                rows = jnp.atleast_1d(jnp.asarray(rows))
            else:
                # JAX would clamp an index that is out of range. NumPy raises.
                np.broadcast_to(False, len(self))[rows := np.atleast_1d(rows)]
        if is_eager(self, rows):
            return jax.tree.map(lambda field: jax.device_put(np.asarray(field)[rows]), self)
        return jax.tree.map(lambda field: jnp.asarray(field)[rows], self)

    @property
    def num_episodes(self) -> Int[Array, ""]:
        """How many episodes end in these rows. The last one counts only if a flag ends it."""
        if self.reward.ndim > 1:
            return jax.vmap(lambda data: data.num_episodes)(self)
        if not len(data := require_rows(self)):
            return converted(np.int32(0))
        path = Path.of(data)
        last = len(data) - 1 - path.live[::-1].argmax()
        unfinished = path.live[last] & ~path.stops[last]
        return converted(Boundaries.of(path).first.sum() - unfinished)


def require_rows(data: Any) -> Transitions:
    """`data` as one set of transitions. A single row, as `lax.scan` hands it over, is one."""
    if not isinstance(data, Transitions):
        raise ValueError(f"data must be lj.Transitions, but is {type(data).__name__}")
    if data.reward.ndim == 0:
        return jax.tree.map(lambda field: field[None], data)
    if data.reward.ndim != 1:
        raise ValueError(
            f"data must be one set of rows, but its rewards have shape {data.reward.shape}; "
            "use jax.vmap for a batch"
        )
    return data


def _require_distinct(data: Transitions, state: Any, next_state: Any, action: Any) -> None:
    """Refuse the arrays as they were given, if `data` has lost differences that matter."""
    dtype, rows = data.state.dtype, len(data)
    ends = state, next_state
    states = is_concrete(ends) and any(narrows(x, dtype) for x in ends)
    actions = data.action is not None and narrows(action, data.action.dtype)
    if not (states or actions) or not rows:
        return
    # Inside `jit` even given flags are traced by now, and then every row counts.
    live = goes_on = np.ones(rows, bool)
    if is_concrete(data):
        live = np.asarray(data.weight) != 0
        goes_on = live & ~is_terminal(data)
    if states:
        here, there = (np.asarray(x).reshape(rows, -1) for x in ends)
        require_distinct("state", dtype, (here, live), (there, goes_on))
    if actions and data.action is not None:
        require_distinct("action", data.action.dtype, (action.reshape(rows, -1), live))
