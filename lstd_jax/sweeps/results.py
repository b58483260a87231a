"""The results of a sweep, as they fill in chunk by chunk."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lstd_jax.status import Status
from lstd_jax.sweeps.axes import Axes, require_name, require_room
from lstd_jax.sweeps.program import Run


@dataclass(frozen=True)
class Chunk:
    """A box of runs.

    Attributes:
        case: The number of its combination of static values.
        seeds: Its seeds themselves, which keep their meaning when a sweep is given more.
        box: Its start and stop along each grid axis.
    """

    case: int
    seeds: np.ndarray
    box: tuple[tuple[int, int], ...]

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in self.box]


class Results:
    """Room for every output of every run.

    Attributes:
        values: Each output, with axes (case, seed, *grid, *its own).
        done: Which runs have their outputs, with axes (case, seed, *grid).
    """

    def __init__(self, axes: Axes, runs: Sequence[Run], dims: Any, max_memory: int) -> None:
        shapes = _common_shapes(runs)
        dtypes = {k: np.result_type(*(run.outputs[k].dtype for run in runs)) for k in shapes}
        self.axes = axes
        self.dims = _own_dims(shapes, dims, list(axes.labels))
        shape = (len(runs), *axes.shape)
        each = sum(int(np.prod(shapes[name])) * dtypes[name].itemsize for name in shapes)
        require_room(int(np.prod(shape)), each, max_memory)
        self.values = {name: np.zeros(shape + shapes[name], dtypes[name]) for name in shapes}
        self.done = np.zeros(shape, bool)
        self._seeds = pd.Index(axes.seeds)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.values.values())

    def add(self, chunk: Chunk, outputs: Mapping[str, np.ndarray]) -> int:
        """Fill in the seeds of a chunk that this sweep has, and tell how many runs are new."""
        rows = self._seeds.get_indexer(chunk.seeds)
        place = (rows[rows >= 0], *chunk.slices)
        for name, values in self.values.items():
            values[chunk.case][place] = outputs[name][rows >= 0]
        new = np.count_nonzero(~self.done[chunk.case][place])
        self.done[chunk.case][place] = True
        return int(new)

    def add_dataset(self, dataset: xr.Dataset) -> None:
        """Fill in what the `dataset` of an earlier call has."""
        static, box = self.axes.static, tuple((0, length) for length in self.axes.shape[1:])
        for case, place in enumerate(np.ndindex(*map(len, static.values()))):
            part = dataset.isel(dict(zip(static, place, strict=True)))
            outputs = {name: part[name].values for name in self.values}
            self.add(Chunk(case, dataset["seed"].values, box), outputs)

    def missing(self, case: int, shape: tuple[int, ...]) -> Iterator[Chunk]:
        """Chunks of at most this shape that cover the runs not done yet."""
        cuts = [
            [(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(self.axes.shape[1:], shape[1:], strict=True)
        ]
        unfinished = np.flatnonzero(~_all_by_seed(self.done[case]))
        # Seed by seed, so that a rerun with other cuts finds few seeds half done.
        for start in range(0, len(unfinished), shape[0]):
            rows = unfinished[start : start + shape[0]]
            for box in itertools.product(*cuts):
                done = _all_by_seed(self.done[case][rows, *(slice(*ends) for ends in box)])
                if not done.all():
                    yield Chunk(case, self.axes.seeds[rows[~done]], box)

    def dataset(self) -> xr.Dataset:
        """Everything, with its labels."""
        labels, static = self.axes.labels, self.axes.static
        cases = tuple(map(len, static.values()))
        variables = {}
        for name, values in self.values.items():
            dims = [*static, "seed", *self.axes.grid, *self.dims[name]]
            variable = xr.Variable(dims, values.reshape(cases + values.shape[1:]))
            variables[name] = variable.transpose(*labels, ...)
        return xr.Dataset(variables, labels)


def failures(results: xr.Dataset, axes: Sequence[str]) -> list[str]:
    """A line for each status but `OK` that runs have, and for NaNs that no status explains."""
    outputs = {str(name): output for name, output in results.data_vars.items()}
    statuses = [name for name in outputs if name == "status" or name.endswith("_status")]
    meanings = {int(status): f"{status.name}: {status.message}" for status in Status}

    def runs(found: xr.DataArray) -> xr.DataArray:
        return found.any([dim for dim in found.dims if dim not in axes])

    faults = [
        (name, runs(outputs[name] == code), meanings.get(code, str(code)))
        for name in statuses
        for code in np.unique(outputs[name]).tolist()
        if code != Status.OK
    ]
    explained = functools.reduce(operator.or_, (found for _, found, _ in faults), np.False_)
    cause = "NaN or infinite, and no status says why"
    for name, output in outputs.items():
        faults.append((name, runs(output.copy(data=~np.isfinite(output.data))) & ~explained, cause))
    return [
        f"In {int(found.sum()):,} of {found.size:,} runs, {name} is {cause}."
        for name, found, cause in faults
        if found.any()
    ]


def _all_by_seed(done: np.ndarray) -> Any:
    return done.reshape(len(done), -1).all(axis=1)


def _common_shapes(runs: Sequence[Run]) -> dict[str, tuple[int, ...]]:
    first, *others = [{k: output.shape for k, output in run.outputs.items()} for run in runs]
    for run, shapes in zip(runs[1:], others, strict=True):
        if shapes != first:
            raise ValueError(
                "fn must return the same names and shapes for all static values, but gives "
                f"{first} for {runs[0].case} and {shapes} for {run.case}; pad them to one shape"
            )
    return first


def _own_dims(
    shapes: dict[str, tuple[int, ...]], dims: Any, axes: list[str]
) -> dict[str, list[str]]:
    """The names of each output's own axes."""
    dims = {} if dims is None else dims
    if not isinstance(dims, Mapping) or dims.keys() - shapes.keys():
        raise ValueError(
            f"dims must be a dict from outputs ({', '.join(shapes)}) to the names of their own "
            f"axes, but is {dims!r:.80}"
        )
    named, lengths = {}, dict[str, int]()
    for output, shape in shapes.items():
        if output in axes:
            raise ValueError(f"{output} is both an output and an axis; rename the output")
        names = dims.get(output, [f"{output}_dim_{i}" for i in range(len(shape))])
        named[output] = list(names) if isinstance(names, list | tuple) else [names]
        for name in named[output]:
            require_name("an axis", name)
        if not len(shape) == len(named[output]) == len(set(named[output])):
            raise ValueError(f"{output} has shape {shape}, so dims cannot name its axes {names}")
        for name, length in zip(named[output], shape, strict=True):
            if name in axes or name in shapes:
                raise ValueError(f"dims uses the name {name}, which is taken; choose another")
            if lengths.setdefault(name, length) != length:
                raise ValueError(f"dims gives {name} two lengths, {lengths[name]} and {length}")
    return named
