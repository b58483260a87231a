"""A user's own function as a feature map."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lstd_jax.core.arguments import Numbers, count, is_traced, size_and_capacity
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Function
from lstd_jax.features.base import FeatureMap
from lstd_jax.kernels import Kernel, as_params
from lstd_jax.linalg.devices import at_full_precision

Features: TypeAlias = FeatureMap | Callable[..., Any]

_TRACED_FLAGS = (
    ". The flags in params, such as dropout's, are traced too. To keep them fixed, pass "
    "equinox.Partial(fn, params) as fn"
)


@stored_as("custom features")
class Custom(FeatureMap):
    """Features from `fn(observation)`, or from `fn(params, observation)` if `params` is given.

    Learners wrap a plain function in this themselves. Do it yourself to pass `params`, a pytree
    of arrays that can be traced, mapped and tuned.

    Args:
        fn: Maps one observation of shape `(dim,)` to a vector, using JAX operations.
        params: The function's parameters, if it has any, such as those of a Flax network whose
            `apply` is `fn`. An Equinox or Flax NNX network holds its own, and can be `fn` itself.
        dim: The dimension of the observations. By default it is taken from the first data.
        size: How many of the features are in use, from the first on. By default all are.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> line = lj.features.Custom(lambda slope, x: jnp.append(slope * x, 1), 2.0)
        >>> line([3.0]).tolist()
        [6.0, 1.0]
    """

    fn: Function
    params: Any
    dim: Any = eqx.field(static=True)
    capacity: Any = eqx.field(static=True)
    given_size: Any = None

    def __init__(
        self,
        fn: Callable[..., Any],
        params: Any = None,
        *,
        dim: int | None = None,
        size: Numbers | None = None,
    ) -> None:
        self.fn = fn if isinstance(fn, Function) else Function("features", fn)
        self.params = as_params(params)
        self.dim = None if dim is None else count("dim", dim)
        self.capacity = None
        if self.dim is not None:
            observation = jax.ShapeDtypeStruct((self.dim,), jax.dtypes.canonicalize_dtype(float))
            try:
                shape = jax.eval_shape(self._apply, observation).shape
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                leaves = jax.tree.leaves(self.params)
                flags = any(eqx.is_array_like(x) and jnp.result_type(x) == "bool" for x in leaves)
                raise ValueError(
                    "features must be a function that JAX can trace: use jax.numpy in place of "
                    "numpy and math, and jnp.where in place of if" + flags * _TRACED_FLAGS
                ) from error
            if len(shape) != 1 or shape == (0,):
                raise ValueError(f"features must return a vector for one observation, not {shape}")
            self.capacity = shape[0]
        self.given_size = (
            None if size is None else size_and_capacity(size, 1 if is_traced(size) else None)[0]
        )
        if self.capacity and not is_traced(size) and self.size > self.capacity:
            raise ValueError(f"size {size} is above the {self.capacity} features that fn returns")

    @property
    def size(self) -> Any:
        return self.capacity if self.given_size is None else self.given_size

    @at_full_precision
    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        return self._apply(observation)

    def for_dimension(self, dim: int) -> Self:
        if self.dim is None:
            return type(self)(self.fn, self.params, dim=dim, size=self.given_size)
        return super().for_dimension(dim)

    def _apply(self, observation: Array) -> Array:
        features = (
            self.fn(observation) if self.params is None else self.fn(self.params, observation)
        )
        parts = features if isinstance(features, tuple | list) else [features]
        shapes = {np.shape(x) if eqx.is_array_like(x) else type(x) for x in parts}
        if len(shapes) > 1 or not shapes.isdisjoint({dict, type(None)}):
            raise ValueError(
                f"features must return one vector, but returns a {type(features).__name__}; "
                "wrap it in a function that picks out the features"
            )
        return jnp.atleast_1d(jnp.asarray(features, observation.dtype))


def as_features(features: Features) -> FeatureMap:
    """A feature map as it is, and a plain function wrapped in `Custom`."""
    if isinstance(features, Kernel):
        raise ValueError(
            "features must be a feature map, but is a kernel. Make one with "
            "lj.features.Nystrom.select, or give the kernel to lj.LSSVM"
        )
    return features if isinstance(features, FeatureMap) else Custom(features)
