"""Products and sums of dense rows, in the form that each kind of device multiplies fastest.

| Rows | Device | Sums of their products |
|---|---|---|
| any | CPU | one product in float64 |
| float64 | accelerator | several such products side by side |
| float32 | accelerator | `fixed_point.outer_by_bytes` |
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.linalg.devices import on_cpu, unfolded
from lstd_jax.linalg.fixed_point import bytes_for, outer_by_bytes
from lstd_jax.linalg.noise import PROBES, hashed_noise, probes, share_of
from lstd_jax.linalg.unrounded import Unrounded, inverse_power, power_of_two

_THIN = 8
_ROWS_SIDE_BY_SIDE = 4096

_in_full = functools.partial(jnp.dot, precision="highest")


def product(left: Array, right: Array) -> Array:
    """`jnp.dot`, at full precision on every device."""
    left, right = jnp.asarray(left), jnp.asarray(right)
    # An accelerator's compiler tunes each matrix product, but fuses a thin one with its neighbours.
    if left.ndim == 1 and right.ndim in (1, 2) and 0 < len(left) <= _THIN and not on_cpu():
        return sum((x * y for x, y in zip(left[1:], right[1:], strict=True)), left[0] * right[0])
    if min(left.ndim, right.ndim) > 1:
        return _in_full(left, right)
    # A CPU is at full precision anyway. Asked for it, JAX 0.12 sums a product with a vector term by
    # term, which takes ten times as long.
    return jax.lax.platform_dependent(left, right, cpu=jnp.dot, default=_in_full)


def rows_product(rows: Float[Array, "rows m"], matrix: Float[Array, "m n"]) -> Array:
    """`product`, for rows that may be just one. Under `vmap`, a CPU takes half as long over two."""
    spare = int(len(rows) == 1 and on_cpu())
    return product(jnp.pad(rows, ((0, spare), (0, 0))), matrix)[: len(rows)]


def summed_outer(left: Any, right: Any, weight: Any = 1) -> Float[Array, "m n"]:
    """Σ weight·left·rightᵀ over the rows, which is as exact as the dtype of the weights allows."""
    dtype = jnp.result_type(left.dtype, right.dtype, weight)
    if not on_cpu() and (right.dtype, dtype) == (jnp.float32, jnp.float64):
        return outer_by_bytes(left, right, weight)
    left, right = weight * left.astype(dtype).T, right.astype(dtype)
    if on_cpu():
        # On two cores, transposing first is faster than a product that transposes as it goes.
        return product(jax.lax.optimization_barrier(left), right)
    # One small result would occupy only a few cores.
    groups = -(-len(right) // max(_ROWS_SIDE_BY_SIDE, 16 * right.shape[1]))
    spare = (0, -len(right) % groups)
    left = jnp.pad(left, [(0, 0), spare]).reshape(len(left), groups, -1)
    right = jnp.pad(right, [spare, (0, 0)]).reshape(groups, -1, right.shape[1])
    return jnp.einsum("mgt,gtn->gmn", left, right, precision="highest").sum(0)


def summed_rows(columns: Float[Array, "*few rows"], rows: Any, weight: Any = 1) -> Array:
    """Σ weight·column·row, for a few columns. The rows are rounded as in `summed_outer`."""
    columns = jnp.asarray(columns, jnp.result_type(columns, weight))
    if on_cpu():
        return product(weight * columns, rows.astype(columns.dtype))
    each = columns.reshape(-1, columns.shape[-1])
    if columns.dtype == jnp.float32:
        sums = jnp.stack([((weight * column)[:, None] * rows).sum(0) for column in each])
    else:
        weight = weight if jnp.ndim(weight) else unfolded(jnp.full_like(each[0], weight))
        sums = summed_outer(each.T, rows, weight)
    return sums.reshape(*columns.shape[:-1], -1)


def combined(first: Array, *terms: tuple[Array, Array]) -> Any:
    """`first` + Σ coefficient·rows. Wider coefficients spare the additions the rows' rounding.

    The result may then be `Unrounded`, which only the sums take.
    """
    dtype = jnp.result_type(first, *(coefficient for coefficient, _ in terms))
    if on_cpu() or dtype == first.dtype:
        return sum((x * rows.astype(dtype) for x, rows in terms), first.astype(dtype))
    return Unrounded.sum_of(first, *(x.astype(first.dtype) * rows for x, rows in terms))


def as_summed(rows: Any, weight: Array, features: Any) -> tuple[Any, Array]:
    """Rows and weights with the same product, as this device best sums rows made of `features`.

    Fixed point would lose the small rows among those that large importance ratios have swollen. So
    the size of each row moves into its weight.
    """
    if on_cpu() or not isinstance(features, jax.Array) or features.dtype == jnp.float64:
        return rows, weight
    rows = rows if isinstance(rows, Unrounded) else Unrounded.of(rows)
    sizes = jax.lax.stop_gradient(jnp.abs(rows.high))
    shares = (sizes / jnp.maximum(sizes.max(0), jnp.finfo(sizes.dtype).tiny)).max(1)
    size = power_of_two(shares.clip(2.0**-100, 1))
    return jax.tree.map(lambda x: inverse_power(size)[:, None] * x, rows), weight * size


def rounds_rows() -> bool:
    """Whether the sums round float32 rows further, even those that hold only 0 and 1."""
    return not on_cpu()


class RoundingSamples(NamedTuple):
    """Noise as large as the errors that the sums make, in roundings of the features to float32.

    Attributes:
        traces: That in each weight·trace, which is far below 1 unless a few rows outweigh the rest
            ten thousand times.
        differences: That in each φ − γφ′, which is far below 1 unless the row is that much lighter.
        successors: That in Σ weight·φ′, which is 0 unless one φ′ dwarfs all the φ.
    """

    traces: Float[Array, "probes rows"]
    differences: Float[Array, "probes rows"]
    successors: Float[Array, "probes m"]


def rounding_samples(
    traces: Any, weight: Array, ends: tuple[Any, Any], states: Array
) -> RoundingSamples | None:
    """For rows with the features `ends`, or `None` if the errors are too small to count."""
    if on_cpu() or traces.dtype != jnp.float32:
        return None
    rows = traces.high if isinstance(traces, Unrounded) else traces
    swelling = share_of(*(abs(x).max(0).sum() for x in (rows, ends[0])))
    noise = hashed_noise(jnp.column_stack([states, rows[:, :4], jnp.float32(weight)]), PROBES)
    root = jnp.float32(jnp.sqrt(share_of(weight, weight.max())))
    # At worst a row is rounded to 0.
    in_differences = noise * (2.0**-7 / jnp.maximum(root, 2.0**-31))
    noise *= 2.0**-7 * swelling * jnp.sqrt(weight) * jnp.sqrt(weight.max())
    here, there = (abs(root[:, None] * x).max(0) for x in ends)
    # Up to this much, a larger unit costs no more than the rounding of φ does already.
    excess = jnp.maximum(jnp.float64(there) - 2.0**7 * jnp.float64(here), 0)
    in_successors = noise.sum(1, keepdims=True) * excess * probes(len(excess)).T
    return RoundingSamples(256.0 ** (4 - bytes_for(traces)) * noise, in_differences, in_successors)
