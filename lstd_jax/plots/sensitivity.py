"""How a result depends on two settings."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from lstd_jax import stats
from lstd_jax.plots.bands import exactly_along
from lstd_jax.plots.style import COLOR_MAP, axes_or_new, label_of, literal, with_formulas

_MOST_TICKS = 9


def heatmap(
    values: xr.DataArray,
    x: str,
    y: str,
    *,
    statistic: stats.Statistic = stats.mean,
    norm: str | Normalize = "linear",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a statistic over seeds against two hyperparameters, as a heat map with a colour bar.

    A cell in which any run failed is hatched, and the colour bar's label counts the failures.

    Args:
        values: An array with the dimensions `seed`, `x` and `y`, and no others.
        x: The dimension on the horizontal axis.
        y: The dimension on the vertical axis.
        statistic: A function of `lj.stats`.
        norm: The colour scale: `"linear"`, `"log"`, or a `Normalize` to share among panels.
        label: The colour bar's label; by default the name of `values`.
        ax: The axes to draw on; by default a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import xarray as xr
        >>> import lstd_jax as lj
        >>> axes = {"seed": [0, 1], "size": [8, 16], "ridge": [0.1, 1.0]}
        >>> errors = xr.DataArray(np.arange(8.0).reshape(2, 2, 2), axes, name="error")
        >>> ax = lj.plots.heatmap(errors, "size", "ridge")
    """
    values = exactly_along(values, [y, x])
    summary, ax = statistic(values), axes_or_new(ax)
    cells, failed = np.ma.masked_invalid(summary["estimate"].values), summary["failed"].values
    if norm == "log" and (cells <= 0).filled(False).any():
        raise ValueError(f'norm="log" needs positive values, but the least is {cells.min():g}')
    edges = [np.arange(values.sizes[dim] + 1) - 0.5 for dim in (x, y)]
    mesh = ax.pcolormesh(*edges, cells, cmap=COLOR_MAP, norm=norm if cells.count() else None)
    for row, column in np.argwhere(failed):
        corner = (column - 0.5, row - 0.5)
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, hatch="xxx", color="0.6", linewidth=0))
    label = literal(values.name or "") if label is None else with_formulas(label)
    if failed.any():
        label += f"\n(hatched: {failed.sum():,} of {values.size:,} runs failed)"
    bar = ax.figure.colorbar(mesh, ax=ax, label=label)
    bar.ax.tick_params(which="both", labelsize="small")

    for axis, dim in [(ax.xaxis, x), (ax.yaxis, y)]:
        ticks = np.arange(0, values.sizes[dim], math.ceil(values.sizes[dim] / _MOST_TICKS))
        axis.set_ticks(ticks, [literal(label_of(each)) for each in values[dim].values[ticks]])
        axis.set_label_text(literal(dim))
    if sum(len(tick.get_text()) for tick in ax.get_xticklabels()) > 24:
        ax.tick_params("x", labelrotation=45)
    return ax
