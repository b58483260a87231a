"""The study's verdicts and its figure."""

import pandas as pd
from matplotlib.figure import Figure

from lstd_jax.plots import style
from lstd_jax.plots.style import COLORS
from lstd_jax.studies.reporting import section, tally, verdict
from lstd_jax.studies.train.method import TASKS

_ENOUGH, _SHARE = 210, 0.8


def summarise(runs: pd.DataFrame, logs: pd.DataFrame) -> str:
    """The Markdown for `summary.md`."""
    aimed, new = [], []
    for name, each in runs.groupby("task", sort=False):
        score, first = each["score"], each.iloc[0]
        median = score.median(skipna=False)
        row = [
            name,
            f"{first['steps']:,}",
            f"{median:.1f}",
            f"{score.min():.1f} to {score.max():.1f}",
        ]
        row += [f"{first['random']:.1f}", tally(each["status"])]
        if pd.isna(first["target"]):
            new.append(row)
        else:
            aimed.append([*row, f"{first['target']:g}", verdict(median >= first["target"])])
    header = ["Task", "Steps", "Median", "Range", "Random actions", "Status"]
    text = (
        "A score is the greedy policy's mean undiscounted return, on episodes after the training. "
        f"Every task has the same defaults, float32 and {runs['seed'].nunique()} seeds. Those "
        "defaults were chosen with these tasks in sight. A target holds if the median reaches it."
    )
    parts = ["# Learning to act by least squares"]
    parts.append(section("Tasks with a target", text, [*header, "Target", "Verdict"], aimed))
    if new:
        text = "These had no part in the choice of the defaults."
        parts.append(section("Further tasks", text, header, new))
    if absent := [x.name for x in TASKS if x.name not in set(runs["task"])]:
        parts.append(f"Not run: {', '.join(absent)}. The full study needs the extra `simulators`.")
    return "\n\n".join([*parts, _of_logs(logs)]) + "\n"


def _of_logs(logs: pd.DataFrame) -> str:
    gain, good = logs["value"] - logs["logged_value"], logs["value"] >= _ENOUGH
    misled, first = logs["trusted"] & (gain < 0), logs.iloc[0]
    text = (
        f"`improve` on {len(logs)} logs of {first['episodes']:,} episodes, whose policy earns "
        f"{first['logged_value']:.1f}. By dynamic programming, the new policies earn "
        f"{logs['value'].min():.1f} to {logs['value'].max():.1f}, with a median of "
        f"{logs['value'].median():.1f}. Of them {logs['trusted'].sum()} are trusted, and the "
        f"intervals of {gain.between(logs['low'], logs['high']).sum()} cover the true gain."
    )
    rows = [
        (f"At least {_SHARE:.0%} earn {_ENOUGH}", good.sum(), verdict(good.mean() >= _SHARE)),
        ("None is trusted but worse", misled.sum(), verdict(not misled.any())),
    ]
    return section("A better policy for the inventory", text, ["Claim", "Logs", "Verdict"], rows)


def draw(runs: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    """A panel for each task: the returns in training, and the final scores."""
    tasks = runs.groupby("task", sort=False)
    columns = min(tasks.ngroups, 5)
    figure, axes = style.figure(
        -(-tasks.ngroups // columns), columns, panel=(3.4, 2.8), squeeze=False
    )
    for ax, (name, each) in zip(axes.flat, tasks, strict=False):
        by_step = curves[curves["task"] == name].groupby("step")["return"]
        ax.fill_between(by_step.min().index, by_step.min(), by_step.max(), alpha=0.2, linewidth=0)
        ax.plot(by_step.median(), color=COLORS[0], label="while exploring: median and range")
        ax.plot(each["steps"], each["score"], "o", color=COLORS[1], alpha=0.5, label="final scores")
        ax.axhline(
            each["target"].astype(float).iloc[0], color="gray", linestyle="--", label="target"
        )
        ax.set(title=name, xlabel="steps", ylabel="return")
    for ax in axes.flat[tasks.ngroups :]:
        ax.set_axis_off()
    legend = axes.flat[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=columns, frameon=False)
    return figure
