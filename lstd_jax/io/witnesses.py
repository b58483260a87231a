"""What a user's features, kernels and policies give at a few points. A file can hold that much."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lstd_jax.core.tracing import Function
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.nystrom import Nystrom
from lstd_jax.features.witness import differ, witness_of
from lstd_jax.kernels import Kernel
from lstd_jax.policies import Policy

Witnesses = dict[str, list[list[float]]]
"""For each dimension of the observations that was tried, and that the code takes."""

_MOST_DIMENSIONS = 1024


def witnesses(obj: Any) -> list[Witnesses]:
    """Those of each part of `obj` that runs a user's code."""
    found = []
    for part in parts(obj, _runs_code):
        dim = getattr(part, "dim", None)
        axes = {n for x in jax.tree.leaves(part) for n in np.shape(x) if n <= _MOST_DIMENSIONS}
        each = {str(n): _witness(part, n) for n in ([dim] if dim else sorted({1, 2, 3, 4} | axes))}
        found.append({n: x.tolist() for n, x in each.items() if x is not None})
    return found


def require_same_code(obj: Any, saved: list[Witnesses]) -> None:
    """Refuse code that agrees with the saved witnesses in no dimension."""

    def agrees(part: Any, dim: str, recorded: Any) -> bool:
        found, recorded = _witness(part, int(dim)), np.array(recorded)
        return found is not None and not differ(found, recorded, recorded[:, 1:]).any()

    for part, each in zip(parts(obj, _runs_code), saved, strict=False):
        if each and not any(agrees(part, *item) for item in each.items()):
            raise ValueError(
                "a function in `like` gives other numbers than the one that was saved; pass that "
                "function, with the variables that it reads as they were"
            )


def parts(obj: Any, is_wanted: Any) -> Iterator[Any]:
    """The outermost parts that pass a test. Dicts are opened here, as JAX would sort their keys."""
    for leaf in jax.tree.leaves(obj, is_leaf=lambda x: isinstance(x, dict) or is_wanted(x)):
        if isinstance(leaf, dict):
            yield from parts(list(leaf.items()), is_wanted)
        elif is_wanted(leaf):
            yield leaf


def _runs_code(part: Any) -> bool:
    if isinstance(part, Nystrom):
        return _runs_code(part.kernel)
    return isinstance(part, FeatureMap | Kernel | Policy) and (
        part._has_user_code or any(isinstance(x, Function) for x in vars(part).values())
    )


def _witness(part: Any, dim: int) -> np.ndarray | None:
    def values(x: Any) -> Any:
        if isinstance(part, Nystrom | Kernel):
            kernel = part.kernel if isinstance(part, Nystrom) else part
            return kernel(x, jnp.outer(jnp.array([1, 0.9, 0]), x))
        if isinstance(part, FeatureMap):
            return part.for_dimension(dim).encode(x)
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(getattr(part, "q", part.probabilities)(x), x.dtype)

    # Numbers of both signs and several sizes, and then whole ones.
    waves = np.sin(np.arange(1, 12 * dim + 1) ** 2).reshape(12, dim)
    points = np.vstack([np.repeat([0.05, 1, 5], 3)[:, None] * waves[:9], abs(3 * waves[9:]) // 1])
    try:
        return np.asarray(witness_of(jax.vmap(values)(jnp.asarray(points, float))), float)
    except Exception:  # It takes another dimension, or is a batch of runs.
        return None
