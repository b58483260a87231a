"""Gathering transitions from an environment."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from lstd_jax.core.arguments import count, is_traced, require_key
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.tracing import as_jittable
from lstd_jax.core.transitions import Transitions
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.stepping import EpisodeState, act, as_policy, begin, observe, seen_by, take
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import scan
from lstd_jax.policies import Uniform, require_log_probs

__all__ = ["rollout"]

# Rows are counted in int32, and this many take over 20 GB.
_MOST_STEPS = 2**30


def rollout(
    key: PRNGKeyArray,
    env: Env,
    policy: Callable[..., Any] | None = None,
    *,
    steps: int,
    lanes: int = 1,
    episodes: int | Int[Array, ""] | None = None,
    target: Any = None,
) -> Transitions:
    """Run a policy in an environment and return the transitions, resetting after each episode.

    Args:
        key: A JAX random key.
        env: The environment.
        policy: A function `policy(key, observation) -> action`. By default uniform random.
        steps: The exact number of transitions to return.
        lanes: The number of parallel environments. More are faster. It must divide `steps`. Their
            transitions are returned one environment after another, and each one's last transition
            is truncated unless it terminated. Short lanes over-sample early states. Use `lanes=1`
            with `forgetting` or `learning_curve`: both read transitions in time order.
        episodes: If given, only this many whole episodes count, shared among the lanes. The
            transitions after them have weight 0.
        target: A target policy, for off-policy evaluation. The result's `ratio` then holds the
            importance ratios. Both `target` and `policy` need a `log_prob` method.

    Returns:
        `steps` transitions.

    Raises:
        ValueError: If `episodes` do not fit in `steps`. Under `jit` the weights are NaN instead,
            and a fit to them has the status `INVALID`. Also if an action is out of range, which
            under `jit` gets a NaN reward.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> data = lj.rollout(jax.random.key(0), lj.envs.BoyanChain(), steps=1000)
        >>> data.state.shape, data.reward.shape
        ((1000, 1), (1000,))
    """
    require_key(key)
    steps, lanes = count("steps", steps), count("lanes", lanes)
    if steps > _MOST_STEPS:
        raise ValueError(f"steps must be at most {_MOST_STEPS:,}, but is {steps:,}")
    if steps % lanes:
        raise ValueError(f"lanes must divide steps, but {lanes} does not divide {steps}")
    if episodes is not None and not is_traced(episodes):
        episodes = count("episodes", episodes)
    policy = as_policy(env, policy)
    require_log_probs(policy, target)
    target = None if target is None else as_jittable("target", target)

    wanted = None if episodes is None else jnp.asarray(episodes)
    data = _run_lanes(key, env, policy, target, wanted, steps // lanes, lanes)
    if not is_traced(data) and env.num_actions is not None:
        _require_known(np.asarray(data.action), env.num_actions)
    if episodes is not None and not is_traced(data) and jnp.isnan(data.weight[0]):
        raise ValueError(
            f"{episodes} episodes do not fit in {steps} steps: each of the {lanes} lanes must "
            f"finish its share in {steps // lanes} steps. Raise steps, or use fewer lanes"
        )
    return data


def _require_known(actions: np.ndarray, num_actions: int) -> None:
    if (unknown := ~np.isin(actions, np.arange(num_actions))).any():
        failed = " A policy whose fit failed draws -1." if actions[unknown][0] == -1 else ""
        raise ValueError(
            f"policy must choose a whole number from 0 to {num_actions - 1}, but chose "
            f"{actions[unknown][0]} in transition {unknown.argmax()}.{failed}"
        )


@filter_jit
@per_device
def _run_lanes(
    key: PRNGKeyArray,
    env: Env,
    policy: Any,
    target: Any,
    episodes: Int[Array, ""] | None,
    length: int,
    lanes: int,
) -> Transitions:
    # A CPU hashes keys far faster in bulk than step by step, so all that can be is drawn first.
    blind = type(policy) is Uniform

    def draw(key: PRNGKeyArray) -> tuple[Array, list[PRNGKeyArray]]:
        # One by one, so that a key which the environment ignores is never made.
        action_key, *keys = (jax.random.fold_in(key, use) for use in range(3))
        return policy(action_key, None) if blind else action_key, keys

    def transition(
        current: EpisodeState, draws: tuple[Array, list]
    ) -> tuple[EpisodeState, dict[str, Array]]:
        action = draws[0] if blind else act(draws[0], env, policy, current.state)
        current, time_step = take(draws[1], env, action, current)
        observed = {
            "state": observe(env, time_step.state),
            "next_state": observe(env, time_step.next_state),
        }
        row = time_step._asdict() | observed
        if target is not None:
            ours, theirs = (
                each.log_prob(seen_by(each, env, time_step.state), time_step.action)
                for each in (policy, target)
            )
            row["ratio"] = jnp.exp(theirs - ours)
        return current, row

    def lane(key: PRNGKeyArray) -> dict[str, Array]:
        keys = jax.random.split(key, length + 1)
        return scan(transition, begin(keys[0], env), jax.vmap(draw)(keys[1:]))[1]

    rows = jax.vmap(lane)(jax.random.split(key, lanes))
    ends = rows["terminated"] | rows["truncated"]
    if episodes is not None:
        rows["weight"] = _whole_episodes(ends, episodes)
    last = jnp.arange(length) == length - 1
    rows["truncated"] |= last & ~rows["terminated"]
    # The compiler may compute a state twice and round it two ways, which would cut every trace.
    following = jnp.roll(rows["state"], -1, axis=1)
    rows["next_state"] = jnp.where((ends | last)[..., None], rows["next_state"], following)
    return Transitions(**{name: jax.lax.collapse(column, 0, 2) for name, column in rows.items()})


def _whole_episodes(ends: Array, episodes: Int[Array, ""]) -> Array:
    """Weights that keep each lane's share of the episodes, or NaN if any lane falls short.

    The shares are fixed beforehand. Taking whichever episodes end first would favour short ones.
    """
    lanes = len(ends)
    share = episodes // lanes + (jnp.arange(lanes) < episodes % lanes)
    finished = jnp.cumsum(ends, axis=1)
    enough = (finished[:, -1] >= share).all() & (episodes >= 1)
    return jnp.where(enough, finished - ends < share[:, None], jnp.nan)
