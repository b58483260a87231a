"""The figures of the commands that evaluate, compare, improve and train."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lstd_jax.io.markup import printable
from lstd_jax.ope.linearised import Linearised
from lstd_jax.plots import style
from lstd_jax.plots.style import COLORS, literal
from lstd_jax.selection.families import label
from lstd_jax.selection.search import Search

_POINTS = 4000
_LONGEST_NAME = 40
_FEW_VALUES = 30
_WIDER = 5


def held_out(found: Search) -> Figure:
    """Each family's error by size, and the best candidate's values against the returns."""
    figure, (errors, fit) = style.figure(1, 2, panel=(4.8, 4.4))
    for (kind, scale), family in found.table.groupby(["features", "scale"]):
        best = family.groupby("size")["held_out_rmse"].min()
        errors.plot(
            best.index, best, marker="s" if kind == "RBF" else "o", label=label(kind, scale)
        )
    errors.axhline(found.constant_error, color="gray", linestyle="--", label="constant")
    errors.set_xscale("log", base=2)
    errors.xaxis.set_major_formatter("{x:g}")
    errors.set(xlabel="features", ylabel="held-out RMSE at the best λ and ridge")
    least, most = sorted([found.table["held_out_rmse"].min(), found.constant_error])
    if (span := max(most - least, 0.1 * least)) > 0:
        # Candidates far worse than the constant would flatten the rest.
        errors.set_ylim(least - 0.1 * span, least + 1.3 * span)
    figure.legend(loc="outside lower center", ncols=3, fontsize="small")

    some = _some_of(len(found.goal))
    fit.scatter(found.predictions[some], found.goal[some], s=4, alpha=0.3, rasterized=True)
    middle = found.predictions.mean()
    fit.axline((middle, middle), slope=1, color="gray", linestyle="--")
    fit.set(xlabel="value", ylabel="held-out return")
    return figure


def intervals(table: pd.DataFrame, marked: Sequence[str], mark: str, logged: Linearised) -> Figure:
    """Each row's interval, beside the logged policy's. Only `backed` ones set the axis."""
    figure, ax = style.figure(panel=(6.4, 1.4 + 0.5 * len(table)))
    ax.axvspan(*logged.interval(), color="0.9")
    ax.axvline(logged.value, color="gray", linestyle="--", label="the logged policy")
    # One that is far wider than the rest would flatten them too.
    width = (table["high"] - table["low"]).where(table["backed"])
    backed = table[width <= _WIDER * np.fmax(width[table.index.isin(marked)].max(), width.min())]
    ends = backed[["low", "high"]] if len(backed) else table["value"].iloc[:1]
    ends = np.append(logged.interval(), ends.to_numpy())
    low, high = (f(ends[np.isfinite(ends)]) for f in (np.min, np.max))
    low, high = low - 0.15 * (high - low or 1), high + 0.15 * (high - low or 1)
    names = []
    for place, row in enumerate(table.itertuples()):
        color, is_marked = COLORS[0 if row.backed else 1], row.Index in marked
        reach, at = np.clip([row.low, row.high], low, high), np.clip(row.value, low, high)
        shape = "o" if row.backed else "<" if row.value < low else ">" if row.value > high else "X"
        ax.plot(reach, [place, place], color=color, linewidth=3 if is_marked else 1.5)
        ax.plot(at, place, shape, color=color, markersize=8, clip_on=False)
        name = _short(row.Index) + f" ({mark})" * is_marked
        names.append(name + "\nnot backed by the log" * (not row.backed))
    ax.set_yticks(range(len(names)), names, usetex=False)
    ax.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5))
    ax.set_xlabel("start value, with its 95% interval")
    figure.legend(loc="outside upper right", frameon=False, fontsize="small")
    return figure


def training(episodes: pd.DataFrame, score: Linearised | None) -> Figure:
    """The `return` of each episode by the `step` at which it ended, and the final score."""
    figure, ax = style.figure(panel=(6.4, 3.8))
    ax.plot("step", "return", ".", data=episodes, alpha=0.6, label="an episode, while exploring")
    if score:
        ax.axhline(score.value, color=COLORS[1], label="the final policy's mean")
    ax.set(xlabel="steps", ylabel="return")
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize="small")
    return figure


def values(states: pd.DataFrame, value: np.ndarray) -> Figure:
    """The values of visited states, over the one or two coordinates that explain most of them."""
    value = value[some := _some_of(len(value))]

    def explained(column: np.ndarray) -> float:
        return pd.Series(value).groupby(_bands(column)).transform("mean").var()

    figure, ax = style.figure(panel=(5.2, 4.0))
    across, *up = _on_axes(ax, states.iloc[some], explained, "value")
    if up:
        dots = ax.scatter(across, up[0], c=value, s=6, rasterized=True)
        figure.colorbar(dots, ax=ax, label="value")
    else:
        ax.scatter(across, value, s=6, rasterized=True)
    return figure


def coverage(states: pd.DataFrame, visits: np.ndarray) -> Figure:
    """The log's states and the target's, over the two coordinates in which they differ most.

    `visits` are the target's shares of the first `states`. Any further ones are not covered.
    """
    drawn = np.random.default_rng(0).choice(len(visits), 1500, p=visits)
    parts = _some_of(len(visits)), drawn, np.arange(len(visits), len(states))[:500]
    part = np.repeat(range(3), [len(x) for x in parts])

    def apart(column: np.ndarray) -> float:
        shares = pd.crosstab(_bands(column), part > 0, normalize="columns")
        return (shares[True] - shares[False]).abs().sum()

    figure, ax = style.figure(panel=(5.6, 4.2))
    across, *up = _on_axes(ax, states.iloc[np.concatenate(parts)], apart, "share of visits")
    edges: Any = np.histogram_bin_edges(across, 30)
    if 0.9 < np.ptp(across) < _FEW_VALUES + 1 and (abs(across - across.round()) <= 0.3).all():
        edges = np.union1d(across.round() - 0.5, across.round() + 0.5)
    for i, (name, color) in enumerate([("the log", "0.7"), ("the target", COLORS[0])]):
        x, kind = across[part == i], "step" if i else "stepfilled"
        look: Any = {"color": color, "label": name}
        if up:
            ax.scatter(x, up[0][part == i], s=4, rasterized=True, **look)
        else:
            ax.hist(x, edges, weights=np.full(len(x), 1 / len(x)), **look | {"histtype": kind})
    if len(parts[2]):
        x, y = (each[part == 2] for each in (across, up[0] if up else 0 * across))
        ax.scatter(x, y, marker="x", color=COLORS[1], label="not covered", clip_on=False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    return figure


def _on_axes(
    ax: Axes, table: pd.DataFrame, interest: Callable[[np.ndarray], float], otherwise: str
) -> list[np.ndarray]:
    """The one or two most interesting columns that vary, with the axes named after them.

    Whole numbers and categories are spread a little, so that points do not hide one another.
    """
    every = [x for _, x in table.items()]
    numbers = [np.asarray(x.cat.codes if x.dtype == "category" else x, float) for x in every]
    varying = [i for i, x in enumerate(numbers) if np.ptp(x)]
    chosen = sorted(sorted(varying, key=lambda i: -np.nan_to_num(interest(numbers[i])))[:2]) or [0]
    ax.set_ylabel(otherwise)
    for axis, i in zip([ax.xaxis, ax.yaxis], chosen, strict=False):
        axis.set_label_text(_short(every[i].name), usetex=False)
        if not (numbers[i] % 1).any() and np.ptp(numbers[i]) <= _FEW_VALUES:
            numbers[i] = numbers[i] + np.random.default_rng(i).uniform(-0.3, 0.3, len(table))
            axis.set_major_locator(MaxNLocator(integer=True))
        if every[i].dtype == "category" and len(kinds := every[i].cat.categories) <= _FEW_VALUES:
            axis.set_ticks(range(len(kinds)), [*map(_short, kinds)], usetex=False)
    return [numbers[i] for i in chosen]


def _bands(column: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.unique(np.quantile(column, np.linspace(0, 1, 11))), column)


def _short(name: object) -> str:
    text = printable(str(name))
    return literal(text[:_LONGEST_NAME] + "…" * (len(text) > _LONGEST_NAME))


def _some_of(rows: int) -> np.ndarray:
    """As many rows as a scatter plot can show. A stride could fall in step with the episodes."""
    return np.random.default_rng(0).permutation(rows)[:_POINTS]
