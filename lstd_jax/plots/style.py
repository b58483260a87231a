"""How the figures look. No global setting of matplotlib is changed."""

import re
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from lstd_jax.io.markup import printable

# Okabe and Ito's colours for colour-blind readers, without the yellow, which vanishes on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
# These tell curves apart in grey too. With seven colours, no pair repeats before the 29th curve.
DASHES = ["-", "--", "-.", ":"]
COLOR_MAP = "viridis"
# Pandoc's rule, by which "$5 to $10" and "$5-$10" are no formulas.
_FORMULA = re.compile(r"(?<!\\)(\$(?!\s)[^$\n]+(?<![\s\\])\$)(?!\d)")
_ZERO_WIDTH_SPACE = "\u200b"


class PaperFigure(Figure):
    """A figure whose PDFs embed TrueType fonts. Publishers reject matplotlib's Type 3 default."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)


def figure(
    rows: int = 1, columns: int = 1, *, panel: tuple[float, float] = (4.0, 3.0), **options: Any
) -> tuple[Figure, Any]:
    """Make a figure and its axes, like `plt.subplots`, in the style of these plots.

    The figure is not registered with pyplot, so it does not need to be closed.

    Args:
        rows: The number of rows of panels.
        columns: The number of columns of panels.
        panel: The width and height of each panel, in inches.
        **options: Passed to `Figure.subplots`, such as `sharey=True`.

    Returns:
        The figure, and its axes as `plt.subplots` returns them.

    Example:
        >>> import lstd_jax as lj
        >>> figure, (left, right) = lj.plots.figure(1, 2, sharey=True)
        >>> print(figure.get_size_inches())
        [8. 3.]
    """
    page = PaperFigure(figsize=(columns * panel[0], rows * panel[1]), layout="constrained")
    axes = page.subplots(rows, columns, **options)
    for ax in page.axes:
        _dress(ax)
    return page, axes


def axes_or_new(ax: Axes | None) -> Axes:
    """`ax`, or else those of a new pyplot figure, which a notebook shows by itself."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    page = pyplot.figure(figsize=(5, 3.5), layout="constrained", FigureClass=PaperFigure)
    return _dress(page.subplots())


def literal(text: object) -> str:
    """What matplotlib draws as `text`, with nothing in it read as a formula."""
    return "\n".join(map(printable, str(text).split("\n"))).replace("$", r"\$")


def with_formulas(label: object) -> str:
    """As `literal`, but for the valid formulas in a label that was written for a plot."""
    parts = _FORMULA.split(str(label))
    return "".join(
        part if i % 2 and _is_valid(part) else literal(part.replace(r"\$", "$"))
        for i, part in enumerate(parts)
    )


def for_legend(label: str) -> str:
    """A line's label that every legend shows. Matplotlib leaves out one that starts with `_`."""
    return _ZERO_WIDTH_SPACE * label.startswith("_") + label


def draw_legend(ax: Axes) -> None:
    """The legend of all that has a label, if anything has."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        labels = [label.removeprefix(_ZERO_WIDTH_SPACE) for label in labels]
        ax.legend(handles, labels, frameon=False, fontsize="small")


def label_of(value: Any) -> str:
    """A setting as a legend or a tick shows it."""
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def setting_of(values: xr.DataArray, axes: list[str]) -> str:
    """Where `values` was taken along these axes, as a title or a summary shows it."""
    return ", ".join(f"{axis} = {label_of(values[axis].item())}" for axis in axes)


def _is_valid(formula: str) -> bool:
    if mpl.rcParams["text.usetex"]:
        return True
    try:
        MathTextParser("path").parse(formula)
    except ValueError:
        return False
    return True


def _dress(ax: Axes) -> Axes:
    ax.set_prop_cycle(color=COLORS)
    ax.tick_params(labelsize="small")
    for side in ax.spines.keys() & {"top", "right"}:
        ax.spines[side].set_visible(False)
    return ax
