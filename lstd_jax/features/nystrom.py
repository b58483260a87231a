"""Nyström features: a kernel, reduced to a dictionary of the states that matter."""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import Numbers, as_rows
from lstd_jax.core.jit import jit
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.base import FeatureMap
from lstd_jax.features.dictionary import Dictionary, candidates, checked_capacity
from lstd_jax.kernels import Kernel, Kernels, as_kernel, checked_novelty
from lstd_jax.linalg.products import product


@stored_as("nystrom features")
class Nystrom(FeatureMap):
    """Nyström features: a kernel, approximated on a dictionary of selected states (the centres).

        ψ(x) = L⁻¹k(x)

    Here k(x) holds the kernel between x and each centre, and LLᵀ is the kernel matrix of the
    centres. Then ψ(x)·ψ(y) ≈ k(x, y), and a ridge on the weights penalises the value function's
    norm in the kernel's own space (its RKHS).

    Use `Nystrom.select` to choose the centres. With `BRM` these features give the batch form of
    LS-SVM. With `LSTD` they suit stochastic tasks too.

    Example:
        >>> import lstd_jax as lj
        >>> states = [[0.0], [0.01], [1.0]]  # The second is too close to the first to be kept.
        >>> kernel = lj.kernels.Gaussian(0.5)
        >>> features = lj.features.Nystrom.select(kernel, states, novelty=0.1, capacity=8)
        >>> print(features.size, features.centers[:2, 0])
        2 [0. 1.]

    References:
        Jung and Polani, *Least Squares SVM for Least Squares TD Learning*, 2006, equation 9.
    """

    kernel: Kernel
    dictionary: Dictionary
    same_units: ClassVar[bool] = True

    @classmethod
    def select(
        cls, kernel: Kernels, states: Transitions | Numbers, *, novelty: Numbers, capacity: int
    ) -> Self:
        """Choose centres: in order, keep each state that the earlier centres approximate poorly.

        Args:
            kernel: A kernel, or a plain function of two observations.
            states: Observations, of shape `(n, dim)`. Or `Transitions`: then each transition with a
                non-zero weight offers its state and then its next state, as in `LSSVM`.
            novelty: A state x is kept if k(x, x) − |ψ(x)|² exceeds this threshold. The threshold is
                never less than 1,024 rounding errors of k(x, x), which is 1e-4 in float32.
            capacity: The largest number of centres. If a novel state does not fit, anything learned
                on these features has the status `DICTIONARY_FULL`.

        Returns:
            The feature map.
        """
        kernel = as_kernel(kernel)
        if isinstance(states, Transitions):
            if states.reward.ndim != 1:
                raise ValueError("states must be one set of transitions; use jax.vmap for a batch")
            points, offered = candidates(states, starts=True)
        else:
            points = as_rows("states", states)
            offered = jnp.ones(len(points), bool)
        if not len(points):
            raise ValueError("states is empty, so there is nothing to choose centres from")
        empty = Dictionary.empty(points, checked_capacity(capacity))
        return cls(*_filled(empty, kernel, points, offered, checked_novelty(kernel, novelty)))

    @property
    def centers(self) -> Float[Array, "capacity dim"]:
        """The centres, of shape `(capacity, dim)`. Only the first `size` are in use."""
        return self.dictionary.centers

    @property
    def size(self) -> Int[Array, ""]:
        """The number of centres."""
        return self.dictionary.size

    @property
    def dim(self) -> int:
        return self.centers.shape[-1]

    @property
    def capacity(self) -> int:
        return self.centers.shape[-2]

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        return self.dictionary.coordinates(self.kernel, observation)

    def dot(
        self, observation: Float[Array, " dim"], weights: Float[Array, " capacity"]
    ) -> Float[Array, ""]:
        # The paper's α = L⁻ᵀw does not depend on the observation, so a batch shares it.
        alpha = product(self.dictionary.inverse.astype(weights.dtype), weights)
        similarities = self.dictionary.similarities(self.kernel, observation)
        return product(similarities, alpha)

    @property
    def status(self) -> Int[Array, ""]:
        return most_severe(
            self.dictionary.fault,
            flag(Status.NO_DATA, self.size == 0),
            flag(Status.INVALID, ~self.valid()),
        )

    def valid(self) -> Bool[Array, ""]:
        return self.kernel.valid()


@jit
def _filled(
    empty: Dictionary, kernel: Kernel, points: Array, offered: Array, novelty: Array
) -> tuple[Kernel, Dictionary]:
    """The kernel, which a user's variables then no longer change, and its dictionary."""
    dictionary, _ = empty.extended(kernel, points, offered, novelty)
    hopeless = offered.any() & (dictionary.size == 0) & (dictionary.fault == Status.OK)
    fault = most_severe(dictionary.fault, flag(Status.INVALID, hopeless))
    return kernel, eqx.tree_at(lambda each: each.fault, dictionary, fault)
