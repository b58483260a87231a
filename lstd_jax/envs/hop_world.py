"""The Hop-world of Escandell-Montero et al. (2013), in any dimension."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.core.arguments import ZERO_TO_ONE, Bounds, Numbers, Range, count, floats, is_traced
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.settings import GAMMA, Setting
from lstd_jax.core.stored import stored_as
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.states import as_points
from lstd_jax.linalg.products import product

_NOISE = 0.2
_HOP = Setting("hop", Range(1e-3, 1))
_MOST_DIMENSIONS, _MOST_EVALUATED_DIMENSIONS = 2**16, 256
_PAPER_HOP = {1: 0.033, 2: 0.125, 3: 0.143, 4: 0.167}
_PAPER_POINTS_PER_AXIS = {1: 30, 2: 8, 3: 7, 4: 6}


@stored_as("hop-world")
class HopWorld(Env):
    """The Hop-world: hop from the origin to the far corner of the unit box, in any dimension.

    Action 2i + j moves coordinate i by hop·(1 + j + 0.2·N(0, 1)), clipped to [0, 1]. The episode
    terminates when every coordinate is 1. Each step has reward −1, except the last, which has −2/3.

    Args:
        dim: The dimension of the state.
        hop: The length of a short hop. The defaults are the paper's: 0.033, 0.125 and 0.143 in one
            to three dimensions, and 0.167 from four up.

    Example:
        >>> import lstd_jax as lj
        >>> env = lj.envs.HopWorld(dim=2)
        >>> print(f"{env.true_value([0.0, 0.0], gamma=0.85):.1f}")
        -5.9

    References:
        Escandell-Montero et al., *Least-Squares Temporal Difference Learning based on Extreme
        Learning Machine*, 2013.
    """

    dim: int = eqx.field(static=True)
    hop: Float[Array, ""]
    most_hops: int = eqx.field(static=True, repr=False)

    def __init__(self, dim: int, hop: Numbers | None = None) -> None:
        self.dim = count("dim", dim)
        if self.dim > _MOST_DIMENSIONS:
            raise ValueError(f"dim must be at most {_MOST_DIMENSIONS:,}, but is {self.dim:,}")
        self.hop = _HOP.check(_PAPER_HOP[min(self.dim, 4)] if hop is None else hop)
        # How many hops one coordinate can need is a shape, so a traced hop gets a fixed allowance.
        across = 100.0 if is_traced(self.hop) else 1 / float(self.hop)
        self.most_hops = math.ceil(across + 7.5 * _NOISE * math.sqrt(across)) + 3

    @property
    def num_actions(self) -> int:
        return 2 * self.dim

    @property
    def bounds(self) -> Bounds:
        return np.zeros(self.dim), np.ones(self.dim)  # type: ignore[return-value]

    @property
    def max_steps(self) -> None:
        return None

    def reset(self, key: PRNGKeyArray) -> Float[Array, " dim"]:
        return jnp.zeros(self.dim)

    def step(
        self, key: PRNGKeyArray, state: Float[Array, " dim"], action: Int[Array, ""]
    ) -> tuple[Float[Array, " dim"], Float[Array, ""], Bool[Array, ""]]:
        state = floats("state", state)
        axis, long = jnp.divmod(action, 2)
        noise = jax.random.normal(key, dtype=jnp.float32).astype(state.dtype)
        hop = jnp.where(_HOP.holds(self.hop), self.hop, jnp.nan).astype(state.dtype)
        moved = (state + hop * (1 + long + _NOISE * noise)).clip(0, 1)
        next_state = jnp.where(jnp.arange(self.dim) == axis, moved, state)
        terminated = (next_state >= 1).all()
        reward = jnp.where(terminated, -2 / 3 * (state < 1).any(), -1)
        return next_state, reward.astype(state.dtype), terminated

    def evaluation_states(self) -> Float[Array, "states dim"]:
        """The states at which errors are measured.

        Up to four dimensions this is the paper's grid of 30, 8², 7³ or 6⁴ points. In more
        dimensions a grid would be huge and mostly unvisited, so it is a fixed sample of 6⁴ visited
        states.
        """
        if self.dim > _MOST_EVALUATED_DIMENSIONS:
            raise ValueError(
                f"dim must be at most {_MOST_EVALUATED_DIMENSIONS} for evaluation_states, whose "
                f"work grows as dim², but is {self.dim:,}"
            )
        if self.dim not in _PAPER_POINTS_PER_AXIS:
            return _visited_states(self, 6**4)
        points = _PAPER_POINTS_PER_AXIS[self.dim]
        return jnp.asarray(np.indices((points,) * self.dim).reshape(self.dim, -1).T / points)

    def true_value(self, states: Numbers, gamma: Numbers) -> Float[Array, "..."]:
        """Compute the exact value of the uniform random policy.

        Let the steps arrive as a Poisson process of rate 1. Each of the d coordinates then hops
        independently at rate 1/d. So the probability P(t) of having finished by time t is a product
        over the coordinates, and

            V = ∫₀^∞ exp(−(1 − γ)u) · (P′(γu)/3 − (1 − P(γu))) du.

        This neglects only backward hops, which need noise of five standard deviations.

        Args:
            states: States in the unit box, of shape `(..., dim)`.
            gamma: The discount factor γ.

        Returns:
            The values, of shape `(...)`.
        """
        gamma, points = GAMMA.check(gamma), as_points(states, self.dim)
        if not is_traced(states):
            ZERO_TO_ONE.check("states", np.ravel(states), per_dimension=True)
        return _exact_values(self, points.reshape(-1, self.dim), gamma).reshape(points.shape[:-1])


@jax.jit
def _exact_values(env: HopWorld, states: Array, gamma: Array) -> Float[Array, " states"]:
    dtype, most = states.dtype, env.most_hops
    hop, gamma = env.hop.astype(dtype), gamma.astype(dtype)
    hops = jnp.arange(most, dtype=dtype)

    # Beyond this horizon either the discount or the chance of still hopping is negligible.
    horizon = jnp.minimum(36 / (1 - gamma), env.dim * (most + 8 * math.sqrt(most) + 30) / gamma)
    nodes, widths = (x.astype(dtype) for x in np.polynomial.legendre.leggauss(128 + most))
    u, du = (nodes + 1) * horizon / 2, widths * horizon / 2
    hops_by_time = stats.poisson.pmf(hops[:, None], gamma * u / env.dim)

    n, long = hops[1:, None], hops
    odds_of_long = stats.binom.pmf(long, n, 0.5)

    def value(state: Array) -> Array:
        distance = ((1 - state) / hop)[:, None, None]
        short = stats.norm.cdf(distance, n + long, _NOISE * jnp.sqrt(n))
        # For each coordinate, the chance that 0, 1, 2, ... hops are too few.
        too_few = jnp.insert((odds_of_long * short).sum(-1), 0, 1, axis=1) * (state < 1)[:, None]
        just_one_more = -jnp.diff(too_few, append=0)
        arrived = 1 - product(too_few, hops_by_time)
        arriving = product(just_one_more, hops_by_time) / env.dim
        finished, finishing = jax.jvp(lambda each: each.prod(0), [arrived], [arriving])
        integral = (jnp.exp((gamma - 1) * u) * (finishing / 3 - (1 - finished)) * du).sum()
        sound = GAMMA.holds(gamma) & ZERO_TO_ONE.holds(state) & (too_few[:, -1] < 1e-9).all()
        return jnp.where(sound & _HOP.holds(hop), integral, jnp.nan)

    return jax.lax.map(value, states, batch_size=max(1, 2**20 // (env.dim * most**2)))


@filter_jit
def _visited_states(env: HopWorld, number: int) -> Float[Array, "number dim"]:
    """Where independent runs of the uniform policy are after many episodes."""

    def hop(state: Array, key: PRNGKeyArray) -> tuple[Array, None]:
        action_key, step_key = jax.random.split(key)
        action = jax.random.randint(action_key, (), 0, env.num_actions, jnp.int32)
        state, _, terminated = env.step(step_key, state, action)
        return jnp.where(terminated, env.reset(key), state), None

    def run(key: PRNGKeyArray) -> Array:
        keys = jax.random.split(key, 8 * env.dim * env.most_hops)
        return jax.lax.scan(hop, env.reset(key), keys)[0]

    return jax.vmap(run)(jax.random.split(jax.random.key(0), number))
