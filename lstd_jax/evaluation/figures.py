"""The figures of an evaluation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lstd_jax import plots
from lstd_jax.evaluation.candidates import bounds_of, label
from lstd_jax.evaluation.search import Search
from lstd_jax.io.logs import Log
from lstd_jax.io.markup import printable
from lstd_jax.plots.style import literal

_POINTS = 4000
_LONGEST_NAME = 40


def held_out(found: Search) -> Figure:
    """Each family's error by size, and the best candidate's values against the returns."""
    figure, (errors, fit) = plots.figure(1, 2, panel=(4.8, 4.0))
    for (kind, scale), family in found.table.groupby(["features", "scale"]):
        best = family.groupby("size")["held_out_rmse"].min()
        errors.plot(best.index, best, marker="o", label=label(kind, scale))
    errors.axhline(found.constant_error, color="gray", linestyle="--", label="constant")
    errors.set_xscale("log", base=2)
    errors.xaxis.set_major_formatter("{x:g}")
    errors.set(xlabel="features", ylabel="held-out RMSE at the best λ and ridge")
    least, most = sorted([found.table["held_out_rmse"].min(), found.constant_error])
    if (span := max(most - least, 0.1 * least)) > 0:
        # Candidates far worse than the constant would flatten the rest.
        errors.set_ylim(least - 0.1 * span, least + 1.3 * span)
    figure.legend(loc="outside lower center", ncols=4, fontsize="small")

    some = some_of(len(found.returns))
    fit.scatter(found.predictions[some], found.returns[some], s=4, alpha=0.3, rasterized=True)
    middle = found.predictions.mean()
    fit.axline((middle, middle), slope=1, color="gray", linestyle="--")
    fit.set(xlabel="value", ylabel="held-out return")
    return figure


def values(log: Log, value: np.ndarray) -> Figure:
    """The values of visited states, over the one or two dimensions that explain most of them."""
    some = some_of(len(value))
    states, value = log.fields["state"][some], value[some]
    varying = np.flatnonzero(bounds_of(states)[2]).tolist()
    telling = sorted(varying, key=lambda i: _unexplained(states[:, i], value))
    across, *up = sorted(telling[:2]) or [0]
    figure, ax = plots.figure(panel=(5.2, 4.0))
    if up:
        dots = ax.scatter(states[:, across], states[:, up[0]], c=value, s=6, rasterized=True)
        figure.colorbar(dots, ax=ax, label="value")
    else:
        ax.scatter(states[:, across], value, s=6, rasterized=True)
    name_axes(ax, log, [across, *up], "value")
    return figure


def name_axes(ax: Axes, log: Log, dimensions: list[int], otherwise: str) -> None:
    """Label the axes with one or two of the log's dimensions, as plain text."""
    names = [printable(log.dimensions[i]) for i in dimensions]
    short = [name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME) for name in names]
    labels = [*map(literal, short), otherwise]
    ax.set_xlabel(labels[0], usetex=False)
    ax.set_ylabel(labels[1], usetex=False)


def some_of(rows: int) -> np.ndarray:
    """As many rows as a scatter plot can show."""
    # At random, since a stride could fall in step with the episodes.
    return np.random.default_rng(0).permutation(rows)[:_POINTS]


def _unexplained(coordinate: np.ndarray, value: np.ndarray) -> float:
    """How much the values still vary within deciles of one coordinate."""
    deciles = np.array_split(value[np.argsort(coordinate)], min(10, len(value)))
    return sum(each.var() for each in deciles)
