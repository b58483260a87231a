"""The results in tables, with a verdict on each row."""

import xarray as xr

import lstd_jax as lj
from lstd_jax.io.report import markdown_table
from lstd_jax.studies.lspi.method import TRIALS, Results
from lstd_jax.studies.lspi.tasks import Chain, Episodic
from lstd_jax.studies.reporting import interval, status_names, tally, verdict

_MOST = 0.9


def summarise(results: Results) -> str:
    """The text of `summary.md`."""
    chains = [chain_row(task, runs) for task, found in results.chains for runs in _kinds(found)]
    episodic = [
        episodic_row(task, runs.isel(episodes=-1))
        for task, found in results.episodic
        for runs in _kinds(found)
    ]
    fit = ["features", "count", "iterations", "endings"]
    sections = [
        "# Least-squares policy iteration",
        f"{results.chains[0][1].sizes['seed']} runs of each, with the default ridge. Every run has "
        "its own data, gathered with uniform actions, and its own ELM units or Nyström dictionary. "
        "The count of features for each action, and the iterations, are means.",
        "## Chain walks",
        "A run is right if it takes the optimal action in every state but the near ties. The "
        f"verdict asks that of {_MOST:.0%} of the runs.",
        markdown_table(["task", "samples", "near ties", *fit, "runs right", "verdict"], chains),
        "## Episodic tasks",
        f"Each run's greedy policy is scored by the mean length of {TRIALS} episodes from the "
        "task's own starts. The verdict is on the mean over runs, whose 95% bootstrap interval is "
        "in brackets.",
        markdown_table(
            ["task", "episodes of data", *fit, "steps", "worst run", "goal", "verdict"], episodic
        ),
    ]
    return "\n\n".join(sections) + "\n"


def chain_row(task: Chain, runs: xr.Dataset) -> list[object]:
    right = ~runs["wrong"].drop_sel(state=list(task.near_ties)).any("state")
    return [
        task.name,
        f"{task.samples:,}",
        ", ".join(map(str, task.near_ties)) or "none",
        *_fit(runs),
        f"{right.sum().item()} of {right.size}",
        verdict(right.mean() >= _MOST),
    ]


def episodic_row(task: Episodic, runs: xr.Dataset) -> list[object]:
    found, steps = lj.stats.mean(runs["steps"]), runs["steps"].values
    mean = found["estimate"].item()
    return [
        task.name,
        f"{runs['episodes'].item():,}",
        *_fit(runs),
        interval(found, ",.0f"),
        f"{steps.max() if task.shorter else steps.min():,.0f}",
        f"{'at most' if task.shorter else 'at least'} {task.goal:,}",
        verdict(mean <= task.goal if task.shorter else mean >= task.goal),
    ]


def _kinds(found: xr.Dataset) -> list[xr.Dataset]:
    return [found.sel(features=kind) for kind in found["features"].values]


def _fit(runs: xr.Dataset) -> list[object]:
    means = (runs[name].mean().item() for name in ("feature_count", "iterations"))
    return [runs["features"].item(), *means, tally(status_names(runs["status"]))]
