"""A log and a target policy, as the estimators of `lj.ope` take them."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.spatial import KDTree

from lstd_jax.core.jit import jit
from lstd_jax.core.padding import to_power_of_two
from lstd_jax.core.transitions import Transitions
from lstd_jax.evaluation.fitting import Family
from lstd_jax.evaluation.table import Table, distinct_rows
from lstd_jax.io.logs import Log, actions
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.io.logs.names import option
from lstd_jax.io.logs.table import Remarks
from lstd_jax.ope.choices import ROUNDING, Choices, Target, require_valid
from lstd_jax.ope.problem import Episodes, Problem

_MOST_NEIGHBOURS = 16_384
_MOST_GUESSED = 0.1


@dataclass(frozen=True)
class Question:
    """What the target would have done in a log.

    Attributes:
        choices: The logged actions, and the target's at each state and at each next state.
        labels: The number of each action, as the log has it. `None` if they are continuous.
        ratio: The target's probability of each logged action over the behaviour's, if known.
        by_ratio: Whether the ratios are all that is known of the target. The task is then taken
            to have one action, and each transition is weighted by its ratio.
    """

    fields: Fields
    choices: tuple[Choices, Choices, Choices]
    labels: np.ndarray | None
    ratio: np.ndarray | None
    by_ratio: bool = False

    @classmethod
    def of(cls, log: Log, policy: Any, seed: int) -> Self:
        """From the `policy`, or else from the log's own columns."""
        fields = log.fields
        ratio = fields["ratio"] if np.any(fields.get("ratio", 1) != 1) else None
        if policy is not None:
            asked, labels, chance = _asked(log, Target(policy, None, jax.random.key(seed)))
            if "behaviour" in fields:
                ratio = chance() / fields["behaviour"]
            return cls(fields, asked, labels, ratio)
        if "target" not in fields:
            only = Choices(np.ones((len(fields["row"]), 1)))  # type: ignore[arg-type]
            return cls(fields, (only, only, only), np.zeros(1, int), ratio, by_ratio=True)

        target, labels = fields["target"], log.labels
        _warn_unless_of_state(fields, log.remarks)
        taken = fields["choice"][:, None] == np.arange(len(labels))
        following = target[_rows_like_next_states(fields, log.remarks)]
        ratio = fields["ratio"] if "behaviour" in fields else ratio
        return cls(fields, _numbered(taken, target, following), labels, ratio)

    @property
    def inputs(self) -> Fields:
        """The log as features see it: with a continuous action, if any, after each state."""
        if (taken := self.choices[0].actions) is None:
            return self.fields
        joint = np.hstack([self.fields["state"], taken[:, 0]])
        return self.fields | {"state": joint, "next_state": joint}

    def problem(self, family: Family, rows: np.ndarray | slice = slice(None)) -> Problem:
        """For some rows, with the states that `family` takes."""
        states = self.fields if self.labels is None else family.fields
        data = Transitions(
            **{name: states[name][rows] for name in ("state", "next_state")},
            **{name: self.fields[name][rows] for name in ("reward", "terminated", "truncated")},
            ratio=None if self.ratio is None else self.ratio[rows],
            discount=self.fields["discount"][rows] if "discount" in self.fields else None,
        )
        choices = self._by_state(family) if isinstance(family, Table) else self.choices
        rest = jax.tree.map(lambda x: x[rows], (self.fields["first"], choices))
        return _problem(*to_power_of_two((data, *rest)), family.gamma)

    def weighted(self, problem: Problem) -> Problem:
        """The problem as a fit is to see it."""
        return problem.with_steps(weight=problem.episodes.steps.ratio) if self.by_ratio else problem

    def _by_state(self, table: Table) -> tuple[Choices, Choices, Choices]:
        """With the target's choices averaged in each state, which is all that a table can use."""
        taken, here, following = self.choices
        cell, onward = (table.fields[x][:, 0].astype(int) for x in ("state", "next_state"))
        usual = pd.DataFrame(here.probabilities).groupby(cell).mean()
        next_usual = usual.reindex(onward).to_numpy()
        next_usual = np.where(np.isnan(next_usual), following.probabilities, next_usual)
        return _numbered(taken.probabilities, usual.loc[cell].to_numpy(), next_usual)


@jax.jit
def _problem(data: Transitions, first: Array, choices: Any, gamma: Array) -> Problem:
    choices = jax.tree.map(lambda x: x.astype(data.reward.dtype), choices)
    return Problem.of(Episodes.of(data, gamma, first), *choices)


def _numbered(*probabilities: Any) -> Any:
    return tuple(map(Choices, probabilities))


def _asked(log: Log, target: Target) -> tuple[Any, np.ndarray | None, Any]:
    """The three choices, the labels, and a function for the target's chance of each action."""
    fields, rows = log.fields, np.arange(len(log.fields["row"]))
    action, goes_on = actions.logged_actions(fields, "a target"), ~fields["terminated"]
    next_state = np.where(goes_on[:, None], fields["next_state"], fields["state"])
    here, following = (
        jax.device_get(_at(target, states, 2 * rows + offset))
        for offset, states in enumerate([fields["state"], next_state])
    )
    in_log = np.argsort(fields["row"])
    for each, where in [(here, "the state"), (following, "the next state")]:
        require_valid(jax.tree.map(lambda x: x[in_log], each), True, f"{where} of transition")

    if target.is_drawn and action.dtype.kind != "i":
        logged = action.reshape(len(rows), 1, -1)
        if logged.shape != here.actions.shape:
            raise ValueError(
                f"target's actions have dimension {here.actions.shape[-1]}, but those in the log "
                f"have {logged.shape[-1]}"
            )
        taken = Choices(here.probabilities, logged)  # type: ignore[arg-type]
        return (taken, here, following), None, lambda: _density(target, fields)

    shares = [x.probabilities / x.probabilities.sum(1, keepdims=True) for x in (here, following)]
    labels = np.arange(shares[0].shape[1])
    if target.is_drawn:
        drawn = np.stack([here.actions, following.actions]).reshape(2, len(rows), -1)
        if drawn.shape[-1] != 1 or (drawn % 1).any():
            raise ValueError("the log's actions are whole numbers, but the target's are not")
        labels = np.union1d(action, drawn.astype(int))
        shares = list(drawn == labels)
    place = actions.places(fields, labels, log.actions, shares[0], "the target", log.remarks)
    taken = place[:, None] == np.arange(len(labels))
    return _numbered(taken, *shares), labels, lambda: shares[0][rows, place]


_at = jit(Target.at)


def _density(target: Target, fields: Fields) -> np.ndarray:
    policy = getattr(target.policy, "fn", target.policy)
    if not hasattr(policy, "log_prob"):
        raise ValueError(
            "with continuous actions, behaviour needs a target that has log_prob(observation, "
            "action); or leave behaviour out"
        )
    logs = jax.vmap(policy.log_prob)(jnp.asarray(fields["state"]), jnp.asarray(fields["action"]))
    return np.exp(np.asarray(logs, float))


def _warn_unless_of_state(fields: Fields, remarks: Remarks) -> None:
    """Where a state recurs, the target's columns must say the same each time."""
    target = pd.DataFrame(fields["target"])
    state = pd.util.hash_pandas_object(pd.DataFrame(fields["state"]), index=False)
    apart = (target - target.groupby(state).transform("mean")).abs().sum(axis=1) / 2
    if apart.mean() > ROUNDING:
        remarks.warnings.append(
            "The target's probabilities differ between rows that have the same state, as in row "
            f"{fields['row'][apart.argmax()]} (counting from 0). The target then acts on something "
            f"that the state lacks, which biases the estimate. Add it with {option('state')}."
        )


def _rows_like_next_states(fields: Fields, remarks: Remarks) -> np.ndarray:
    """For each next state, the row that has it, or at a cut the row whose state is nearest."""
    rows = np.roll(np.arange(len(fields["row"])), -1)
    state = fields["state"]
    cuts = ~fields["terminated"] & (fields["truncated"] | (rows == 0))
    if not cuts.any():
        return rows
    known = np.random.default_rng(0).permutation(distinct_rows(state))[:_MOST_NEIGHBOURS]
    spread = np.where(state.std(0) > 0, state.std(0), 1)
    apart, nearest = KDTree(state[known] / spread).query(fields["next_state"][cuts] / spread)
    rows[cuts] = known[nearest]
    if guessed := np.count_nonzero(apart):
        (remarks.warnings if guessed > _MOST_GUESSED * len(rows) else remarks.notes).append(
            f"No row has the target's probabilities at {guessed:,} of the next states, where "
            "episodes are cut off, so those of the nearest logged state were used. A target given "
            "as a policy needs no such guess."
        )
    return rows
