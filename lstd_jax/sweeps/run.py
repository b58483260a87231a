"""The sweep itself: plan the chunks, and compute those that are missing."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from tqdm.auto import tqdm

from lstd_jax.arguments import count
from lstd_jax.sweeps import devices
from lstd_jax.sweeps.axes import Axes
from lstd_jax.sweeps.fingerprint import fingerprint
from lstd_jax.sweeps.folder import Folder
from lstd_jax.sweeps.program import Run, compile_to_fit
from lstd_jax.sweeps.record import Record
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
    """Run `fn(jax.random.key(seed), **settings)` for every seed and combination of settings.

    The runs are compiled together, in chunks that fit in memory, on every device that JAX has.
    After `jax.distributed.initialize`, each process makes the same call and gets the whole result.

    Args:
        fn: One run, as a pure function that returns a dict of arrays.
        seeds: How many seeds, counted from 0, or a list of them.
        grid: Numbers to try, by argument. Each axis is a `vmap` of its own, so work that does not
            depend on it is shared.
        static: Values that cannot be traced, such as strings and shapes, as a list or as a dict
            from labels to values. Each combination is compiled apart.
        dims: Names for the outputs' own axes, such as `{"returns": "episode"}`.
        out: A folder that keeps each finished chunk, and in the end `results.nc`. A rerun goes on
            from there, also with more seeds, other devices or another memory limit.
        max_memory: Bytes for a chunk and the results. By default 2 GB on a CPU, and most of the
            free memory on each accelerator.
        progress: Whether to draw a progress bar.

    Returns:
        Each output, with the dimensions `seed`, then those of `grid` and `static`, then its own.

    Raises:
        ValueError: Before any run starts, if an argument is wrong, the results or a single run
            do not fit, or `out` holds a different sweep.

    Warns:
        RuntimeWarning: With the count of failed runs, by each output named `status` or `*_status`.
    """
    if not isinstance(out, str | os.PathLike | None) or out == "":
        raise ValueError(f"out must be the path of a folder, but is {out!r:.80}")
    if max_memory is None:
        max_memory = devices.from_leader(devices.default_memory)
    limit = count("max_memory", max_memory)
    axes = Axes.checked(seeds, grid, static, limit)
    runs = [Run(fn, axes, case) for case in axes.cases]
    results = Results(axes, runs, dims, limit)
    record = Record.of(axes, runs)
    if not devices.hosts_agree(fingerprint([record.identity, axes.seeds, limit, out is None])):
        raise ValueError(
            "the processes were given different sweeps; each must make the same call, "
            "with a function that closes over the same data"
        )

    folder = None if out is None else Folder(Path(out).expanduser(), record)
    with contextlib.ExitStack() as held:
        if folder:
            record = devices.from_leader(lambda: held.enter_context(folder.resumed(results)))
            results.values, results.done = devices.from_leader(
                lambda: (results.values, results.done)
            )
        _compute_missing(runs, results, folder, limit, progress and devices.is_leader())
        dataset = results.dataset().assign_attrs(record.attributes)
        if folder:
            devices.from_leader(lambda: folder.finish(dataset))
    if lines := failures(dataset, list(axes.labels)):
        warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=2)
    return dataset


def _compute_missing(
    runs: Sequence[Run], results: Results, folder: Folder | None, limit: int, progress: bool
) -> None:
    axes = results.axes
    workers = devices.devices_for(len(axes.seeds))
    memory = devices.memory_per_device(workers, limit, results.nbytes)
    cases = [case for case in range(len(runs)) if not results.done[case].all()]
    # All are compiled first, so that a run that cannot fit is refused before any starts.
    compiling = tqdm(cases, "compiling", leave=False, disable=None if progress else True)
    programs = {case: compile_to_fit(runs[case], axes.shape, workers, memory) for case in compiling}

    done = int(results.done.sum())
    with tqdm(total=results.done.size, initial=done, unit="run", disable=not progress) as bar:
        for case in cases:
            program = programs.pop(case)
            for chunk in results.missing(case, program.shape):
                values = [a[s] for a, s in zip(axes.grid.values(), chunk.slices, strict=True)]
                outputs = program(chunk.seeds, *values)
                if folder:
                    devices.from_leader(functools.partial(folder.save, chunk, outputs))
                bar.update(results.add(chunk, outputs))
