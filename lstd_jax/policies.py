"""Ways to choose actions.

A policy is any `policy(key, observation) -> action`. It may also have
`log_prob(observation, action)` and, for discrete actions, `probabilities(observation)`. One whose
`needs_state` is true is given the environment's state in place of the observation.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.arguments import POSITIVE, UNIT, Numbers, count, floats
from lstd_jax.tracing import Function, Jittable

__all__ = ["EpsilonGreedy", "Policy", "Uniform"]


class Policy(Jittable):
    """A policy over discrete actions. A subclass gives `probabilities`, and gets the rest."""

    needs_state: ClassVar[bool] = False

    @abc.abstractmethod
    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        """How likely each action is."""

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Int[Array, ""]:
        """Draw an action. Negative or NaN probabilities give −1, which earns a NaN reward."""
        cumulative = jnp.cumsum(self._odds(observation))
        # The dtype is fixed so that a key gives the same action at either precision.
        draw = jax.random.uniform(key, dtype=jnp.float32)
        action = (cumulative[:-1] <= draw * cumulative[-1]).sum(dtype=jnp.int32)
        return jnp.where(POSITIVE.holds(cumulative[-1]), action, -1)

    def log_prob(self, observation: Any, action: Int[Array, ""]) -> Float[Array, ""]:
        """The logarithm of one action's probability: −∞ for an action that does not exist."""
        odds = self._odds(observation)
        # An index out of range would be wrapped or clamped to another action.
        taken = jnp.asarray(action)[..., None] == jnp.arange(len(odds))
        return jnp.log(jnp.where(taken, odds, 0).sum(-1) / odds.sum())

    def _odds(self, observation: Any) -> Float[Array, " actions"]:
        # Drawing and `log_prob` both divide by the total, so they agree even if it is not 1.
        odds = floats("probabilities", self.probabilities(observation))
        return jnp.where(odds < 0, jnp.nan, odds)


class Uniform(Policy):
    """Each of `num_actions` actions with equal probability."""

    num_actions: int = eqx.field(static=True)

    def __init__(self, num_actions: int) -> None:
        self.num_actions = count("num_actions", num_actions)

    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        return jnp.full(self.num_actions, 1 / self.num_actions)

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Int[Array, ""]:
        # One draw where `randint` takes three. The bias is below num_actions / 2³².
        return (jax.random.bits(key, dtype=jnp.uint32) % self.num_actions).astype(jnp.int32)


class EpsilonGreedy(Policy):
    """A uniform action with probability `epsilon`, and otherwise one of the best by `q`.

    Actions that tie for best, up to rounding, are equally likely. If any action's value is NaN, as
    after a failed fit, so are the probabilities.

    Args:
        q: Maps one observation to a value for each action: `lspi`'s `fit.q`, or a plain function.
            If it has a true `needs_state`, it is given the environment's state instead.
        epsilon: How often to explore. 0 is greedy.
    """

    q: Any
    epsilon: Float[Array, ""]

    def __init__(self, q: Callable[..., Any], epsilon: Numbers) -> None:
        self.q = q if isinstance(q, Jittable) else Function("q", q)
        self.epsilon = UNIT.check("epsilon", epsilon)

    @property
    def needs_state(self) -> bool:  # type: ignore[override]
        """Whether `q` asks for the environment's state."""
        return getattr(self._given, "needs_state", False)

    @property
    def num_actions(self) -> int | None:
        """How many actions there are, if `q` says."""
        return getattr(self._given, "num_actions", None)

    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        values = floats("the result of q", self.q(observation))
        if values.ndim != 1:
            raise ValueError(
                f"q must give one value for each action, but gave shape {values.shape}; "
                "a policy takes one observation, so use jax.vmap for several"
            )
        # XLA may compute the values afresh for each use, and round them differently each time.
        # Then none might equal their own maximum.
        ties = jnp.isclose(values, values.max(), rtol=4 * jnp.finfo(values.dtype).eps, atol=0)
        best = (ties | (jnp.arange(len(values)) == values.argmax())).astype(values.dtype)
        epsilon = jnp.asarray(self.epsilon, values.dtype)
        mixed = (1 - epsilon) * best / best.sum() + epsilon / len(values)
        return jnp.where(UNIT.holds(epsilon) & ~jnp.isnan(values).any(), mixed, jnp.nan)

    @property
    def _given(self) -> Any:
        return self.q.fn if isinstance(self.q, Function) else self.q


def require_log_probs(policy: Any, target: Any) -> None:
    """If there is a `target`, refuse policies from which no importance ratio can be had."""
    for name, given in [("policy", policy), ("target", target)]:
        if target is not None and not hasattr(given, "log_prob"):
            raise ValueError(f"{name} needs a log_prob(observation, action) method to give ratios")
