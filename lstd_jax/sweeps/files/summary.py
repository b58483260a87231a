"""The table and summary of a file's sweep."""

import tomllib
from collections.abc import Iterator

import numpy as np
import xarray as xr

from lstd_jax import stats
from lstd_jax.core.status import Status
from lstd_jax.io.markup import code_block, verbatim
from lstd_jax.io.report import Report, markdown_table
from lstd_jax.plots.style import label_of, setting_of
from lstd_jax.sweeps.files import figures
from lstd_jax.sweeps.results import failures

_MOST_ROWS = 20
_MEANINGS = {
    "mae": "`mae` is the mean absolute error against the task's true value.",
    "score": "`score` is the mean squared error against held-out returns, by cross-validation. It "
    "includes the randomness of the returns, so even the true value would not score 0.",
}
_ONE_LOG = (
    "Every seed has the same log and the same folds. So the intervals show only the randomness of "
    "the features, and the best setting's score is a little better than it would be on new data."
)


def report(title: str, result: xr.Dataset, source: str, problem_axes: list[str]) -> Report:
    """The report on a result that has the outputs `status`, and `mae` or `score`.

    Args:
        title: Its heading.
        result: The sweep's result.
        source: The TOML that made it.
        problem_axes: Axes to make no choice along, since the easiest problem would always win.
    """
    errors = result["score" if "score" in result else "mae"]
    dims = [str(dim) for dim in errors.dims]
    axes = [dim for dim in dims[1:] if errors.sizes[dim] > 1]
    problems = [axis for axis in axes if axis in problem_axes]
    methods = [axis for axis in axes if axis not in problems]
    table = result.to_dataframe(dims).reset_index()
    table["status"] = table["status"].map({int(status): status.name for status in Status})
    seeds = errors.sizes["seed"]
    paragraphs = [
        f"# {verbatim(title)}",
        f"Seeds × settings: {seeds:,} × {errors.size // seeds:,}, in {result.attrs['dtype']}. "
        + _MEANINGS[str(errors.name)],
        *([_ONE_LOG] if "log" in tomllib.loads(source) else []),
        *(failures(result, dims) or ["Every run has the status OK."]),
        *(_choices(errors, methods, problems) if methods and seeds > 1 else []),
        *_ranking(errors, problems + [axis for axis in methods if axis in ("features", "learner")]),
        "The sweep's file:",
        code_block(source.strip(), "toml"),
    ]
    return Report(table, "\n\n".join(paragraphs) + "\n", figures.draw(errors, axes, problems))


def _choices(errors: xr.DataArray, methods: list[str], problems: list[str]) -> Iterator[str]:
    for place in np.ndindex(*(errors.sizes[axis] for axis in problems)):
        one = errors.isel(dict(zip(problems, place, strict=True)))
        where = f"At {verbatim(setting_of(one, problems))}: " if problems else ""
        yield where + _choice(one, methods)


def _choice(errors: xr.DataArray, axes: list[str]) -> str:
    scored = stats.held_out(errors, axes)
    held, choosing = scored.sizes["seed"], errors.isel(seed=slice(errors.sizes["seed"] // 2))
    if not (choosing < np.inf).all("seed").any():
        return "No setting can be chosen, as each failed on one of the seeds that choose."
    setting = verbatim(setting_of(scored, axes))
    score = {name: each.item() for name, each in stats.mean(scored).items()}
    if score["failed"]:
        outcome = f"it failed {score['failed']:,} times"
    else:
        interval = f" (95% interval {score['low']:.3g} to {score['high']:.3g})" if held > 1 else ""
        outcome = f"its mean `{errors.name}` is {score['estimate']:.3g}{interval}"
    return f"The first half of the seeds choose {setting}. On the other {held:,}, {outcome}."


def _ranking(errors: xr.DataArray, groups: list[str]) -> list[str]:
    """The best settings, with the same number of rows for each combination of `groups`."""
    summary = stats.mean(errors).rename(estimate="mean", low="95% low", high="95% high")
    summary = summary.assign(
        median=errors.median("seed", skipna=False), worst=errors.max("seed", skipna=False)
    )
    dims = [str(dim) for dim in errors.dims[1:]]
    rows = summary.expand_dims("row").to_dataframe(["row", *dims]).reset_index()
    each = max(1, _MOST_ROWS // int(np.prod([errors.sizes[axis] for axis in groups])))
    best = rows.sort_values([*groups, "mean", "failed"]).groupby(["row", *groups]).head(each)
    best = best.assign(**{dim: best[dim].map(label_of).map(verbatim) for dim in dims})
    spread = ["95% low", "95% high", "median", "worst"] if errors.sizes["seed"] > 1 else []
    header = [*dims, "mean", *spread, "failed"]
    share = f"The best {len(best)} of {len(rows):,}" if len(rows) > len(best) else "The"
    apart = f", for each {' and '.join(groups)}" if groups else ""
    return [
        f"{share} settings by `{errors.name}` over all seeds{apart}. "
        "A setting with a failed run has no mean.",
        markdown_table(header, best[header].itertuples(index=False)),
    ]
