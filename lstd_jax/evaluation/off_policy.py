"""The report on a target policy: the estimate and the verdict first."""

import numpy as np
import pandas as pd

from lstd_jax.evaluation import coverage, summary
from lstd_jax.evaluation.reading import Reading
from lstd_jax.evaluation.result import Evaluation, OffPolicy, of_values
from lstd_jax.evaluation.summary import with_interval
from lstd_jax.io.report import markdown_table
from lstd_jax.ope.judge import DIRECT, Judge, Verdict
from lstd_jax.ope.support import state_visits
from lstd_jax.plots import reports as figures
from lstd_jax.selection.families import label


def report(read: Reading, judge: Judge, verdict: Verdict, labels: np.ndarray | None) -> Evaluation:
    """`labels` are the actions in order, unless they are continuous."""
    model, logged, reasons = verdict.model, judge.logged.estimate, verdict.doubts
    gain, leading = verdict.estimate - logged, verdict.estimates[verdict.leading]
    estimates = pd.DataFrame({"estimator": x, **y.numbers} for x, y in verdict.estimates.items())
    found = OffPolicy(
        trusted=not reasons,
        estimator=verdict.leading,
        estimates=estimates,
        logged_value=logged.value,
        gain=gain.value,
        gain_interval=gain.interval(),
        support=leading.support,
        effective_episodes=leading.effective_episodes,
        gaps=coverage.gaps(read.log, verdict.gaps, labels),
    )
    results = [
        ("The target's start value", with_interval(verdict.estimate)),
        ("The logged policy's", with_interval(logged)),
        ("Gain" + ", not backed by the log" * bool(reasons), with_interval(gain)),
        ("Effective episodes", f"{found.effective_episodes:,.0f} of {read.steps.first.sum():,}"),
    ]
    header = ["Estimator", "Value", "Support (1 is full)", "Effective episodes", "Status"]
    rows = [
        (name, with_interval(x.estimate), x.support, f"{x.effective_episodes:,.0f}", x.status)
        for name, x in verdict.estimates.items()
    ]
    visits = state_visits(model)
    visits, states = visits / visits.sum(), np.vstack([read.steps.state, verdict.gaps.state])
    paragraphs = [
        f"**Estimate: {with_interval(verdict.estimate)}.** {_verdict(found)}",
        *summary.as_warnings(reasons),
        summary.what_counts(read),
        markdown_table(["Result", "Value"], results),
        "## The estimators",
        markdown_table(header, rows),
        f"{method(judge, [verdict])} {_choice(verdict)}".strip(),
        *coverage.paragraphs(found.gaps),
    ]

    shown = estimates.assign(backed=estimates["status"] == "OK").set_index("estimator")
    drawn = {
        "estimates": figures.intervals(shown, [verdict.leading], "used", logged),
        "values": figures.values(states := read.log.named(states), model.values),
        "coverage": figures.coverage(states, visits),
    }
    function = judge.states.candidate.family.exported(judge.states.smoothed(model.first_values))
    weight = model.stationary.dynamics.regression.weight
    table, slope = judge.search.table, 1 - read.steps.discount
    table = table.assign(chosen=table.index == verdict.chosen).drop(columns="trace_decay")
    table = table.rename(columns={"held_out_rmse": "td_error"})
    constant = read.steps.reward - slope * (weight @ read.steps.reward) / (weight @ slope or 1)
    return Evaluation(
        results=table.sort_values("td_error", kind="stable", ignore_index=True),
        summary=summary.page("Value of the target policy", read, paragraphs),
        figures=drawn,
        **of_values(read, model.values, function, estimates=estimates, gaps=found.gaps),
        start_value=verdict.estimate.value,
        interval=verdict.estimate.interval(),
        error=float(np.sqrt(np.average(model.errors**2, weights=weight))),
        constant_error=float(np.sqrt(np.average(constant**2, weights=weight))),
        warnings=tuple(reasons),
        off_policy=found,
    )


def method(judge: Judge, verdicts: list[Verdict]) -> str:
    """How the model was made and tested, and where the ratios came from."""
    chosen = [judge.search.candidates[x] for x in dict.fromkeys(x.chosen for x in verdicts)]
    features = "; ".join(f"{label(x.family.kind, x.family.scale)}, size {x.size}" for x in chosen)
    sentences = [f"The model is LSTD-Q on: {features}."]
    if tested := [fault for fault, *_ in judge.columns]:
        sentences.append(f"It was tested for: {', '.join(tested)}.")
    if any(x.ratios_are_estimated for x in verdicts):
        sentences.append(
            "The log lacks the logged policy's probabilities, so they were estimated, each from "
            "other episodes. They test the model, but cannot replace it."
        )
    return " ".join(sentences)


def _verdict(found: OffPolicy) -> str:
    if not found.trusted:
        return "**Do not trust it: these data cannot tell what the target would earn.**"
    low, high = found.gain_interval
    if low <= 0 <= high:
        return "**The log supports it,** but cannot tell if the target beats the logged policy."
    than = "more" if low > 0 else "less"
    return f"**The log supports it.** The target earns {than} than the logged policy."


def _choice(verdict: Verdict) -> str:
    if verdict.leading == DIRECT:
        return (
            ""
            if not verdict.estimates[DIRECT].is_ok
            else "It passed, so the direct estimate is used."
        )
    if verdict.faults:
        faults = " or ".join(verdict.faults)
        return f"It failed, through {faults}. So the {verdict.leading} estimate is used."
    return f"The {verdict.leading} estimate is used, since that relies on it less."
