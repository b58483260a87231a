"""The figures of a file's sweep."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from lstd_jax import plots, stats
from lstd_jax.plots.style import COLORS, setting_of

_WIDE_RANGE = 8


def draw(mae: xr.DataArray, axes: list[str], problems: list[str]) -> dict[str, Figure]:
    """Curves and a heat map along at most two of `axes`, with no choice made along `problems`."""
    page, ax = plots.figure(panel=(6, 4))
    if not axes:
        ax.plot(mae["seed"], mae.values.ravel(), "o")
        failed = np.count_nonzero(~np.isfinite(mae))
        ax.set(xlabel="seed", ylabel="mae", title=f"{failed:,} of {mae.size:,} runs failed")
        return {"mae": page}

    # The longest axis of numbers goes across, and a problem or else names get the curves.
    x, *others = sorted(axes, key=lambda a: (mae[a].dtype.kind in "iuf", mae.sizes[a]))[::-1]
    others.sort(key=lambda axis: axis in problems)
    second = others.pop() if others else None
    hue = second if second and mae.sizes[second] <= len(COLORS) else None
    values, note = _at_best(mae, [axis for axis in axes if axis not in (x, hue)], problems)
    plots.curves(values, x, hue=hue, ax=ax)
    ax.set(xscale=_scale(mae[x].values), yscale=_scale(stats.mean(values)["estimate"].values))
    ax.set_title(f"Mean and 95% interval{note}", fontsize="small")
    figures = {"mae": page}
    if second:
        figures["sensitivity"], ax = plots.figure(panel=(6, 4))
        values, note = _at_best(mae, others, problems)
        plots.heatmap(values, x, second, norm=_scale(stats.mean(values)["estimate"].values), ax=ax)
        ax.set_title(f"Mean{note}", fontsize="small")
    return figures


def _at_best(mae: xr.DataArray, axes: list[str], problems: list[str]) -> tuple[xr.DataArray, str]:
    """`mae` without these axes, and a note on how they went."""
    fixed, over = [a for a in axes if a in problems], [a for a in axes if a not in problems]
    values = mae.isel(dict.fromkeys(fixed, 0))
    note = f", for {setting_of(values, fixed)}" if fixed else ""
    if over and mae.sizes["seed"] == 1:
        values, note = values.min(over), f"{note}, at the best {' and '.join(over)}"
    elif over:
        values = stats.held_out(values, over)
        note += f", at the {' and '.join(over)} chosen on other seeds"
    if axes and (failed := np.count_nonzero(~np.isfinite(mae))):
        # The plot itself counts only the runs that it shows.
        note += f"\n({failed:,} of all {mae.size:,} runs failed)"
    return values, note


def _scale(values: np.ndarray) -> str:
    if values.dtype.kind not in "iuf" or not np.isfinite(values).any():
        return "linear"
    finite = values[np.isfinite(values)]
    return "log" if 0 < _WIDE_RANGE * finite.min() < finite.max() else "linear"
