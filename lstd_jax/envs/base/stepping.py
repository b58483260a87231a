"""Calling a user's environment and policy so that the results can be a loop's carry.

Users return Python numbers, lists and arrays of mixed dtypes, and `lax.scan` takes none of those.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import floats
from lstd_jax.core.tracing import as_jittable, select
from lstd_jax.envs.base.env import Env
from lstd_jax.policies import Uniform


def require_instance(env: Env) -> None:
    """Raise unless this is an `Env` at all."""
    if not isinstance(env, Env):
        given = f"the class; write {env.__name__}()" if isinstance(env, type) else f"{env!r:.80}"
        advice = "; run a Gymnasium environment with lj.collect" * hasattr(env, "unwrapped")
        raise ValueError(
            f"env must be an instance of a subclass of lj.envs.Env, not {given}{advice}"
        )


def require_env(env: Env) -> None:
    """Raise unless this is an environment that can be run."""
    require_instance(env)
    if missing := [name for name in ("num_actions", "max_steps") if not hasattr(env, name)]:
        raise ValueError(f"env has no {missing[0]}; lj.envs.check(env) lists what it needs")


def as_policy(env: Env, policy: Callable[..., Any] | None) -> Any:
    """The policy that was given, or else the uniform one."""
    require_env(env)
    if policy is None:
        if env.num_actions is None:
            raise ValueError("policy is needed, since the environment's actions are continuous")
        return Uniform(env.num_actions)
    if not callable(policy):
        raise ValueError(f"policy must be a function (key, observation), but is {policy!r:.80}")
    theirs = getattr(policy, "num_actions", None)
    if isinstance(theirs, int) and theirs != env.num_actions:
        raise ValueError(f"policy has {theirs} actions, but the environment has {env.num_actions}")
    return as_jittable("policy", policy)


def reset(key: PRNGKeyArray, env: Env) -> Any:
    """A start state made of arrays."""
    return jax.tree.map(jnp.asarray, env.reset(key))


def observe(env: Env, state: Any) -> Float[Array, " dim"]:
    """The observation as a vector of floats."""
    observation = jnp.atleast_1d(floats("the observation", env.observe(state)))
    if observation.ndim > 1:
        raise ValueError(
            f"an observation must be a vector, not {observation.shape}; flatten it in observe"
        )
    return observation


def seen_by(policy: Any, env: Env, state: Any) -> Any:
    """The state if the policy asks for it, and otherwise the observation."""
    seen = state if getattr(policy, "needs_state", False) else observe(env, state)
    if env.num_actions is not None and hasattr(policy, "probabilities"):
        shape = jax.eval_shape(lambda: policy.probabilities(seen)).shape
        if shape != (env.num_actions,):
            raise ValueError(
                f"the policy has probabilities of shape {shape}, "
                f"but the environment has {env.num_actions} actions"
            )
    return seen


def act(key: PRNGKeyArray, env: Env, policy: Any, state: Any) -> Any:
    """The policy's action in a state."""
    action = policy(key, seen_by(policy, env, state))
    if env.num_actions is not None and jnp.asarray(action).dtype == bool:
        return jnp.asarray(action, jnp.int32)
    return action


def step(
    key: PRNGKeyArray, env: Env, state: Any, action: Any
) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
    """`env.step` with the state's dtypes kept. An action out of range gives a NaN reward."""
    next_state, reward, terminated = env.step(key, state, action)
    if jnp.issubdtype(jnp.asarray(terminated).dtype, jnp.floating):
        raise ValueError(
            "step must return (next_state, reward, terminated), and terminated must be a boolean"
        )
    reward = jnp.asarray(reward, observe(env, state).dtype).reshape(())
    if env.num_actions is not None:
        if jnp.ndim(action):
            raise ValueError(f"policy must give one whole number, not shape {jnp.shape(action)}")
        known = (action >= 0) & (action < env.num_actions) & (action == jnp.round(action))
        reward = jnp.where(known, reward, jnp.nan)
    next_state = jax.tree.map(_like, state, next_state)
    return next_state, reward, jnp.asarray(terminated, bool).reshape(())


class TimeStep(NamedTuple):
    """One step of an episode, in the environment's own states."""

    state: Any
    action: Any
    reward: Float[Array, ""]
    next_state: Any
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


class EpisodeState(NamedTuple):
    """Where an episode has got to, and after how many steps."""

    state: Any
    age: Int[Array, ""]


def begin(key: PRNGKeyArray, env: Env) -> EpisodeState:
    """The start of an episode."""
    return EpisodeState(reset(key, env), jnp.int32(0))


def play(
    key: PRNGKeyArray, env: Env, policy: Any, current: EpisodeState
) -> tuple[EpisodeState, TimeStep]:
    """Take one step, and begin again if it ends the episode. The step keeps the final state."""
    action_key, *keys = jax.random.split(key, 3)
    return take(keys, env, act(action_key, env, policy, current.state), current)


def take(
    keys: list[PRNGKeyArray], env: Env, action: Any, current: EpisodeState
) -> tuple[EpisodeState, TimeStep]:
    """`play` once the action is chosen, with a key for the step and one for a reset."""
    step_key, reset_key = keys
    next_state, reward, terminated = step(step_key, env, current.state, action)
    onward = EpisodeState(next_state, current.age + 1)
    truncated = ~terminated & (env.max_steps is not None and onward.age >= env.max_steps)
    time_step = TimeStep(current.state, action, reward, next_state, terminated, truncated)
    return select(terminated | truncated, begin(reset_key, env), onward), time_step


def _like(old: Array, new: Any) -> Array:
    old, new = jnp.asarray(old), jnp.asarray(new)
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise ValueError(
            f"step turns a state of {old.dtype} into {new.dtype}; make reset return floats"
        )
    return new if new.dtype == old.dtype else new.astype(old.dtype)
