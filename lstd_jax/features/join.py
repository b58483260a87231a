"""Several feature maps as one."""

import itertools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core import arguments
from lstd_jax.core.status import most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.features.base import FeatureMap, SparseFeatureMap
from lstd_jax.features.custom import Features, as_features


@stored_as("joined features")
class Join(FeatureMap):
    """The features in use of several maps, end to end: `Join(Constant(), RBF.grid(...))`.

    Under `vmap`, only the sizes of the last map share one pass over the data. If every part
    is `Tiles` or `OneHot`, the join is sparse too, and learners gather its features by index. Any
    other part makes it dense. Tiles need no `Constant`, since each grid sums to 1.

    Args:
        parts: Feature maps, or plain functions of one observation.

    Example:
        >>> import lstd_jax as lj
        >>> bounds = ([0, 0, 0], [1, 1, 1])
        >>> stripes = [lj.features.Tiles(bounds, tiles=4, tilings=1, dims=i) for i in range(3)]
        >>> lj.features.Join(*stripes).active([0.1, 0.5, 0.9]).tolist()
        [0, 6, 11]
    """

    parts: tuple[FeatureMap, ...]

    def __new__(cls, *parts: Features) -> "Join":
        # Learners know sparse features by their class. Copying calls this without parts.
        sparse = cls is Join and parts and all(isinstance(x, SparseFeatureMap) for x in parts)
        return super().__new__(SparseJoin if sparse else cls)

    def __init__(self, *parts: Features) -> None:
        if not parts:
            raise ValueError("parts is empty; give Join at least one feature map")
        if type(parts[0]) in (list, tuple):
            raise ValueError("Join takes each map as an argument; unpack a list with Join(*maps)")
        maps = tuple(map(as_features, parts))
        dims = sorted({part.dim for part in maps if part.dim is not None})
        if len(dims) > 1:
            raise ValueError(f"parts must be built for one dimension, but are built for {dims}")
        self.parts = tuple(part.for_dimension(dims[0]) for part in maps) if dims else maps
        arguments.feature_count(self.capacity or 0, "joining these maps", "use smaller ones")

    @property
    def dim(self) -> Any:
        return next((part.dim for part in self.parts if part.dim is not None), None)

    @property
    def capacity(self) -> Any:
        capacities = [part.capacity for part in self.parts]
        return None if None in capacities else sum(capacities)

    @property
    def size(self) -> Any:
        return None if self.capacity is None else sum(part.size for part in self.parts)

    @property
    def same_units(self) -> bool:  # type: ignore[override]
        return all(part.same_units for part in self.parts)

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        features, start = jnp.zeros(self.capacity, observation.dtype), jnp.int32(0)
        # Each map writes over whatever the one before it does not use.
        for part in self.parts:
            features = jax.lax.dynamic_update_slice(features, part.encode(observation), [start])
            start += jnp.int32(part.size)
        return features

    def for_dimension(self, dim: int) -> Self:
        if self.dim is None:
            return type(self)(*(part.for_dimension(dim) for part in self.parts))
        return super().for_dimension(dim)

    @property
    def status(self) -> Int[Array, ""]:
        return most_severe(*(part.status for part in self.parts))


@stored_as("joined sparse features")
class SparseJoin(Join, SparseFeatureMap):  # type: ignore[override]
    """What `Join` makes of sparse maps. Each has its own indices, so they stay distinct."""

    parts: tuple[SparseFeatureMap, ...]

    def active(self, observation: Float[Array, " dim"]) -> Int[Array, " active"]:
        starts = itertools.accumulate((part.capacity for part in self.parts), initial=0)
        return jnp.concatenate(
            [part.active(observation) + next(starts) for part in self.parts], dtype=jnp.int32
        )

    def covers(self, observation: Float[Array, " dim"]) -> Bool[Array, ""]:
        return jnp.stack([part.covers(observation) for part in self.parts]).all()
