"""Values by simulation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import Numbers, count, is_traced, require_key
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.tracing import select
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.states import as_states
from lstd_jax.envs.base.stepping import act, as_policy, observe, step

_NEGLIGIBLE_DISCOUNT = 1e-9
_MOST_STEPS = 1_000_000
_LANES_PER_STATE = 256
_LANES_AT_ONCE = 2048


def monte_carlo(
    key: PRNGKeyArray,
    env: Env,
    policy: Callable[..., Any] | None,
    states: Any,
    *,
    gamma: Numbers,
    episodes: int,
) -> tuple[Float[Array, " states"], Float[Array, " states"]]:
    """Estimate a policy's value at given states, as the mean discounted return of rollouts.

    An episode runs until it terminates or γᵗ falls below 1e-9. It continues past `env.max_steps`,
    because the time limit is not part of the value that learners estimate.

    Args:
        key: A JAX random key.
        env: The environment.
        policy: The policy to evaluate. `None` means uniform random.
        states: States of the environment (not observations), stacked along a first axis.
        gamma: The discount factor γ.
        episodes: The number of episodes from each state. With only one, the standard error is NaN.

    Returns:
        The mean return from each state, and its standard error.

    Raises:
        ValueError: If an episode has not ended after a million steps. Under `jit` the results are
            NaN instead.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> key, env = jax.random.key(0), lj.envs.BoyanChain()
        >>> mean, error = lj.truth.monte_carlo(key, env, None, [[12], [3]], gamma=1, episodes=1000)
        >>> print(mean.round())
        [-24.  -6.]
    """
    require_key(key)
    gamma, episodes = GAMMA.check(gamma), count("episodes", episodes)
    starts = as_states("states", env, states)
    mean, error, endless = _estimate(key, env, as_policy(env, policy), starts, gamma, episodes)
    if not is_traced(endless) and endless.any():
        raise ValueError(
            f"an episode from state {endless.argmax()} had not terminated after {_MOST_STEPS:,} "
            "steps; use a lower gamma"
        )
    return mean, error


class _Lane(NamedTuple):
    """Episodes from one state, run one after another so that none waits for the longest."""

    key: PRNGKeyArray
    state: Any
    age: Int[Array, ""]
    discount: Float[Array, ""]
    gain: Float[Array, ""]
    finished: Int[Array, ""]
    mean: Float[Array, ""]
    squares: Float[Array, ""]


@filter_jit
def _estimate(
    key: PRNGKeyArray, env: Env, policy: Any, starts: Any, gamma: Array, episodes: int
) -> tuple[Array, Array, Bool[Array, " states"]]:
    lanes = min(episodes, _LANES_PER_STATE)
    shares = episodes // lanes + (jnp.arange(lanes) < episodes % lanes)

    def from_state(key: PRNGKeyArray, start: Any) -> tuple[Array, Array, Array]:
        run = jax.vmap(lambda key, share: _run_lane(key, env, policy, start, gamma, share))
        done = run(jax.random.split(key, lanes), shares)
        mean = (done.finished * done.mean).sum() / episodes
        squares = (done.squares + done.finished * (done.mean - mean) ** 2).sum()
        endless = (done.finished < shares).any()
        sound = GAMMA.holds(gamma) & ~endless
        error = jnp.sqrt(squares / (episodes - 1) / episodes)
        return jnp.where(sound, mean, jnp.nan), jnp.where(sound, error, jnp.nan), endless

    keys = jax.random.split(key, len(jax.tree.leaves(starts)[0]))
    return jax.lax.map(lambda x: from_state(*x), (keys, starts), batch_size=_LANES_AT_ONCE // lanes)


def _run_lane(
    key: PRNGKeyArray, env: Env, policy: Any, start: Any, gamma: Array, share: Array
) -> _Lane:
    zero = jnp.zeros((), observe(env, start).dtype)
    gamma = jnp.where(GAMMA.holds(gamma), gamma, 0).astype(zero.dtype)
    first = _Lane(key, start, jnp.int32(0), zero + 1, zero, jnp.int32(0), zero, zero)

    def advance(lane: _Lane) -> _Lane:
        key, action_key, step_key = jax.random.split(lane.key, 3)
        action = act(action_key, env, policy, lane.state)
        state, reward, terminated = step(step_key, env, lane.state, action)
        gain, discount = lane.gain + lane.discount * reward, lane.discount * gamma
        going_on = lane._replace(
            key=key, state=state, age=lane.age + 1, discount=discount, gain=gain
        )

        # Welford's update, which does not cancel when the returns hardly vary.
        finished = lane.finished + 1
        mean = lane.mean + (gain - lane.mean) / finished
        squares = lane.squares + (gain - lane.mean) * (gain - mean)
        afresh = first._replace(key=key, finished=finished, mean=mean, squares=squares)
        return select(terminated | (discount < _NEGLIGIBLE_DISCOUNT), afresh, going_on)

    return jax.lax.while_loop(
        lambda lane: (lane.finished < share) & (lane.age < _MOST_STEPS), advance, first
    )
