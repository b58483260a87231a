"""Learning a policy from one part of a log, and the report on it from the rest."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from lstd_jax.control.arena import MOST_ACTIONS
from lstd_jax.control.cautious import MOST_ROWS, cautious_q
from lstd_jax.core.arguments import converted
from lstd_jax.evaluation import summary
from lstd_jax.evaluation.off_policy import method
from lstd_jax.evaluation.reading import Reading
from lstd_jax.evaluation.result import Improvement
from lstd_jax.evaluation.summary import with_interval
from lstd_jax.evaluation.targets import choices_of
from lstd_jax.io.logs.actions import logged_actions
from lstd_jax.io.report import as_csv, markdown_table
from lstd_jax.io.storage import save
from lstd_jax.ope.choices import Choices
from lstd_jax.ope.judge import Judge
from lstd_jax.ope.question import Question
from lstd_jax.plots import reports as figures
from lstd_jax.policies import EpsilonGreedy, Listed

_LEAST_ROWS, _MOST_DIMENSIONS = 20, 256
_LEARNED = "the new policy"


def report(read: Reading, random: np.random.Generator) -> Improvement:
    """Learn, judge, and describe."""
    labels, action = _discrete(read)
    learns, key = _learning_rows(read, random), jax.random.key(random.integers(2**31))
    q = cautious_q(key, read.steps[learns], action[learns], len(labels), read.table)
    greedy, steps = EpsilonGreedy(q, 0.0), read.steps[~learns]
    here, following = (choices_of(greedy, x) for x in (read.steps.state, steps.next_state))

    chance = read.log.fields.get("behaviour")
    chance = None if chance is None else chance[~learns]
    taken, own = np.eye(len(labels))[action[~learns]], here.probabilities[~learns]
    judge = Judge(steps, Choices(taken), read.table, random, behaviour=chance)
    ratio = None if chance is None else (own * taken).sum(1) / chance
    verdict, logged = judge(Question(Choices(own), following, ratio)), judge.logged.estimate
    gain = verdict.estimate - logged
    trusted = not verdict.doubts and gain.interval()[0] > 0

    chosen = here.probabilities.argmax(1)
    names = np.array(read.log.actions)[labels] if read.log.actions else labels
    rows = {"row": read.log.fields["row"], "episode": read.steps.episode, "learned_from": learns}
    choices = pd.DataFrame(rows | {"logged": names[action], "chosen": names[chosen]})
    choices = choices.sort_values("row", ignore_index=True)
    table = pd.DataFrame([verdict.estimate.numbers()], [_LEARNED]).assign(backed=not verdict.doubts)
    results = [
        ("The new policy's start value", with_interval(verdict.estimate)),
        ("The logged policy's", with_interval(logged)),
        ("Gain" + ", not backed by the log" * bool(verdict.doubts), with_interval(gain)),
        ("Rows in which it takes another action", f"{np.mean(chosen != action):.0%}"),
    ]
    paragraphs = [
        f"**Gain: {with_interval(gain)}.** {_verdict(trusted, verdict.doubts, gain.interval()[1])}",
        *summary.as_warnings(verdict.doubts),
        summary.what_counts(read),
        markdown_table(["Result", "Value"], results),
        f"It was learned from {learns.sum():,} rows, and judged on the other {len(steps):,} by the "
        f"{verdict.leading} estimate. {method(judge, [verdict])}",
    ]
    is_plain = labels.dtype.kind == "i" and np.array_equal(labels, np.arange(len(labels)))
    policy: Any = greedy if is_plain else Listed(greedy, converted(labels))
    numbers = verdict.estimate.numbers() | gain.numbers("gain", "gain_low", "gain_high")
    return Improvement(
        results=pd.DataFrame([numbers | {"logged_value": logged.value, "trusted": trusted}]),
        summary=summary.page("A better policy", read, paragraphs),
        figures={"gain": figures.intervals(table, [], "", logged)},
        files={"choices.csv": as_csv(choices), "policy.npz": lambda path: save(path, policy)},
        policy=policy,
        gain=gain.value,
        gain_interval=gain.interval(),
        trusted=trusted,
        logged_value=logged.value,
        choices=choices,
        warnings=tuple(verdict.doubts),
        notes=tuple(read.log.remarks.warnings),
        horizon=read.horizon,
        dimensions=read.log.dimensions,
        actions=read.log.actions,
    )


def _discrete(read: Reading) -> tuple[np.ndarray, np.ndarray]:
    """The distinct actions, and each row's place among them, after refusing what is too large."""
    action, (rows, dim) = logged_actions(read.log.fields, "improve"), read.steps.state.shape
    if rows < _LEAST_ROWS:
        raise ValueError(
            f"improve needs at least {_LEAST_ROWS} transitions, but the log has {rows}"
        )
    if dim > _MOST_DIMENSIONS:
        raise ValueError(f"improve takes states of up to {_MOST_DIMENSIONS} numbers, not {dim:,}")
    labels, places = np.unique(action, return_inverse=True, axis=0)
    if not 1 < len(labels) <= min(MOST_ACTIONS, rows / 4):
        raise ValueError(
            f"improve chooses among 2 to {MOST_ACTIONS} actions that recur, but the log has "
            f"{len(labels):,} in {rows:,} rows." + " Round them to a few levels" * (len(labels) > 1)
        )
    return labels, places.ravel().astype(np.int32)


def _learning_rows(read: Reading, random: np.random.Generator) -> np.ndarray:
    """Half of the episodes, drawn at random, or else the second half of a stream."""
    steps, rows = read.steps, np.arange(len(read.steps))
    order = -rows if steps.is_stream else random.permutation(len(steps))[steps.episode]
    border = np.sort(order)[min(len(steps) // 2, MOST_ROWS)]
    return order < max(border, order.min() + 1)


def _verdict(trusted: bool, doubts: list[str], most: float) -> str:
    if trusted:
        return "**The new policy earns more than the logged one.**"
    if doubts:
        return "**Do not trust it: these data cannot tell what the new policy would earn.**"
    if most < 0:
        return "**Keep the logged policy: the new one earns less.**"
    return "**Keep the logged policy: these data do not show that the new one earns more.**"
