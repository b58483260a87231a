"""Learning curves at the tuned settings, and how the error depends on each setting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import lstd_jax as lj
from lstd_jax.studies.baselines.method import BAIRD, BOYAN, MEASURES, WALK, tuned

_STYLES: dict[str, dict[str, Any]] = {
    "LSTD": {"color": "#0072B2", "linestyle": "-"},
    "RecursiveLSTD": {"color": "#000000", "linestyle": ":"},
    "LSPE": {"color": "#56B4E9", "linestyle": "-."},
    "BRM": {"color": "#777777", "linestyle": "-"},
    "LSSVM": {"color": "#777777", "linestyle": "-."},
    "TD": {"color": "#D55E00", "linestyle": "--"},
    "GTD2": {"color": "#009E73", "linestyle": "--"},
    "TDC": {"color": "#CC79A7", "linestyle": "--"},
    "TDRC": {"color": "#E69F00", "linestyle": "--"},
}
# Diverging runs would otherwise stretch the axes over hundreds of decades.
_RANGES = {BOYAN: (0.03, 20), WALK: (0.04, 1), BAIRD: (1e-3, 100)}
_SCALES = {"step_size": "log", "ridge": "log", "trace_decay": "linear"}


def learning_curves(runs: dict[str, xr.Dataset]) -> Figure:
    """One panel for each task."""
    figure, axes = lj.plots.figure(1, len(_tasks(runs)))
    curves = {name: tuned(each, "error") for name, each in runs.items()}
    for ax, task in zip(axes, _tasks(runs), strict=True):
        _panel(ax, curves, task, "steps")
        ax.set(title=task, ylabel=MEASURES[task], xscale="log")
    return _with_legend(figure, runs)


def sensitivity(runs: dict[str, xr.Dataset]) -> Figure:
    """A row for each setting and a column for each task, with the other settings tuned."""
    figure, axes = lj.plots.figure(len(_SCALES), len(_tasks(runs)))
    for row, (setting, scale) in zip(axes, _SCALES.items(), strict=True):
        areas = {name: tuned(x, "area", keep=setting) for name, x in runs.items() if setting in x}
        for ax, task in zip(row, _tasks(runs), strict=True):
            _panel(ax, areas, task, setting)
            ax.set(title=task, xlabel=setting, ylabel=f"mean {MEASURES[task]}", xscale=scale)
    return _with_legend(figure, runs)


def _panel(ax: Axes, curves: dict[str, xr.DataArray], task: str, x: str) -> None:
    for name, values in _on_a_log_scale(curves, task):
        lj.plots.curves(values, x, ax=ax, **_STYLES[name])
    if legend := ax.get_legend():
        legend.remove()
    ax.set(ylim=_RANGES[task], yscale="log")


def _on_a_log_scale(curves: dict[str, xr.DataArray], task: str) -> Iterator[tuple[str, Any]]:
    for name, values in curves.items():
        if np.any(values.sel(task=task)):
            yield name, values.sel(task=task).clip(max=1e9)


def _tasks(runs: dict[str, xr.Dataset]) -> list[str]:
    return next(iter(runs.values()))["task"].values.tolist()


def _with_legend(figure: Figure, runs: dict[str, xr.Dataset]) -> Figure:
    lines = [Line2D([], [], label=name, **_STYLES[name]) for name in runs]
    figure.legend(handles=lines, loc="outside lower center", ncols=len(lines), frameon=False)
    return figure
