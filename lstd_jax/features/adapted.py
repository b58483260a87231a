"""Kernel features whose centres and distances are fitted to the states that an agent has seen."""

from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from lstd_jax.core.arguments import converted
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap
from lstd_jax.kernels import Matern
from lstd_jax.linalg.loops import scan
from lstd_jax.linalg.noise import share_of
from lstd_jax.linalg.products import product

_KERNEL = Matern(1.0, smoothness=1.5)
_WIDTH = 0.4
"""The lengthscale, as a share of the states' root-mean-square distance from their mean."""
_FLOOR = 0.05
"""What a direction counts for, however little depends on it. The average one counts for 1."""
_JITTER, _NARROW, _SLOPES = 1e-5, 16, 256


@stored_as("adapted features")
class Adapted(FeatureMap):
    """A constant, and a Matérn kernel on each centre but the first.

    Attributes:
        centers: In the coordinates `(observation − origin) @ axes`, in which the lengthscale is 1.
    """

    origin: Float[Array, " dim"]
    axes: Float[Array, "dim dim"]
    centers: Float[Array, "capacity dim"]
    same_units: ClassVar[bool] = True

    @classmethod
    def to(
        cls, key: PRNGKeyArray, states: Array, capacity: int, q: Callable[[Array], Array]
    ) -> Self:
        """Spread over these states, and finest in the directions in which `q` changes most.

        Distances are measured by the mean outer product of the gradients (Radhakrishnan and others,
        2024), in equal parts those of the actions' mean value and of the gaps between them.
        """
        dim, low, high = states.shape[1], states.min(0), states.max(0)
        # A flag that is seldom set would be many deviations from all other states.
        is_flag = ((states == low) | (states == high)).all(0)
        scale = jnp.where(is_flag, high - low, (states - low).std(0))
        per_unit, origin = share_of(jnp.sign(scale), scale), states.mean(0)

        slopes = jax.vmap(jax.jacfwd(q))(states[:_SLOPES]) * scale
        level = slopes.mean(1)
        metric = _FLOOR * jnp.eye(dim, dtype=states.dtype)
        for part in level, (slopes - level[:, None]).reshape(-1, dim):
            part = share_of(part, abs(part).max())
            metric += dim / 2 * share_of(product(part.T, part), (part**2).sum())
        axes = per_unit[:, None] * jnp.linalg.cholesky(metric)
        points = product(states - origin, axes)
        spread = jnp.sqrt(points.var(0).sum())
        stretch = 1 / jnp.where(spread > 0, _WIDTH * spread, 1)
        return cls(origin, stretch * axes, _far_apart(key, stretch * points, capacity))

    @classmethod
    def table(cls, states: np.ndarray, spacing: np.ndarray) -> Self:
        """A kernel on each of these states, so narrow that it is 0 a `spacing` away."""
        origin, stretch = states[0], _NARROW / spacing
        centers = stretch * (np.vstack([origin, states]) - origin)
        return cls(*map(converted, (origin, np.diag(stretch), centers)))

    @property
    def dim(self) -> int:
        return self.centers.shape[-1]

    @property
    def capacity(self) -> int:
        return self.centers.shape[-2]

    @property
    def norm(self) -> Float[Array, "capacity capacity"]:
        """K, in float64: βᵀKβ is the square of a function's norm in the kernel's space."""
        centers, one = jnp.float64(self.centers), jnp.eye(self.capacity, dtype=jnp.float64)
        is_kernel = jnp.arange(self.capacity) > 0
        kernel = _KERNEL(centers[:, None], centers) + _JITTER * one
        return jnp.where(is_kernel[:, None] & is_kernel, kernel, one)

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        origin, axes, centers = (
            jnp.asarray(x, observation.dtype) for x in (self.origin, self.axes, self.centers)
        )
        kernels = jax.vmap(_KERNEL.between, (None, 0))(product(observation - origin, axes), centers)
        return jnp.where(jnp.arange(self.capacity) > 0, kernels, 1)


def _far_apart(key: PRNGKeyArray, points: Array, number: int) -> Float[Array, "number dim"]:
    """Points drawn one by one, each with odds that go with its squared distance from the rest.

    It is a race in which each point's head start is drawn once (Efraimidis and Spirakis, 2006).
    """
    luck = 1 / jax.random.exponential(key, (len(points),), jnp.float32).clip(1e-9)
    columns = points.T

    def pick(odds: Array, _: None) -> tuple[Array, Array]:
        chosen = points[odds.argmax()]
        return jnp.minimum(odds, luck * ((columns - chosen[:, None]) ** 2).sum(0)), chosen

    return scan(pick, jnp.full(len(points), jnp.inf, points.dtype), length=number)[1]
