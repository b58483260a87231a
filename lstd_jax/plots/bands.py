"""Curves over one setting, with a band for the spread over seeds."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lstd_jax import stats
from lstd_jax.plots.style import (
    COLORS,
    DASHES,
    axes_or_new,
    draw_legend,
    for_legend,
    label_of,
    literal,
    with_formulas,
)

_MOST_MARKERS = 20


def curves(
    values: xr.DataArray,
    x: str,
    *,
    hue: str | None = None,
    statistic: stats.Statistic = stats.mean,
    label: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Plot a statistic over seeds against `x`, with its confidence interval as a band.

    A cross on the top edge marks each `x` at which a run failed, and the legend counts the
    failures.

    Args:
        values: An array with the dimensions `seed`, `x` and `hue`, and no others.
        x: The dimension on the horizontal axis.
        hue: A dimension with one curve for each of its values.
        statistic: A function of `lj.stats`. Set its options with `functools.partial`.
        label: The curve's name in the legend. With `hue`, the start of each curve's name.
        ax: The axes to draw on. Each curve added takes the next colour and line style. By default a
            new figure, whose horizontal axis is logarithmic if `x` grows by factors, as ridges
            usually do.
        **style: Passed to `Axes.plot`, such as `color`.

    Returns:
        The axes.

    Example:
        >>> import xarray as xr
        >>> import lstd_jax as lj
        >>> errors = xr.DataArray([[3.0, 1.0], [4.0, 2.0]], {"seed": [0, 1], "size": [8, 16]})
        >>> ax = lj.plots.curves(errors, "size", label="LSTD")
        >>> ax.figure.savefig("errors.png")
    """
    values = exactly_along(values, [x] if hue is None else [x, hue])
    if ax is None:
        ax = _scaled_for(values[x].values, axes_or_new(None))
    label = with_formulas(label or "")
    if hue is None:
        _draw(ax, values, x, statistic, label, style)
    else:
        for index, setting in enumerate(values[hue].values):
            name = literal(setting if isinstance(setting, str) else f"{hue} = {label_of(setting)}")
            name = f"{label}, {name}" if label else name
            _draw(ax, values.isel({hue: index}), x, statistic, name, style)
    ax.set_xlabel(ax.get_xlabel() or literal(x))
    ax.set_ylabel(ax.get_ylabel() or literal(values.name or ""))
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    draw_legend(ax)
    return ax


def exactly_along(values: xr.DataArray, dims: list[str]) -> xr.DataArray:
    """`values` with the dimensions `seed` and `dims`. To average over another would mislead."""
    stats.require_dims("values", values, "seed", *dims)
    if len({"seed", *dims}) <= len(dims):
        raise ValueError(f"a plot's dimensions must differ, and not be seed, but are {dims}")
    others = [dim for dim in values.dims if dim not in ["seed", *dims]]
    if left := [str(dim) for dim in others if values.sizes[dim] != 1]:
        raise ValueError(
            f"values also varies along {', '.join(left)}; choose one value with .sel(...), "
            "or the best with lj.stats.held_out"
        )
    values = values.squeeze(others).transpose("seed", *dims)
    numeric = [dim for dim in dims if dim in values.coords and values[dim].dtype.kind in "iuf"]
    return values.sortby(numeric) if numeric else values


def _scaled_for(places: np.ndarray, ax: Axes) -> Axes:
    """With a logarithmic axis if a linear one would crowd half of the places into a corner."""
    if places.dtype.kind in "iuf" and places.min() >= 0 and places.max() > 5 * np.median(places):
        if places.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=places[places > 0].min())
    return ax


def _draw(
    ax: Axes,
    values: xr.DataArray,
    x: str,
    statistic: stats.Statistic,
    name: str,
    style: dict[str, Any],
) -> None:
    summary, places = statistic(values), values[x].values
    if isinstance(places[0], str):
        places = np.array([literal(place) for place in places])
    if failed := int(summary["failed"].sum()):
        name = f"{name}\n× {failed:,} of {values.size:,} failed".lstrip()
    number = sum(line.get_gid() == "curve" for line in ax.lines)
    usual = {
        "color": COLORS[number % len(COLORS)],
        "linestyle": DASHES[number % len(DASHES)],
        # Without a marker, a point between two failures would not show.
        "marker": "o" if len(places) <= _MOST_MARKERS or failed else "",
        "markersize": 3 if len(places) <= _MOST_MARKERS else 1,
    }
    style = usual | cbook.normalize_kwargs(style, Line2D)
    (line,) = ax.plot(
        places, summary["estimate"].values, label=for_legend(name), gid="curve", **style
    )
    color = line.get_color()
    ax.fill_between(places, summary["low"], summary["high"], color=color, alpha=0.2, linewidth=0)
    if failed:
        faults = places[summary["failed"].values > 0]
        edge: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(faults, np.ones(len(faults)), "x", color=color, markersize=5, **edge)
