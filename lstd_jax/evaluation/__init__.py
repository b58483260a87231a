"""From a log to what policies are worth. This reads, asks `ope/`, and writes the report."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lstd_jax.core.arguments import count
from lstd_jax.evaluation import comparison, improvement, off_policy, on_policy
from lstd_jax.evaluation.reading import Reading
from lstd_jax.evaluation.result import Comparison, Evaluation, Improvement
from lstd_jax.evaluation.targets import columns_of, questions

__all__ = ["compare", "evaluate", "improve"]

Target = Callable[..., Any] | str | list[str]


def evaluate(
    log: Any,
    *,
    gamma: float,
    target: Target | None = None,
    behaviour: str | None = None,
    horizon: int | None = None,
    features: Any = None,
    seed: int = 0,
    **reading: Any,
) -> Evaluation:
    """Estimate the value of the policy that made a log, or of a target policy.

    It tries a table, if states recur, and ELM and RBF features of several sizes and scales. The
    logged policy's value rests on its returns. A target's comes from LSTD-Q if that model passes
    its tests, and otherwise from the importance ratios, if they can tell.

    Args:
        log: `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount. It is multiplied by the `discount` of `Transitions`, if they have one.
        target: A policy; the columns (a prefix or a list) with its probability of each action at
            the row's state; one column with the action that it chooses; or a NumPy function from
            a batch of observations to probabilities or actions. Ratios other than 1, in
            `Transitions` or named by `ratio=`, also stand for a target.
        behaviour: The column with the logged policy's probability of the logged action. Without
            it, that is estimated.
        horizon: Only this many steps of an episode count. With `None`, a step at which all
            remaining episodes terminate is taken for the horizon.
        features: A feature map or plain function to use, or a list of them to choose from. For a
            target with continuous actions, it maps `concatenate([observation, action])`.
        seed: For the random features, the held-out episodes, the resampling and a target's draws.
        **reading: Options of `read_transitions`, such as `ends=` or the names of columns.

    Returns:
        An evaluation, with the mean value of the start states in `start_value`, its 95% `interval`,
        the value function `value`, and any `warnings`. Print it for a summary, or save all of it
        with `write(folder)`.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.BoyanChain()
        >>> log = lj.rollout(jax.random.key(0), env, steps=1000)  # or a path, such as "log.csv"
        >>> found = lj.evaluate(log, gamma=1.0, features=env.features())
        >>> low, high = found.interval
        >>> low < -24 < high  # The true value of the start.
        True
    """
    if behaviour is not None and target is None:
        raise ValueError("behaviour is of use only with a target; give that too")
    random = np.random.default_rng(count("seed", seed, least=0))
    targets = {} if target is None else {"target": target}
    read = Reading.of(log, gamma, horizon, reading | columns_of(targets) | {"behaviour": behaviour})
    with threadpool_limits(1, "blas"):  # The products are small, and its threads fight XLA's.
        if target is None and np.all(read.log.fields.get("ratio", 1) == 1):
            return _warning(on_policy.report(read, features, random))
        judge, (question,), labels = questions(read, targets, features, random)
        return _warning(off_policy.report(read, judge, judge(question), labels))


def compare(
    log: Any,
    *,
    gamma: float,
    targets: Mapping[str, Target],
    behaviour: str | None = None,
    horizon: int | None = None,
    features: Any = None,
    seed: int = 0,
    **reading: Any,
) -> Comparison:
    """Estimate what several policies would earn from one log, and which of them may be the best.

    Each is evaluated as by `evaluate`. Their differences are paired, so the luck that they share
    cancels.

    Args:
        log: `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount.
        targets: Each target by its name, in any form that `evaluate` takes.
        behaviour: The column with the logged policy's probability of the logged action.
        horizon: Only this many steps of an episode count, as in `evaluate`.
        features: As in `evaluate`.
        seed: As in `evaluate`.
        **reading: Options of `read_transitions`.

    Returns:
        A comparison, with a `table` of values and gains, and in `best` the names that cannot be
        ruled out as the best, at 95%. Print it for a summary, or save it with `write(folder)`.

    Example:
        >>> import numpy as np
        >>> import lstd_jax as lj
        >>> state, action = np.random.default_rng(0).integers(2, size=(2, 1000))
        >>> log = {"state": state, "action": action, "reward": state == action, "same": state}
        >>> targets = {"match": "same", "never": lambda x: np.zeros(len(x))}
        >>> lj.compare(log, gamma=1, targets=targets, ends="every_row").best
        ['match']
    """
    if not isinstance(targets, Mapping) or not targets:
        raise ValueError('targets must be a dict from names to targets, such as {"new": "pi"}')
    random = np.random.default_rng(count("seed", seed, least=0))
    roles = {f"target {number}": x for number, x in enumerate(targets.values(), 1)}
    read = Reading.of(log, gamma, horizon, reading | columns_of(roles) | {"behaviour": behaviour})
    with threadpool_limits(1, "blas"):
        judge, asked, _ = questions(read, roles, features, random)
        verdicts = dict(zip(targets, map(judge, asked), strict=True))
        return _warning(comparison.report(read, judge, verdicts))


def improve(
    log: Any,
    *,
    gamma: float,
    behaviour: str | None = None,
    horizon: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> Improvement:
    """Learn a better policy from a log, and estimate its gain on episodes that it has not seen.

    It learns from half of the episodes, by fitted Q iteration in which an action counts for less
    where the log seldom took it. The other half judges the policy, as `evaluate` would.

    Args:
        log: `Transitions`, or anything that `read_transitions` takes, with up to 64 actions.
        gamma: The discount.
        behaviour: The column with the logged policy's probability of the logged action.
        horizon: Only this many steps of an episode count, as in `evaluate`.
        seed: For the split of the episodes, and for the features.
        **reading: Options of `read_transitions`.

    Returns:
        The `policy`, its `gain` over the logged one with a 95% `gain_interval`, and whether it is
        `trusted` to be better. Print it for a summary, or save it with `write(folder)`.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> import lstd_jax as lj
        >>> state, action = np.random.default_rng(0).integers(2, size=(2, 1000))
        >>> log = {"state": state, "action": action, "reward": state == action}
        >>> better = lj.improve(log, gamma=1, ends="every_row")
        >>> print(better.trusted, better.policy(jax.random.key(0), [1.0]))
        True 1
    """
    random = np.random.default_rng(count("seed", seed, least=0))
    read = Reading.of(log, gamma, horizon, reading | {"behaviour": behaviour})
    with threadpool_limits(1, "blas"):
        return _warning(improvement.report(read, random))


def _warning(found: Any) -> Any:
    for reason in (*found.warnings, *found.notes):
        warnings.warn(reason, stacklevel=3)
    return found
