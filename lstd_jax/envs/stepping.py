"""Calling a user's environment and policy so that the results can be a loop's carry.

Users return Python numbers, lists and arrays of mixed dtypes, and `lax.scan` takes none of those.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lstd_jax.arguments import floats
from lstd_jax.envs.base import Env
from lstd_jax.policies import Uniform


def as_policy(env: Env, policy: Callable[..., Any] | None) -> Any:
    """The policy that was given, or else the uniform one."""
    if policy is None:
        if env.num_actions is None:
            raise ValueError("policy is needed, since the environment's actions are continuous")
        return Uniform(env.num_actions)
    if not callable(policy):
        raise ValueError(f"policy must be a function (key, observation), but is {policy!r:.80}")
    theirs = getattr(policy, "num_actions", None)
    if isinstance(theirs, int) and theirs != env.num_actions:
        raise ValueError(f"policy has {theirs} actions, but the environment has {env.num_actions}")
    return policy


def reset(key: PRNGKeyArray, env: Env) -> Any:
    """A start state made of arrays."""
    return jax.tree.map(jnp.asarray, env.reset(key))


def observe(env: Env, state: Any) -> Float[Array, " dim"]:
    """The observation as a vector of floats."""
    return jnp.atleast_1d(floats("the observation", env.observe(state)))


def act(key: PRNGKeyArray, env: Env, policy: Any, state: Any) -> Any:
    """The policy's action, from the state or the observation as it asks."""
    return policy(key, state if getattr(policy, "needs_state", False) else observe(env, state))


def step(
    key: PRNGKeyArray, env: Env, state: Any, action: Any
) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
    """`env.step` with the state's dtypes kept. An action out of range gives a NaN reward."""
    next_state, reward, terminated = env.step(key, state, action)
    reward = jnp.asarray(reward, observe(env, state).dtype).reshape(())
    if env.num_actions is not None:
        if jnp.ndim(action):
            raise ValueError(f"policy must give one whole number, not shape {jnp.shape(action)}")
        known = (action >= 0) & (action < env.num_actions) & (action == jnp.round(action))
        reward = jnp.where(known, reward, jnp.nan)
    next_state = jax.tree.map(_like, state, next_state)
    return next_state, reward, jnp.asarray(terminated, bool).reshape(())


def _like(old: Array, new: Any) -> Array:
    old, new = jnp.asarray(old), jnp.asarray(new)
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise ValueError(
            f"step turns a state of {old.dtype} into {new.dtype}; make reset return floats"
        )
    return new if new.dtype == old.dtype else new.astype(old.dtype)
