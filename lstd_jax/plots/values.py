"""A value function over its states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lstd_jax.core.arguments import box, count
from lstd_jax.plots.style import COLOR_MAP, axes_or_new, for_legend, with_formulas


def surface(
    value: Callable[[Any], Any],
    bounds: Any,
    *,
    resolution: int = 101,
    label: str = "value",
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Plot a value function: as a line in one dimension, or as a map with contours in two.

    On axes made with `projection="3d"`, two dimensions are drawn as a 3-D surface.

    Args:
        value: A function from observations `(n, dim)` to values `(n,)`, such as a `ValueFunction`,
            a task's true value, or the difference of the two.
        bounds: `(low, high)`, the corners of a box around the observations.
        resolution: The number of points along each axis.
        label: The label of the value axis or the colour bar.
        ax: The axes to draw on; by default a new figure.
        **style: Passed to matplotlib, such as `vmin` and `vmax` to share a scale among maps.

    Returns:
        The axes.

    Example:
        >>> import lstd_jax as lj
        >>> ax = lj.plots.surface(lambda x: -(x**2).sum(-1), bounds=([-1, -1], [1, 1]))
    """
    low, high = box(bounds)
    if len(low) > 2:
        raise ValueError(
            f"bounds must have one or two dimensions, not {len(low)}; "
            "pass a function that holds the other coordinates fixed"
        )
    grid = np.meshgrid(*np.linspace(low, high, count("resolution", resolution, least=2)).T)
    heights = np.asarray(value(np.stack(grid, -1).reshape(-1, len(low))), float)
    if heights.shape != (grid[0].size,):
        raise ValueError(f"value must give one number a state, but gave shape {heights.shape}")
    heights = np.ma.masked_invalid(heights.reshape(grid[0].shape))

    drawn: Any = axes_or_new(ax)
    label = with_formulas(label)
    if len(low) == 1:
        drawn.plot(*grid, heights, label=for_legend(label), **style)
        drawn.set(xlabel="$x$", ylabel=drawn.get_ylabel() or label)
    elif drawn.name == "3d":
        drawn.plot_surface(*grid, heights, **{"cmap": COLOR_MAP, "rasterized": True} | style)
        drawn.set(xlabel="$x_1$", ylabel="$x_2$", zlabel=label)
    else:
        mesh = drawn.pcolormesh(*grid, heights, **{"cmap": COLOR_MAP, "rasterized": True} | style)
        if heights.count() and heights.min() < heights.max():
            drawn.contour(*grid, heights, colors="w", linewidths=0.4, linestyles="-", alpha=0.6)
        drawn.figure.colorbar(mesh, ax=drawn, label=label).ax.tick_params(labelsize="small")
        drawn.set(xlabel="$x_1$", ylabel="$x_2$", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if missing := heights.size - heights.count():
        note = f"not finite at {missing:,} of {heights.size:,} states"
        drawn.annotate(note, (0.5, 0.5), xycoords="axes fraction", ha="center", backgroundcolor="w")
    return drawn
