"""The report on several targets."""

import itertools
from collections.abc import Mapping

import pandas as pd

from lstd_jax.evaluation import summary
from lstd_jax.evaluation.off_policy import method
from lstd_jax.evaluation.reading import Reading
from lstd_jax.evaluation.result import Comparison
from lstd_jax.evaluation.summary import with_interval
from lstd_jax.io.logs.table import listed
from lstd_jax.io.markup import code_span
from lstd_jax.io.report import as_csv, as_text, markdown_table
from lstd_jax.ope.judge import Judge, Verdict, may_be_best
from lstd_jax.plots import reports as figures


def report(read: Reading, judge: Judge, verdicts: Mapping[str, Verdict]) -> Comparison:
    """From each target's verdict, by its name."""
    logged, best = judge.logged.estimate, may_be_best(verdicts)
    mark = "may be best" if best[1:] else "best"
    gains = {name: x.estimate - logged for name, x in verdicts.items()}
    table = pd.DataFrame(
        x.estimate.numbers() | gains[name].numbers("gain", "gain_low", "gain_high")
        for name, x in verdicts.items()
    ).set_axis(pd.Index(list(verdicts), name="target", tupleize_cols=False))
    table["trusted"] = [not x.doubts for x in verdicts.values()]
    rows = [
        (name, other, *(x.estimate - y.estimate).numbers().values(), not (x.doubts or y.doubts))
        for (name, x), (other, y) in itertools.permutations(verdicts.items(), 2)
    ]
    columns = ["target", "rival", "difference", "low", "high", "trusted"]
    differences, spans = pd.DataFrame(rows, columns=columns), {x: code_span(str(x)) for x in gains}
    # A doubt about the log itself is said once, for all the targets that it touches.
    reasons = [
        f"{listed([str(name) for name, x in verdicts.items() if doubt in x.doubts])}: {doubt}"
        for doubt in dict.fromkeys(doubt for x in verdicts.values() for doubt in x.doubts)
    ]
    marks = {x: mark if x in best else "ruled out" for x, y in verdicts.items() if not y.doubts}
    rows = [
        (span, with_interval(y.estimate), with_interval(gains[x]), marks.get(x, "not trusted"))
        for (x, y), span in zip(verdicts.items(), spans.values(), strict=True)
    ]
    paragraphs = [
        _verdict(table, best),
        *summary.as_warnings(reasons),
        summary.what_counts(read),
        markdown_table(["Target", "Value", "Gain", "Verdict"], rows),
        f"The gain is over the logged policy, whose value is {with_interval(logged)}.",
    ]
    if others := [x for x in marks if x != best[0]]:
        top = verdicts[best[0]].estimate
        gaps = [(spans[x], with_interval(top - verdicts[x].estimate)) for x in others]
        paragraphs += [
            "The estimates share their episodes, so a difference can be surer than their own "
            "intervals suggest. Ruling a target out allows for the number of its rivals.",
            markdown_table(["Target", f"{spans[best[0]]} earns more by"], gaps),
        ]
    paragraphs.append(method(judge, list(verdicts.values())))
    shown, marked = table.assign(backed=table["trusted"]), [x for x in best if x in marks]
    return Comparison(
        results=as_text(table.reset_index().assign(best=table.index.isin(best))),
        summary=summary.page("Comparison of policies", read, paragraphs),
        figures={"targets": figures.intervals(shown, marked, mark, logged)},
        files={"differences.csv": as_csv(differences)},
        table=table,
        best=best,
        differences=differences,
        logged_value=logged.value,
        warnings=tuple(reasons),
        notes=tuple(read.log.remarks.warnings),
        horizon=read.horizon,
    )


def _verdict(table: pd.DataFrame, best: list[str]) -> str:
    def named(names: list[str]) -> str:
        return ", ".join(code_span(str(name)) for name in names)

    if not table["trusted"].any():
        return "**These data cannot tell what any of the targets would earn.**"
    sentences = [f"**The best is one of {named(best)}.** The log cannot tell which."]
    if len(best) == 1:
        sentences = [f"**{named(best)} is the best.**"] * (len(table) > 1)
    for than, rows in [("more", table["gain_low"] > 0), ("less", table["gain_high"] < 0)]:
        if names := list(table.index[rows & table["trusted"]]):
            sentences.append(f"{named(names)} would earn {than} than the logged policy.")
    return " ".join(sentences)
