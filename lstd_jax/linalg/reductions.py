"""Reductions that compile quickly, for the checks that every fit makes.

On a CPU, XLA rewrites `any`, `all` and `max` as a tree of kernels, which takes up to a fifth of a
second to compile each time. It leaves `argmax` as one loop.
"""

from jaxtyping import Array, Bool, Shaped


def largest(values: Shaped[Array, "..."]) -> Shaped[Array, ""]:
    """`values.max()`."""
    return values.ravel()[values.argmax()]


def any_of(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`flags.any()`, for at least one flag."""
    return largest(flags)


def all_of(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`flags.all()`, for at least one flag."""
    return ~largest(~flags)
