"""Targets as users have them, turned into questions for `ope/`."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from lstd_jax.core.jit import jit
from lstd_jax.core.padding import pieces
from lstd_jax.evaluation.reading import Reading
from lstd_jax.io.logs import actions
from lstd_jax.io.logs.names import option
from lstd_jax.io.logs.table import listed
from lstd_jax.ope.choices import ROUNDING, Choices, Target, require_valid
from lstd_jax.ope.judge import Judge
from lstd_jax.ope.question import Question
from lstd_jax.selection.families import hashed

_MOST_NEIGHBOURS = 16_384
_MOST_GUESSED = 0.1
_MOST_LEVELS = 32

Asked = tuple[Choices, Choices, Any]
"""A target's choices at each state and each next state, and the action of each of its columns."""


def columns_of(targets: Mapping[str, Any]) -> dict[str, Any]:
    """The options with which to read those of the targets that are columns."""
    for target in targets.values():
        if not (callable(target) or isinstance(target, str | list | tuple)):
            raise ValueError(
                f"target must be a policy or the names of columns, but is {type(target).__name__}; "
                "put an array of probabilities into the log, and give its name"
            )
    return {role: target for role, target in targets.items() if not callable(target)}


def questions(
    read: Reading, targets: Mapping[str, Any], features: Any, random: np.random.Generator
) -> tuple[Judge, list[Question], np.ndarray | None]:
    """A judge of the log, a question for each target, and the discrete actions in order."""
    fields, seed = read.log.fields, int(random.integers(2**31))
    if not targets:
        only, weight = Choices(np.ones((len(read.steps), 1))), fields["ratio"]
        judge = Judge(read.steps, only, read.table, random, features=features, weight=weight)
        return judge, [Question(only, only, weight)], np.zeros(0)
    has_ratios = "behaviour" not in fields and np.any(fields.get("ratio", 1) != 1)
    action = actions.logged_actions(fields, "a target")
    asked, doubts = list[Asked](), [list[str]() for _ in targets]
    for (role, target), own in zip(targets.items(), doubts, strict=True):
        asked.append(_called(read, target, seed) if callable(target) else _listed(read, role, own))
    known = [x[2] for x in asked if x[2] is not None]
    if len(known) < len(asked) and known:
        raise ValueError("some targets have numbered actions, and others continuous ones")
    labels = np.unique(np.concatenate([action.ravel(), *known])) if known else None
    logged = action.reshape(len(action), 1, -1).astype(float)
    taken = _continuous(logged) if labels is None else Choices(1.0 * (logged[:, 0] == labels))

    found = []
    for (here, following, own), target, doubt in zip(asked, targets.values(), doubts, strict=True):
        if labels is not None and not np.array_equal(own, labels):
            moved = 1.0 * (own[:, None] == labels)
            here, following = (Choices(x.probabilities @ moved) for x in (here, following))
        elif here.actions is not None and here.actions.shape != logged.shape:
            raise ValueError(
                f"target's actions have dimension {here.actions.shape[-1]}, but those in the log "
                f"have {logged.shape[-1]}"
            )
        chance = (here.probabilities * taken.probabilities).sum(1)
        # Ratios belong to one target. Of several, only discrete ones can show which.
        fits = has_ratios and (
            len(asked) == 1 if labels is None else _suit(fields["ratio"], chance, here)
        )
        ratio = fields["ratio"] if fits else None
        if "behaviour" in fields:
            ratio = (_density(read, target) if labels is None else chance) / fields["behaviour"]
        found.append(Question(here, following, ratio, tuple(doubt)))
    chance = fields.get("behaviour")
    judge = Judge(read.steps, taken, read.table, random, features=features, behaviour=chance)
    return judge, found, labels


def _suit(ratio: np.ndarray, chance: np.ndarray, target: Choices) -> bool:
    """Whether these could be the ratios of a target that gives the logged actions this `chance`."""
    surplus = ratio * chance - np.square(target.probabilities).sum(1)
    is_off = abs(surplus.mean()) > 0.01 + 4 * surplus.std() / np.sqrt(len(ratio))
    return not is_off and bool(
        np.all((ratio > 1e-6) | (chance < 1e-3)) and not ratio[chance == 0].any()
    )


def _listed(read: Reading, role: str, doubts: list[str]) -> Asked:
    """From the log's own columns. A next state's are in the following row, except at a cut."""
    steps, fields, target = read.steps, read.log.fields, read.log.fields[role]
    state, rows = hashed(steps.state), np.minimum(np.arange(len(steps)) + 1, len(steps) - 1)
    apart = np.abs(target - pd.DataFrame(target).groupby(state).transform("mean").to_numpy()).sum(1)
    if apart.mean() > ROUNDING * np.abs(target).sum(1).mean() * 2:
        doubts.append(
            "The target differs between rows that have the same state, as in row "
            f"{fields['row'][apart.argmax()]} (counting from 0). It then acts on something that "
            f"the state lacks, which biases the estimate. Add that with {option('state')}."
        )
    if (cuts := steps.ends & (steps.discount > 0)).any():
        known = np.flatnonzero(~pd.Index(state).duplicated())
        known = np.random.default_rng(0).permutation(known)[:_MOST_NEIGHBOURS]
        spread = np.where(steps.state.std(0) > 0, steps.state.std(0), 1)
        far, nearest = KDTree(steps.state[known] / spread).query(steps.next_state[cuts] / spread)
        rows[cuts] = known[nearest]
        if guessed := np.count_nonzero(far):
            (doubts if guessed > _MOST_GUESSED * len(rows) else read.log.remarks.notes).append(
                f"No row says what the target does at {guessed:,} of the next states, where "
                "episodes are cut off, so the nearest logged state stood in. A target given as a "
                "function needs no such guess."
            )
    if (labels := read.log.labels[role]) is None:
        return _of_actions(read, target, target[rows])
    return Choices(target), Choices(target[rows]), labels


def _called(read: Reading, target: Any, seed: int) -> Asked:
    """From a policy, or a NumPy function of a batch of observations."""
    steps, log = read.steps, read.log
    if _takes_a_batch(target):
        both = [_of_batch(read, target, x) for x in (steps.state, steps.next_state)]
        is_drawn = both[0].size in (len(steps), log.fields["action"].size)
    else:
        policy, draws = Target(target, None, jax.random.key(seed)), 2 * np.arange(len(steps))
        asked = [
            _of_policy(policy, x, draws + i) for i, x in enumerate([steps.state, steps.next_state])
        ]
        is_drawn = policy.is_drawn
        both = [x.actions if is_drawn else x.probabilities for x in asked]
    in_log = np.argsort(log.fields["row"], kind="stable")
    for each, where in zip(both, ["the state", "the next state"], strict=True):
        choices = (_continuous if is_drawn else Choices)(each[in_log])
        require_valid(choices, True, f"{where} of transition")
    if is_drawn:
        return _of_actions(read, *both)
    here, following = (x / x.sum(1, keepdims=True) for x in both)
    labels = np.arange(here.shape[1])
    levels = np.unique(log.fields["action"])
    are_amounts = _takes_a_batch(target) and len(levels) == len(labels) and (levels != labels).any()
    labels = levels if are_amounts else labels
    actions.places(log.fields, labels, log.actions, here, "the target", log.remarks)
    if order := listed(log.actions or [str(x) for x in labels if are_amounts]):
        log.remarks.warnings.append(
            f"The target's probabilities were taken in this order: {order}."
        )
    return Choices(here), Choices(following), labels


def _takes_a_batch(target: Any) -> bool:
    """A policy takes a key and an observation."""
    try:
        inspect.signature(target).bind(None)
    except (TypeError, ValueError):
        return False
    return not hasattr(target, "probabilities")


def _of_batch(read: Reading, function: Any, states: np.ndarray) -> np.ndarray:
    found, names = np.asarray(function(states.copy())), read.log.actions
    if found.shape[:1] != states.shape[:1] or found.ndim > 2:
        raise ValueError(
            f"target must give a row of probabilities, or an action, for each of the {len(states)} "
            f"observations that it is given, but gives shape {found.shape}"
        )
    if found.dtype.kind not in "OU":
        return found.astype(float)
    if (place := pd.Index(names).get_indexer(found.ravel())).min() < 0:
        chosen = listed([str(found.ravel()[place.argmin()])])
        raise ValueError(
            f"target chooses {chosen}, but the log's actions are {listed(names) or 'numbers'}"
        )
    return place.astype(float)


_at = jit(Target.at)


def choices_of(policy: Any, states: np.ndarray) -> Choices:
    """The probabilities of one of our policies."""
    return _of_policy(Target(policy, policy.num_actions, None), states, np.arange(len(states)))


def _of_policy(policy: Target, states: np.ndarray, draws: np.ndarray) -> Any:
    parts = [_at(policy, *piece) for piece in pieces((states, draws), states.shape[1], 4096)]
    return jax.tree.map(lambda *x: np.concatenate(x, dtype=float)[: len(states)], *parts)


def _of_actions(read: Reading, *chosen: np.ndarray) -> Asked:
    """Actions are discrete if they are whole numbers, or if all are among a few that recur."""
    action, both = read.log.fields["action"], np.stack(chosen).reshape(2, len(read.steps), -1)
    levels, is_whole = np.unique(action), both.shape[-1] == 1 and not (both % 1).any()
    if action.dtype.kind == "i" and action.ndim == 1 and (is_whole or len(levels) <= _MOST_LEVELS):
        if not is_whole:
            raise ValueError("the log's actions are whole numbers, but the target's are not")
        labels = np.union1d(action, both.astype(int))
        shares = 1.0 * (both == labels)
        log = read.log
        actions.places(log.fields, labels, log.actions, shares[0], "the target", log.remarks)
        return Choices(shares[0]), Choices(shares[1]), labels
    few = action.size == len(action) and len(levels) <= min(_MOST_LEVELS, len(action) / 10)
    if few and both.shape[-1] == 1 and (shares := np.isclose(both, levels, 1e-6, 0)).any(-1).all():
        return Choices(1.0 * shares[0]), Choices(1.0 * shares[1]), levels
    return _continuous(both[0]), _continuous(both[1]), None


def _continuous(chosen: Any) -> Choices:
    return Choices(np.ones((len(chosen), 1)), chosen.reshape(len(chosen), 1, -1))


def _density(read: Reading, target: Any) -> np.ndarray:
    if not hasattr(target, "log_prob"):
        raise ValueError(
            "with continuous actions, behaviour needs a target that has log_prob(observation, "
            "action); or leave behaviour out"
        )
    state = read.steps.state
    logs = jit(lambda policy, *x: jax.vmap(policy.log_prob)(*x))
    parts = pieces((state, read.log.fields["action"]), state.shape[1], 4096)
    return np.exp(np.concatenate([logs(target, *x) for x in parts], dtype=float)[: len(state)])
