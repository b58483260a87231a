"""Online sparse least-squares support vector machines, for policy evaluation."""

import functools
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import NON_NEGATIVE, POSITIVE, Numbers, is_traced, switch
from lstd_jax.core.axes import varying_like
from lstd_jax.core.float64 import callers_precision, in_float64, wide
from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.core.settings import FORGETTING, GAMMA, NOVELTY, Setting
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import in_any_run
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.dictionary import Dictionary, candidates, checked_capacity, novelty_threshold
from lstd_jax.features.nystrom import Nystrom
from lstd_jax.features.witness import Witness, witness_of
from lstd_jax.kernels import Kernel, Kernels, as_kernel, checked_novelty
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks
from lstd_jax.learners.equations import bellman_rows, forgetting_weights, root, td_features
from lstd_jax.learners.least_squares.online_ridge import OnlineRidge
from lstd_jax.learners.provenance import Provenance
from lstd_jax.learners.stream_learner import (
    StreamLearner,
    compiled_reading,
    compiled_update,
    require_state,
    value_function,
)
from lstd_jax.linalg.products import product, rows_product
from lstd_jax.linalg.sparse import column_sums, plus_outer
from lstd_jax.value import ValueFunction

__all__ = ["LSSVM"]

_RIDGE = Setting("ridge", POSITIVE)
_MIN_GAIN = Setting("min_gain", NON_NEGATIVE, optional=True)


@stored_as("lssvm state")
class LSSVMState(eqx.Module):
    """The dictionary, the Bellman equations in its coordinates, and the ridge that they hold."""

    dictionary: Dictionary
    regression: OnlineRidge
    ridge: Float[Array, ""]
    stream: Stream
    provenance: Provenance | None = None


@stored_as("lssvm")
class LSSVM(StreamLearner[LSSVMState]):
    """Kernel least squares on the Bellman residual, with a dictionary that grows as it learns.

        minimise  Σ fᵃᵍᵉ·w·ρ·(V(s) − γV(s′) − r)² + ridge·‖V‖²        V(s′) = 0 if s′ is terminal

    This is Figure 1 of Jung and Polani (2006), in the coordinates ψ of `features.Nystrom`. For
    each step, a state x joins the dictionary if k(x, x) − |ψ(x)|² > `novelty`. Then the equation
    [ψ(s) − γψ(s′) | r] is rotated into a QR factor, in which earlier ones are 0 along later
    coordinates. One transition costs O(capacity²), and so does `solve`. Many at once are summed
    in float64 instead, and factorised once.

    Like `BRM`, it is biased where a state has several successors. There, prefer `LSTD` on
    `Nystrom` features.

    Args:
        kernel: A kernel, or a plain function of two observations. A state is bound to it.
        gamma: The discount γ.
        novelty: The paper's ν. Less gives a larger dictionary.
        ridge: The paper's Λ. It is part of the state, so it is fixed once learning starts.
        forgetting: f, by which each weighted transition decays the ones before it.
        capacity: Room for centres. Time grows with its square, so keep it near the size reached.
            If a novel state finds no room, learning goes on with the status `DICTIONARY_FULL`.
        admit_starts: Whether an episode's first state may join the dictionary. In the paper, only
            next states may.
        forget_ridge: Whether the ridge decays too, as in the paper. Values then blow up wherever
            the data no longer go. Otherwise it stays within a factor √2 of `ridge`.
        min_gain: A novel state joins only if that lowers the minimum above by at least this much,
            which is in units of squared reward. The first centre joins regardless. Unless it is a
            plain 0, transitions go in one by one, which is slower and has no `jax.grad`.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.PuddleGrid(size=21)
        >>> data = lj.rollout(jax.random.key(0), env, env.optimal_policy(0.9), steps=200)
        >>> learner = lj.LSSVM(lj.kernels.Gaussian(0.3), gamma=0.9, min_gain=0.01, capacity=32)
        >>> learner.fit(data).check()(data.state).shape
        (200,)

    References:
        Jung and Polani (2006), Least Squares SVM for Least Squares TD Learning.
    """

    kernel: Kernel
    gamma: Annotated[Any, GAMMA]
    novelty: Annotated[Any, NOVELTY]
    ridge: Annotated[Any, _RIDGE]
    forgetting: Annotated[Any, FORGETTING]
    capacity: int = eqx.field(static=True)
    admit_starts: bool = eqx.field(static=True)
    forget_ridge: bool = eqx.field(static=True)
    min_gain: Annotated[Any, _MIN_GAIN] = None

    def __init__(
        self,
        kernel: Kernels,
        *,
        gamma: Numbers,
        novelty: Numbers = 0.1,
        ridge: Numbers = 1e-3,
        forgetting: Numbers = 1.0,
        capacity: int = 256,
        admit_starts: bool = True,
        forget_ridge: bool = False,
        min_gain: Numbers = 0.0,
    ) -> None:
        self.kernel = as_kernel(kernel)
        self.gamma, self.ridge, self.forgetting = gamma, ridge, forgetting
        self.novelty = checked_novelty(self.kernel, novelty)
        self.capacity = checked_capacity(capacity)
        self.admit_starts = switch("admit_starts", admit_starts)
        self.forget_ridge = switch("forget_ridge", forget_ridge)
        # 0 is kept as `None`, so that `jit` too knows that rows can go in by blocks.
        min_gain = _MIN_GAIN.check(min_gain)
        self.min_gain = min_gain if is_traced(min_gain) or min_gain else None

    def _init(self, states: Float[Array, "rows dim"], weight: Array) -> LSSVMState:
        return LSSVMState(
            Dictionary.empty(states, self.capacity),
            OnlineRidge.empty(self.capacity, states.dtype),
            self.ridge.astype(states.dtype),
            Stream.before(states),
        )

    @compiled_update(forgetting=1)
    def update(self, state: LSSVMState, data: Transitions) -> LSSVMState:
        self._require_own(state)
        data = state.stream.accept(data)
        if not len(data):
            return state
        if self.min_gain is None:
            # The dictionary does not depend on the equations, so it can run ahead of them.
            points, offered = candidates(data, starts=self.admit_starts)
            ends = slice(None) if self.admit_starts else slice(1, None, 2)
            return self._extend(state, data, points[ends], offered[ends])

        def learn_row(state: LSSVMState, row: Transitions) -> LSSVMState:
            points, offered = candidates(row, starts=self.admit_starts)
            return self._extend(state, row, points, self._gainful(state, row, points, offered))

        if len(data) == 1:
            return learn_row(state, data)
        # Padding costs as much as a real row, so it goes to the back, where it is never reached.
        order, live = jnp.argsort(data.weight == 0, stable=True), jnp.count_nonzero(data.weight)
        return jax.lax.while_loop(
            lambda now: in_any_run(now[0] < live),
            lambda now: (now[0] + 1, learn_row(now[1], data[order[now[0]][None]])),
            (0, state),
        )[1]

    @compiled_reading
    def solve(self, state: LSSVMState) -> ValueFunction:
        self._require_own(state)
        regression, dictionary = state.regression, state.dictionary
        nothing_novel = (dictionary.size == 0) & (dictionary.fault == Status.OK)
        misset = state.stream.started & (nothing_novel | ~self._suits(state.ridge))
        status = most_severe(
            flag(Status.SINGULAR, regression.singular),
            flag(Status.NONFINITE, ~jnp.all(jnp.isfinite(regression.sum_squares))),
            flag(Status.INVALID, misset),
        )
        features = Nystrom(self.kernel, dictionary)
        return value_function(self, features, state.stream, regression.weights, state.ridge, status)

    def variance(self, state: LSSVMState, observations: Numbers) -> Float[Array, "..."]:
        """The posterior variance of V at each observation, or NaN if the fit failed.

        The value is the mean of a Gaussian process with this kernel, given Bellman equations with
        independent noise of variance `ridge`. The variance is what the dictionary cannot express,
        k(x, x) − |ψ(x)|², plus what the data leave open, ridge·|R⁻ᵀψ(x)|². It is on the kernel's
        scale, not the rewards': it tells where the data are thin.
        """
        value = self.solve(state)
        return map_points(_variance, (value, state.regression), value.features.points(observations))

    def _witness(self, state: LSSVMState, points: Float[Array, "points dim"]) -> Witness:
        self._require_own(state)
        # Whatever the kernel's width, one of these distances is near it.
        shares = jnp.asarray(np.logspace(-5, 0, 6)[:, None], points.dtype)
        near = points[:, None] + shares * (1 + abs(points[:, None]))
        return witness_of(self.kernel(points[:, None], near))

    def _extend(
        self, state: LSSVMState, data: Transitions, points: Array, offered: Array
    ) -> LSSVMState:
        """Admit the offered points that are novel, and learn the rows that they come from."""
        dictionary, origin = state.dictionary.extended(self.kernel, points, offered, self.novelty)
        rank = jnp.cumsum(data.weight != 0, dtype=jnp.int32) - 1
        # How many weighted rows go by before each centre joins.
        waiting = jnp.where(origin >= 0, rank[origin // (len(points) // len(data))], -1)
        waiting = jnp.where(dictionary.in_use, waiting, len(data))
        upkeep = state.regression.upkeep(
            rank[-1] + 1, waiting >= 0, self.ridge, self._kept, forget_ridge=self.forget_ridge
        )

        def rotate(regression: OnlineRidge, step: TransitionBlock) -> OnlineRidge:
            differences = self._differences(dictionary, waiting, step)
            row = bellman_rows(differences, step.reward, step.weight * step.ratio)[0]
            top_ups = not self.forget_ridge and self.forgetting is not None
            return regression.add_row(row, upkeep, top_ups=top_ups, ridged=not self.forget_ridge)

        def add(carry: Any, block: TransitionBlock) -> tuple[Any, Array]:
            sums, waiting = carry
            with callers_precision():
                rows = self._differences(dictionary, waiting, block)
            kept, weight = forgetting_weights(self.forgetting, wide(block.weight))
            # With no weights left, a device that rounds the rows makes a true Gram matrix of them.
            scale = root(weight * block.ratio).astype(rows.dtype)
            rows, weight = scale[:, None] * rows, jnp.float64(scale != 0)
            gram, vector = sums if kept is None else jax.tree.map(lambda x: kept * x, sums)
            vector += column_sums(wide(block.reward) * scale, rows, weight)
            steps = (block.weight != 0).sum(dtype=jnp.int32)
            return (plus_outer(gram, rows, rows, weight), vector), waiting - steps

        def scanned(learn: Any, start: Any) -> tuple[Any, Stream]:
            return scan_blocks(learn, start, state.stream, data, self, skip_padding=False)

        def by_normal_equations() -> tuple[OnlineRidge, Stream]:
            zeros = jnp.zeros((self.capacity, self.capacity), jnp.float64)
            ((gram, vector), _), stream = scanned(add, varying_like(((zeros, zeros[0]), waiting)))
            return state.regression.add_sums(gram, vector, upkeep), stream

        if len(data) == 1:
            regression, stream = scanned(rotate, state.regression)
        else:
            regression, stream = in_float64(by_normal_equations, data.reward.dtype)()
        ridge = jnp.where(state.stream.started, state.ridge, self.ridge.astype(state.ridge.dtype))
        return LSSVMState(dictionary, regression, ridge, stream.requiring(self._suits(ridge)))

    def _differences(
        self, dictionary: Dictionary, waiting: Int[Array, " capacity"], block: TransitionBlock
    ) -> Float[Array, "steps capacity"]:
        """ψ(s) − γψ(s′), with 0 along the centres that have yet to join."""
        # ψ is linear in k(x), so one product serves both ends of a step.
        similar = block.encode(functools.partial(dictionary.similarities, self.kernel))
        differences = rows_product(td_features(*similar, block.discount), dictionary.inverse)
        steps = jnp.cumsum(block.weight != 0, dtype=jnp.int32)
        return jnp.where(waiting < steps[:, None], differences, 0)

    def _gainful(
        self, state: LSSVMState, row: Transitions, points: Array, offered: Array
    ) -> Bool[Array, " 2"]:
        """`offered`, without the ends of this row that would lower the cost by under `min_gain`.

        The row adds e²/v to the cost. Earlier rows are 0 along a new coordinate, so one in which
        this row has the entry η leaves e as it is, and adds η²/ridge to v.
        """
        dictionary, regression = state.dictionary, state.regression
        step, _ = state.stream.read(row, self.gamma)
        points = jnp.where(jnp.isfinite(points), points, 0)
        psi = rows_product(dictionary.similarities(self.kernel, points), dictionary.inverse)
        gram = self.kernel(points[:, None], points)
        unexplained = gram - product(psi, psi.T)

        def equation(at_ends: Float[Array, "2 columns"]) -> Array:
            differences = td_features(at_ends[:1], at_ends[1:], step.discount)
            return bellman_rows(differences, step.reward, step.weight * step.ratio)[0]

        error, variance = regression.innovation(equation(psi), dictionary.in_use, self._kept)
        ridge = self.ridge.astype(psi.dtype)
        if self.forget_ridge:
            ridge *= (self._kept ** (regression.clock + 1)).astype(psi.dtype)
        empty, verdicts = dictionary.size == 0, []
        for end in range(2):
            residual = unexplained[end, end]
            coordinate = unexplained[end] / jnp.sqrt(residual)
            added = equation(coordinate[:, None])[0] ** 2 / ridge
            gain = error**2 / variance / (1 + variance / added)
            # A gain that is NaN passes, and the dictionary finds what is wrong with the point.
            verdicts.append(offered[end] & (empty | ~(gain < self.min_gain)))
            joins = verdicts[-1] & (residual > novelty_threshold(self.novelty, gram[end, end]))
            unexplained -= jnp.where(joins, jnp.outer(coordinate, coordinate), 0)
            variance, empty = variance + jnp.where(joins, added, 0), empty & ~joins
        return jnp.stack(verdicts)

    @property
    def _kept(self) -> Float[Array, ""]:
        """`forgetting`, also where `update` knows it to be 1."""
        return jnp.ones_like(self.ridge) if self.forgetting is None else self.forgetting

    def _suits(self, ridge: Float[Array, ""]) -> Array:
        """Whether a state that holds this ridge is one of this learner's."""
        return _RIDGE.holds(ridge) & jnp.isclose(ridge, self.ridge, rtol=1e-6, atol=0)

    def _require_own(self, state: LSSVMState) -> None:
        require_state(state, LSSVMState)
        if len(state.dictionary.centers) != self.capacity:
            raise ValueError(
                f"state was made for capacity {len(state.dictionary.centers)}, "
                f"but the learner has {self.capacity}; call init again"
            )


@jit
def _variance(fit: tuple[ValueFunction, OnlineRidge], points: Float[Array, "rows dim"]) -> Array:
    value, regression = fit
    features = value.features.for_dimension(points.shape[-1])
    assert isinstance(features, Nystrom)

    def variance(x: Float[Array, " dim"]) -> Float[Array, ""]:
        psi = features.encode(x)
        unexplained = jnp.maximum(features.kernel(x, x) - (psi**2).sum(), 0)
        return unexplained + value.ridge * regression.spread(psi)

    variances = jax.lax.map(variance, points.astype(value.weights.dtype), batch_size=4096)
    return jnp.where(jnp.isnan(value.weights).any(), jnp.nan, variances)
