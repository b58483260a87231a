"""How many seeds make a chunk that is soon done, yet keeps the device busy.

The compiler's cost analysis counts a loop's body once, and timing a chunk would mean compiling
twice. So work is counted on the jaxpr. The count is rough, and it never affects a result.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Work(NamedTuple):
    """How many operations run one after another, and how many numbers they touch in all."""

    operations: float
    numbers: float


class _Pace(NamedTuple):
    per_chunk: float
    """The numbers that a device gets through in about a second."""
    per_operation: float
    """The numbers that cost it as much as starting an operation does."""


_CPU, _ACCELERATOR = _Pace(4e9, 100), _Pace(1e12, 1e6)
_LONGEST = 10
_GUESSED_TRIPS = 30
_PRODUCTS_PER_NUMBER = 16
_FACTORISATIONS = {"cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve"}


def seeds_per_chunk(traced: Callable[[int], Any], seeds: int, platform: str) -> int:
    """How many of its `seeds` a device should take at a time. `traced(n)` is the jaxpr for n."""
    pace = _CPU if platform == "cpu" else _ACCELERATOR
    if platform == "cpu":
        # A while loop may hide any amount of work, and a CPU gains little from a wider batch.
        seeds = min(seeds, max(8, math.ceil(seeds / 32)))
    if seeds == 1 or (whole := work(traced(seeds))).numbers <= pace.per_chunk:
        return seeds
    one = work(traced(1)).numbers
    each = max(1, (whole.numbers - one) / (seeds - 1))
    # Every chunk pays again for starting its operations, and for what no seed has a part in.
    starting = min(whole.operations * pace.per_operation, _LONGEST * pace.per_chunk)
    return max(1, min(seeds, int(max(pace.per_chunk, starting, 4 * (one - each)) / each)))


def work(jaxpr: Any) -> Work:
    """What it takes to run a jaxpr once."""
    parts = [_of_equation(equation) for equation in jaxpr.eqns]
    return Work(sum(part.operations for part in parts), sum(part.numbers for part in parts))


def _of_equation(equation: Any) -> Work:
    name, params = equation.primitive.name, equation.params
    in_place = name == "dynamic_update_slice" or name.startswith("scatter")
    inner = [work(each) for each in jax.tree.leaves(params) if hasattr(each, "eqns")]
    if inner and not in_place:
        trips = _GUESSED_TRIPS if name == "while" else params.get("length", 1)
        # Of a cond's branches one runs, and beside a while loop's body its test is slight.
        return Work(*(trips * amount for amount in max(inner, key=lambda each: each.numbers)))
    inputs: list[Any]
    inputs, outputs = (
        [getattr(variable.aval, "shape", ()) for variable in variables]
        for variables in (equation.invars, equation.outvars)
    )
    if name in ("gather", "dynamic_slice", "slice"):
        inputs = []
    elif in_place:
        inputs, outputs = inputs[1:], []
    numbers: float = max(map(math.prod, inputs + outputs), default=0)
    if name == "dot_general":
        summed = math.prod(inputs[0][axis] for axis in params["dimension_numbers"][0][0])
        numbers += math.prod(outputs[0]) * summed / _PRODUCTS_PER_NUMBER
    elif name in _FACTORISATIONS:
        numbers *= 1 + inputs[0][-1] / 2
    return Work(1, numbers)
