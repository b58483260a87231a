"""From a log to a value function, with an account of how far to trust it."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from lstd_jax.arguments import UNIT, count
from lstd_jax.evaluation import candidates, episodes, figures, fitting, summary
from lstd_jax.evaluation.estimate import fit_best
from lstd_jax.evaluation.search import compare
from lstd_jax.io.logs import Log, read_log
from lstd_jax.io.report import Report
from lstd_jax.io.storage import save
from lstd_jax.learners.base import require_rows
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

__all__ = ["evaluate"]

_LEAST_ROWS = 4
_FEW_EPISODES = 20


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Report):
    """What `evaluate` found. `write(folder)` saves all of it.

    Attributes:
        value: The chosen value function, fitted to the whole log.
        values: For each transition in the log's order, its `row`, `episode`, `reward` and `value`.
        start_value: The mean value of the states at which episodes start.
        interval: A 95% interval for `start_value`, from refitting on resampled episodes.
        error: The root-mean-square difference between values and held-out returns.
        constant_error: The same for a constant.
        warnings: The reasons for doubt, which are in the summary too.
        results: Every candidate with its held-out error, best first.
        summary: All this in Markdown, with how the log was read.
        figures: Matplotlib figures, by name.
    """

    value: ValueFunction
    values: pd.DataFrame
    start_value: float
    interval: tuple[float, float]
    error: float
    constant_error: float
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return self.summary


def evaluate(log: Any, *, gamma: float, seed: int = 0, **reading: Any) -> Evaluation:
    """Estimate the value of the policy that made a log.

    LSTD is tried on ELM and RBF features of several sizes and scales, with several trace decays
    and ridges. The candidate nearest to the returns of held-out episodes is fitted to all rows.

    Args:
        log: `Transitions`, or anything that `read_transitions` takes.
        gamma: The discount.
        seed: For the random features, the held-out episodes and the resampling.
        **reading: Options of `read_transitions`, such as `ends=` or the names of columns.
    """
    gamma = float(UNIT.check("gamma", gamma))
    random = np.random.default_rng(count("seed", seed, least=0))
    read = _read(log, reading)
    fields = read.fields
    rows = len(fields["reward"])
    if rows < _LEAST_ROWS:
        raise ValueError(f"the log needs at least {_LEAST_ROWS} transitions, but has {rows}")
    if gamma == 1 and not fields["terminated"].any():
        raise ValueError("gamma is 1 and no episode terminates, so no value is finite; lower gamma")

    returns, piece = episodes.Returns.of(fields, gamma), episodes.pieces(fields["first"])
    fitted, held = episodes.split(piece, random)
    families = candidates.families(fields["state"], random)
    found = compare(families, fields, returns, piece, gamma=gamma, fitted=fitted, held=held)
    # Where a constant is exact, the held-out errors differ only by the bias of the ridges.
    constant = episodes.has_constant_returns(fields, gamma)
    ranking = found.table.sort_values(["size", "ridge_per_row"]) if constant else found.table
    fit = fit_best(families, ranking, fields, piece, gamma=gamma, random=random)
    value = fitting.values_at(fit.value.features, np.asarray(fit.value.weights), fields["state"])

    doubts = [*read.remarks.warnings, *_doubts(read, returns, piece)]
    if not found.beats_constant and not constant:
        doubts.append(
            "On held-out episodes the value function does no better than a constant, beyond what "
            "chance would explain. The state may not predict the rewards, or the log is too short."
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)

    columns = {"episode": np.cumsum(fields["first"]) - 1, "reward": fields["reward"]}
    values = pd.DataFrame({"row": fields["row"], **columns, "value": value})
    values = values.sort_values("row", ignore_index=True)
    results = found.table.drop(columns="family").assign(chosen=found.table.index == fit.choice.name)
    split = f"Candidates were fitted on {len(fitted):,} rows and scored on {len(held):,} others."
    return Evaluation(
        results=results,
        summary=summary.write(read, found, fit, gamma=gamma, warnings=doubts, split=split),
        figures={"values": figures.values(read, value), "held_out": figures.held_out(found)},
        files={
            "values.csv": lambda path: values.to_csv(path, index=False),
            "value.npz": lambda path: save(path, fit.value),
        },
        value=fit.value,
        values=values,
        start_value=fit.start_value,
        interval=fit.interval,
        error=found.error,
        constant_error=found.constant_error,
        warnings=tuple(doubts),
    )


def _read(source: Any, reading: dict[str, Any]) -> Log:
    if isinstance(source, Transitions):
        arrays = jax.tree.map(np.asarray, vars(require_rows(source)))
        live = np.flatnonzero(arrays["weight"])
        table = {name: x[live] for name, x in arrays.items() if name != "action"}
        log = read_log(table, weight="weight", ratio="ratio", **reading)
        fields = log.fields | {"row": live[log.fields["row"]]}
        log = dataclasses.replace(log, format="Transitions", fields=fields)
    else:
        log = read_log(source, **reading)
    for name in ("weight", "ratio"):
        if np.any(log.fields.get(name, 1) != 1):
            raise ValueError(
                f"evaluate judges by the log's own returns, so every {name} must be 1; "
                "use lj.LSTD for weighted or off-policy rows"
            )
    return log


def _doubts(log: Log, returns: episodes.Returns, piece: np.ndarray) -> list[str]:
    """What limits the evaluation, whichever candidate wins."""
    doubts = []
    count_of_episodes = log.fields["first"].sum()
    if piece[-1] + 1 > count_of_episodes and count_of_episodes < _FEW_EPISODES:
        doubts.append(
            "The log has few episodes, so stretches of them were held out and resampled. "
            "Stretches are not independent: the error and the interval may be too small."
        )
    elif count_of_episodes < _FEW_EPISODES:
        doubts.append(f"With only {count_of_episodes} episodes, the error and interval are rough.")
    if returns.remaining.mean() > 0.5:
        doubts.append(
            f"Episodes are cut off so soon that {returns.remaining.mean():.0%} of each return is "
            "the candidates' own estimate, so the held-out error is a weak test."
        )
    cut = log.fields["first"] & log.fields["truncated"]
    if cut.sum() > count_of_episodes / 2:
        doubts.append(
            "Most rows do not lead to the following one, so each counts as an episode, and the "
            "start-state value is a mean over all states. If rows are shuffled, put them in order."
        )
    low, high, _ = candidates.bounds_of(log.fields["state"][:: 1 + len(piece) // 10_000])
    if (
        jax.dtypes.canonicalize_dtype(float) == np.float32
        and (high - low < 1e-4 * np.abs(low)).any()
    ):
        doubts.append("The states vary too little for their size to suit float32. Use float64.")
    return doubts
