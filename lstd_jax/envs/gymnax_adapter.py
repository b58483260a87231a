"""gymnax's environments as ours. Nothing here imports gymnax."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lstd_jax.core.arguments import Bounds, box, count
from lstd_jax.envs.base.env import Env


def from_gymnax(env: Any, params: Any = None, *, bounds: Any = None) -> Env:
    """Turn a gymnax environment into an `Env`. This needs gymnax 1.1 or newer.

    Observations are flattened. A state is a pair of gymnax's state and its observation, because an
    observation may be noisy and so cannot be recomputed.

    Args:
        env: The gymnax environment.
        params: Its parameters; by default `env.default_params`. All except `max_steps_in_episode`
            can be traced and mapped.
        bounds: `(low, high)` around the flattened observations. By default the bounds of the
            observation space, which must then be finite.

    Returns:
        An environment for `lj.rollout`.

    Example:
        >>> import lstd_jax as lj
        >>> import gymnax
        >>> env = lj.envs.from_gymnax(*gymnax.make("MountainCar-v0"))
        >>> env.num_actions, env.max_steps
        (3, 200)
    """
    if not hasattr(env, "step_env"):
        raise ValueError(
            f"env must be a gymnax environment, as in from_gymnax(*gymnax.make(name)), but is "
            f"{env!r:.80}; for a Gymnasium environment, use lj.collect"
        )
    if not hasattr(env, "is_truncated"):
        raise ValueError(
            "gymnax must be 1.1 or newer: older ones take time limits for terminations"
        )
    params = env.default_params if params is None else params
    # Spaces build their bounds with jax.numpy, which under jit would hide them from the checks.
    with jax.ensure_compile_time_eval():
        actions, observations = env.action_space(params), env.observation_space(params)
    if not hasattr(actions, "shape"):
        raise ValueError(f"the action space must be Discrete or a Box, but is {actions}")

    start = jax.eval_shape(lambda key: env.reset_env(key, params)[0], jax.random.key(0))
    dim = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(start))
    low, high = box(_declared(observations) if bounds is None else bounds)
    if len(low) not in (1, dim):
        raise ValueError(f"bounds have {len(low)} dimensions, but observations have {dim}")
    return GymnaxTask(
        env=env,
        params=jax.tree.map(jnp.asarray, params),
        bounds=(low.repeat(dim // len(low)), high.repeat(dim // len(low))),
        num_actions=count("the number of actions", actions.n) if hasattr(actions, "n") else None,
        action_shape=tuple(actions.shape),
        max_steps=count("max_steps_in_episode", params.max_steps_in_episode),
    )


class Observed(NamedTuple):
    """gymnax's state, and what was seen of it."""

    state: Any
    observation: Float[Array, " dim"]


class GymnaxTask(Env):
    """What `from_gymnax` returns."""

    env: Any = eqx.field(static=True)
    params: Any
    bounds: Bounds
    num_actions: int | None = eqx.field(static=True)
    action_shape: tuple[int, ...] = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    @property
    def action_bounds(self) -> Any:
        """`(low, high)` around continuous actions."""
        with jax.ensure_compile_time_eval():
            space = self.env.action_space(self.params)
            return tuple(jnp.broadcast_to(x, space.shape) for x in (space.low, space.high))

    def reset(self, key: PRNGKeyArray) -> Observed:
        observation, state = self.env.reset_env(key, self.params)
        return Observed(state, _flatten(observation))

    def step(
        self, key: PRNGKeyArray, state: Observed, action: Any
    ) -> tuple[Observed, Float[Array, ""], Bool[Array, ""]]:
        # gymnax's `step` would reset, and so lose the state in which an episode ends.
        observation, next_state, reward, terminated, _ = self.env.step_env(
            key, state.state, jnp.reshape(action, self.action_shape), self.params
        )
        reward, terminated = jnp.asarray(reward, float), jnp.asarray(terminated, bool)
        return Observed(next_state, _flatten(observation)), reward.squeeze(), terminated.squeeze()

    def observe(self, state: Observed) -> Float[Array, " dim"]:
        return state.observation


def _declared(space: Any) -> tuple[Any, Any]:
    if hasattr(space, "n"):
        return 0, space.n - 1
    if not hasattr(space, "low"):
        raise ValueError(
            f"give bounds around the flattened observations, as their space is {space}"
        )
    with jax.ensure_compile_time_eval():
        low, high = (
            jnp.broadcast_to(edge, space.shape).ravel() for edge in (space.low, space.high)
        )
    try:
        return box((low, high))
    except ValueError as error:
        raise ValueError(f"pass bounds=, since the observation space's own {error}") from None


def _flatten(observation: Any) -> Float[Array, " dim"]:
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)], dtype=float)
