"""Spreading any number of points evenly over a box."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lstd_jax.linalg.products import product

_POINTS = 4096
_MOST_GRID_DIMENSIONS = 6
_MOST_ITERATIONS = 50


def spread_over_unit_box(
    key: PRNGKeyArray, dim: int, size: Int[Array, ""], capacity: int
) -> Float[Array, "capacity dim"]:
    """`size` k-means centres of points that fill the unit box, then spare ones up to `capacity`."""
    if capacity > _POINTS:
        raise ValueError(f"capacity {capacity:,} is above k-means' {_POINTS:,}; use RBF.grid")
    return _kmeans(key, dim, size, capacity).astype(float)


@eqx.filter_jit
def _kmeans(key: PRNGKeyArray, dim: int, size: Array, capacity: int) -> Array:
    """Lloyd's algorithm from k-means++ starts, in float32 so that x64 gives the same centres."""
    points_key, start_key = jax.random.split(key)
    points = _filling(points_key, dim)
    used = jnp.arange(capacity) < size

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centers, _, iteration = carry
        closeness = product(points, centers.T) - (centers**2).sum(-1) / 2
        nearest = jnp.where(used, closeness, -jnp.inf).argmax(-1)
        members = (nearest[:, None] == jnp.arange(capacity)).astype(points.dtype)
        counts = members.sum(0)[:, None]
        means = product(members.T, points) / jnp.maximum(counts, 1)
        moved = jnp.where(counts > 0, means, centers)
        return moved, (moved != centers).any(), iteration + 1

    start = (_far_apart(start_key, points, capacity), jnp.asarray(True), jnp.int32(0))
    centers, _, _ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[2] < _MOST_ITERATIONS), improve, start
    )
    return centers + 0.5


def _filling(key: PRNGKeyArray, dim: int) -> Float[Array, "points dim"]:
    """Points that fill the unit box, moved so that its middle is the origin."""
    if dim > _MOST_GRID_DIMENSIONS:
        return jax.random.uniform(key, (_POINTS, dim), jnp.float32, -0.5, 0.5)
    per_axis = next(k for k in range(2, _POINTS + 1) if k**dim >= _POINTS)
    grid = np.indices((per_axis,) * dim).reshape(dim, -1).T / (per_axis - 1)
    return jnp.asarray(grid - 0.5, jnp.float32)


def _far_apart(key: PRNGKeyArray, points: Array, number: int) -> Float[Array, "number dim"]:
    """Points drawn one by one, each with odds that go with its squared distance from the rest."""

    def pick(squares: Array, draw: Array) -> tuple[Array, Array]:
        cumulative = jnp.cumsum(squares)
        chosen = points[(cumulative[:-1] <= draw * cumulative[-1]).sum()]
        return jnp.minimum(squares, ((points - chosen) ** 2).sum(-1)), chosen

    def draw(index: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, index), dtype=jnp.float32)

    farthest = jnp.full(len(points), points.shape[1], points.dtype)
    return jax.lax.scan(pick, farthest, jax.vmap(draw)(jnp.arange(number)))[1]
