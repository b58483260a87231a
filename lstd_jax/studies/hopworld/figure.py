"""The paper's Figure 2, with the median and spread of the ELM draws added."""

import math
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import lstd_jax as lj
from lstd_jax.plots.style import COLORS
from lstd_jax.studies.hopworld.errors import Errors
from lstd_jax.studies.hopworld.method import WIDTHS


def errors_against_size(results: pd.DataFrame) -> Figure:
    """A panel for each dimension."""
    errors = Errors.by_dimension(results)
    columns = min(2, len(errors))
    rows = math.ceil(len(errors) / columns)
    figure, _ = lj.plots.figure(rows, columns, panel=(5, 3.7))
    for ax in figure.axes[len(errors) :]:
        ax.remove()
    for ax, (dim, each) in zip(figure.axes, errors.items(), strict=True):
        _panel(ax, each)
        ax.set_title(f"d = {dim}")
    drawn = [line for ax in figure.axes for line in ax.get_legend_handles_labels()[0]]
    lines = {str(line.get_label()): line for line in drawn}
    handles = [lines[label] for label in sorted(lines)]
    figure.legend(handles=handles, loc="outside lower center", ncols=2 * columns, frameon=False)
    return figure


def _panel(ax: Axes, errors: Errors) -> None:
    sizes = errors.elm["size"].values
    ax.plot(sizes, errors.elm_worst, "o-", color=COLORS[0], markersize=4, label="ELM, worst draw")
    label = "ELM, median and range"
    lj.plots.curves(errors.elm, "size", statistic=_spread, label=label, ax=ax, linestyle=":")
    for width in errors.rbf[:3]:
        name = width["method"].item().removeprefix("rbf-")
        rule, factor = divmod(WIDTHS.index(name), 3)
        style: dict[str, Any] = {"color": COLORS[1 + rule], "linestyle": ["-.", "-", "--"][factor]}
        lj.plots.curves(width, "size", statistic=_no_band, label=f"RBF, {name}", ax=ax, **style)
    ax.axhline(errors.constant, color="0.5", linewidth=1, label="The best constant")
    ax.set(xscale="log", yscale="log", xlabel="features", ylabel="mean absolute error")
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
    ax.legend().remove()


def _spread(errors: xr.DataArray) -> xr.Dataset:
    summary = lj.stats.median(errors, failed="worst")
    return summary.assign(low=errors.min("seed"), high=errors.max("seed"))


def _no_band(errors: xr.DataArray) -> xr.Dataset:
    summary = lj.stats.median(errors, failed="worst")
    return summary.assign(low=summary["estimate"], high=summary["estimate"])
