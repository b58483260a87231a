"""How a run ended. Compiled code cannot raise, so every result carries one of these."""

import functools
from enum import IntEnum
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

__all__ = ["Status"]


class Status(IntEnum):
    """How a run ended: successfully, or with which fault.

    Compiled code cannot raise an exception, so every result has a `status`, an integer array that
    holds one of these codes. A result's numbers are NaN unless its status is `usable`. The result's
    `check()` raises for any status but `OK`.

    | Status | Meaning | Usable |
    |---|---|---|
    | `OK` | The run succeeded | yes |
    | `SINGULAR` | The data do not determine the values to 1% at this precision | no |
    | `NONFINITE` | An input is NaN or infinite, or the learner diverged | no |
    | `NO_DATA` | There was nothing to learn from | no |
    | `INVALID` | A traced argument, order of the data or learner's state is wrong | no |
    | `DICTIONARY_FULL` | The kernel dictionary had no room for a novel state | yes |
    | `NOT_CONVERGED` | An iteration stopped before it converged | yes |
    | `LOW_SUPPORT` | The data do not cover the target policy | yes |

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> value = lj.ValueFunction(lj.features.OneHot(2), jnp.ones(2) / 0)
        >>> status = lj.Status(value.status)
        >>> status.name, status.usable
        ('NONFINITE', False)
    """

    OK = 0
    SINGULAR = 1
    NONFINITE = 2
    NO_DATA = 3
    INVALID = 4
    DICTIONARY_FULL = 5
    NOT_CONVERGED = 6
    LOW_SUPPORT = 7

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        # Some releases of Python do not look up what cannot be hashed, such as an array.
        return next((each for each in cls if each.value == value), None)

    @property
    def usable(self) -> bool:
        """Whether a run that ends this way still has a result."""
        return bool(is_usable(self.value))

    @property
    def message(self) -> str:
        """The cause, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "the run succeeded",
    Status.SINGULAR: (
        "the data do not determine the values to 1% at this precision: features are dependent, "
        "unvisited or have a large offset, gamma is at or near 1 and no episode terminates, or "
        "large ratios have blown up the eligibility traces. Raise ridge, use fewer features, "
        "centre them, or give the data in float64. In LARSTD, the path may have ended above the "
        "penalty: raise penalty or ridge"
    ),
    Status.NONFINITE: (
        "a state, reward or feature is NaN or infinite, or the learner diverged. Check the data "
        "and the features, give bad transitions weight 0, or lower the step size. Under jit, "
        "rollout gives a NaN reward for an action that is out of range"
    ),
    Status.NO_DATA: (
        "no transition had a positive weight or, in control, some action never occurs. Update the "
        "learner before solving, or gather more data"
    ),
    Status.INVALID: (
        "a traced argument is out of range, or a learner's state was used with other settings or "
        "features than it was made with, or was reduced twice along one axis. "
        "Check gamma, ridge, size against capacity, the transitions' weights, "
        "ratios and actions, a target's probabilities, that rollout's episodes fit in its steps, "
        "and that there are as many episodes as folds. Traces, scores and estimators also need "
        "transitions in time order: for arrays shaped (time, envs, ...), use from_time_major, with "
        "last_state. Outside jit, all those raise with the cause. "
        "Or a kernel is not positive semi-definite on these states"
    ),
    Status.DICTIONARY_FULL: (
        "the kernel dictionary reached its capacity, so novel states were left out. Raise "
        "capacity, novelty or lengthscale"
    ),
    Status.NOT_CONVERGED: (
        "the iteration was still changing when it stopped. Allow more iterations, or use more "
        "data or a larger ridge"
    ),
    Status.LOW_SUPPORT: (
        "the data cannot support this estimate: they do not cover what the target policy does, or "
        "it rests on too few episodes. See support and effective_episodes. Gather more or longer "
        "episodes from a policy nearer the target"
    ),
}


_BY_GRAVITY = [
    Status.OK,
    Status.LOW_SUPPORT,
    Status.NOT_CONVERGED,
    Status.DICTIONARY_FULL,
    Status.SINGULAR,
    Status.NO_DATA,
    Status.NONFINITE,
    Status.INVALID,
]


def is_usable(status: Any) -> Bool[Array, "..."]:
    """`Status.usable` for arrays of codes."""
    return (status == Status.OK) | (status >= Status.DICTIONARY_FULL)


def flag(status: Status, condition: Any) -> Int[Array, ""]:
    """`status` if the condition holds, and otherwise `OK`."""
    return jnp.where(condition, jnp.int32(status), jnp.int32(Status.OK))


def most_severe(*statuses: Any) -> Int[Array, ""]:
    """Of several statuses, the one nearest the root cause: bad settings, then bad data, ..."""
    # Each table is the octal digits of one number. Unlike a gather, a shift compiles to no kernel.
    gravities = sum(_BY_GRAVITY.index(each) << 3 * each for each in Status)
    codes = sum(each << 3 * place for place, each in enumerate(_BY_GRAVITY))
    each = (gravities >> 3 * jnp.asarray(x, jnp.int32) & 7 for x in statuses)
    return codes >> 3 * functools.reduce(jnp.maximum, each) & 7
