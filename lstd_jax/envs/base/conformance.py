"""`envs.check`: what is wrong with an environment, in words."""

from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from lstd_jax.core import arguments
from lstd_jax.core.jit import filter_jit
from lstd_jax.envs.base import stepping
from lstd_jax.envs.base.env import Env

_LANES, _STEPS = 16, 64
_MOST_INPUTS = 64


def check(env: Env, policy: Callable[..., Any] | None = None) -> None:
    """Check an environment's attributes, shapes and dtypes, and then run it briefly.

    Args:
        env: The environment.
        policy: The policy to run it with. By default the uniform random policy. For continuous
            actions, the default is the task's `target_policy(0.99)` if it has one, and otherwise
            the shortest vector of zeros that `step` accepts.

    Raises:
        ValueError: If anything is wrong. The message lists each fault found, and how to fix it.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> class Unfinished(lj.envs.Env):
        ...     num_actions, bounds, max_steps = 2, ([0.0], [5.0]), 100
        ...
        ...     def reset(self, key):
        ...         return jnp.zeros(1)
        ...
        ...     def step(self, key, state, action):
        ...         return state + action, -1.0
        >>> lj.envs.check(Unfinished())
        Traceback (most recent call last):
        ValueError: Unfinished is not a valid environment:
        - step must return (next_state, reward, terminated)
    """
    stepping.require_instance(env)
    # Each stage needs the one before it to have passed.
    for stage in (_attributes, _signatures, _behaviour):
        if faults := list(stage(env, policy)):
            listed = "".join(f"\n- {fault}" for fault in faults)
            raise ValueError(f"{type(env).__name__} is not a valid environment:{listed}")


def _attributes(env: Env, policy: Any) -> Iterator[str]:
    for name in ("num_actions", "bounds", "max_steps"):
        try:
            value = getattr(env, name)
            if name == "bounds":
                arguments.box(value)
            elif value is not None:
                arguments.count(name, value)
        except AttributeError as error:
            yield f"{name} is missing ({error}); define it as a class attribute or a property"
        except ValueError as error:
            yield str(error)
    for path, leaf in jax.tree.leaves_with_path(env):
        name = jax.tree_util.keystr(path)[1:]
        if name == "num_actions" or not eqx.is_array_like(leaf):
            yield f"{name} cannot pass through jax.jit; declare it with eqx.field(static=True)"


def _signatures(env: Env, policy: Any) -> Iterator[str]:
    key = jax.random.key(0)
    name = "reset"
    try:
        state = jax.eval_shape(lambda key: stepping.reset(key, env), key)
        name = "observe"
        observation = jax.eval_shape(lambda state: stepping.observe(env, state), state)
        name = "the policy"
        chosen = _policy_to_try(env, policy)
        action = jax.eval_shape(lambda k, s: stepping.act(k, env, chosen, s), key, state)
        name = "step"
        result = jax.eval_shape(lambda *args: env.step(*args), key, state, action)
    except Exception as error:
        traced = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        advice = "; use jax.numpy, and jnp.where in place of if" if traced else ""
        cause = str(error).partition("\n")[0]
        yield f"{name} fails under jit with {type(error).__name__}: {cause}{advice}"
        return

    expected = arguments.box(env.bounds)[0].shape
    if observation.shape != expected:
        yield f"observe gives shape {observation.shape}, but bounds have shape {expected}"
    if not isinstance(result, tuple | list) or len(result) != 3:
        yield "step must return (next_state, reward, terminated)"
        return
    next_state, reward, terminated = result
    if _layout(next_state) != _layout(state):
        yield f"step gives a state like {_layout(next_state)}, but reset like {_layout(state)}"
    for name, value in [("reward", reward), ("terminated", terminated)]:
        if getattr(value, "shape", None) != ():
            yield f"{name} must be a scalar, but is {_layout(value)}"
    if getattr(terminated, "dtype", bool) != np.dtype(bool):
        yield f"terminated must be a boolean, but is {terminated.dtype}"


def _behaviour(env: Env, policy: Any) -> Iterator[str]:
    chosen = _policy_to_try(env, policy)
    keys = jax.random.split(jax.random.key(0), (_LANES, _STEPS))
    observations, rewards = jax.tree.map(np.asarray, _short_runs(env, chosen, keys))
    if not np.isfinite(rewards).all():
        yield "a reward is NaN or infinite, or the policy chose an action out of range"
    if not np.isfinite(observations).all():
        yield "an observation of a state that is not terminal is NaN or infinite"
        return
    # Unbounded quantities such as speeds may stray. Most observations doing so is a mistake.
    low, high = arguments.box(env.bounds)
    slack = 1e-6 * (high - low)
    outside = ((observations < low - slack) | (observations > high + slack)).mean((0, 1))
    for i in np.flatnonzero(outside > 0.5):
        seen = observations[..., i]
        yield (
            f"most observations lie outside bounds in dimension {i}: they run from {seen.min():g} "
            f"to {seen.max():g}, and bounds from {low[i]:g} to {high[i]:g}"
        )


@filter_jit
def _short_runs(env: Env, policy: Any, keys: PRNGKeyArray) -> tuple[Array, Array]:
    def transition(
        current: stepping.EpisodeState, key: PRNGKeyArray
    ) -> tuple[Any, tuple[Array, Array]]:
        current, time_step = stepping.play(key, env, policy, current)
        return current, (stepping.observe(env, time_step.state), time_step.reward)

    def lane(keys: PRNGKeyArray) -> tuple[Array, Array]:
        return jax.lax.scan(transition, stepping.begin(keys[0], env), keys[1:])[1]

    return jax.vmap(lane)(keys)


def _policy_to_try(env: Env, policy: Any) -> Any:
    if policy is None and env.num_actions is None:
        if hasattr(env, "target_policy"):
            # Left alone, an unstable system would leave any bounds.
            return env.target_policy(0.99)
        # An environment does not declare how many inputs it has.
        zeros = [_zeros(inputs) for inputs in range(1, _MOST_INPUTS + 1)]
        return next((each for each in zeros if _suits(env, each)), zeros[0])
    return stepping.as_policy(env, policy)


def _zeros(inputs: int) -> Callable[..., Array]:
    return lambda key, observation: jnp.zeros(inputs, observation.dtype)


def _suits(env: Env, policy: Any) -> bool:
    """Whether `step` takes the policy's action, and gives a state like the one it was given."""

    def states(key: PRNGKeyArray) -> tuple[Any, Any]:
        state = stepping.reset(key, env)
        return state, env.step(key, state, stepping.act(key, env, policy, state))[0]

    try:
        before, after = jax.eval_shape(states, jax.random.key(0))
    except Exception:
        return False
    return _layout(before) == _layout(after)


def _layout(tree: Any) -> Any:
    """Shapes and kinds of number. Precision is left out, since callers keep the state's own."""
    return jax.tree.map(
        lambda x: f"{'float' if jnp.issubdtype(x.dtype, jnp.floating) else 'int'}{list(x.shape)}",
        tree,
    )
