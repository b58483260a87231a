"""The user's function as compiled code: one run, then a chunk of seeds × grid values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lstd_jax.core.arguments import numeric
from lstd_jax.core.fingerprint import calls_untraced_code, fingerprint
from lstd_jax.sweeps.axes import Axes, require_name
from lstd_jax.sweeps.devices import gather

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
        opaque: Whether it calls code that the digest cannot see, such as a `pure_callback`.
        outputs: The shape and dtype of each output, in the order that `fn` gives them.
        data: The large arrays that `fn` closes over.
        mapped: Gives the outputs from `data`, an array of seeds and one for each grid axis.
    """

    def __init__(
        self, fn: Callable[..., Any], axes: Axes, case: dict[str, Any], copies: dict[str, Any]
    ) -> None:
        """`copies` gains the arrays that `fn` closes over, so that all cases share one of each."""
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
            if not (isinstance(error, _NOT_CONCRETE) or _traces_with_plain_numbers(run, axes)):
                raise
            raise ValueError(
                "fn needs the concrete value of something that is traced. Put axes that set a "
                "shape or steer an `if` under static, compute with jax.numpy and not numpy, and "
                f"return arrays, not float(...). JAX says: {str(error).splitlines()[0]}"
            ) from error

        self.fingerprint = fingerprint([traced, sorted(self.outputs)])
        self.opaque = calls_untraced_code(traced)
        # JAX reuses its float32 copy of a NumPy array for as long as anything holds that copy. Were
        # it held here, a later sweep would not see changes that were made to the array in place.
        copied = (x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts)
        constants = [copies.setdefault(fingerprint(x), x) if _is_data(x) else x for x in copied]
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
    """A run for chunks of one shape, with the seeds shared out among devices.

    Make it in the caller's thread, which has the caller's JAX options. Any thread may compile it.

    Attributes:
        run: What it computes.
        shape: How many seeds, and how many values of each grid axis, a chunk has.
        memory: The bytes that a chunk takes on each device, by the compiler's own account.
        data_bytes: The part of `memory` that is the run's data, which chunks in flight share.
        chunk_bytes: The rest.
    """

    def __init__(self, run: Run, shape: tuple[int, ...], devices: list[Any]) -> None:
        self.shape = shape
        self.run, mapped = run, run.mapped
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
        self._lowered = jitted.lower(data, *self._inputs)

    def compile(self) -> Self:
        """This program, ready to be called, and with its memory known."""
        self._compiled = self._lowered.compile()
        del self._lowered
        use: Any = self._compiled.memory_analysis()
        self.memory = use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes
        # The compiler drops data that no output depends on.
        data = sum(each.nbytes for each in self.run.data.values())
        self.data_bytes = min(data, use.argument_size_in_bytes)
        self.chunk_bytes = max(1, self.memory - self.data_bytes)
        return self

    def placed_data(self) -> dict[int, jax.Array]:
        """The run's data, on the devices."""
        return {i: _placed(np.asarray(x), self._everywhere) for i, x in self.run.data.items()}

    def __call__(self, *axes: np.ndarray, data: dict[int, jax.Array]) -> dict[str, np.ndarray]:
        """The outputs for these seeds and grid values. Too few are padded, and cut off again."""
        arguments = []
        for values, wanted, sharding in zip(axes, self._inputs, self._shardings, strict=True):
            padded = np.resize(values, wanted.shape).astype(wanted.dtype)
            arguments.append(_placed(padded, sharding))
        outputs = gather(self._compiled(data, *arguments))
        real = tuple(slice(len(values)) for values in axes)
        return {name: values[real] for name, values in outputs.items()}


def common_outputs(runs: Sequence[Run]) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape of each output, and a dtype that holds it in every static case."""
    first, *others = [{k: output.shape for k, output in run.outputs.items()} for run in runs]
    for run, shapes in zip(runs[1:], others, strict=True):
        if shapes != first:
            raise ValueError(
                "fn must return the same names and shapes for all static values, but gives "
                f"{first} for {runs[0].case} and {shapes} for {run.case}; pad them to one shape"
            )
    dtypes = {name: np.result_type(*(run.outputs[name].dtype for run in runs)) for name in first}
    return {name: jax.ShapeDtypeStruct(first[name], dtypes[name]) for name in first}


def _traces_with_plain_numbers(run: Callable[..., Any], axes: Axes) -> bool:
    """Whether `run` would work if the grid's axes were static."""
    values = [axis[0].item() for axis in axes.grid.values()]
    try:
        jax.eval_shape(lambda seed: run(seed, *values), np.uint32(0))
    except Exception:
        return False
    return True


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
