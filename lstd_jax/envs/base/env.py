"""What an environment must provide."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lstd_jax.core.arguments import Bounds
from lstd_jax.core.tracing import Jittable


class Env(Jittable):
    """The base class of environments, written as pure JAX functions of a state.

    The state may be any pytree of arrays. To write your own environment, subclass this and define
    `reset`, `step` and the three attributes below, as class attributes, properties or fields.
    `lj.envs.check` finds mistakes in it.

    Attributes:
        num_actions: The number of actions, or `None` if they are continuous. It must be static.
        bounds: `(low, high)` around the observations, each of shape `(dim,)`.
        max_steps: The time limit: an episode is truncated after this many steps. `None` means no
            limit.
        action_bounds: `(low, high)` around continuous actions. Only `lj.control.train` needs it.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> class Corridor(lj.envs.Env):
        ...     num_actions, bounds, max_steps = 2, ([0.0], [5.0]), 100
        ...
        ...     def reset(self, key):
        ...         return jnp.zeros(1)
        ...
        ...     def step(self, key, state, action):
        ...         state = state + action
        ...         return state, -1.0, state[0] >= 5
        >>> lj.envs.check(Corridor())
    """

    if TYPE_CHECKING:
        # Not declared at run time, where they would dictate how subclasses define them.
        @property
        def num_actions(self) -> int | None: ...
        @property
        def bounds(self) -> Bounds: ...
        @property
        def max_steps(self) -> int | None: ...

    _user_methods: ClassVar[tuple[str, ...]] = ("reset", "step", "observe")

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """Sample the state in which an episode starts."""

    @abc.abstractmethod
    def step(
        self, key: PRNGKeyArray, state: Any, action: Any
    ) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        """Take one step. This never resets the environment.

        Args:
            key: A JAX random key.
            state: The current state.
            action: An integer from 0 to `num_actions - 1`, or an array if actions are continuous.

        Returns:
            The next state, the reward, and whether the next state is terminal.
        """

    def observe(self, state: Any) -> Float[Array, " dim"]:
        """Compute the observation, which features and policies see. By default it is the state."""
        return state
