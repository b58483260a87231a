"""Ways to choose actions.

A policy is any `policy(key, observation) -> action`. It may also have
`log_prob(observation, action)` and, for discrete actions, `probabilities(observation)`. One whose
`needs_state` is true is given the environment's state in place of the observation.
"""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.arguments import count
from lstd_jax.tracing import Jittable

__all__ = ["Policy", "Uniform"]


class Policy(Jittable):
    """A policy over discrete actions. A subclass gives `probabilities`, and gets the rest."""

    needs_state: ClassVar[bool] = False

    @abc.abstractmethod
    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        """How likely each action is."""

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Int[Array, ""]:
        """Draw an action."""
        cumulative = jnp.cumsum(self.probabilities(observation))
        # The dtype is fixed so that a key gives the same action at either precision.
        draw = jax.random.uniform(key, dtype=jnp.float32)
        return (cumulative[:-1] <= draw * cumulative[-1]).sum(dtype=jnp.int32)

    def log_prob(self, observation: Any, action: Int[Array, ""]) -> Float[Array, ""]:
        """The logarithm of one action's probability."""
        return jnp.log(self.probabilities(observation)[action])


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
