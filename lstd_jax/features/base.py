"""What every feature map shares."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Bounds, Numbers, converted, floats
from lstd_jax.core.settings import settings_hold
from lstd_jax.core.status import Status, flag
from lstd_jax.core.tracing import Jittable
from lstd_jax.linalg.devices import at_full_precision
from lstd_jax.linalg.products import product


class FeatureMap(Jittable):
    """The base class of feature maps, which turn an observation s into a vector φ(s).

    Learners fit a value function that is linear in these features, V(s) = φ(s)·β. A map returns
    `capacity` numbers, and learners use the first `size` of them, which by default is all.

    To write your own, define `dim`, `capacity` and `encode`. If you define `size` too, `encode`
    must not depend on it, so that learners can share one pass over the data among all sizes. A
    plain function or a network needs no subclass: see `Custom`.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> class Line(lj.features.FeatureMap):
        ...     dim, capacity = 1, 2
        ...
        ...     def encode(self, observation):
        ...         return jnp.append(observation, 1)
        >>> Line()([[3.0], [4.0]]).tolist()
        [[3.0, 1.0], [4.0, 1.0]]

    References:
        Sutton and Barto, *Reinforcement Learning: An Introduction*, 2018, section 9.5.
    """

    if TYPE_CHECKING:
        # Not declared at run time, where they would dictate how subclasses define them.
        @property
        def dim(self) -> int: ...
        @property
        def capacity(self) -> int: ...
        @property
        def size(self) -> Any: ...
    else:

        def __getattr__(self, name):
            # A default that subclasses may replace with a field, which a property would forbid.
            if name == "size":
                return self.capacity
            return object.__getattribute__(self, name)

    same_units: ClassVar[bool] = False
    """Whether all features share one scale, so that a tiny one is a rarely active one."""

    _user_methods: ClassVar[tuple[str, ...]] = ("encode", "dot", "active", "covers")
    _calling = staticmethod(at_full_precision)

    @abc.abstractmethod
    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        """The features of one observation, in its dtype."""

    def __call__(self, observations: Numbers) -> Float[Array, "... capacity"]:
        """The features of one observation, or of an array of them along its last axis.

        Those beyond `size` are 0.
        """
        points = self.points(observations)
        ready = self.for_dimension(points.shape[-1])
        features = jnp.vectorize(ready.encode, signature="(dim)->(capacity)")(points)
        return jnp.where(ready.in_use, features, 0)

    def dot(
        self, observation: Float[Array, " dim"], weights: Float[Array, " capacity"]
    ) -> Float[Array, ""]:
        """`encode(observation) @ weights`."""
        return product(self.encode(observation), weights)

    def points(self, observations: Numbers) -> Float[Array, "... dim"]:
        """`observations` as floats with a last axis, which one-dimensional ones may leave out."""
        points = floats("observations", observations)
        bare = points.ndim == 0 or (points.ndim == 1 and self.dim == 1 and len(points) != 1)
        return converted(points, shape=(*points.shape, 1)) if bare else points

    def for_dimension(self, dim: int) -> Self:
        """This map, ready for observations of dimension `dim`, with its `capacity` known."""
        if dim != self.dim:
            raise ValueError(
                f"the states have dimension {dim}, but the features were built for dimension "
                f"{self.dim}; states go along the last axis"
            )
        return self

    @property
    def in_use(self) -> Bool[Array, " capacity"]:
        """Which features count."""
        return jnp.arange(self.capacity) < self.size

    @property
    def status(self) -> Int[Array, ""]:
        """What is wrong with the map, as far as only run time can tell."""
        whole = self.size == jnp.round(self.size)
        fits = whole & (self.size >= 1) & (self.size <= self.capacity)
        return flag(Status.INVALID, ~(fits & self.valid()))

    def valid(self) -> Bool[Array, ""]:
        """Whether the map's own traced parameters are in range."""
        return settings_hold(self)


class SparseFeatureMap(FeatureMap):
    """Features that are 1 at a few indices and 0 elsewhere. Learners gather them by index."""

    same_units: ClassVar[bool] = True

    @abc.abstractmethod
    def active(self, observation: Float[Array, " dim"]) -> Int[Array, " active"]:
        """The distinct indices at which the features are 1."""

    def covers(self, observation: Float[Array, " dim"]) -> Bool[Array, ""]:
        """Whether `active` means anything here. An index cannot be NaN, so callers must ask."""
        return ~jnp.isnan(observation).any()

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        features = jnp.zeros(self.capacity, observation.dtype).at[self.active(observation)].set(1)
        return jnp.where(self.covers(observation), features, jnp.nan)

    def dot(
        self, observation: Float[Array, " dim"], weights: Float[Array, " capacity"]
    ) -> Float[Array, ""]:
        total = jnp.asarray(weights)[self.active(observation)].sum()
        return jnp.where(self.covers(observation), total, jnp.nan)


def to_unit_box(observation: Float[Array, " dim"], bounds: Bounds) -> Float[Array, " dim"]:
    """The observation in coordinates that run from 0 to 1 across `bounds`."""
    low, high = jax.tree.map(lambda bound: jnp.asarray(bound, observation.dtype), bounds)
    return (observation - low) / (high - low)
