"""The figures of a file's sweep."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from lstd_jax import plots, stats
from lstd_jax.plots.style import COLORS, literal, setting_of

_WIDE_RANGE = 8
_MOST_TICKS = 10


def names(output: str, axes: int) -> list[str]:
    """The figures that `draw` makes of an output that varies along this many axes."""
    return [output, "sensitivity"][: 1 + (axes > 1)]


def draw(errors: xr.DataArray, axes: list[str], problems: list[str]) -> dict[str, Figure]:
    """Curves and a heat map along at most two of `axes`, with no choice made along `problems`."""
    page, ax = plots.figure(panel=(6, 4))
    if not axes:
        ax.plot(errors["seed"], errors.values.ravel(), "o")
        failed = np.count_nonzero(~np.isfinite(errors))
        ax.set(
            xlabel="seed", ylabel=errors.name, title=f"{failed:,} of {errors.size:,} runs failed"
        )
        return {str(errors.name): page}

    # The longest axis of numbers goes across, and a problem or else names get the curves.
    x, *others = sorted(axes, key=lambda a: (errors[a].dtype.kind in "iuf", errors.sizes[a]))[::-1]
    others.sort(key=lambda axis: axis in problems)
    second = others.pop() if others else None
    hue = second if second and errors.sizes[second] <= len(COLORS) else None
    values, note = _at_best(errors, [axis for axis in axes if axis not in (x, hue)], problems)
    plots.curves(values, x, hue=hue, ax=ax)
    ax.set(xscale=_scale(errors[x].values), yscale=_scale(stats.mean(values)["estimate"].values))
    if ax.get_xscale() == "log":
        # Over a decade or two, the labels of minor ticks would overlap.
        ticks = np.sort(errors[x].values)[:: -(-errors.sizes[x] // _MOST_TICKS)]
        ax.set_xticks(ticks, [f"{tick:.4g}" for tick in ticks])
        ax.set_xticks([], minor=True)
    ax.set_title(f"Mean and 95% interval{note}", fontsize="small")
    figures = {str(errors.name): page}
    if second:
        figures["sensitivity"], ax = plots.figure(panel=(6, 4))
        values, note = _at_best(errors, others, problems)
        plots.heatmap(values, x, second, norm=_scale(stats.mean(values)["estimate"].values), ax=ax)
        ax.set_title(f"Mean{note}", fontsize="small")
    return figures


def _at_best(
    errors: xr.DataArray, axes: list[str], problems: list[str]
) -> tuple[xr.DataArray, str]:
    """`errors` without these axes, and a note on how they went."""
    fixed, over = [a for a in axes if a in problems], [a for a in axes if a not in problems]
    values = errors.isel(dict.fromkeys(fixed, 0))
    note = f", for {setting_of(values, fixed)}" if fixed else ""
    if over and errors.sizes["seed"] == 1:
        values, note = values.min(over), f"{note}, at the best {' and '.join(over)}"
    elif over:
        values = stats.held_out(values, over)
        note += f", at the {' and '.join(over)} chosen on other seeds"
    if axes and (failed := np.count_nonzero(~np.isfinite(errors))):
        # The plot itself counts only the runs that it shows.
        note += f"\n({failed:,} of all {errors.size:,} runs failed)"
    return values, literal(note)


def _scale(values: np.ndarray) -> str:
    if values.dtype.kind not in "iuf" or not np.isfinite(values).any():
        return "linear"
    finite = values[np.isfinite(values)]
    return "log" if 0 < _WIDE_RANGE * finite.min() < finite.max() else "linear"
