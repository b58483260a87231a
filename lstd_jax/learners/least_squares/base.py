"""What LSTD and BRM share: their states are sums, which can be read, merged and spread out."""

import abc
import dataclasses
import functools
import zlib
from collections.abc import Hashable
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lstd_jax.core.axes import from_shard, last_shard, stacked, varying_like
from lstd_jax.core.float64 import in_float64, via_float64
from lstd_jax.core.jit import jit
from lstd_jax.core.status import Status
from lstd_jax.core.tracing import select
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.blocks import Stream
from lstd_jax.learners.float64 import Float64Learner
from lstd_jax.learners.provenance import SETTINGS, Mismatches, compared, refuse
from lstd_jax.learners.solve import Solution, solve
from lstd_jax.learners.stream_learner import compiled_reading
from lstd_jax.learners.sums import Sums
from lstd_jax.learners.weights import checked_weights

State = TypeVar("State", bound=Any)


class SummingLearner(Float64Learner[State]):
    """A learner whose state has `sums`, a `stream`, a `provenance` and two counts.

    `steps` is the number of weighted transitions, by which forgetting ages the past. `shared` has
    a few bits for each named axis along which all shards hold these same sums.
    """

    forgetting: eqx.AbstractVar[Any]
    mergeable: ClassVar[bool] = True

    def _solve(self: Any, state: State, features: FeatureMap, dtype: Any) -> Solution:
        prior = checked_weights("prior", self.prior, features)
        return solve(state.sums, features, self.ridge, dtype, prior)

    @compiled_reading
    def statistics(self, state: State) -> tuple[Float[Array, "m m"], Float[Array, " m"]]:
        """The sums A and b of (A + ridge·I)·β = b, for the features as given and with no ridge.

        Args:
            state: From `init`, `update` or `merge`.

        Returns:
            A and b. Features that are not in use have zeros. Bad data or settings give NaN.

        Example:
            >>> import lstd_jax as lj
            >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
            >>> learner = lj.LSTD(lj.features.OneHot(2), gamma=0.5)
            >>> A, b = learner.statistics(learner.update(learner.init(data), data))
            >>> A.tolist(), b.tolist()
            ([[1.0, -0.5], [0.0, 0.5]], [0.0, 1.0])
        """
        features, dtype = self._features_for(state), self._dtype_of(state)
        matrix, vector = via_float64(lambda x: (x.transposed.T, x.vector), dtype)(state.sums)
        used, sound = features.in_use, (state.stream.fault | features.status) == Status.OK
        system = jnp.where(used[:, None] & used, matrix, 0), jnp.where(used, vector, 0)
        return jax.tree.map(lambda x: jnp.where(sound, x, jnp.nan), system)

    def merge(self, state: State, other: State) -> State:
        """One state that has seen the transitions of `state`, and then those of `other`.

        Without forgetting, the order makes no difference to the fit. No eligibility trace runs from
        one into the other, so cut the data between episodes.

        Args:
            state: A state of this learner.
            other: Another, which has seen other transitions.

        Returns:
            The merged state. Under `jit`, it is `INVALID` where this would raise.

        Raises:
            ValueError: If a state was made with other features, γ, λ or forgetting.

        Example:
            >>> import lstd_jax as lj
            >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
            >>> learner = lj.LSTD(lj.features.OneHot(2), gamma=0.5)
            >>> first, second = (learner.update(learner.init(x), x) for x in (data[0], data[1]))
            >>> learner.solve(learner.merge(first, second)).weights.round(2).tolist()
            [1.0, 2.0]
        """
        if (dtype := self._dtype_of(state)) != self._dtype_of(other):
            raise ValueError(
                f"state is for {dtype} data, but other is for {self._dtype_of(other)}; make both "
                "from data of one dtype"
            )
        merged, mismatches = _compiled(SummingLearner._merge, self, state, other)
        for each, name in zip(mismatches, ["state", "other"], strict=True):
            refuse(each, name)
        return merged

    def all_reduce(self, state: State, axis_name: Hashable) -> State:
        """`merge` of the states along a named axis of `jax.vmap` or `jax.shard_map`, in order.

        Each shard sends about m² numbers, however many transitions it has seen. Solve the result,
        but go on updating each shard's own state.

        Args:
            state: This shard's state.
            axis_name: The name of the axis, or a tuple of names.

        Returns:
            The same state on every shard. It is `INVALID` if any was made under other settings, or
            was reduced along this axis before, as its past would then count once for each shard.

        Example:
            >>> import jax
            >>> import lstd_jax as lj
            >>> data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 1])
            >>> learner = lj.LSTD(lj.features.OneHot(2), gamma=0.5)
            >>> def fit(shard):
            ...     state = learner.update(learner.init(shard), shard)
            ...     return learner.solve(learner.all_reduce(state, "shards")).weights
            >>> jax.vmap(fit, axis_name="shards", out_axes=None)(data).round(2).tolist()
            [1.0, 2.0]
        """
        axis_name = tuple(axis_name) if type(axis_name) is list else axis_name
        return _compiled(SummingLearner._all_reduce, self, state, axis_name=axis_name)

    def _all_reduce(self, state: State, axis_name: Hashable) -> State:
        state = varying_like(state, jax.lax.axis_index(axis_name))
        last = last_shard(state.stream.started, axis_name)
        stream, provenance = from_shard((state.stream, state.provenance), last, axis_name)
        # Each shard's learner must match another's state too, in case the learners differ.
        theirs = dataclasses.replace(state, stream=stream, provenance=provenance)
        valid = self._compared(state)[2] | self._compared(theirs)[2] == 0
        shared = jax.lax.pmax(state.shared, axis_name)
        for bits in _axis_bits(axis_name):
            # One shard alone may go on from a past that all have in common.
            holders = jax.lax.psum(jnp.int32(state.shared & bits == bits), axis_name)
            valid, shared = valid & (holders <= 1), shared | bits * stream.started
        fault = jax.lax.pmax(state.stream.requiring(valid).fault, axis_name)

        kept = stacked(self._kept_by(state)[None], axis_name)
        later = jnp.arange(len(kept)) > jax.lax.axis_index(axis_name)
        sums = state.sums.scaled(jnp.where(later, kept, 1).prod())
        sums, steps = jax.lax.psum((sums, state.steps), axis_name)
        fields, counts = self._own_fields(state)
        return dataclasses.replace(
            state,
            sums=sums,
            stream=dataclasses.replace(stream, fault=fault),
            steps=steps,
            shared=shared,
            provenance=provenance,
            **from_shard(fields, last_shard(counts, axis_name), axis_name),
        )

    def _merge(self, state: State, other: State) -> tuple[State, tuple[Mismatches, ...]]:
        state, other = varying_like((state, other), self)
        first, ours, in_state = self._compared(state)
        second, theirs, in_other = self._compared(other)
        sums = state.sums.scaled(self._kept_by(other)).merge(other.sums)
        stream = first.merge(second)
        fields, counts = self._own_fields(other)
        latest = select(counts, fields, self._own_fields(state)[0])
        latest["provenance"] = select(state.stream.started, ours, theirs)
        latest["shared"] = state.shared | other.shared
        return self._after(state, other.steps, sums, stream, **latest), (in_state, in_other)

    @abc.abstractmethod
    def _own_fields(self, state: State) -> tuple[dict[str, Any], Bool[Array, ""]]:
        """The state's other fields, and whether in a merge they replace those of earlier states."""

    def _kept_by(self, state: State) -> Float[Array, ""]:
        """The share that forgetting would leave of what came before all of a state's steps."""
        return jnp.float64(self.forgetting) ** state.steps

    def _compared(self, state: State) -> tuple[Stream, Any, Mismatches]:
        """`compared`. Release 0.1.0 did not count steps, so its states suit no forgetting."""
        stream, provenance, mismatches = compared(self, state)
        uncounted = jnp.isnan(self._kept_by(state)) & stream.started
        mismatches |= jnp.int32(uncounted) << SETTINGS.index("forgetting")
        return stream.requiring(~uncounted), provenance, mismatches

    def _after(self, state: State, steps: Array, sums: Sums, stream: Stream, **own: Any) -> State:
        """`state`, with the fields that so many more weighted transitions led to."""
        fields = {"sums": sums, "stream": stream, "steps": state.steps + steps}
        return varying_like(dataclasses.replace(state, **fields, **own))


def _axis_bits(axis_name: Hashable) -> list[int]:
    """For each named axis, one bit in each of five groups of six."""
    names = axis_name if isinstance(axis_name, tuple) else [axis_name]
    digests = (zlib.crc32(repr(name).encode()) for name in names)
    return [sum(1 << 6 * i + digest // 6**i % 6 for i in range(5)) for digest in digests]


@functools.partial(jit, static_argnums=0, static_argnames="axis_name")
def _compiled(method: Any, learner: Any, *states: Any, **axis_name: Hashable) -> Any:
    method = functools.partial(method, **axis_name)
    return in_float64(method, learner._dtype_of(states[0]))(learner, *states)
