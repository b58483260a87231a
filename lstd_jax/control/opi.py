"""Optimistic policy iteration: act greedily on a value that is learned as one goes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lstd_jax.control.action_values import LookAhead, look_ahead
from lstd_jax.core.arguments import NON_NEGATIVE, POSITIVE, Numbers, count, is_traced, require_key
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.settings import EPSILON
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.envs.base.env import Env
from lstd_jax.envs.base.stepping import EpisodeState, begin, observe, play, require_env
from lstd_jax.learners.base import Learner
from lstd_jax.learners.stream_learner import own_state
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import repeat_while
from lstd_jax.policies import EpsilonGreedy
from lstd_jax.value import ValueFunction, raise_unless_ok

# Where the environment sets no limit, an episode this long is taken to be endless.
_MOST_STEPS = 100_000
# This many start states show the learner the scale of its features.
_SAMPLE = 256
# An accelerator takes this many steps between two tests of whether the run is over.
_STRIDE = 32


@stored_as("opi run")
class OPIRun(eqx.Module):
    """What `opi` gives back.

    Attributes:
        returns: Each episode's undiscounted sum of rewards. If the run failed, NaN from the last
            episode in which the learner had a value.
        lengths: Each episode's steps.
        terminated: Whether each episode reached a terminal state, and did not time out.
        value: The learner's value function at the end.
        policy: Greedy on a look-ahead to `value`, with no optimism. It takes the environment's
            state.
    """

    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    terminated: Bool[Array, " episodes"]
    value: ValueFunction
    policy: EpsilonGreedy

    @property
    def status(self) -> Int[Array, ""]:
        """How the run ended, as the code of a `Status`."""
        return self.value.status

    def check(self) -> Self:
        """Return this run if its status is `OK`, and otherwise raise a `ValueError`."""
        raise_unless_ok(self.status)
        return self


def opi(
    key: PRNGKeyArray,
    env: Env,
    learner: Learner[Any],
    *,
    episodes: Numbers,
    epsilon: Numbers = 0.05,
    optimism: Numbers = 0.0,
    draws: int = 32,
    capacity: int | None = None,
) -> OPIRun:
    """Learn to act by optimistic policy iteration, as in Jung and Polani (2006).

    At every step the agent tries each action in simulation, takes the best by r + γ·V(s′), with
    ties broken at random, and gives the learner the real transition. While the learner has no
    value to give, as before it has data, V counts as 0. With `lj.TD` on tiles this is the paper's
    model-based sarsa(λ).

    The whole run is one compiled loop. Under `vmap` a run's result does not depend on the others,
    but the batch takes as long as its longest run.

    Args:
        key: The random key. A shorter run is the start of a longer one with the same key.
        env: An environment with discrete actions. Its `step` is also the model.
        learner: Any learner. One with `forgetting` below 1 follows the changing policy.
        episodes: How many to run. It may be traced if `capacity` is given.
        epsilon: The probability of a uniform action.
        optimism: When choosing an action, add this many of the learner's standard deviations to
            V(s′), which draws the agent to states that it knows little about. Above 0 the learner
            needs a `variance`, as `LSSVM`, `GPTD` and `KTD` have. It still learns the real rewards.
        draws: How many simulated steps are averaged for each action. They never share noise with
            the real step. If `step` ignores its key, they cost as much as one.
        capacity: Room for episodes in the result; by default `episodes`. Runs with the same
            capacity share their compiled code. Spare places have return NaN and length 0.

    Returns:
        The return and length of each episode, and the value function and policy at the end.

    Raises:
        ValueError: If `env.max_steps` is `None` and an episode has not ended after 100,000 steps,
            or if `optimism` is above 0 and the learner has no `variance`. Where that is known only
            at run time, the run is `INVALID` instead.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> learner = lj.LSSVM(lj.kernels.Gaussian(0.3), gamma=0.9, capacity=8)
        >>> env = lj.envs.HopWorld(1)
        >>> run = lj.control.opi(jax.random.key(0), env, learner, episodes=5, optimism=1.0)
        >>> run.check().returns.shape
        (5,)

    References:
        Jung and Polani (2006), Least squares SVM for least squares TD learning.
    """
    require_key(key)
    if capacity is None or not is_traced(episodes):
        episodes = count("episodes", episodes)
    capacity = count("capacity", episodes if capacity is None else capacity)
    if not is_traced(episodes) and episodes > capacity:  # type: ignore[operator]
        raise ValueError(f"episodes {episodes} is above capacity {capacity}; raise capacity")
    episodes, draws = POSITIVE.check("episodes", episodes), count("draws", draws)
    epsilon = EPSILON.check(epsilon)
    require_env(env)
    if env.num_actions is None:
        raise ValueError("env must have discrete actions, since opi tries each in turn")
    if not isinstance(learner, Learner):
        raise ValueError(f"learner must be an lj.Learner such as lj.TD(...), not {learner!r:.80}")
    optimism = _checked_optimism(optimism, learner)

    record, value, endless = _run(key, env, learner, epsilon, optimism, episodes, capacity, draws)
    if not is_traced(endless) and endless:
        raise ValueError(
            f"an episode had not ended after {_MOST_STEPS:,} steps; give env a max_steps"
        )
    q = LookAhead(env, value, jnp.asarray(learner.gamma), draws)
    return OPIRun(*record, value, EpsilonGreedy(q, 0.0))


def _checked_optimism(optimism: Numbers, learner: Learner[Any]) -> Any:
    """`optimism` as a leaf, or `None` if it is known to be 0, so that no variance is computed."""
    checked = NON_NEGATIVE.check("optimism", optimism)
    if is_traced(checked):
        return checked
    if checked and not hasattr(learner, "variance"):
        raise ValueError(
            f"optimism needs a learner with a variance, such as lj.LSSVM or lj.GPTD, but "
            f"{type(learner).__name__} has none; explore with epsilon instead"
        )
    return checked or None


class _Record(NamedTuple):
    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    terminated: Bool[Array, " episodes"]


class _Progress(NamedTuple):
    """A run so far.

    Attributes:
        row: The latest transition, which `learned` does not hold yet.
        informed: The last episode in which the learner had a value.
    """

    key: PRNGKeyArray
    current: EpisodeState
    row: Transitions
    learned: Any
    episode: Int[Array, ""]
    informed: Int[Array, ""]
    record: _Record
    endless: Bool[Array, ""]


@filter_jit
@per_device
def _run(
    key: PRNGKeyArray,
    env: Env,
    learner: Any,
    epsilon: Array,
    optimism: Array | None,
    episodes: Array,
    capacity: int,
    draws: int,
) -> tuple[_Record, ValueFunction, Bool[Array, ""]]:
    valid = EPSILON.holds(epsilon) & (episodes == jnp.arange(1, capacity + 1)).any()
    valid &= NON_NEGATIVE.holds(optimism)
    if optimism is not None and not hasattr(learner, "variance"):
        valid, optimism = valid & (optimism == 0), None

    def running(run: _Progress) -> Bool[Array, ""]:
        return valid & (run.episode < episodes) & ~run.endless

    def advance(run: _Progress) -> _Progress:
        learned = learner.update(run.learned, run.row)
        key, model_key, play_key = jax.random.split(run.key, 3)
        value = functools.partial(_optimistic_value, learner, learned, optimism)
        values, informed = _appraise(model_key, env, value, learner.gamma, run.current.state, draws)
        current, time_step = play(
            play_key, env, EpsilonGreedy(lambda _: values, epsilon), run.current
        )
        # A run that has finished plays on beside the others, with rows that change nothing.
        live = running(run)
        row = Transitions(
            # Observed again, the state could round differently, and that would cut the trace.
            state=jnp.where(
                run.current.age > 0, run.row.next_state[0], observe(env, time_step.state)
            ),
            reward=time_step.reward,
            next_state=observe(env, time_step.next_state),
            terminated=time_step.terminated,
            truncated=time_step.truncated,
            weight=live,
        )
        slot = jnp.where(live, run.episode, capacity)
        record = _Record(
            run.record.returns.at[slot].add(time_step.reward, mode="drop"),
            run.record.lengths.at[slot].add(1, mode="drop"),
            run.record.terminated.at[slot].set(time_step.terminated, mode="drop"),
        )
        return _Progress(
            key=key,
            current=current,
            row=row,
            learned=learned,
            episode=run.episode + (live & (time_step.terminated | time_step.truncated)),
            informed=jnp.where(live & informed, run.episode, run.informed),
            record=record,
            endless=run.endless | (live & (env.max_steps is None) & (current.age >= _MOST_STEPS)),
        )

    def unfinished(run: _Progress) -> Bool[Array, ""]:
        return running(run) | (run.row.weight[0] != 0)

    keys = jax.random.split(key, 1 + _SAMPLE)
    starts = jax.vmap(lambda key: begin(key, env))(keys[1:])
    sample = jax.vmap(lambda state: observe(env, state))(starts.state)
    first = _Progress(
        key=keys[0],
        current=jax.tree.map(lambda leaf: leaf[0], starts),
        row=Transitions(state=sample[0], reward=0.0, next_state=sample[0], weight=0),
        learned=own_state(learner, sample),
        episode=jnp.int32(0),
        informed=jnp.int32(0),
        record=_Record(*(jnp.zeros(capacity, dtype) for dtype in (sample.dtype, jnp.int32, bool))),
        endless=jnp.asarray(False),
    )
    run = repeat_while(unfinished, advance, first, stride=_STRIDE)

    value = learner.solve(run.learned)
    status = most_severe(value.status, flag(Status.INVALID, run.endless | ~valid))
    value = ValueFunction(value.features, value.weights, ridge=value.ridge, status=status)
    sound = jnp.arange(capacity) < jnp.where(is_usable(status), run.episode, run.informed)
    returns = jnp.where(sound, run.record.returns, jnp.nan)
    return run.record._replace(returns=returns), value, run.endless


def _optimistic_value(learner: Any, learned: Any, optimism: Array | None, seen: Array) -> Array:
    """V + optimism·√Var V."""
    value = learner.predict(learned, seen)
    if optimism is None:
        return value
    return value + jnp.asarray(optimism, value.dtype) * jnp.sqrt(learner.variance(learned, seen))


def _appraise(
    key: PRNGKeyArray, env: Env, value: Callable[..., Array], gamma: Array, state: Any, draws: int
) -> tuple[Float[Array, " actions"], Bool[Array, ""]]:
    """Each action's value, and whether the learner had a say in them."""
    keys = jax.random.split(key, draws)
    values = look_ahead(keys, env, value, gamma, state)
    rewards = look_ahead(keys, env, lambda seen: jnp.zeros_like(seen[:, 0]), gamma, state)
    informed = jnp.isfinite(values).all()
    return jnp.where(informed, values, rewards), informed
