"""How every benchmark here times things."""

import time

import jax


def seconds(work):
    """How long one call takes, including whatever JAX still has in flight."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def side_by_side(contenders, *, repeats=5):
    """The best time of each named callable, after a first call that compiles it.

    They take turns, so that a slow spell of the machine falls on all of them alike.
    """
    rounds = [
        {name: seconds(work) for name, work in contenders.items()} for _ in range(repeats + 1)
    ]
    return {name: min(times[name] for times in rounds[1:]) for name in contenders}
