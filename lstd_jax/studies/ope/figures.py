"""Each case's intervals, beside the truth."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import lstd_jax as lj
from lstd_jax.studies.ope.estimates import Case, table

_SHOWN, _COLUMNS = 20, 4
_COVERS, _MISSES, _WARNED = "#0072B2", "#D55E00", "0.6"
_KINDS = {
    _COVERS: ("o", "trusted and covers"),
    _MISSES: ("X", "trusted and misses"),
    _WARNED: ("s", "not trusted"),
}


def intervals(cases: list[Case]) -> Figure:
    """A panel for each task. A task with several cases has a whole row."""
    tasks: dict[str, list[Case]] = {}
    for case in cases:
        tasks.setdefault(case.task, []).append(case)
    wide = [each for each in tasks.values() if len(each) > 1]
    narrow = [each for each in tasks.values() if len(each) == 1]
    rows = len(wide) + math.ceil(len(narrow) / _COLUMNS)
    figure, axes = lj.plots.figure(rows, _COLUMNS, panel=(2.8, 2), squeeze=False)
    for row, ax in enumerate(axes[: len(wide), 0]):
        ax.set_subplotspec(ax.get_gridspec()[row, :])
    used = [*axes[: len(wide), 0], *axes[len(wide) :].flat[: len(narrow)]]
    for ax in axes.flat:
        if ax not in used:
            ax.remove()
    for ax, shown in zip(used, wide + narrow, strict=True):
        _draw(ax, shown)
    figure.supylabel(f"estimate − truth, on each case's first {_SHOWN} logs", fontsize="medium")
    keys = [
        Line2D([], [], color=color, marker=x, label=name) for color, (x, name) in _KINDS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _draw(ax: Axes, cases: list[Case]) -> None:
    for place, case in enumerate(cases):
        rows = table([case]).head(_SHOWN)
        for row in rows.itertuples():
            x = place + 0.8 * ((row.seed + 0.5) / len(rows) - 0.5)
            color = _WARNED if row.warned else _COVERS if row.covers else _MISSES
            ax.plot([x, x], [row.low - row.truth, row.high - row.truth], color=color, linewidth=1)
            ax.plot(x, row.value - row.truth, _KINDS[color][0], color=color, markersize=3)
    # An interval that comes with a warning may be all but endless, so it may leave the panel.
    rows = table(cases).groupby("case").head(_SHOWN)
    reaches = rows[["value", "low", "high"]].sub(rows["truth"], axis=0).abs()
    reach = max(reaches["value"].max(), reaches[rows["trusted"]].max(axis=None))
    if 0 < reach < math.inf:
        ax.set_ylim(-1.1 * reach, 1.1 * reach)
    ax.axhline(0, color="k", linewidth=0.8)
    ax.set_xticks(range(len(cases)), [case.name.replace(", ", "\n") for case in cases])
    title = cases[0].task + " (wrong model)" * cases[0].misspecified
    ax.set(title=title, xlim=(-0.5, len(cases) - 0.5))
