"""The user's function as compiled code: one run, then a chunk of seeds × grid values."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lstd_jax.arguments import numeric
from lstd_jax.sweeps.axes import Axes, require_name
from lstd_jax.sweeps.devices import gather
from lstd_jax.sweeps.fingerprint import fingerprint
from lstd_jax.sweeps.work import seeds_per_chunk

_LEAST_DATA = 2**14
_NOT_CONCRETE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Run:
    """`fn` for one combination of static values, traced once.

    Attributes:
        case: The static values.
        fingerprint: A digest of what a run computes, with the data that it closes over.
        outputs: The shape and dtype of each output, in the order that `fn` gives them.
        data: The large arrays that `fn` closes over.
        mapped: Gives the outputs from `data`, an array of seeds and one for each grid axis.
    """

    def __init__(self, fn: Callable[..., Any], axes: Axes, case: dict[str, Any]) -> None:
        _require_signature(fn, [*axes.grid, *case])
        self.case = case
        self._dtypes = [jax.dtypes.canonicalize_dtype(axis.dtype) for axis in axes.grid.values()]
        self.outputs: dict[str, jax.ShapeDtypeStruct] = {}

        def run(seed: jax.Array, *values: jax.Array) -> dict[str, jax.Array]:
            settings = dict(zip(axes.grid, values, strict=True))
            outputs = _arrays(fn(jax.random.key(seed), **settings, **case))
            self.outputs = {k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in outputs.items()}
            return outputs

        try:
            traced = jax.jit(run).trace(*self.inputs([()] * len(axes.shape))).jaxpr
        except (TypeError, IndexError) as error:
            # For a traced shape or slice, JAX raises no class of its own.
            of_shape = re.search("concrete value|must (be|have) static", str(error))
            if not (of_shape or isinstance(error, _NOT_CONCRETE)):
                raise
            raise ValueError(
                "fn needs the concrete value of something that is traced. Put axes that set a "
                "shape or steer an `if` under static, compute with jax.numpy and not numpy, and "
                f"return arrays, not float(...). JAX says: {str(error).splitlines()[0]}"
            ) from error

        self.fingerprint = fingerprint([traced, sorted(self.outputs)])
        # JAX reuses its float32 copy of a NumPy array for as long as anything holds that copy. Were
        # it held here, a later sweep would not see changes that were made to the array in place.
        constants = [x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts]
        traced = traced.replace(consts=constants)
        # Left as constants, large arrays would be copied into the program, computed on while it
        # compiles, and missed by its account of memory.
        self.data = {i: each for i, each in enumerate(constants) if _is_data(each)}

        def on_data(data: dict[int, jax.Array], *inputs: jax.Array) -> dict[str, jax.Array]:
            given = [data.get(i, each) for i, each in enumerate(constants)]
            outputs = jaxpr_as_fun(traced.replace(consts=given))(*inputs)
            return dict(zip(sorted(self.outputs), outputs, strict=True))

        # One vmap to an axis, so that what does not depend on an axis is computed once for it.
        self.mapped: Callable[..., Any] = jax.jit(on_data)
        for axis in reversed(range(len(axes.shape))):
            along = [0 if i == axis else None for i in range(len(axes.shape))]
            self.mapped = jax.vmap(self.mapped, [None, *along])

    def inputs(self, shapes: Sequence[tuple[int, ...]]) -> list[jax.ShapeDtypeStruct]:
        """Stand-ins for the seeds, and for the values along each grid axis."""
        # Weak, as Python's numbers are in a plain call: they leave float32 data in float32.
        values = [
            jax.ShapeDtypeStruct(shape, dtype, weak_type=dtype != np.bool_)
            for shape, dtype in zip(shapes[1:], self._dtypes, strict=True)
        ]
        return [jax.ShapeDtypeStruct(shapes[0], np.uint32), *values]


class Program:
    """A run compiled for chunks of one shape, with the seeds shared out among devices.

    Attributes:
        shape: How many seeds, and how many values of each grid axis, a chunk has.
        memory: The bytes that a chunk takes on each device, by the compiler's own account.
    """

    def __init__(self, run: Run, shape: tuple[int, ...], devices: list[Any]) -> None:
        self.shape = shape
        self._run, mapped = run, run.mapped
        mesh, by_seed = Mesh(np.array(devices), ["seed"]), PartitionSpec("seed")
        specs = (PartitionSpec(), by_seed, *[PartitionSpec()] * (len(shape) - 1))
        if len(devices) > 1:
            # Left to partition the vmap itself, XLA makes the devices confer at every branch and
            # loop test. The check that is off here rejects scans whose carry starts as a constant.
            mapped = jax.shard_map(
                mapped, mesh=mesh, in_specs=specs, out_specs=by_seed, check_vma=False
            )
        self._inputs = run.inputs([(length,) for length in shape])
        self._everywhere, *self._shardings = shardings = [NamedSharding(mesh, s) for s in specs]
        jitted = jax.jit(mapped, in_shardings=shardings if len(devices) > 1 else None)
        data = {i: jax.ShapeDtypeStruct(each.shape, each.dtype) for i, each in run.data.items()}
        self._compiled = jitted.lower(data, *self._inputs).compile()
        use: Any = self._compiled.memory_analysis()
        self.memory = use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes

    def __call__(self, *axes: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs for these seeds and grid values. Too few are padded, and cut off again."""
        arguments = []
        for values, wanted, sharding in zip(axes, self._inputs, self._shardings, strict=True):
            padded = np.resize(values, wanted.shape).astype(wanted.dtype)
            arguments.append(_placed(padded, sharding))
        # Waiting heeds Ctrl-C, which fetching does not.
        outputs = gather(jax.block_until_ready(self._compiled(self._data, *arguments)))
        real = tuple(slice(len(values)) for values in axes)
        return {name: values[real] for name, values in outputs.items()}

    @functools.cached_property
    def _data(self) -> dict[int, jax.Array]:
        return {i: _placed(np.asarray(x), self._everywhere) for i, x in self._run.data.items()}


def compile_to_fit(run: Run, shape: tuple[int, ...], devices: list[Any], memory: int) -> Program:
    """A program for chunks of at most `shape` that takes at most `memory` on each device.

    Seeds are split first, since they share nothing. Only when one seed is too much are the grid
    axes split, which repeats the work that their values share.
    """
    seeds, *grid = shape
    whole = [math.ceil(seeds / len(devices)), *grid]

    def compiled(lengths: list[int]) -> Program:
        return Program(run, (lengths[0] * len(devices), *lengths[1:]), devices)

    def traced(seeds: int) -> Any:
        return jax.make_jaxpr(run.mapped)(run.data, *run.inputs([(n,) for n in (seeds, *grid)]))

    brief = seeds_per_chunk(traced, whole[0], devices[0].platform)
    lengths = first = [_evenly(whole[0], brief), *grid]
    program = compiled(lengths)
    while program.memory > memory:
        if max(lengths) == 1:
            case = "".join(f" with {name}={value!r:.40}" for name, value in run.case.items())
            raise ValueError(
                f"a single run{case} does not fit: it takes {program.memory:,} bytes, and "
                f"max_memory leaves {memory:,} for it. Raise max_memory, or make the run smaller"
            )
        axis = 0 if lengths[0] > 1 else int(np.argmax(lengths))
        most = max(1, lengths[axis] * memory // program.memory)
        if lengths is not first:
            # Memory fell less than in proportion. Halving keeps the compilations few.
            most = min(most, math.ceil(lengths[axis] / 2))
        lengths = [*lengths[:axis], _evenly(whole[axis], most), *lengths[axis + 1 :]]
        program = compiled(lengths)
    return program


def _evenly(total: int, most: int) -> int:
    """The length that cuts `total` into as few pieces as `most` does, with the least padding."""
    return math.ceil(total / math.ceil(total / most))


def _is_data(constant: Any) -> bool:
    return constant.size >= _LEAST_DATA and not jnp.issubdtype(constant.dtype, jax.dtypes.extended)


def _placed(values: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)


def _require_signature(fn: Any, names: list[str]) -> None:
    if not callable(fn):
        raise ValueError(f"fn must be callable, but is {fn!r:.80}")
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None, **dict.fromkeys(names))
    except TypeError as error:
        call = ", ".join(["key", *(f"{name}=..." for name in names)])
        raise ValueError(f"fn cannot be called as fn({call}): {error}") from None


def _arrays(outputs: Any) -> dict[str, jax.Array]:
    if not isinstance(outputs, Mapping) or not outputs:
        found = "an empty one" if isinstance(outputs, Mapping) else type(outputs).__name__
        found = "an array" if isinstance(outputs, jax.Array) else found
        raise ValueError(f'fn must return a dict of arrays, such as {{"mae": mae}}, not {found}')
    arrays = {}
    for name, output in outputs.items():
        require_name("an output", name)
        numeric(f"the output {name}", output)
        array = jnp.asarray(output)
        # NetCDF has no half precision.
        half = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
        arrays[name] = array.astype(jnp.float32) if half else array
    return arrays
