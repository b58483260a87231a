"""Gathering transitions from a Gymnasium environment, one Python step at a time."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from lstd_jax.core.arguments import count, floats, numeric, require_key
from lstd_jax.core.float64 import Precision
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.traces import Trace
from lstd_jax.core.transitions import Transitions
from lstd_jax.envs.base.env import Env
from lstd_jax.policies import Listed, Policy, Uniform, require_log_probs

__all__ = ["collect"]

_KEYS_AT_ONCE = 100


def collect(
    key: PRNGKeyArray,
    env: Any,
    policy: Callable[..., Any] | None = None,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    target: Any = None,
) -> Transitions:
    """Run a policy in a Gymnasium environment and return the transitions.

    This is `lj.rollout` for environments that are not written in JAX, so it cannot run under `jit`.
    Observations are flattened to vectors, both for the policy and in the result. A `Discrete`
    observation becomes a vector that holds its number. Discrete actions count from 0, except that
    a `Listed` policy, as from `train`, lists the environment's own.

    Args:
        key: A JAX random key. It seeds the environment too.
        env: The environment, as `gymnasium.make` returns it.
        policy: A function `policy(key, observation) -> action`, which need not use JAX. By default,
            actions are sampled from the action space.
        steps: The number of transitions to gather. With `episodes`, it is an upper limit.
        episodes: The number of whole episodes to gather.
        target: A target policy, for off-policy evaluation. The result's `ratio` then holds the
            importance ratios. Both `target` and `policy` need a `log_prob` method.

    Returns:
        The transitions. The last one is truncated unless it terminated.

    Raises:
        ValueError: If `episodes` do not fit in `steps`, or the policy gives an invalid action.

    Example:
        >>> import gymnasium
        >>> import jax
        >>> import lstd_jax as lj
        >>> data = lj.collect(jax.random.key(0), gymnasium.make("CartPole-v1"), steps=100)
        >>> data.state.shape
        (100, 4)
    """
    require_key(key)
    if steps is None and episodes is None:
        raise ValueError("give steps or episodes, to say how much to gather")
    steps = None if steps is None else count("steps", steps)
    episodes = None if episodes is None else count("episodes", episodes)
    _check(env, policy, target)
    # Only a uniform choice among discrete actions has a probability that goes without saying.
    if target is not None and policy is None and is_discrete(env.action_space):
        behaviour: Any = Uniform(env.action_space.n)
    else:
        behaviour = policy
    require_log_probs(behaviour, target)

    rows, ended = [], 0
    for row in itertools.islice(_play(key, env, policy), steps):
        rows.append(row)
        ended += row.terminated or row.truncated
        if ended == episodes:
            break
    if episodes is not None and ended < episodes:
        raise ValueError(f"only {ended} of {episodes} episodes fit in {steps} steps; raise steps")

    rows[-1] = rows[-1]._replace(truncated=not rows[-1].terminated)
    columns = Row(*map(np.array, zip(*rows, strict=True)))
    ratio = None
    if target is not None:
        ratio = np.exp(_log_probs(target, columns) - _log_probs(behaviour, columns))
    return Transitions(**columns._asdict(), ratio=ratio)


class Row(NamedTuple):
    """One transition."""

    state: Any
    action: Any
    reward: Any
    next_state: Any
    terminated: Any
    truncated: Any


def require_gymnasium(env: Any) -> None:
    """Refuse anything but one Gymnasium environment whose actions are numbers."""
    if hasattr(env, "step_env"):
        raise ValueError("env is gymnax's: give lj.envs.from_gymnax(env) to lj.rollout or train")
    if not hasattr(env, "action_space") or hasattr(env, "num_envs"):
        raise ValueError(f"env must be a single environment from gymnasium.make, not {env!r:.80}")
    if env.action_space.shape is None:
        raise ValueError(f"actions must be numbers or arrays, not from {env.action_space}")


def _check(env: Any, policy: Any, target: Any) -> None:
    if isinstance(env, Env):
        raise ValueError("env is written in JAX: use lj.rollout")
    require_gymnasium(env)
    space = env.action_space
    if policy is not None and not callable(policy):
        raise ValueError(f"policy must be a function (key, observation), but is {policy!r:.80}")
    ours = int(space.n) if is_discrete(space) else None
    for name, given in [("policy", policy), ("target", target)]:
        if getattr(given, "needs_state", False):
            raise ValueError(f"{name} needs the state, but Gymnasium shows only observations")
        if getattr(given, "num_actions", None) not in (None, ours):
            raise ValueError(f"{name} has {given.num_actions} actions, but their space is {space}")


def _play(key: PRNGKeyArray, env: Any, policy: Any) -> Iterator[Row]:
    seed_key, policy_key = jax.random.split(key)
    env_seed, action_seed = jax.random.bits(seed_key, (2,), jnp.uint32).tolist()
    space, keys = env.action_space, _keys(policy_key)
    if policy is None:
        space.seed(action_seed)
        return play(env, env_seed, lambda _: space.sample() - first_action(space))
    if isinstance(policy, Listed):
        policy = Listed(policy.choice, policy.actions - first_action(space))
    policy = compiled(policy) if isinstance(policy, Policy | Listed) else policy
    return play(env, env_seed, lambda state: as_action(space, policy(next(keys), state.copy())))


def play(env: Any, seed: int, choose: Callable[[np.ndarray], Any]) -> Iterator[Row]:
    """Rows without end. An episode is not begun until a row of it is wanted."""
    first = first_action(env.action_space)
    for each in itertools.chain([seed], itertools.repeat(None)):
        state, terminated, truncated = _flatten(env.reset(seed=each)[0]), False, False
        while not (terminated or truncated):
            action = choose(state)
            observation, reward, terminated, truncated, _ = env.step(action + first)
            next_state, cut = _flatten(observation), bool(truncated and not terminated)
            yield Row(state, action, np.asarray(reward).item(), next_state, bool(terminated), cut)
            state = next_state


def first_action(space: Any) -> int:
    """What to add to an action that counts from 0."""
    return int(space.start) if is_discrete(space) else 0


def compiled(policy: Callable[..., Any]) -> Callable[..., Any]:
    """The policy as it is at the first step, since tracing it at each would take too long."""

    programs: list[Callable[..., Any]] = []

    def call(*arrays: Any) -> Any:
        if not programs:
            trace = Trace.of(policy, list(map(jax.typeof, arrays)), Precision.now())
            programs.append(jax.device_put(trace).repeatable(*arrays))
        return programs[0](*arrays)

    return call


def _keys(key: PRNGKeyArray) -> Iterator[PRNGKeyArray]:
    """Fresh keys without end, split off in batches because a call costs more than a key."""
    while True:
        key, *batch = _split(key)
        yield from batch


@jax.jit
def _split(key: PRNGKeyArray) -> list[PRNGKeyArray]:
    return list(jax.random.split(key, _KEYS_AT_ONCE))


def is_discrete(space: Any) -> bool:
    """Whether this is a `Discrete` space."""
    return hasattr(space, "n") and space.shape == ()


def _flatten(observation: Any) -> np.ndarray:
    """A copy, since environments may overwrite the arrays that they return."""
    leaves = [numeric("observations", leaf).ravel() for leaf in jax.tree.leaves(observation)]
    return np.concatenate(leaves, dtype=float)


def as_action(space: Any, chosen: Any) -> Any:
    """What a policy has chosen, in the form that the space has."""
    action = numeric("the policy's action", chosen)
    if is_discrete(space):
        if action.size != 1 or action.item() not in range(space.n):
            raise ValueError(f"policy must give one action from 0 to {space.n - 1}, not {action}")
        return int(action.item())
    # Actions beyond a box's edges pass: a Gaussian policy gives some, and environments clip them.
    if action.size != np.prod(space.shape) or not np.isfinite(action).all():
        raise ValueError(f"policy must give finite actions of shape {space.shape}, not {action}")
    cast = action.reshape(space.shape).astype(space.dtype)
    if cast.dtype.kind != "f" and (cast.ravel() != action.ravel()).any():
        raise ValueError(f"policy must give whole numbers for {space}, not {action}")
    return cast


def _log_probs(policy: Any, rows: Row) -> np.ndarray:
    if isinstance(policy, Policy):
        return np.asarray(_all_log_probs(policy, floats("state", rows.state), rows.action))
    each = [policy.log_prob(*pair) for pair in zip(rows.state, rows.action, strict=True)]
    if np.size(each[0]) != 1:
        raise ValueError(f"log_prob must give one number for a whole action, not {each[0]}")
    return np.ravel(each)


@filter_jit
def _all_log_probs(policy: Policy, states: Array, actions: Array) -> Float[Array, " rows"]:
    return jax.vmap(policy.log_prob)(states, actions)
