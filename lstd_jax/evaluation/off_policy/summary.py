"""An off-policy evaluation in words: the estimate and the verdict first."""

from collections.abc import Sequence

from lstd_jax.core.status import Status
from lstd_jax.evaluation.candidates import label
from lstd_jax.evaluation.off_policy import coverage
from lstd_jax.evaluation.off_policy.answer import DIRECT, ROBUST, Answer
from lstd_jax.evaluation.off_policy.choosing import Candidate
from lstd_jax.evaluation.off_policy.gain import Gain
from lstd_jax.evaluation.result import OffPolicy
from lstd_jax.evaluation.summary import as_warnings, protected, what_was_read, with_interval
from lstd_jax.io.logs import Log
from lstd_jax.io.logs.actions import called
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import markdown_table

_GAPS_SHOWN = 5
_MOST_COLUMNS = 8


def write(
    log: Log,
    found: OffPolicy,
    answer: Answer,
    gain: Gain,
    chosen: Candidate,
    *,
    warnings: Sequence[str],
) -> str:
    """The Markdown for `summary.md`."""
    estimate = answer.estimate
    value = with_interval(estimate.value, estimate.interval)
    results = [
        ("The target's start value", value),
        ("The logged policy's", with_interval(gain.logged.value, gain.logged.interval)),
        (
            "Gain" if estimate.status == Status.OK else "Gain, not backed by the log",
            with_interval(gain.value, gain.interval),
        ),
        ("Support, where 1 is full", f"{found.support:.2f}"),
        ("Effective episodes", f"{found.effective_episodes:,.0f} of {log.fields['first'].sum():,}"),
    ]
    estimators = [
        (
            x.estimator + " (used)" * (x.estimator == found.estimator),
            with_interval(x.value, (x.low, x.high)),
            f"{x.support:.2f}",
            f"{x.effective_episodes:,.0f}",
            x.status,
        )
        for x in found.estimates.itertuples()
    ]
    paragraphs = [
        f"# Value of the target policy at γ = {chosen.family.gamma:g}",
        f"**Estimate: {value}.** {_verdict(found, answer)}",
        *as_warnings(warnings),
        "Values include what the policy would earn after an episode was cut off.",
        markdown_table(["Result", "Value"], results),
        "## The estimators",
        markdown_table(
            ["Estimator", "Value", "Support", "Effective episodes", "Status"], estimators
        ),
        _method(answer, chosen),
        "## Where the target goes that the log does not",
        *_coverage(log, found, chosen),
        *what_was_read(log),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _verdict(found: OffPolicy, answer: Answer) -> str:
    if answer.estimate.status != Status.OK:
        return "**Do not trust it: these data cannot tell what the target would earn.**"
    if not found.trusted:
        return "**Do not trust it until you have ruled out the warnings below.**"
    low, high = found.gain_interval
    if low <= 0 <= high:
        return "**The log supports it,** but cannot tell if the target beats the logged policy."
    than = "more" if low > 0 else "less"
    return f"**The log supports it.** The target earns {than} than the logged policy."


def _method(answer: Answer, chosen: Candidate) -> str:
    sentences = [
        f"LSTD-Q was fitted on: {label(chosen.family.kind, chosen.family.scale)}, size "
        f"{chosen.size}. Its root-mean-square TD error is {chosen.error:.4g}."
    ]
    if len(answer.rivals):
        sentences.append(
            f"Other features that fit about as well or better give "
            f"{', '.join(f'{x:.5g}' for x in answer.rivals)}, which widens the direct interval."
        )
    if ROBUST not in answer.estimates:
        sentences.append("With the logged policy's probabilities, two more estimators would run.")
    elif answer.leading == DIRECT:
        sentences.append("The ratios cannot back an estimate here, so the direct one is used.")
    else:
        sentences.append(
            "The doubly robust estimate is used, since a poor fit of Q does not bias it."
        )
    return " ".join(sentences)


def _coverage(log: Log, found: OffPolicy, chosen: Candidate) -> list[str]:
    paragraphs = []
    if bands := coverage.crowded_bands(log, coverage.visits(chosen)):
        paragraphs += [
            "The target is here much more often than the log is:",
            "\n".join(
                f"- {protected(name)}: {target:.1%} of its steps, {logged:.1%} of the log's"
                for name, logged, target in bands
            ),
        ]
    if len(found.gaps):
        names = {f"state_{i}": code_span(name) for i, name in enumerate(log.dimensions)}
        top = found.gaps.head(_GAPS_SHOWN).iloc[:, -_MOST_COLUMNS:]
        if "action" in top:
            top = top.assign(action=[protected(called(x, log.actions)) for x in top["action"]])
        paragraphs += [
            "It meets states and actions with nothing like them in the log. `gaps.csv` lists "
            f"them all ({len(found.gaps):,}). The commonest come first:",
            markdown_table([names.get(x, x) for x in top.columns], top.itertuples(index=False)),
        ]
    return paragraphs or ["No such place stands out."]
