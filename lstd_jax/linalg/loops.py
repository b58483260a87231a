"""Loops and branches, laid out to suit each kind of device.

A CPU wants small blocks that stay in its cache, and gains by skipping work. An accelerator wants
few large kernels, and may wait for the host at every test of the data.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array, Bool

from lstd_jax.core.axes import varying_like
from lstd_jax.core.staging import arrays_in, equations_in, staged
from lstd_jax.core.tracing import in_any_run, select, when
from lstd_jax.linalg.devices import on_cpu

Carry = TypeVar("Carry")

BLOCK = 1008
"""Not a power of two, whose multiples would all fall on the same few lines of a CPU's cache."""

_LONGEST_BLOCK = 2**19
_NUMBERS_IN_A_BLOCK = 2**26
_BYTES_IN_FLIGHT = 2**28
_MOST_UNROLLED, _EQUATIONS_UNROLLED = 8, 4096


def block_length(rows: int, work: Callable[[int], Any]) -> int:
    """How many of so many rows to take at a time, if `work(length)` is what is done to a block."""
    if on_cpu() or rows <= BLOCK:
        return BLOCK
    # The widest array with an entry for each row may be a layer inside a user's network.
    length = BLOCK + 1
    arrays = arrays_in(jax.make_jaxpr(lambda: work(length))().jaxpr)
    width = max([1, *(x.size // length for x in arrays if length in x.shape)])
    return min(max(_NUMBERS_IN_A_BLOCK // width, BLOCK), _LONGEST_BLOCK)


def group_length(rows: int) -> int:
    """The length of blocks for groups of about so many rows, each of which ends in padding."""
    return min(rows, 512 if on_cpu() else min(max(rows // 4, 512), 8192))


def for_blocks(filled: Callable[[], Any], at_once: Callable[[], Any]) -> Any:
    """Work on blocks: a CPU takes the `filled` ones in turn, and an accelerator all `at_once`."""
    return filled() if on_cpu() else at_once()


def in_turns(work: Callable[[], Any]) -> Any:
    """`work()` on blocks. Under `vmap`, an accelerator takes just enough runs to fill it."""
    return work() if on_cpu() else staged(work, most_bytes=_BYTES_IN_FLIGHT)


def run_by_run(search: Callable[..., Any]) -> Callable[..., Any]:
    """A CPU takes the runs of a `vmap` in turn: each stays in cache, and stops when it is done."""
    return jax.custom_batching.sequential_vmap(search) if on_cpu() else search


def piece_length(*, stepwise: bool) -> int | None:
    """The most rows to pad data to, if any fewer than usual. An accelerator skips no padding."""
    return 2048 if stepwise and not on_cpu() else None


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    start: Carry,
    inputs: Any = None,
    length: int | None = None,
) -> tuple[Carry, Any]:
    """`lax.scan` of small steps. An accelerator unrolls it, as far as is quick to compile."""
    if on_cpu():
        return jax.lax.scan(step, start, inputs, length)
    traced_once = jax.jit(step)
    first = jax.tree.map(lambda x: x[0], inputs)
    size = sum(1 for _ in equations_in(jax.make_jaxpr(traced_once)(start, first).jaxpr))
    unroll = 1 << max(1, min(_EQUATIONS_UNROLLED // size, _MOST_UNROLLED)).bit_length() - 1
    return jax.lax.scan(traced_once, start, inputs, length, unroll=unroll)


def repeat_while(
    unfinished: Callable[[Carry], Bool[Array, ""]],
    step: Callable[[Carry], Carry],
    start: Carry,
    *,
    at_most: int | None = None,
    stride: int = 1,
) -> Carry:
    """`lax.while_loop`, for a `step` that does no harm once the work is finished.

    An accelerator takes spare steps in place of tests: `at_most` steps, if no more can be needed,
    or else `stride` between tests. Under `vmap` there is one test for the batch, or the carry would
    be copied at every step.
    """

    def repeated(times: int, now: Carry) -> Carry:
        return scan(lambda now, _: (step(now), None), now, length=times)[0]

    start = varying_like(start)
    if at_most is not None and not on_cpu():
        return repeated(at_most, start)
    advance = step if on_cpu() or stride == 1 else lambda now: repeated(stride, now)
    return jax.lax.while_loop(lambda now: in_any_run(unfinished(now)), advance, start)


def if_needed(needed: Bool[Array, ""], change: Callable[[], Any], unchanged: Any) -> Any:
    """`change()` if it is needed. An accelerator computes it either way."""
    return when(needed, change, unchanged) if on_cpu() else select(needed, change(), unchanged)


def shortcut(needed: Bool[Array, ""], general: Callable[[], Any], quick: Callable[[], Any]) -> Any:
    """`general()`. A CPU takes `quick()` instead, which gives the same, if no run needs more."""
    return jax.lax.cond(in_any_run(needed), general, quick) if on_cpu() else general()
