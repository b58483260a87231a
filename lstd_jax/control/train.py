"""Learning to act with no step size: gather transitions, refit on all of them, and repeat."""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.arena import Ours, Plan, Theirs, blank, spaces_of
from lstd_jax.control.grouping import check_capacity
from lstd_jax.control.refit import refit, untrained
from lstd_jax.core.arguments import Numbers, count, require_key, switch
from lstd_jax.core.episodes import episode_returns, namespace
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.padding import is_eager
from lstd_jax.core.settings import GAMMA
from lstd_jax.core.status import Status, is_usable
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.envs.base.env import Env
from lstd_jax.features.custom import Features, as_features
from lstd_jax.linalg.devices import per_device
from lstd_jax.linalg.loops import run_by_run
from lstd_jax.policies import EpsilonGreedy, Listed
from lstd_jax.value import raise_unless_ok

MOST_STEPS = 2_000_000
_ROUNDS, _USUAL_ROUND, _SHORTEST_ROUND = (20, 40), 750, 200
_SWEEPS_IN_ALL, _SWEEPS_IN_A_ROUND = 300, (10, 50)
_FIRST_EPSILON, _LAST_EPSILON, _DECAY_STEPS = 0.5, 0.02, 10_000
_LONGEST_HOLD = 100


@stored_as("training run")
class TrainingRun(eqx.Module):
    """What `train` gives back.

    Attributes:
        policy: `policy(key, observation)` gives the environment's own action that is best by `q`.
        q: The value of each action, as a function of observations. For a box, or if `actions` were
            given, they are those in `policy.actions`.
        returns: The undiscounted sum of rewards of each episode that ended, exploring included.
            Under `jit` or `vmap` there is one entry for each step, and the spare ones are NaN.
        lengths: Those episodes' steps. Spare entries are 0.
        data: All the transitions, with the environment's own actions.
        status: How the run ended, as the code of a `Status`.
    """

    policy: Any
    q: ActionValue
    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    data: Transitions
    status: Int[Array, ""]

    def check(self) -> Self:
        """Return this run if its status is `OK`, and otherwise raise a `ValueError`."""
        raise_unless_ok(self.status)
        return self


def train(
    key: PRNGKeyArray,
    env: Any,
    *,
    steps: int,
    gamma: Numbers = 0.99,
    features: Features | None = None,
    actions: Numbers | None = None,
    progress: bool = True,
) -> TrainingRun:
    """Learn a policy by acting in an environment, with no step size and nothing to tune.

    In each of up to 40 rounds it gathers transitions, places kernel features on all the states so
    far, and goes on with fitted Q iteration on all the data. It explores by holding a random action
    for a random time.

    With one of our environments it runs under `jit`, `vmap` and `lj.sweep`. Outside those, Ctrl-C
    ends it with what the finished rounds have learned, and the status `NOT_CONVERGED`.

    Args:
        key: A JAX random key. It seeds the environment too.
        env: One of ours, or one from `gymnasium.make`. Observations are up to 64 numbers, and need
            no bounds. Actions are discrete, or a box of up to three dimensions, of which it uses
            the ends and the middle of each. One of ours states its box in `action_bounds`.
        steps: How often to call the environment's `step`.
        gamma: The discount factor γ.
        features: A feature map or a plain function of one observation, to use in place of ours.
        actions: A list of up to 64 of the environment's actions, to choose from in place of all.
        progress: Whether to show a progress bar, outside `jit`.

    Returns:
        The greedy `policy`, its `q`, the `returns` and `lengths` of the episodes, and the `data`.

    Raises:
        ValueError: If the observations or actions are of a kind that it cannot serve.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.CartPole()
        >>> run = lj.control.train(jax.random.key(0), env, steps=10_000, progress=False).check()
        >>> trial = lj.rollout(jax.random.key(1), env, run.policy, steps=500)
        >>> print(trial.terminated.any())  # The pole stays up.
        False
    """
    require_key(key)
    steps, gamma, progress = count("steps", steps), GAMMA.check(gamma), switch("progress", progress)
    if steps > MOST_STEPS:
        raise ValueError(f"steps must be at most {MOST_STEPS:,}, but is {steps:,}")
    spaces = spaces_of(env, actions, has_features=features is not None)
    given = spaces.table if features is None else as_features(features).for_dimension(spaces.dim)
    q = untrained(given, spaces.dim, spaces.num_actions, spaces.dtype)
    check_capacity(q.features, spaces.num_actions, coupled=False)

    rounds = max(min(np.clip(steps // _USUAL_ROUND, *_ROUNDS), steps // _SHORTEST_ROUND), 1)
    edges = (steps * np.arange(rounds + 1) // rounds).astype(np.int32)
    keys = jax.random.split(key, 3)
    plan = _plan(keys[0], spaces.num_actions, steps, int(edges[1]))
    first = _Progress(None, q, blank(steps, spaces), np.int32(Status.OK), edges[0])
    lesson = _Lesson(keys[1], plan, gamma, edges, given is None)
    if isinstance(env, Env):
        first = first._replace(task=Ours.begun(keys[2], env, spaces.actions))
    elif is_eager(first, lesson):
        first = first._replace(task=Theirs(keys[2], env, spaces.actions))
    else:
        raise ValueError(
            "a Gymnasium environment cannot run under jit, vmap or lj.sweep; loop over the seeds, "
            "or use one of lj.envs"
        )
    if not is_eager(first, lesson):
        return _result(_all_rounds(first, lesson), spaces.actions)
    # OpenBLAS's threads fight XLA's.
    with threadpool_limits(1, "blas"):
        last = jax.device_get(_round_by_round(first, lesson, progress)._replace(task=None))
    data = jax.tree.map(lambda x: x[: last.steps], last.data)
    return jax.device_put(_result(last._replace(data=data), spaces.actions))


class _Lesson(eqx.Module):
    """What all rounds share. Each runs from one of the `edges` to the next."""

    key: PRNGKeyArray
    plan: Plan
    gamma: Any
    edges: Int[Any, " edges"]
    adapts: bool = eqx.field(static=True)


class _Progress(NamedTuple):
    task: Any
    q: ActionValue
    data: Transitions
    status: Any
    steps: Any


@functools.partial(jax.jit, static_argnums=[1, 2, 3])
def _plan(key: PRNGKeyArray, num_actions: int, steps: int, blind: int) -> Plan:
    """ε-greedy with holds (Dabney and others, 2021), except that the first steps are all random."""
    t = jnp.arange(steps, dtype=jnp.int32)
    chance, duration, action = jax.random.uniform(key, (3, steps), jnp.float32)
    epsilon = jnp.maximum(_FIRST_EPSILON * (1 - t / _DECAY_STEPS), _LAST_EPSILON)
    # A hold lasts n steps with a chance of about 0.6/n².
    holds = jnp.round(0.6 / (1 - duration)).clip(1, _LONGEST_HOLD).astype(jnp.int32)
    holds *= (chance < epsilon) | (t < blind)

    def step(held: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Any, Array]:
        left, action = (jnp.where(held[0] > 0, *pair) for pair in zip(held, new, strict=True))
        return (left - 1, action), jnp.where(left > 0, action, -1)

    draws = holds, (num_actions * action).astype(jnp.int32)
    return jax.lax.scan(step, (t[0], t[0]), draws)[1]


def _round(now: _Progress, lesson: _Lesson, stop: Any) -> _Progress:
    task, data = now.task.played(now.q, lesson.plan, now.data, now.steps, stop)
    q, status = _refit(lesson, now.q, data, now.steps, stop)
    return _Progress(task, q, data, status, stop)


@filter_jit
@per_device
def _refit(
    lesson: _Lesson, q: ActionValue, data: Transitions, start: Array, stop: Array
) -> tuple[ActionValue, Array]:
    """Until the data show what the task is, the agent is paid for reaching unusual states."""
    event = _first_event(data, q.num_actions)
    is_curious = (event >= stop) & (stop < len(data))
    live = (data.weight != 0)[:, None]
    mean, variance = (f(data.next_state, 0, where=live) for f in (jnp.mean, jnp.var))
    novelty = ((data.next_state - mean) ** 2 / jnp.where(variance > 0, variance, 1)).mean(1)
    data = eqx.tree_at(lambda x: x.reward, data, jnp.where(is_curious, novelty, data.reward))
    q = dataclasses.replace(q, weights=q.weights * ((event < start) | is_curious))
    key, greedy = jax.random.fold_in(lesson.key, stop), lesson.plan < 0
    sweeps = int(np.clip(_SWEEPS_IN_ALL // (len(lesson.edges) - 1), *_SWEEPS_IN_A_ROUND))
    return refit(key, q, data, lesson.gamma, sweeps, adapts=lesson.adapts, greedy=greedy)


def _first_event(data: Transitions, num_actions: int) -> Int[Array, ""]:
    """The first row that terminates, or whose reward is not what its action paid the first time."""
    action = jnp.asarray(data.action)
    usual = data.reward[(action == jnp.arange(num_actions)[:, None]).argmax(1)]
    events = (data.weight != 0) & (data.terminated | (data.reward != usual[action]))
    return jnp.append(events, True).argmax()


@filter_jit
@per_device
def _all_rounds(first: _Progress, lesson: _Lesson) -> _Progress:
    arrays, rest = eqx.partition((first, lesson), eqx.is_array)

    def run(arrays: Any) -> _Progress:
        first, lesson = eqx.combine(arrays, rest)

        # Only the episode goes round the loop, since an environment need not be made of arrays.
        def step(now: _Progress, stop: Array) -> tuple[_Progress, None]:
            task = dataclasses.replace(first.task, current=now.task)
            now = _round(now._replace(task=task), lesson, stop)
            return now._replace(task=now.task.current), None

        return jax.lax.scan(step, first._replace(task=first.task.current), lesson.edges[1:])[0]

    return run_by_run(run)(arrays)


def _round_by_round(now: _Progress, lesson: _Lesson, progress: bool) -> _Progress:
    with tqdm(total=len(lesson.plan), unit="step", disable=not progress) as bar:
        try:
            for stop in lesson.edges[1:]:
                now = jax.block_until_ready(_round(now, lesson, stop))
                if not is_usable(int(now.status)):
                    break
                if progress:
                    recent = episode_returns(jax.device_get(now.data))[0][-10:]
                    bar.set_postfix_str(f"return {recent.mean():.4g}" if len(recent) else "", False)
                    bar.update(stop - bar.n)
        except KeyboardInterrupt:
            if not now.steps:
                raise
            if _first_event(now.data, now.q.num_actions) >= now.steps:
                # So far it has learned only where states are unusual.
                now = now._replace(
                    q=_refit(lesson, now.q, now.data, now.steps, lesson.edges[-1])[0]
                )
            warnings.warn(f"train was interrupted, and kept {now.steps:,} steps", stacklevel=3)
            return now._replace(status=np.int32(Status.NOT_CONVERGED))
    return now


def _result(last: _Progress, actions: Any) -> TrainingRun:
    policy: Any = EpsilonGreedy(last.q, 0.0)
    data, action = last.data, last.data.action
    if actions is not None:
        policy, action = Listed(policy, actions), namespace(data).asarray(actions)[action]
    cut = data.truncated | ~data.terminated & (np.arange(len(data)) == len(data) - 1)
    whole = eqx.tree_at(lambda x: (x.action, x.truncated), data, (action, cut))
    return TrainingRun(policy, last.q, *episode_returns(data), whole, last.status)
