"""The sweep itself: plan the chunks, and compute those that are missing."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from tqdm.auto import tqdm

from lstd_jax.arguments import count
from lstd_jax.sweeps import devices
from lstd_jax.sweeps.axes import Axes
from lstd_jax.sweeps.program import Run, compile_to_fit
from lstd_jax.sweeps.results import Results, failures


def sweep(
    fn: Callable[..., Mapping[str, Any]],
    *,
    seeds: int | Iterable[int],
    grid: Mapping[str, Iterable[Any]] | None = None,
    static: Mapping[str, Iterable[Any]] | None = None,
    dims: Mapping[str, str | Sequence[str]] | None = None,
    out: Path | str | None = None,
    max_memory: float | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run `fn(jax.random.key(seed), **settings)` for every seed and combination of settings."""
    limit = count("max_memory", devices.default_memory() if max_memory is None else max_memory)
    axes = Axes.checked(seeds, grid, static, limit)
    runs = [Run(fn, axes, case) for case in axes.cases]
    results = Results(axes, runs, dims, limit)
    workers = devices.devices_for(len(axes.seeds))
    memory = devices.memory_per_device(workers, limit, results.nbytes)
    with tqdm(total=results.done.size, unit="run", disable=not progress) as bar:
        programs = [compile_to_fit(run, axes.shape, workers, memory) for run in runs]
        for case, program in enumerate(programs):
            for chunk in results.missing(case, program.shape):
                values = [a[s] for a, s in zip(axes.grid.values(), chunk.slices, strict=True)]
                results.add(chunk, program(chunk.seeds, *values))
                bar.update(int(results.done.sum()) - bar.n)
    dataset = results.dataset()
    if lines := failures(dataset, list(axes.labels)):
        warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=2)
    return dataset
