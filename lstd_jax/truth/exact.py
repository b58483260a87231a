"""The exact value of a finite task, its TD fixed point, and the standard error measures."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import Numbers, floats, real
from lstd_jax.core.jit import jit
from lstd_jax.core.settings import GAMMA, TRACE_DECAY
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.tracing import Jittable
from lstd_jax.envs.base.finite_task import FiniteTask
from lstd_jax.envs.base.standard import standard_policies
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Features, as_features
from lstd_jax.linalg.noise import probes
from lstd_jax.linalg.products import product
from lstd_jax.linalg.solve import inverse_of
from lstd_jax.mdp import finite
from lstd_jax.mdp.solving import checked_gamma, distributions, solve, unless_nan
from lstd_jax.value import ValueFunction


class Exact(Jittable):
    """The exact values, TD fixed point and error measures of one policy on a finite task.

    Let P and r be the policy's transition matrix and rewards, and d a distribution over states:

        T V = r + γ P V  (the Bellman operator),    ‖x‖² = Σ d(s) x(s)²

    Each error measure takes an estimate V̂ as a `ValueFunction`, a function of one state, or an
    array with an entry for each of `states`. Build this object once, outside the runs that it
    measures.

    Args:
        env: A finite task.
        gamma: The discount factor γ.
        policy: The policy to evaluate, with a `probabilities` method. By default the task's own.
        behaviour: The policy that gathers the data, which determines d. By default the task's own
            behaviour policy if it has one, and otherwise `policy`.
        distribution: The distribution d itself, in place of `behaviour`.

    Attributes:
        states: The task's `evaluation_states()`.
        values: The true value of each state, which solves V = T V.
        distribution: d, the long-run fraction of `lj.rollout`'s transitions that start in each
            state. It is the stationary distribution or, if episodes end, the normalised visit
            counts.

    Example:
        >>> import lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> exact = lj.truth.Exact(env, gamma=1.0)
        >>> print(f"{exact.msve(exact.values + 2):.2f}")
        4.00
        >>> print(exact.fixed_point(env.features()).weights[:3].round())
        [-24. -16.  -8.]

    References:
        Sutton and Barto, *Reinforcement Learning: An Introduction*, second edition, 2018, chapters
        9 and 11.
    """

    states: Float[Array, "states dim"]
    values: Float[Array, " states"]
    distribution: Float[Array, " states"]
    gamma: Float[Array, ""]
    _chain: finite.Chain

    def __init__(
        self,
        env: FiniteTask,
        *,
        gamma: Numbers,
        policy: Any = None,
        behaviour: Any = None,
        distribution: Numbers | None = None,
    ) -> None:
        if not isinstance(env, FiniteTask):
            raise ValueError(
                f"env must be a finite task, such as lj.envs.FiniteMDP, but is {env!r:.80}; "
                "use lj.truth.monte_carlo for other tasks"
            )
        if behaviour is not None and distribution is not None:
            raise ValueError("give behaviour or distribution, not both: one sets the other")
        self.gamma = checked_gamma(gamma)
        if policy is None or hasattr(env, "behaviour_policy"):
            acting, target = standard_policies(env, self.gamma)
            if policy is None:
                policy = acting if target is None else target
            if behaviour is None and target is not None:
                behaviour = acting

        chain = env.chain(policy)
        self.states = env.evaluation_states()
        kept = _indices(env, self.states)
        self._chain = _restrict(chain, kept)
        self.values = solve(self._chain, self.gamma)
        if distribution is None:
            walked = chain if behaviour is None else env.chain(behaviour)
            shares = _visits(env, walked, kept)
            shares = unless_nan(shares, "the chain mixes too slowly; compute in float64")
        else:
            shares = self._per_state("distribution", real("distribution", distribution))
            shares = distributions("distribution", shares)
        self.distribution = jnp.asarray(shares, self.values.dtype)

    def msve(self, value: Any) -> Float[Array, ""]:
        """Compute the mean squared value error (MSVE), ‖V̂ − V‖²."""
        return product(self.distribution, (self._estimates(value) - self.values) ** 2)

    def msbe(self, value: Any) -> Float[Array, ""]:
        """Compute the mean squared Bellman error (MSBE), ‖T V̂ − V̂‖²."""
        return product(self.distribution, _bellman_error(self, self._estimates(value)) ** 2)

    def mspbe(self, value: Any, features: Features | None = None) -> Float[Array, ""]:
        """Compute the mean squared projected Bellman error (MSPBE), ‖Π (T V̂ − V̂)‖².

        Args:
            value: The estimate V̂.
            features: Π projects on the span of these features, which may be linearly dependent. By
                default the features of `value`.

        Returns:
            The error, a scalar.
        """
        if features is None and not isinstance(value, ValueFunction):
            raise ValueError("mspbe needs features, unless value is a ValueFunction")
        features = self._features(value.features if features is None else features)
        return _mspbe(self, features, self._estimates(value))

    def fixed_point(self, features: Features, *, trace_decay: Numbers = 0.0) -> ValueFunction:
        """Compute the TD fixed point, to which TD(λ) and LSTD(λ) converge with infinite data.

            Φᵀ D (I − γλP)⁻¹ (r + γ P Φ w − Φ w) = 0

        At λ = 1 it minimises the MSVE. If the features are linearly dependent, many weights w solve
        the equation, and all give the same values at the visited states.

        Args:
            features: A feature map, or a plain function of one observation.
            trace_decay: The decay λ of the eligibility trace.

        Returns:
            The value function at the fixed point.
        """
        return _fixed_point(self, self._features(features), TRACE_DECAY.check(trace_decay))

    def _features(self, features: Features) -> FeatureMap:
        return as_features(features).for_dimension(self.states.shape[-1])

    def _estimates(self, value: Any) -> Float[Array, " states"]:
        if isinstance(value, ValueFunction):
            return value(self.states)
        values = jax.vmap(value)(self.states) if callable(value) else value
        return self._per_state("value", floats("value", values))

    def _per_state(self, name: str, array: Any) -> Any:
        if array.shape not in [self.values.shape, (*self.values.shape, 1)]:
            raise ValueError(
                f"{name} must give one number for each of the {len(self.values)} states in "
                f"`states`, but has shape {array.shape}"
            )
        return array.ravel()


@jit
def _indices(env: FiniteTask, states: Array) -> Array:
    return env.lattice.index(states)


@jit
def _restrict(chain: finite.Chain, kept: Array) -> finite.Chain:
    """The chain without some terminal states. Steps into them have probability 0 already."""
    successor = jnp.searchsorted(kept, chain.successor[kept]).clip(max=len(kept) - 1)
    return finite.Chain(successor, chain.probability[kept], chain.reward[kept], chain.reach)


@jit
def _visits(env: FiniteTask, chain: finite.Chain, kept: Array) -> Float[Array, " states"]:
    return finite.distribution(chain, env.start_distribution(), env.max_steps)[kept]


@jit
def _bellman_error(exact: Exact, estimates: Array) -> Float[Array, " states"]:
    return finite.backup(exact._chain, estimates, exact.gamma) - estimates


def _basis(
    exact: Exact, features: FeatureMap
) -> tuple[Float[Array, "states rank"], Float[Array, "capacity rank"], Bool[Array, " rank"]]:
    """Features with the same span, orthonormal under d; their weights; and which of them are 0.

    Working in these keeps the features' condition number from being squared.
    """
    table = features(exact.states)
    # Any basis of the span gives the same answers, so the choice needs no derivative.
    weighted = jax.lax.stop_gradient(jnp.sqrt(exact.distribution)[:, None] * table)
    weighted = jnp.where(jnp.isfinite(weighted), weighted, 0)
    units = abs(weighted).max(0)
    units = jnp.where(units > 0, units, jnp.inf)
    _, lengths, directions = jnp.linalg.svd(weighted / units, full_matrices=False)
    rounding = jnp.finfo(table.dtype).eps * (10 + max(table.shape) ** 0.5)
    null = lengths <= rounding * lengths[0]
    weights = directions.T / units[:, None] / jnp.where(null, jnp.inf, lengths)
    return product(table, weights), weights, null


@jit
def _mspbe(exact: Exact, features: FeatureMap, estimates: Array) -> Float[Array, ""]:
    basis, _, null = _basis(exact, features)
    tests = basis.T * exact.distribution
    moments = product(tests, _bellman_error(exact, estimates))
    # The Gram matrix is the identity in value, but not in derivative.
    error = product(moments, jnp.linalg.solve(product(tests, basis) + jnp.diag(null), moments))
    return jnp.where(features.status == Status.INVALID, jnp.nan, error)


@jit
def _fixed_point(exact: Exact, features: FeatureMap, trace_decay: Array) -> ValueFunction:
    chain, gamma = exact._chain, exact.gamma
    basis, weights, null = _basis(exact, features)
    onward = jax.lax.map(functools.partial(finite.expect, chain), basis.T).T
    steps = jnp.column_stack([basis - gamma * onward, chain.reward])
    system = product(
        basis.T * exact.distribution, finite.accumulate(chain, steps, gamma * trace_decay)
    )
    inverse = inverse_of(system[:, :-1] + jnp.diag(null))
    solution, noise = (
        inverse(system[:, -1:])[:, 0],
        inverse(jnp.asarray(probes(len(null)), basis.dtype)),
    )
    error_ratio = (
        10 * jnp.finfo(basis.dtype).eps * jnp.linalg.norm(inverse(noise)) / jnp.linalg.norm(noise)
    )
    status = most_severe(
        flag(Status.INVALID, ~TRACE_DECAY.holds(trace_decay) | ~GAMMA.holds(gamma)),
        flag(Status.NONFINITE, ~jnp.isfinite(system).all()),
        flag(Status.SINGULAR, ~(error_ratio < 1)),
    )
    return ValueFunction(features, product(weights, solution), status=status)
