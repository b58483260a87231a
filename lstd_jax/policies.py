"""Policies: ways to choose actions.

A policy is any function `policy(key, observation) -> action`. It may also have the methods
`log_prob(observation, action)` and, for discrete actions, `probabilities(observation)`. If its
attribute `needs_state` is true, it is given the environment's state in place of the observation.
"""

import abc
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    Numbers,
    count,
    floats,
    is_traced,
    numeric,
    real,
)
from lstd_jax.core.settings import EPSILON, Setting, settings_hold
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Jittable, as_jittable
from lstd_jax.linalg.products import product

__all__ = ["EpsilonGreedy", "LinearGaussian", "Listed", "Policy", "Uniform"]

_SCALE = Setting("scale", NON_NEGATIVE, per_dimension=True)


class Policy(Jittable):
    """The base class of policies over discrete actions.

    To write your own, subclass this and define `probabilities`. Sampling and `log_prob` follow from
    it.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> class MostlyRight(lj.policies.Policy):
        ...     def probabilities(self, observation):
        ...         return jnp.array([0.25, 0.75])
        >>> print(f"{jnp.exp(MostlyRight().log_prob(jnp.zeros(1), 1)):.2f}")
        0.75
    """

    needs_state: ClassVar[bool] = False
    _user_methods: ClassVar[tuple[str, ...]] = ("__call__", "probabilities", "log_prob")

    @abc.abstractmethod
    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        """Compute the probability of each action, given one observation."""

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Int[Array, ""]:
        """Sample an action. Negative or NaN probabilities give −1, which earns a NaN reward."""
        cumulative = jnp.cumsum(self._odds(observation))
        # The dtype is fixed so that a key gives the same action at either precision.
        draw = jax.random.uniform(key, dtype=jnp.float32)
        action = (cumulative[:-1] <= draw * cumulative[-1]).sum(dtype=jnp.int32)
        return jnp.where(POSITIVE.holds(cumulative[-1]), action, -1)

    def log_prob(self, observation: Any, action: Int[Array, ""]) -> Float[Array, ""]:
        """Compute the log-probability of one action. It is −∞ if the action does not exist."""
        odds = self._odds(observation)
        # An index out of range would be wrapped or clamped to another action.
        taken = jnp.asarray(action)[..., None] == jnp.arange(len(odds))
        return jnp.log(jnp.where(taken, odds, 0).sum(-1) / odds.sum())

    def _odds(self, observation: Any) -> Float[Array, " actions"]:
        # Drawing and `log_prob` both divide by the total, so they agree even if it is not 1.
        odds = floats("probabilities", self.probabilities(observation))
        return jnp.where(odds < 0, jnp.nan, odds)


@stored_as("uniform policy")
class Uniform(Policy):
    """The uniform random policy.

    Args:
        num_actions: The number of actions.

    Example:
        >>> import lstd_jax as lj
        >>> print(lj.policies.Uniform(4).probabilities([0.0]))
        [0.25 0.25 0.25 0.25]
    """

    num_actions: int = eqx.field(static=True)

    def __init__(self, num_actions: int) -> None:
        self.num_actions = count("num_actions", num_actions)

    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        return jnp.full(self.num_actions, 1 / self.num_actions)

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Int[Array, ""]:
        # One draw where `randint` takes three. The bias is below num_actions / 2³².
        return (jax.random.bits(key, dtype=jnp.uint32) % self.num_actions).astype(jnp.int32)


@stored_as("epsilon-greedy policy")
class EpsilonGreedy(Policy):
    """The ε-greedy policy: a uniform random action with probability ε, and otherwise a best one.

    Actions that tie for best, up to rounding, are equally likely. If any action value is NaN, as
    after a failed fit, all the probabilities are NaN.

    Args:
        q: A function from one observation to the value of each action, such as `fit.q` from
            `lj.control.lspi`. If its attribute `needs_state` is true, it is given the environment's
            state instead. If it has a method `supported`, which gives a flag for each action, only
            those actions can be best. If it has a function `allowed` of that kind, exploring keeps
            to those.
        epsilon: The probability ε of exploring. 0 gives the greedy policy.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> policy = lj.policies.EpsilonGreedy(lambda x: jnp.array([0.0, x[0]]), epsilon=0.5)
        >>> print(policy.probabilities(jnp.ones(1)))
        [0.25 0.75]
    """

    q: Any
    epsilon: Annotated[Any, EPSILON]

    def __init__(self, q: Callable[..., Any], epsilon: Numbers) -> None:
        self.q = as_jittable("q", q)
        self.epsilon = epsilon

    @property
    def needs_state(self) -> bool:  # type: ignore[override]
        """Whether `q` asks for the environment's state."""
        return getattr(self.q, "needs_state", False)

    @property
    def num_actions(self) -> int | None:
        """How many actions there are, if `q` says."""
        return getattr(self.q, "num_actions", None)

    def probabilities(self, observation: Any) -> Float[Array, " actions"]:
        values = floats("the result of q", self.q(observation))
        if values.ndim != 1:
            raise ValueError(
                f"q must give one value for each action, but gave shape {values.shape}; "
                "a policy takes one observation, so use jax.vmap for several"
            )
        sound = settings_hold(self) & ~jnp.isnan(values).any()
        if hasattr(self.q, "supported"):
            values = jnp.where(self.q.supported(observation), values, -jnp.inf)
        options = jnp.ones_like(values)
        if (allowed := getattr(self.q, "allowed", None)) is not None:
            options *= jnp.asarray(allowed(jnp.atleast_1d(floats("observation", observation)))) != 0
        # XLA may compute the values afresh for each use, and round them differently each time.
        # Then none might equal their own maximum.
        ties = jnp.isclose(values, values.max(), rtol=4 * jnp.finfo(values.dtype).eps, atol=0)
        best = (ties | (jnp.arange(len(values)) == values.argmax())).astype(values.dtype)
        epsilon = jnp.asarray(self.epsilon, values.dtype)
        mixed = (1 - epsilon) * best / best.sum() + epsilon * options / options.sum()
        return jnp.where(sound, mixed, jnp.nan)


@stored_as("listed policy")
class Listed(Jittable):
    """A policy that takes one of a list of actions, such as points of a box, or doses.

    Args:
        choice: A policy over the places in that list, from 0. If it fails and draws −1, the action
            is NaN, or for whole numbers the least that their dtype has.
        actions: The list, as an array with a first axis for the places.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> policy = lj.policies.Listed(lj.policies.Uniform(2), [[-2.0], [2.0]])
        >>> print(abs(policy(jax.random.key(0), [0.0])))
        [2.]
    """

    choice: Any
    actions: Any

    def __init__(self, choice: Callable[..., Any], actions: Numbers) -> None:
        self.choice, self.actions = as_jittable("choice", choice), numeric("actions", actions)
        if not self.actions.ndim or getattr(choice, "num_actions", None) not in (
            None,
            len(self.actions),
        ):
            raise ValueError(
                f"actions must list one for each of the choices, but has shape {self.actions.shape}"
            )

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Array:
        """Sample an action."""
        place = jnp.asarray(self.choice(key, observation))
        return jnp.asarray(self.actions).at[place].get(mode="fill", wrap_negative_indices=False)


@stored_as("linear gaussian policy")
class LinearGaussian(Jittable):
    """A linear policy with Gaussian noise, for continuous actions.

        action = gain @ observation + scale·N(0, I)

    Args:
        gain: A matrix of shape `(actions, dim)`. A vector or a number is taken as its only row.
        scale: The standard deviation of the noise: one number, or one for each row of `gain`. At 0
            the policy is deterministic, so it has no density and gives no importance ratios.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> policy = lj.policies.LinearGaussian([[-1.0, -2.0]], scale=0.1)
        >>> print(policy.mean([1.0, 1.0]))
        [-3.]
        >>> policy(jax.random.key(0), [1.0, 1.0]).shape
        (1,)
    """

    gain: Float[Array, "actions dim"]
    scale: Annotated[Any, _SCALE]

    def __init__(self, gain: Numbers, scale: Numbers) -> None:
        matrix, spread = real("gain", gain), _SCALE.check(scale)
        if matrix.ndim > 2 or not matrix.size:
            raise ValueError(f"gain must have shape (actions, dim), not {matrix.shape}")
        self.gain = matrix if matrix.ndim == 2 else matrix.reshape(1, -1)
        if spread.size not in (1, len(self.gain)):
            raise ValueError(
                f"scale must be one number, or one for each row of gain ({len(self.gain)}), "
                f"but has {spread.size}"
            )
        self.scale = spread

    def mean(self, observation: Any) -> Float[Array, " actions"]:
        """Compute the mean action, `gain @ observation`."""
        point = jnp.atleast_1d(floats("observation", observation))
        if point.shape != self.gain.shape[1:]:
            advice = "; a policy takes one observation, so use jax.vmap for several"
            raise ValueError(
                f"gain has shape {self.gain.shape}, so an observation must have shape "
                f"{self.gain.shape[1:]}, not {point.shape}{advice * (point.ndim > 1)}"
            )
        return product(jnp.asarray(self.gain, point.dtype), point)

    def __call__(self, key: PRNGKeyArray, observation: Any) -> Float[Array, " actions"]:
        """Sample an action. A traced `scale` that is negative gives NaN."""
        mean = self.mean(observation)
        # The dtype is fixed so that a key gives the same action at either precision.
        noise = jnp.asarray(self.scale, mean.dtype) * jax.random.normal(key, mean.shape, "float32")
        return jnp.where(settings_hold(self), mean + noise, jnp.nan)

    def log_prob(self, observation: Any, action: Numbers) -> Float[Array, ""]:
        """Compute the log-density of one action.

        Raises:
            ValueError: If `scale` is 0. If it is traced, the result is NaN instead.
        """
        self._require_density("the policy")
        mean, taken = self.mean(observation), jnp.atleast_1d(floats("action", action))
        if taken.shape != mean.shape:
            raise ValueError(
                f"gain has shape {self.gain.shape}, so an action must have shape {mean.shape}, "
                f"not {taken.shape}"
            )
        scale = jnp.asarray(self.scale, mean.dtype)
        each = jax.scipy.stats.norm.logpdf(taken.astype(mean.dtype), mean, scale)
        return jnp.where(POSITIVE.holds(scale), each.sum(), jnp.nan)

    def _require_density(self, name: str) -> None:
        if not is_traced(self.scale) and not np.all(np.asarray(self.scale)):
            raise ValueError(
                f"{name} has a scale of 0, so its actions have no density and there are no "
                "importance ratios; give it a scale above 0, or gather the data without target"
            )


def require_log_probs(policy: Any, target: Any) -> None:
    """If there is a `target`, refuse policies from which no importance ratio can be had."""
    if target is None:
        return
    for name, given, other in [("policy", policy, target), ("target", target, policy)]:
        if not hasattr(given, "log_prob"):
            raise ValueError(f"{name} needs a log_prob(observation, action) method to give ratios")
        if isinstance(given, LinearGaussian):
            if hasattr(other, "probabilities"):
                raise ValueError(
                    f"{name} has continuous actions and the other policy has discrete ones, "
                    "so there are no importance ratios"
                )
            given._require_density(name)
