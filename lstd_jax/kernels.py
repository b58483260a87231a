"""Kernels, for `lj.LSSVM` and `lj.features.Nystrom`.

A plain function `k(x, y)` of two observations is accepted wherever a kernel is.
"""

import abc
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.arguments import Numbers, floats, is_traced
from lstd_jax.core.settings import LENGTHSCALE, NOVELTY, settings_hold
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import Function, Jittable
from lstd_jax.linalg.devices import at_full_precision

__all__ = ["Custom", "Gaussian", "Kernel", "Matern"]

# A sum over a few axes vectorises along the points only if it is written out.
_MOST_UNROLLED = 16


class Kernel(Jittable):
    """The base class of kernels: positive semi-definite similarities between observations.

    To write your own, subclass this and define `between`.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> class Linear(lj.kernels.Kernel):
        ...     def between(self, x, y):
        ...         return 1 + x @ y
        >>> points = jnp.array([[0.0], [1.0], [2.0]])
        >>> print(Linear()(points[:, None], points))  # The Gram matrix.
        [[1. 1. 1.]
         [1. 2. 3.]
         [1. 3. 5.]]
    """

    _user_methods: ClassVar[tuple[str, ...]] = ("between",)
    _calling = staticmethod(at_full_precision)

    @abc.abstractmethod
    def between(self, x: Float[Array, " dim"], y: Float[Array, " dim"]) -> Float[Array, ""]:
        """Compute k(x, y) for one pair of observations, in their dtype."""

    def __call__(self, x: Numbers, y: Numbers) -> Float[Array, "..."]:
        """Compute k(x, y) for one pair of observations, or for batches of them.

        Args:
            x: Observations of shape `(..., dim)`.
            y: Observations whose leading axes broadcast with those of `x`.

        Returns:
            The kernel's values, with the broadcast shape of the leading axes.
        """
        x, y = jnp.atleast_1d(floats("x", x), floats("y", y))
        if x.shape[-1] != y.shape[-1]:
            raise ValueError(f"x has dimension {x.shape[-1]}, but y has dimension {y.shape[-1]}")
        if any(1 != a != b != 1 for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
            raise ValueError(
                f"x and y must broadcast, but have shapes {x.shape} and {y.shape}; "
                "for the matrix of all pairs, pass x[:, None] and y"
            )
        dtype = jnp.result_type(x, y)
        between = jnp.vectorize(self.between, signature="(dim),(dim)->()")
        return between(x.astype(dtype), y.astype(dtype))

    def valid(self) -> Bool[Array, ""]:
        """Whether the kernel's traced parameters are in range."""
        return settings_hold(self)


Kernels: TypeAlias = Kernel | Callable[..., Any]


@stored_as("gaussian kernel")
class Gaussian(Kernel):
    """The Gaussian kernel, also called the RBF or squared-exponential kernel.

        k(x, y) = exp(−|x − y|² / (2·lengthscale²))

    Args:
        lengthscale: The kernel's width, in the units of the observations: one number, or one per
            dimension.

    Example:
        >>> import lstd_jax as lj
        >>> kernel = lj.kernels.Gaussian(lengthscale=0.5)
        >>> print(f"{kernel([0.0], [0.5]):.3f}")
        0.607
    """

    lengthscale: Annotated[Any, LENGTHSCALE]

    def __init__(self, lengthscale: Numbers) -> None:
        self.lengthscale = lengthscale

    def between(self, x: Float[Array, " dim"], y: Float[Array, " dim"]) -> Float[Array, ""]:
        return jnp.exp(-0.5 * squared_distance(x, y, self.lengthscale))


@stored_as("matern kernel")
class Matern(Kernel):
    """The Matérn kernel, for value functions that are rougher than the Gaussian kernel assumes.

    With d = √(2·smoothness)·|x − y| / lengthscale,

        k(x, y) = e⁻ᵈ,    (1 + d)·e⁻ᵈ,    (1 + d + d²/3)·e⁻ᵈ        for smoothness 0.5, 1.5, 2.5

    Args:
        lengthscale: The kernel's width, in the units of the observations: one number, or one per
            dimension.
        smoothness: 0.5, 1.5 or 2.5, for value functions that have no, one or two derivatives.

    Example:
        >>> import lstd_jax as lj
        >>> kernel = lj.kernels.Matern(lengthscale=0.5, smoothness=0.5)
        >>> print(f"{kernel([0.0], [0.5]):.3f}")
        0.368

    References:
        Rasmussen and Williams, *Gaussian Processes for Machine Learning*, 2006, section 4.2.
    """

    lengthscale: Annotated[Any, LENGTHSCALE]
    smoothness: float = eqx.field(static=True)

    def __init__(self, lengthscale: Numbers, smoothness: float = 2.5) -> None:
        self.lengthscale = lengthscale
        if is_traced(smoothness) or jnp.ndim(smoothness) or smoothness not in (0.5, 1.5, 2.5):
            raise ValueError(f"smoothness must be 0.5, 1.5 or 2.5, untraced, but is {smoothness}")
        self.smoothness = float(smoothness)

    def between(self, x: Float[Array, " dim"], y: Float[Array, " dim"]) -> Float[Array, ""]:
        # Held off 0, where the root has no derivative, and off ∞, where ∞·e⁻ᵈ would be NaN.
        square = squared_distance(x, y, self.lengthscale).clip(jnp.finfo(x.dtype).eps ** 4, 1e8)
        d = math.sqrt(2 * self.smoothness) * jnp.sqrt(square)
        polynomials = {0.5: jnp.ones_like(d), 1.5: 1 + d, 2.5: 1 + d + d**2 / 3}
        return polynomials[self.smoothness] * jnp.exp(-d)


def as_params(params: Any) -> Any:
    """`params` with no function among its leaves, where `jit` would refuse it.

    An Equinox network has its activations there. As a `Partial` they are static, and still work.
    """
    return jax.tree.map(lambda x: jax.tree_util.Partial(x) if callable(x) else x, params)


@stored_as("custom kernel")
class Custom(Kernel):
    """A kernel made from your own function.

    A plain function is wrapped in this class automatically. Wrap it yourself to give it `params`.

    Args:
        fn: `fn(x, y)` for one pair of observations, or `fn(params, x, y)` if `params` is given.
            Write it with `jax.numpy`.
        params: A pytree of arrays. It can be traced by `jit` and mapped by `vmap`.

    Example:
        >>> import lstd_jax as lj
        >>> kernel = lj.kernels.Custom(lambda offset, x, y: (offset + x @ y) ** 2, params=1.0)
        >>> print(kernel([1.0], [2.0]))
        9.0
    """

    fn: Function
    params: Any

    def __init__(self, fn: Callable[..., Any], params: Any = None) -> None:
        self.fn = Function("kernel", fn)
        self.params = as_params(params)

    @at_full_precision
    def between(self, x: Float[Array, " dim"], y: Float[Array, " dim"]) -> Float[Array, ""]:
        try:
            value = self.fn(x, y) if self.params is None else self.fn(self.params, x, y)
        except TypeError as error:
            raise ValueError(
                "kernel must be one such as Gaussian(0.1), or a function of two observations in "
                "jax.numpy, with jnp.where in place of if; calling it gave: "
                + str(error).partition("\n")[0]
            ) from error
        value = jnp.asarray(value, x.dtype)
        if value.size != 1:
            raise ValueError(f"kernel must return one number for a pair, not shape {value.shape}")
        return value.reshape(())


def as_kernel(kernel: Kernels) -> Kernel:
    """A kernel as it is, and a plain function wrapped in `Custom`."""
    return kernel if isinstance(kernel, Kernel) else Custom(kernel)


def checked_novelty(kernel: Kernel, novelty: Numbers) -> Any:
    """A threshold on the kernel's residual variance, after refusing one that nothing can pass."""
    novelty = NOVELTY.check(novelty)
    if isinstance(kernel, Gaussian | Matern) and not is_traced(novelty) and novelty >= 1:
        raise ValueError(f"novelty must be below k(x, x) = 1 to admit any state, but is {novelty}")
    return novelty


def checked_lengthscale(lengthscale: Numbers, dim: int) -> Any:
    """One width, or one for each of `dim` dimensions."""
    lengthscale = LENGTHSCALE.check(lengthscale)
    _require_fit(lengthscale, dim)
    return lengthscale


def squared_distance(
    x: Float[Array, " dim"], y: Float[Array, " dim"], lengthscale: Float[Array, "..."]
) -> Float[Array, ""]:
    """|x − y|² in lengthscales. Expanding the square would cancel far from the origin."""
    _require_fit(lengthscale, len(x))
    per_unit = jnp.broadcast_to(1 / jnp.asarray(lengthscale, x.dtype), x.shape)
    if len(x) > _MOST_UNROLLED:
        return (((x - y) * per_unit) ** 2).sum()
    return jnp.asarray(sum(((x[i] - y[i]) * per_unit[i]) ** 2 for i in range(len(x))))


def _require_fit(lengthscale: Any, dim: int) -> None:
    if jnp.shape(lengthscale) not in [(), (dim,)]:
        raise ValueError(
            f"lengthscale has {len(lengthscale)} entries, but the states have dimension {dim}"
        )
