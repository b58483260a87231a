"""The base of the learners that hold a square matrix, which they keep and solve in float64."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax

from lstd_jax.core.arguments import MAX_CAPACITY
from lstd_jax.core.float64 import Wide, callers_precision, via_float64
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.base import State
from lstd_jax.learners.solve import Solution
from lstd_jax.learners.stream_learner import (
    StreamLearner,
    compiled_reading,
    features_of_state,
    require_state,
    value_function,
)
from lstd_jax.value import ValueFunction


class Float64Learner(StreamLearner[State]):
    """Its `_init`, `update` and `_solve` run inside `in_float64`."""

    features: eqx.AbstractVar[FeatureMap]
    _in_float64: ClassVar[bool] = True
    _state_type: ClassVar[type]

    @abc.abstractmethod
    def _solve(self, state: Any, features: FeatureMap, dtype: Any) -> Solution: ...

    @compiled_reading
    def solve(self, state: Any) -> ValueFunction:
        features, dtype = self._features_for(state), self._dtype_of(state)
        solution = via_float64(self._solve, dtype)(state, features, dtype)
        return value_function(self, features, state.stream, *solution)

    def _dtype_of(self, state: Any) -> Any:
        """That of the data that a state was made for."""
        require_state(state, self._state_type)
        return state.stream.position.dtype

    def _features_for(self, state: Any) -> FeatureMap:
        require_state(state, self._state_type)
        # Every such state begins with a matrix that has a row for each feature.
        first = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, Wide))[0]
        return features_of_state(self.features, state.stream, first.shape[-2])

    def _capacity(self, dim: int) -> int:
        """That of the features for states of this dimension, if its square can be held."""
        with callers_precision():
            capacity = self.features.for_dimension(dim).capacity
        if capacity > MAX_CAPACITY:
            raise ValueError(
                f"features has capacity {capacity:,}, and a least-squares learner holds its "
                f"square; the limit is {MAX_CAPACITY:,}. Use fewer features, or lj.TD"
            )
        return capacity
