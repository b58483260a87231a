"""Any task, with episodes that start where you choose."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lstd_jax.core.arguments import Bounds, box, count
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Function
from lstd_jax.envs.base import mechanics
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.finite_task import FiniteTask, pick
from lstd_jax.envs.base.states import as_states, state_like
from lstd_jax.envs.base.stepping import require_env


@stored_as("with starts")
class WithStarts(Env):
    """A wrapper that changes where a task's episodes start, so that data cover more states.

    Args:
        env: The task.
        starts: States of the task (not observations), stacked along a first axis and sampled
            uniformly. Or a function `starts(key) -> state`.
        max_steps: The time limit: an episode is truncated after this many steps. By default the
            task's own.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.WithStarts(lj.envs.MountainCar(), [[-1.0, 0.0]], max_steps=10)
        >>> print(env.reset(jax.random.key(0)))
        [-1.  0.]
    """

    env: Env
    starts: Any
    max_steps: int | None = eqx.field(static=True)

    def __init__(self, env: Env, starts: Any, *, max_steps: int | None = None) -> None:
        require_env(env)
        self.env = env
        self.max_steps = env.max_steps if max_steps is None else count("max_steps", max_steps)
        if callable(starts):
            self.starts = Function("starts", starts)
            ours, theirs = _state_shapes(self), _state_shapes(env)
            if ours != theirs:
                raise ValueError(f"starts must give states of shape {theirs}, not {ours}")
            return
        starts = as_states("starts", env, starts)
        lengths = {len(leaf) for leaf in jax.tree.leaves(starts)}
        if len(lengths) > 1 or 0 in lengths:
            raise ValueError(f"starts must be one stack of at least one state, not {lengths}")
        self.starts = starts

    @classmethod
    def uniform(cls, env: Env, bounds: Any = None, *, max_steps: int | None = None) -> Self:
        """Start uniformly in a box of states, or among the non-terminal states of a finite task.

        Args:
            env: The task.
            bounds: `(low, high)` around the states, not the observations. By default the task's
                `state_bounds`. If it has none and its observations are its states, its `bounds`.
            max_steps: The time limit: an episode is truncated after this many steps. By default the
                task's own.

        Returns:
            The wrapped task.
        """
        require_env(env)
        if isinstance(env, FiniteTask):
            if bounds is not None:
                raise ValueError("a finite task takes no bounds; use WithStarts(env, states)")
            return cls(env, FiniteTask.evaluation_states(env), max_steps=max_steps)
        if bounds is None:
            if not hasattr(env, "state_bounds") and type(env).observe is not Env.observe:
                raise ValueError(
                    f"{type(env).__name__}'s bounds are around its observations, not its states; "
                    "give bounds around the states, or use WithStarts(env, starts)"
                )
            bounds = getattr(env, "state_bounds", env.bounds)
        like = state_like(env)
        if not jnp.issubdtype(getattr(like, "dtype", int), jnp.floating):
            raise ValueError("uniform needs states that are floats; use WithStarts(env, starts)")
        corners = box(bounds)
        if len(corners[0]) not in (1, like.size):
            raise ValueError(f"bounds have {len(corners[0])} dimensions, but states {like.size}")
        low, high = (jnp.resize(corner, like.shape) for corner in corners)
        return cls(env, eqx.Partial(mechanics.uniform, low=low, high=high), max_steps=max_steps)

    @property
    def num_actions(self) -> int | None:
        return self.env.num_actions

    @property
    def bounds(self) -> Bounds:
        return self.env.bounds

    # Each of these three exists only if the task has it.
    @property
    def action_bounds(self) -> Any:
        return self.env.action_bounds  # type: ignore[attr-defined]

    @property
    def target_policy(self) -> Any:
        return self.env.target_policy  # type: ignore[attr-defined]

    @property
    def behaviour_policy(self) -> Any:
        return self.env.behaviour_policy  # type: ignore[attr-defined]

    def reset(self, key: PRNGKeyArray) -> Any:
        if isinstance(self.starts, Function):
            return self.starts(key)
        index = pick(key, len(jax.tree.leaves(self.starts)[0]))
        return jax.tree.map(lambda stack: stack[index], self.starts)

    def step(
        self, key: PRNGKeyArray, state: Any, action: Any
    ) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        return self.env.step(key, state, action)

    def observe(self, state: Any) -> Float[Array, " dim"]:
        return self.env.observe(state)


def _state_shapes(env: Env) -> Any:
    return jax.tree.map(lambda leaf: leaf.shape, state_like(env))
