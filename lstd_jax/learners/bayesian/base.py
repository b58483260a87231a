"""What GPTD and KTD share: a posterior over the weights, with its mean and its variance."""

import abc
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lstd_jax.core.arguments import POSITIVE, Numbers
from lstd_jax.core.float64 import via_float64
from lstd_jax.core.jit import jit
from lstd_jax.core.order import Need
from lstd_jax.core.padding import map_points
from lstd_jax.core.settings import GAMMA, Setting
from lstd_jax.core.status import is_usable
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.float64 import Float64Learner
from lstd_jax.learners.stream_learner import compiled_reading
from lstd_jax.learners.weights import encode_in_use


class BayesianLearner(Float64Learner[Any]):
    """A Gaussian posterior over the weights."""

    features: FeatureMap
    gamma: Annotated[Any, GAMMA]
    noise: Annotated[Any, Setting("noise", POSITIVE)]
    on_policy_only: ClassVar[bool] = True
    # The noise links each step to the one before it, wherever a trace would run on.
    trace_decay: ClassVar[float] = 1.0

    @abc.abstractmethod
    def _precision_root(self, state: Any, features: FeatureMap) -> Float[Array, "m m"]:
        """The triangle R with RᵀR = Cov(β)⁻¹. It runs inside `in_float64`."""

    def variance(self, state: Any, observations: Numbers) -> Float[Array, "..."]:
        """The posterior variance of the value, φᵀ·Cov(β)·φ.

        It leaves out the noise of a single return, and whatever the features cannot express.

        Args:
            state: The learner's state.
            observations: One observation, or an array of them along its last axis.

        Returns:
            The variance at each observation, or NaN if `solve` gives no value.
        """
        points = self._features_for(state).points(observations)
        features = self.features.for_dimension(points.shape[-1])
        return map_points(_variance, (features, self._usable_root(state)), points)

    @compiled_reading
    def _usable_root(self, state: Any) -> Float[Array, "m m"]:
        features, dtype = self._features_for(state), self._dtype_of(state)
        triangle = via_float64(self._precision_root, dtype)(state, features)
        return jnp.where(is_usable(self.solve(state).status), triangle, jnp.nan)

    def _need_for_order(self) -> Need:
        reason = f"{type(self).__name__} is unbiased only on long runs"
        return Need(reason, "use lj.LSTD", self.gamma > 0)


@jit
def _variance(fit: tuple[FeatureMap, Array], points: Float[Array, "rows dim"]) -> Array:
    features, triangle = fit

    def variance(x: Float[Array, " dim"]) -> Float[Array, ""]:
        return (solve_triangular(triangle, encode_in_use(features, x), trans="T") ** 2).sum()

    return jax.lax.map(variance, points.astype(triangle.dtype), batch_size=4096)
