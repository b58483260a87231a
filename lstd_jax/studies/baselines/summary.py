"""The tuned errors in tables, and a verdict on what the literature leads one to expect."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

import lstd_jax as lj
from lstd_jax.io.report import markdown_table
from lstd_jax.studies.baselines.method import BAIRD, LEARNERS, MEASURES, tuned
from lstd_jax.studies.reporting import interval, verdict, verdict_on_gap

_CORRECTED = ["GTD2", "TDC", "TDRC"]
_SOLVED = 0.1


def summarise(runs: dict[str, xr.Dataset]) -> str:
    """The text of `summary.md`."""
    first = next(iter(runs.values()))
    half, tasks = first.sizes["seed"] // 2, first["task"].values.tolist()
    claims = [*_on_policy(runs, [task for task in tasks if task != BAIRD]), *_off_policy(runs)]
    sections = [
        "# Every learner on the classic tasks",
        f"Each run learns from one trajectory of {first['steps'].values[-1]:,} steps. Its area is "
        f"its mean error, taken every 100 steps. Settings are chosen by the least mean area on "
        f"{half} seeds and scored on {half} others, with 95% intervals. Step sizes are constant, "
        "and `step_ratio` is the secondary one over the first. The random walk has 1,000 states "
        "in ten groups. `LSSVM` has a Gaussian kernel in place of the task's features, and `width` "
        "is its lengthscale over the span of the states.",
        "![Learning curves](learning_curves.png)",
        "![Sensitivity](sensitivity.png)",
        "In each sensitivity panel the other settings are tuned at every point, and a cross marks "
        "failed runs. Baird's star pays nothing, so learners that solve directly are exact from "
        "the start and are not drawn there. The others start from the book's weights.",
        "## Claims",
        markdown_table(["claim", "evidence", "verdict"], claims),
    ]
    for task in tasks:
        header = ["learner", "area", "final error", "settings", "failed runs in the grid"]
        rows = [_row(name, each.sel(task=task)) for name, each in runs.items()]
        title = f"## {task[0].upper()}{task[1:]}: {MEASURES[task]}"
        sections += [title, markdown_table(header, rows)]
    return "\n\n".join(sections) + "\n"


def _row(name: str, runs: xr.Dataset) -> list[str]:
    area, final = tuned(runs, "area"), tuned(runs, "final")
    settings = ", ".join(f"{key} {area[key].item():.3g}" for key in LEARNERS[name][1])
    failed = f"{int((~np.isfinite(runs['final'])).sum()):,} of {runs['final'].size:,}"
    return [
        name,
        _interval(area),
        _interval(final),
        settings if runs["area"].any() else "any",
        failed,
    ]


def _on_policy(runs: dict[str, xr.Dataset], tasks: list[str]) -> Iterator[tuple[str, str, str]]:
    if "LSTD" not in runs:
        return
    for task in tasks:
        areas = {name: tuned(each.sel(task=task), "area") for name, each in runs.items()}
        rival = min(["TD", *_CORRECTED], key=lambda name: areas[name].fillna(np.inf).mean().item())
        lead = areas[rival] - areas["LSTD"]
        yield (
            f"{task}: LSTD learns faster than every gradient learner",
            f"the area of the best, {rival}, less LSTD's: {_interval(lead)}",
            verdict_on_gap(lj.stats.mean(lead), better="higher"),
        )
        brm, lstd = (tuned(runs[name].sel(task=task), "final") for name in ("BRM", "LSTD"))
        yield (
            f"{task}: the Bellman residual is biased, and ends above LSTD",
            f"BRM's final error less LSTD's: {_interval(brm - lstd)}",
            verdict_on_gap(lj.stats.mean(brm - lstd), better="higher"),
        )
    gap = abs(runs["RecursiveLSTD"]["error"] - runs["LSTD"]["error"]).sel(task=tasks)
    largest = gap.max(skipna=False).item()
    evidence = f"their errors differ by at most {largest:.1g}"
    yield "RecursiveLSTD is LSTD", evidence, verdict(largest < 1e-3)


def _off_policy(runs: dict[str, xr.Dataset]) -> Iterator[tuple[str, str, str]]:
    errors = runs["TD"]["error"].sel(task=BAIRD, trace_decay=0).fillna(np.inf).median("seed")
    grows = (errors.isel(steps=-1) > errors.isel(steps=0)) | np.isinf(errors.isel(steps=-1))
    yield (
        f"{BAIRD}: TD(0) diverges at every step size",
        f"its median error grows at {int(grows.sum())} of {grows.size}",
        verdict(grows.all()),
    )
    for name in [name for name in _CORRECTED if name in runs]:
        final = tuned(runs[name].sel(task=BAIRD), "final")
        yield (
            f"{BAIRD}: {name} brings √MSPBE under {_SOLVED}",
            f"it ends at {_interval(final)}",
            verdict(lj.stats.mean(final)["high"] < _SOLVED),
        )


def _interval(values: xr.DataArray) -> str:
    return interval(lj.stats.mean(values), ".3g")
