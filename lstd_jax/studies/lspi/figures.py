"""The chains' learned preferences, and how the other tasks improve with data."""

import numpy as np
from matplotlib.figure import Figure

import lstd_jax as lj
from lstd_jax.studies.lspi.method import Results


def chains(results: Results) -> Figure:
    """How much better right is than left in each state. The policy is this curve's sign."""
    figure, axes = lj.plots.figure(1, len(results.chains), panel=(5, 3.4), squeeze=False)
    for ax, (task, found) in zip(axes[0], results.chains, strict=True):
        gap = found["q"].isel(action=1) - found["q"].isel(action=0)
        lj.plots.curves(gap, "state", hue="features", statistic=lj.stats.median, ax=ax, marker="")
        # Both actions pay the same, and each goes the other's way one time in ten.
        values = np.asarray(task.env.optimal_value(task.env.evaluation_states(), task.gamma))
        walled = np.pad(values, 1, mode="edge")
        exact = task.gamma * (0.9 - 0.1) * (walled[2:] - walled[:-2])
        ax.plot(found["state"], exact, "k.", label="exact")
        ax.axhline(0, color="0.5", linewidth=0.8)
        ax.set(title=task.name, ylabel="median of Q(right) − Q(left)")
        ax.locator_params("x", integer=True)
        ax.legend(frameon=False, fontsize="small")
    return figure


def steps(results: Results) -> Figure:
    """The greedy policy's steps against the number of random episodes that it was learned from."""
    figure, axes = lj.plots.figure(1, len(results.episodic), panel=(4.2, 3.4), squeeze=False)
    for ax, (task, found) in zip(axes[0], results.episodic, strict=True):
        ax.axhline(task.goal, color="0.5", linewidth=0.8, label="goal")
        lj.plots.curves(found["steps"], "episodes", hue="features", ax=ax)
        better = "fewer" if task.shorter else "more"
        ax.set(title=task.name, xscale="log", xlabel="random episodes")
        ax.set(ylabel=f"mean steps ({better} is better)")
        ax.set_xticks(task.episodes, map(str, task.episodes))
        ax.set_xticks([], minor=True)
    return figure
