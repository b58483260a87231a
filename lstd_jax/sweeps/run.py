"""The sweep itself: plan the chunks, and compute those that are missing."""

import contextlib
import math
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from lstd_jax.core.arguments import ZERO_TO_ONE, count
from lstd_jax.core.fingerprint import fingerprint
from lstd_jax.sweeps import devices, pool
from lstd_jax.sweeps.axes import Axes, require_room
from lstd_jax.sweeps.chunking import compile_to_fit
from lstd_jax.sweeps.folder import Folder
from lstd_jax.sweeps.program import Program, Run, common_outputs
from lstd_jax.sweeps.recheck import Recheck
from lstd_jax.sweeps.record import Record
from lstd_jax.sweeps.results import Chunk, Results, failures
from lstd_jax.sweeps.stored import folder_path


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
    recheck: int | None = None,
    tolerance: float | None = None,
) -> xr.Dataset:
    """Run a function for every seed and every combination of hyperparameters.

    Each run is `fn(jax.random.key(seed), **settings)`. The runs are compiled together, and computed
    in chunks that fit in memory, on every core or device. After `jax.distributed.initialize`, each
    process makes the same call and gets the whole result.

    Args:
        fn: One run, as a pure function that returns a dict of arrays.
        seeds: The number of seeds, counted from 0, or a list of seeds.
        grid: The numbers to try, by argument name. Each is mapped by a separate `vmap`, so work
            that does not depend on it is done only once.
        static: The values to try that cannot be traced, such as strings and shapes, by argument
            name. Give a list, or a dict from labels to values. Each combination is compiled
            separately.
        dims: Names for the outputs' own axes, such as `{"returns": "episode"}`.
        out: A folder in which to save each finished chunk, and finally `results.nc`. A rerun
            resumes from it, even with more seeds, other devices, another memory limit or another
            release of this library.
        max_memory: The memory limit in bytes, for the running chunks and the results. By default 2
            GB on a CPU, and most of the free memory on each accelerator.
        progress: Whether to show a progress bar.
        recheck: When resuming, the number of finished seeds of each static combination to compute
            again and compare with the saved results. By default 3 if `fn` has a callback or `out`
            is from another release. Otherwise none are needed, because tracing `fn` shows whether
            it changed.
        tolerance: The largest relative difference that this comparison accepts. The default allows
            for rounding, and 1 accepts anything.

    Returns:
        A dataset with a variable for each output. Its dimensions are `seed`, then those of `grid`
        and `static`, then the output's own.

    Raises:
        ValueError: Before any run starts, if an argument is wrong, the results or a single run do
            not fit in memory, or `out` holds a different sweep.

    Warns:
        RuntimeWarning: If runs failed. They are counted from each output named `status` or
            `*_status`.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> def run(key, scale):
        ...     return {"error": scale * jax.random.uniform(key)}
        >>> result = lj.sweep(run, seeds=4, grid={"scale": [1.0, 2.0]}, progress=False)
        >>> dict(result.error.sizes)
        {'seed': 4, 'scale': 2}
    """
    path = None if out is None else folder_path(out)
    recheck = None if recheck is None else count("recheck", recheck)
    tolerance = None if tolerance is None else float(ZERO_TO_ONE.check("tolerance", tolerance))
    if max_memory is None:
        max_memory = devices.from_leader(devices.default_memory)
    limit = count("max_memory", max_memory)
    axes = Axes.checked(seeds, grid, static, limit)
    copies: dict[str, Any] = {}
    runs = [Run(fn, axes, case, copies) for case in axes.cases]
    outputs = common_outputs(runs)
    each = sum(output.size * output.dtype.itemsize for output in outputs.values())
    require_room(len(runs) * math.prod(axes.shape), each, limit)
    results, record = Results(axes, outputs, dims), Record.of(axes, runs)
    call = [record.identity, axes.seeds, limit, path is None, recheck, tolerance]
    if not devices.hosts_agree(fingerprint(call)):
        raise ValueError(
            "the processes were given different sweeps; each must make the same call, "
            "with a function that closes over the same data"
        )

    opaque = any(run.opaque for run in runs)
    # A callback may keep state, such as NumPy's global seed, that threads would mix up.
    workers = devices.Workers.of(len(axes.seeds), limit, results.nbytes, thread_safe=not opaque)
    folder, check = None if path is None else Folder(path, record, results), None
    with contextlib.ExitStack() as held:
        if folder:
            devices.from_leader(lambda: held.enter_context(folder.held()))
            record, retraced = devices.from_leader(lambda: (folder.record, folder.retraced))
            results.share()
            if retraced or opaque or recheck:
                check = Recheck(folder, results, recheck, tolerance, retraced=retraced)
        _compute(runs, results, check, folder, workers, progress and devices.is_leader())
        # To write would record this function's trace, which the next call would then trust.
        if folder and not (check and check.failed):
            devices.from_leader(folder.finish)
    dataset = results.dataset().assign_attrs(record.attributes)
    if lines := failures(dataset, list(axes.labels)):
        warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=2)
    return dataset


def _compute(
    runs: Sequence[Run],
    results: Results,
    check: Recheck | None,
    folder: Folder | None,
    workers: devices.Workers,
    progress: bool,
) -> None:
    """Compute the runs to be rechecked, and if they are as stored, those that are missing."""
    axes, missing = results.axes, ~results.done
    grid = list(axes.grid.values())
    cases = [i for i in range(len(runs)) if missing[i].any() or (check and check.wanted[i].any())]
    # All are compiled first, so that a run that cannot fit is refused before any starts.
    compiled = compile_to_fit([runs[case] for case in cases], axes.shape, workers)
    compiling = tqdm(
        compiled, "compiling", len(cases), leave=False, disable=None if progress else True
    )
    programs = dict(zip(cases, compiling, strict=True))

    def jobs(of: Results, wanted: np.ndarray) -> Iterator[tuple[Program, Chunk]]:
        for case, program in programs.items():
            yield from ((program, chunk) for chunk in of.covering(wanted, case, program.shape))

    if check:
        pool.compute(jobs(check.stored, check.wanted), grid, workers, check.compare)
        check.conclude()

    def keep(chunk: Chunk, outputs: pool.Outputs) -> None:
        if folder:
            devices.from_leader(lambda: folder.save(chunk, outputs))
        with adding:
            bar.update(results.add(chunk, outputs))

    adding, done = threading.Lock(), int(results.done.sum())
    with tqdm(total=missing.size, initial=done, unit="run", disable=not progress) as bar:
        pool.compute(jobs(results, missing), grid, workers, keep)
