"""What a policy does at some states, and what that is worth under given weights."""

import inspect
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lstd_jax.control.action_values import ActionValue
from lstd_jax.core.arguments import floats, is_traced, require_key
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Jittable, as_jittable
from lstd_jax.features.base import FeatureMap

_ROWS_AT_ONCE = 1024
ROUNDING = 0.015
"""How far from 1 probabilities may sum: a log may have kept only two or three decimals."""


class Choices(NamedTuple):
    """A distribution over actions at each of some states.

    Attributes:
        probabilities: Of each option. They are 0 where a numbered action is out of range.
        actions: The options, if features map them too. Otherwise they are the actions 0, 1, …
    """

    probabilities: Float[Any, "rows options"]
    actions: Float[Any, "rows options action_dim"] | None = None

    @classmethod
    def certain(cls, action: Array, num_actions: int | None, dtype: Any) -> Self:
        """One action at each state."""
        if num_actions is None:
            actions = action.reshape(len(action), 1, -1).astype(dtype)
            return cls(jnp.ones((len(action), 1), dtype), actions)
        return cls((action.reshape(-1, 1) == jnp.arange(num_actions)).astype(dtype))

    @property
    def valid(self) -> Bool[Array, " rows"]:
        """Where they are a distribution over finite actions."""
        xp: Any = jnp if is_traced(self) else np
        shares = xp.asarray(self.probabilities)
        finite = self.actions is None or xp.isfinite(xp.asarray(self.actions)).all((1, 2))
        return finite & (shares >= 0).all(1) & (abs(shares.sum(1) - 1) <= ROUNDING)

    def normalised(self, needed: Bool[Array, " rows"]) -> Self:
        """Summing to exactly 1, and harmless where they are not needed or not valid."""
        keep = (needed & self.valid)[:, None]
        shares = jnp.where(keep, self.probabilities, 1)
        actions = None if self.actions is None else jnp.where(keep[..., None], self.actions, 0)
        return type(self)(shares / shares.sum(1, keepdims=True), actions)

    def beside(self, states: Float[Array, "rows dim"]) -> Float[Array, "rows options joint"]:
        """`concatenate([state, action])` for each option."""
        assert self.actions is not None
        repeated = jnp.broadcast_to(states[:, None], (*self.actions.shape[:2], states.shape[1]))
        return jnp.concatenate([repeated, self.actions], axis=-1)

    def values(
        self, features: FeatureMap, weights: Float[Array, "actions m"], states: Array
    ) -> Float[Array, "rows options"]:
        """Q at each state, for each option."""
        q = ActionValue(features, weights)
        points = states if self.actions is None else self.beside(states)
        # In blocks, also for a gradient: the features of a whole log could take gigabytes.
        found = jax.lax.map(jax.checkpoint(q), points, batch_size=_ROWS_AT_ONCE)
        return found if self.actions is None else found[..., 0]

    def mean(self, features: FeatureMap, weights: Array, states: Array) -> Float[Array, " rows"]:
        """The expected Q at each state."""
        return (self.probabilities * self.values(features, weights, states)).sum(1)


@stored_as("target policy")
class Target(Jittable):
    """The user's policy, with what it takes to ask it for `Choices`."""

    policy: Any
    key: PRNGKeyArray
    num_actions: int | None = eqx.field(static=True)

    def __init__(self, policy: Any, num_actions: int | None, key: PRNGKeyArray | None) -> None:
        if getattr(policy, "needs_state", False):
            raise ValueError(
                "target acts on an environment's state, but data hold only observations; wrap it "
                "in a policy that takes an observation"
            )
        self.key = jax.random.key(0) if key is None else key
        require_key(self.key)
        self.policy = as_jittable("target", policy)
        self.num_actions = num_actions
        if self.is_drawn and not _takes_two_arguments(policy):
            raise ValueError(
                "target must be called as target(key, observation) and give an action. To give "
                "probabilities instead, subclass lj.policies.Policy"
            )

    @property
    def is_drawn(self) -> bool:
        """Whether its actions must be drawn, for want of `probabilities` to average over."""
        return not hasattr(self.policy, "probabilities")

    def at(self, states: Float[Array, "rows dim"], draw: Array) -> Choices:
        """Its choices at each state. Those that are drawn take a key from their number `draw`."""
        if self.is_drawn:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(self.key, draw)
            actions = jnp.asarray(jax.vmap(self.policy)(keys, states))
            if self.num_actions is not None and actions.size != len(states):
                raise ValueError(
                    f"target must choose one whole number, as num_actions is given, but chose an "
                    f"action of shape {actions.shape[1:]}"
                )
            return Choices.certain(actions, self.num_actions, states.dtype)

        shares = jax.vmap(lambda x: floats("probabilities", self.policy.probabilities(x)))(states)
        if shares.ndim != 2 or self.num_actions not in (None, shares.shape[1]):
            raise ValueError(
                f"target gives probabilities of shape {shares.shape[1:]}, but must give one for "
                f"each action, and num_actions is {self.num_actions}"
            )
        numbers = jnp.broadcast_to(jnp.arange(shares.shape[1], dtype=states.dtype), shares.shape)
        return Choices(
            shares.astype(states.dtype), None if self.num_actions else numbers[..., None]
        )


def _takes_two_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # It has no signature to read.
        pass
    return True


def require_valid(choices: Choices, needed: Any, where: str) -> None:
    """Refuse a target's concrete choices at the first needed row where they are not valid."""
    if is_traced((choices, needed)) or not (wrong := np.asarray(needed) & ~choices.valid).any():
        return
    row = wrong.argmax()
    shares = np.asarray(choices.probabilities)[row]
    if choices.actions is not None and not np.isfinite(np.asarray(choices.actions)[row]).all():
        cause = "its action is not finite"
    elif not shares.any():
        cause = f"it takes none of the actions from 0 to {len(shares) - 1}"
    elif (shares < 0).any():
        cause = f"it gives an action the negative probability {shares.min():.4g}"
    else:
        cause = f"its probabilities sum to {shares.sum():.4g}, not to 1"
    raise ValueError(f"target is not a policy at {where} {row}: {cause}")
