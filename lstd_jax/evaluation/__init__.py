"""From a log to a policy's value, with an account of how far to trust it."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lstd_jax.core.arguments import ZERO_TO_ONE, count
from lstd_jax.core.episodes import Boundaries, Path, is_terminal, numbers
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.evaluation import episodes, off_policy, on_policy
from lstd_jax.evaluation.result import Evaluation
from lstd_jax.io.logs import Log, read_log

__all__ = ["evaluate"]

_LEAST_ROWS = 4


def evaluate(
    log: Any,
    *,
    gamma: float,
    target: Callable[..., Any] | str | list[str] | None = None,
    behaviour: str | None = None,
    features: Any = None,
    seed: int = 0,
    **reading: Any,
) -> Evaluation:
    """Estimate the value of the policy that made a log, or of a target policy.

    It tries a table, if states recur, and ELM and RBF features of several sizes and scales. For the
    logged policy, the candidate nearest to the returns of held-out episodes is fitted by LSTD. For
    a target, the one with the least TD error is fitted by LSTD-Q, and the estimate is doubly robust
    if the behaviour's probabilities allow it.

    Args:
        log: `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount. It is multiplied by the `discount` of `Transitions`, if they have one.
        target: A policy, or the columns (a prefix or a list) that hold its probability of each
            action at the row's state. Ratios other than 1, in `Transitions` or named by `ratio=`,
            also stand for a target.
        behaviour: The column with the logged policy's probability of the logged action.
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
    gamma = float(ZERO_TO_ONE.check("gamma", gamma))
    random = np.random.default_rng(count("seed", seed, least=0))
    policy, columns = (target, None) if callable(target) else (None, target)
    if not (columns is None or isinstance(columns, str | list | tuple)):
        raise ValueError(
            f"target must be a policy or the names of columns, but is {type(target).__name__}; "
            "put an array of probabilities into the log, and give its name"
        )
    if behaviour is not None and target is None:
        raise ValueError("behaviour is of use only with a target; give that too")
    read = _read(log, reading | {"target": columns, "behaviour": behaviour})
    fields = read.fields
    if (rows := len(fields["reward"])) < _LEAST_ROWS:
        raise ValueError(f"the log needs at least {_LEAST_ROWS} transitions, but has {rows}")
    if episodes.mean_discount(fields, gamma) == 1 and not fields["terminated"].any():
        raise ValueError("gamma is 1 and no episode terminates, so no value is finite; lower gamma")

    if target is None and np.all(fields.get("ratio", 1) == 1):
        found = on_policy.evaluate(read, gamma, features, random)
    else:
        found = off_policy.evaluate(read, gamma, policy, features, random)
    for reason in found.warnings:
        warnings.warn(reason, stacklevel=2)
    return dataclasses.replace(found, dimensions=read.dimensions, actions=read.actions)


def _read(source: Any, reading: dict[str, Any]) -> Log:
    if isinstance(source, Transitions):
        log = _of_transitions(jax.tree.map(np.asarray, require_rows(source)), reading)
    else:
        log = read_log(source, **reading)
        data = log.transitions()  # The states must suit JAX's dtype, though few go into each fit.
        if not np.all(log.fields.get("weight", 1)):
            live, found = _counted(data)
            log.remarks.notes.append(f"Rows that weights leave out: {len(data) - len(live):,}.")
            fields = {name: x[live] for name, x in log.fields.items()}
            leads_on = np.append(found.continues[live][1:], live[-1] == len(data) - 1)
            fields["truncated"] |= ~leads_on & ~fields["terminated"]
            log = dataclasses.replace(log, fields=fields | {"first": found.starts[live]})
    if np.ptp(log.fields.get("weight", 1)):
        raise ValueError(
            "evaluate counts every episode alike, so all weights but 0 must be equal; "
            "use lj.LSTD or lj.ope for weighted rows"
        )
    return log


def _counted(data: Transitions) -> tuple[np.ndarray, Boundaries]:
    """The weighted rows of the episodes whose starts have weight. Masked steps leave gaps."""
    if not len(live := np.flatnonzero(data.weight)):
        raise ValueError("the log has no rows")
    found = Boundaries.of(Path.of(data))
    if not found.starts.any():
        raise ValueError(
            "the first transition of every episode has weight 0, so there is no start to evaluate. "
            "Give them weight, or leave them out to start later"
        )
    return live[found.starts[found.first][numbers(found.first)[live]]], found


def _of_transitions(data: Transitions, reading: dict[str, Any]) -> Log:
    if any(reading.get(role) for role in ("target", "behaviour", "weight", "ratio")):
        raise ValueError(
            "Transitions have no columns to name; give target as a policy, and the ratio in "
            "place of behaviour"
        )
    live, found = _counted(data)
    columns = vars(data) | {"terminated": is_terminal(data)}
    table = {name: x[live] for name, x in columns.items() if x is not None}
    discount = table.pop("discount", None)
    log = read_log(table, **reading | {"weight": "weight", "ratio": "ratio"})
    fields = log.fields | {"row": live[log.fields["row"]]}
    if discount is not None:
        fields["discount"] = discount[log.fields["row"]]
    fields["first"] = fields["first"] & (found.starts | found.continues)[fields["row"]]
    return dataclasses.replace(log, format="Transitions", fields=fields)
