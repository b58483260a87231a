"""The value of each action: looked up through a model, or learned without one."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.control.support import Support
from lstd_jax.core.arguments import Numbers, floats
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Jittable
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.states import state_like
from lstd_jax.envs.base.stepping import observe, step
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.sums import encode_rows
from lstd_jax.value import ValueFunction


@stored_as("action value")
class ActionValue(Jittable):
    """Q(x, a) = features(x) · weights[a].

    Attributes:
        features: The feature map, which all actions share.
        weights: A row for each action, NaN if the fit failed.
        support: What the data say of each action. With `None`, all are supported everywhere.
        allowed: A function that gives a flag for each action at one observation, or `None`.
    """

    features: FeatureMap
    weights: Float[Array, "actions capacity"]
    support: Support | None = None
    allowed: Any = None

    @property
    def num_actions(self) -> int:
        """How many actions there are."""
        return self.weights.shape[-2]

    def __call__(self, observations: Numbers) -> Float[Array, "... actions"]:
        """Each action's value for one observation, or for an array of them."""
        return map_points(_action_values, self, self._points(observations))

    def supported(self, observations: Numbers) -> Bool[Array, "... actions"]:
        """The allowed actions that the data speak of there, or else all that are allowed."""
        return map_points(_supported, self, self._points(observations))

    def _points(self, observations: Numbers) -> Float[Array, "... dim"]:
        if self.weights.ndim > 2:
            raise ValueError(
                f"this holds a batch of {self.weights.shape[:-2]} fits; "
                "call it under jax.vmap, as it was made"
            )
        return self.features.points(observations)


@jit
def _action_values(q: ActionValue, points: Float[Array, "... dim"]) -> Float[Array, "... actions"]:
    return jax.vmap(lambda row: ValueFunction(q.features, row)(points), out_axes=-1)(q.weights)


@jit
def _supported(q: ActionValue, points: Float[Array, "rows dim"]) -> Bool[Array, "rows actions"]:
    allowed = allowed_at(q.allowed, points, q.num_actions)
    if q.support is None:
        return allowed
    features = q.features.for_dimension(points.shape[-1])
    encoded = encode_rows(features, points.astype(jnp.result_type(points, q.weights)))
    return q.support(encoded, allowed.T).T


def allowed_at(allowed: Any, points: Array, num_actions: int) -> Bool[Array, "rows actions"]:
    """The flags that the user's function gives at each point. Without one, all are set."""
    if allowed is None:
        return jnp.ones((len(points), num_actions), bool)
    try:
        flags = jax.vmap(lambda point: jnp.asarray(allowed(point)))(points)
    except TypeError as error:
        raise ValueError(
            "allowed must be a function of one observation in jax.numpy, with jnp.where in place "
            "of if; calling it gave: " + str(error).partition("\n")[0]
        ) from error
    if flags.shape[1:] != (num_actions,):
        raise ValueError(
            f"allowed must give one flag for each of the {num_actions} actions, but gives shape "
            f"{flags.shape[1:]}"
        )
    return flags != 0


@stored_as("look-ahead")
class LookAhead(Jittable):
    """Q(s, a) = E[r + γ·V(s′)], from the environment's own `step`.

    The mean is over the same `draws` keys at every call, so this is a function of the state alone
    and a policy built on it has exact probabilities.
    """

    env: Env
    value: ValueFunction
    gamma: Float[Array, ""]
    draws: int = eqx.field(static=True)
    needs_state: ClassVar[bool] = True

    @property
    def num_actions(self) -> int | None:
        """How many actions there are."""
        return self.env.num_actions

    def __call__(self, state: Any) -> Float[Array, " actions"]:
        """Each action's value in one of the environment's states."""
        keys = jax.random.split(jax.random.key(0), self.draws)
        state = jax.tree.map(_one_state, state_like(self.env), state)
        return look_ahead(keys, self.env, self.value, self.gamma, state)


def _one_state(like: jax.ShapeDtypeStruct, given: Any) -> Array:
    given = floats("state", given) if jnp.issubdtype(like.dtype, jnp.floating) else given
    given = jnp.asarray(given)
    if given.size != like.size:
        raise ValueError(
            f"the look-ahead takes one of the environment's states, of shape {like.shape}, "
            f"but was given shape {given.shape}; use jax.vmap for several"
        )
    return given.reshape(like.shape)


def look_ahead(
    keys: PRNGKeyArray,
    env: Env,
    value: Callable[[Float[Array, "actions dim"]], Float[Array, " actions"]],
    gamma: Float[Array, ""],
    state: Any,
) -> Float[Array, " actions"]:
    """The mean of r + γ·V(s′) for each action, over one simulated step for each key.

    The actions share each key, so that luck does not tell them apart. Where `step` ignores its key,
    `vmap` does the work once however many keys there are.
    """

    def outcome(key: PRNGKeyArray, action: Int[Array, ""]) -> tuple[Array, Array, Array]:
        next_state, reward, terminated = step(key, env, state, action)
        # A terminal state may hold anything, so the value is not asked about it.
        seen = jnp.where(terminated, observe(env, state), observe(env, next_state))
        return seen, reward, terminated

    def backup(key: PRNGKeyArray) -> Float[Array, " actions"]:
        actions = jnp.arange(env.num_actions, dtype=jnp.int32)
        seen, reward, terminated = jax.vmap(outcome, (None, 0))(key, actions)
        return reward + jnp.asarray(gamma, reward.dtype) * jnp.where(terminated, 0, value(seen))

    return jax.vmap(backup)(keys).mean(0)
