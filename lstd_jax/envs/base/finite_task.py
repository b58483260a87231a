"""What tasks with finitely many states share: one definition gives both samples and truth."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import Bounds, Numbers, real
from lstd_jax.core.jit import filter_jit
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.lattice import Lattice, TableFeatures, TablePolicy
from lstd_jax.envs.base.standard import evaluated_policy
from lstd_jax.envs.base.stepping import as_policy
from lstd_jax.mdp import finite
from lstd_jax.mdp.solving import checked_gamma, distributions, optimize, solve, unless_nan
from lstd_jax.policies import Uniform

_MOST_LISTED_STATES = 2**24
_MOST_BAND_ENTRIES = 2**27


class Outcomes(NamedTuple):
    """What one action in one state may lead to. One probability or reward serves for all."""

    successor: Int[Array, " outcomes"]
    probability: Any
    reward: Any


class FiniteTask(Env):
    """A task whose states are the points of a lattice. A state is its own observation.

    A subclass gives `outcomes` and these attributes, all in terms of the lattice's indices.

    Attributes:
        lattice: The states, terminal ones included.
        terminal: The indices of the terminal states.
        starts: The indices among which episodes start uniformly. By default, all.
        reach: How far one step can move the index. By default, any distance.
    """

    if TYPE_CHECKING:

        @property
        def lattice(self) -> Lattice: ...
        @property
        def terminal(self) -> Sequence[int]: ...
        @property
        def num_actions(self) -> int: ...

    _user_methods: ClassVar[tuple[str, ...]] = (
        *Env._user_methods,
        "outcomes",
        "start_distribution",
    )

    @abc.abstractmethod
    def outcomes(self, index: Int[Array, ""], action: Int[Array, ""]) -> Outcomes:
        """The task's dynamics."""

    @property
    def starts(self) -> range:
        return range(self.lattice.size)

    @property
    def reach(self) -> int:
        return self.lattice.size

    @property
    def bounds(self) -> Bounds:
        return self.lattice.bounds

    def reset(self, key: PRNGKeyArray) -> Float[Array, " dim"]:
        return self.lattice.point(self.starts.start + pick(key, len(self.starts)))

    def step(
        self, key: PRNGKeyArray, state: Float[Array, " dim"], action: Int[Array, ""]
    ) -> tuple[Float[Array, " dim"], Float[Array, ""], Bool[Array, ""]]:
        index = self.lattice.index(state)
        outcomes = self._listed(index, jnp.asarray(action, jnp.int32))
        drawn = draw(key, outcomes.probability)
        reward = jnp.where(jnp.isnan(jnp.asarray(state)).any(), jnp.nan, outcomes.reward[drawn])
        # A terminal state stays put and pays nothing, as in `model`. A fault still shows.
        ended = self._is_terminal(index)
        reward = jnp.where(ended & ~jnp.isnan(reward), 0, reward)
        index = jnp.where(ended, index, outcomes.successor[drawn])
        return self.lattice.point(index), reward, self._is_terminal(index)

    def all_states(self) -> Float[Array, "states dim"]:
        """List every state in the order of its index, including the terminal states."""
        return self.lattice.point(self._indices())

    def evaluation_states(self) -> Float[Array, "states dim"]:
        """List the states at which errors are measured: the non-terminal ones."""
        return jnp.delete(self.all_states(), np.array(self.terminal, int), axis=0)

    def true_value(
        self, states: Numbers, gamma: Numbers, policy: Any = None
    ) -> Float[Array, "..."]:
        """Compute the exact value of a policy, by solving its Bellman equation.

        Args:
            states: States of shape `(..., dim)`.
            gamma: The discount factor γ.
            policy: A policy with a `probabilities` method. By default the task's own, as
                `standard_policies` gives it.

        Returns:
            The values, of shape `(...)`.
        """
        gamma = checked_gamma(gamma)
        self._require_solvable()
        policy = evaluated_policy(self, gamma) if policy is None else policy
        return self.lattice.look_up(solve(self.chain(policy), gamma), states)

    def optimal_value(self, states: Numbers, gamma: Numbers) -> Float[Array, "..."]:
        """Compute the optimal value V* at states of shape `(..., dim)`, by value iteration."""
        return self.lattice.look_up(optimize(self.model(), gamma)[0], states)

    def optimal_policy(self, gamma: Numbers) -> TablePolicy:
        """Find a deterministic optimal policy, by value iteration."""
        values, actions = optimize(self.model(), gamma)
        table = jax.nn.one_hot(actions, self.num_actions, dtype=values.dtype)
        return TablePolicy(self.lattice, jnp.where(jnp.isnan(values[:, None]), jnp.nan, table))

    def table_policy(self, probabilities: Numbers) -> TablePolicy:
        """Make a policy from a row of action probabilities for each of `all_states()`."""
        table, shape = real("probabilities", probabilities), (self.lattice.size, self.num_actions)
        if table.shape != shape:
            raise ValueError(
                f"probabilities must have shape (states, actions) = {shape}, not {table.shape}"
            )
        return TablePolicy(self.lattice, distributions("probabilities", table, self.terminal))

    def table_features(self, features: Numbers) -> TableFeatures:
        """Make a feature map from a row of features for each of `all_states()`."""
        table = real("features", features)
        if table.ndim != 2 or len(table) != self.lattice.size or not table.size:
            raise ValueError(
                f"features must have shape ({self.lattice.size}, features), with a row for each "
                f"state, terminal ones included, not {table.shape}"
            )
        return TableFeatures(self.lattice, table)

    def start_distribution(self) -> Float[Array, " states"]:
        """How likely an episode is to start in each state."""
        chosen = slice(self.starts.start, self.starts.stop)
        return jnp.zeros(self.lattice.size).at[chosen].set(1 / len(self.starts))

    @filter_jit
    def model(self) -> finite.Model:
        """The dynamics as tables, for the exact methods."""
        index, actions = self._indices(), jnp.arange(self.num_actions)
        successor, probability, reward = jax.vmap(
            jax.vmap(self._listed, (None, 0)), in_axes=(0, None)
        )(index, actions)
        ended = self._is_terminal(index)
        probability = jnp.where(ended[:, None, None], 0, probability)
        continuing = jnp.where(ended[successor], 0, probability)
        return finite.Model(successor, continuing, (probability * reward).sum(-1), self.reach)

    def chain(self, policy: Any) -> finite.Chain:
        """The dynamics under a policy, for the exact methods."""
        if not hasattr(given := as_policy(self, policy), "probabilities"):
            raise ValueError(
                "exact methods need a policy with a probabilities(observation) method; "
                "env.table_policy(array) makes one"
            )
        self._require_solvable()
        chain = _chain(self, given)
        unless_nan(
            chain.reward, "the policy's probabilities must not be negative and must sum to 1"
        )
        return chain

    def _indices(self) -> Int[Array, " states"]:
        if self.lattice.size > _MOST_LISTED_STATES:
            raise ValueError(
                f"the task has {self.lattice.size:,} states, too many to list "
                f"(the limit is {_MOST_LISTED_STATES:,}); use a smaller size"
            )
        return jnp.arange(self.lattice.size)

    def _require_solvable(self) -> None:
        """The exact solve holds a band of the transition matrix, in blocks of 32 states or more."""
        if (entries := self.lattice.size * max(self.reach, 32)) > _MOST_BAND_ENTRIES:
            raise ValueError(
                f"the exact values of {self.lattice.size:,} states take a matrix of {entries:,} "
                f"entries, too many to hold (the limit is {_MOST_BAND_ENTRIES:,}); use a smaller "
                "size, or lj.truth.monte_carlo"
            )

    def _listed(self, index: Int[Array, ""], action: Int[Array, ""]) -> Outcomes:
        successor, *numbers = self.outcomes(index, action)
        numbers = [jnp.broadcast_to(jnp.asarray(each, float), successor.shape) for each in numbers]
        return Outcomes(successor.astype(jnp.int32), *numbers)

    def _is_terminal(self, index: Int[Array, "..."]) -> Bool[Array, "..."]:
        return (index[..., None] == np.array(self.terminal, np.int32)).any(-1)


def pick(key: PRNGKeyArray, options: int) -> Int[Array, ""]:
    """A uniform index. Rollouts call `reset` at every step, and this is cheaper than `randint`."""
    return jnp.int32(0) if options == 1 else Uniform(options)(key, None)


def draw(key: PRNGKeyArray, probability: Float[Array, " outcomes"]) -> Int[Array, ""]:
    """The index of one outcome. Rounding never lets through one whose probability is 0."""
    if len(probability) == 1:
        return jnp.int32(0)
    cumulative = jnp.where(probability > 0, jnp.cumsum(probability), 0)
    return jnp.argmax(cumulative > jax.random.uniform(key, dtype=jnp.float32) * cumulative.max())


@filter_jit
def _chain(task: FiniteTask, policy: Any) -> finite.Chain:
    table = jnp.asarray(jax.vmap(policy.probabilities)(task.all_states()), float)
    if table.shape[1:] != (task.num_actions,):
        raise ValueError(
            f"the policy's probabilities have shape {table.shape[1:]}, "
            f"but the task has {task.num_actions} actions"
        )
    return finite.follow(task.model(), distributions("policy", table, task.terminal))
