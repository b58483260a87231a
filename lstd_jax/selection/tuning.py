"""Improving a feature map by gradient descent through a learner's whole fit."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers, count
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.order import require_order
from lstd_jax.core.settings import STEP_SIZE, TRACE_DECAY
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.tracing import select
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.base import FeatureMap
from lstd_jax.learners.base import Learner
from lstd_jax.learners.blocks import Stream
from lstd_jax.learners.gradient.base import Optimizer, checked_step_size
from lstd_jax.selection.scores import need_for_returns, score_with_status
from lstd_jax.value import raise_unless_ok

__all__ = ["tune_features"]


class Tuning(eqx.Module):
    """What `tune_features` found.

    Attributes:
        features: The map with the least loss, which is the given one if no step improved on it.
        losses: The held-out loss after 0, 1, …, `steps` steps, and NaN once a fit has failed.
        status: That of the first fit, or `NOT_CONVERGED` if a later failure cut the descent short.
    """

    features: FeatureMap
    losses: Float[Array, " steps+1"]
    status: Int[Array, ""]

    def check(self) -> Self:
        """Return this result if its status is `OK`, and otherwise raise `ValueError`."""
        raise_unless_ok(self.status)
        return self


def tune_features(
    learner: Learner[Any],
    data: Transitions,
    held_out: Transitions,
    *,
    steps: int = 200,
    step_size: Numbers = 0.1,
    trace_decay: Numbers = 0.5,
    optimizer: Optimizer = optax.adam,
    where: Callable[[Any], Any] | None = None,
) -> Tuning:
    """Improve a learner's features, such as the centres and widths of RBFs, by gradient descent.

    Each step fits the learner to `data`, and differentiates a loss through that whole fit. The loss
    is the fit's `score` on `held_out`: its mean squared error against λ-returns. At λ = 1 that is
    unbiased but noisy. On few transitions, a smaller λ does best.

    Args:
        learner: Any learner with `features`, such as `LSTD` or `BRM`.
        data: The transitions that it is fitted to at every step.
        held_out: Other transitions, in time order, on which each fit is judged.
        steps: How many steps the optimizer takes.
        step_size: The optimizer's. A `lengthscale` moves on a log scale, and so stays positive.
        trace_decay: The loss's λ, which need not be the learner's.
        optimizer: A function from the step size to an optax transformation.
        where: Picks the parts of the map to tune, as in `lambda rbf: rbf.lengthscale`. By default,
            all its real numbers but `bounds`.

    Returns:
        The best `features` found, the `losses` before and after each step, and a `status`. Build a
        new learner on those features.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.HopWorld(dim=1)
        >>> data, held_out = (lj.rollout(jax.random.key(i), env, steps=200) for i in range(2))
        >>> narrow = lj.features.RBF.grid(env.bounds, 3, lengthscale=0.1)
        >>> learner = lj.LSTD(narrow, gamma=0.85, ridge=1e-3)
        >>> tuned = lj.tune_features(learner, data, held_out, steps=10).check()
        >>> bool(tuned.losses[-1] < tuned.losses[0])
        True
    """
    if not isinstance(learner, Learner) or not hasattr(learner, "features"):
        raise ValueError(
            f"learner must have features, like lj.LSTD, but is {type(learner).__name__}"
        )
    dim, held_dim = (require_rows(rows).state.shape[1] for rows in (data, held_out))
    if held_dim != dim:
        raise ValueError(f"held_out has states of dimension {held_dim}, but data of {dim}")
    if not len(held_out):
        raise ValueError("held_out has no rows")
    trace_decay = TRACE_DECAY.check(trace_decay)
    # The descent is compiled, so it could only give a status.
    require_order(require_rows(data), learner._need_for_order())
    require_order(require_rows(held_out), need_for_returns(learner.gamma, trace_decay))
    return _descend(
        learner,
        _tunable(learner.features, where),
        data,
        Stream.before(data.state).accept(held_out),
        count("steps", steps),
        checked_step_size(step_size, optimizer),
        trace_decay,
        optimizer,
    )


class _Progress(NamedTuple):
    shift: Any
    moments: optax.OptState
    best_shift: Any
    best_loss: Float[Array, ""]


@filter_jit
def _descend(
    learner: Any,
    tunable: tuple[bool, ...],
    data: Transitions,
    held_out: Transitions,
    steps: int,
    step_size: Array,
    trace_decay: Array,
    optimizer: Optimizer,
) -> Tuning:
    dtype = data.reward.dtype
    transformation = optimizer(jnp.asarray(step_size, dtype))

    def loss(shift: list[Array | None]) -> tuple[Array, Array]:
        moved = eqx.tree_at(lambda x: x.features, learner, _shifted(learner.features, shift))
        return score_with_status(moved.fit(data), held_out, learner.gamma, trace_decay)

    def step(now: _Progress, _: None) -> tuple[_Progress, tuple[Array, Array]]:
        (current, status), gradient = jax.value_and_grad(loss, has_aux=True)(now.shift)
        best = select(
            current < now.best_loss, (now.shift, current), (now.best_shift, now.best_loss)
        )
        change, moments = transformation.update(gradient, now.moments, now.shift)
        onward = optax.apply_updates(now.shift, change), moments
        onward = select(is_usable(status), onward, (now.shift, now.moments))
        return _Progress(*onward, *best), (current, status)

    leaves = zip(jax.tree.leaves(learner.features), tunable, strict=True)
    zero = [jnp.zeros(jnp.shape(leaf), dtype) if tuned else None for leaf, tuned in leaves]
    start = _Progress(zero, transformation.init(zero), zero, jnp.asarray(jnp.inf, dtype))
    end, (losses, statuses) = jax.lax.scan(step, start, length=steps + 1)
    status = most_severe(
        statuses[0],
        flag(Status.NOT_CONVERGED, ~is_usable(statuses[-1])),
        flag(Status.INVALID, ~(STEP_SIZE.holds(step_size) & TRACE_DECAY.holds(trace_decay))),
    )
    return Tuning(_shifted(learner.features, end.best_shift), losses, status)


def _tunable(features: FeatureMap, where: Callable[[Any], Any] | None) -> tuple[bool, ...]:
    """For each leaf of the map, whether it is tuned."""
    picked = jax.tree.map_with_path(
        lambda path, _: where is None and not _under(path, "bounds", "size"), features
    )
    if where is not None:
        try:
            picked = eqx.tree_at(
                where, picked, replace_fn=lambda part: jax.tree.map(lambda _: True, part)
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"where must be a function from the {type(features).__name__} map to fields of "
                f"it, such as lambda rbf: rbf.lengthscale: {error}"
            ) from error
    pairs = zip(jax.tree.leaves(features), jax.tree.leaves(picked), strict=True)
    # `eqx.is_inexact_array_like` fails on the tracers of JAX 0.12.
    tunable = tuple(
        chosen and (eqx.is_inexact_array(leaf) or isinstance(leaf, float)) for leaf, chosen in pairs
    )
    if not any(tunable):
        raise ValueError(
            f"there is nothing to tune in these {type(features).__name__} features; use a map "
            "with real parameters, such as ELM, RBF or Custom(fn, params)"
        )
    return tunable


def _shifted(features: FeatureMap, shift: list[Array | None]) -> FeatureMap:
    """The map moved by one shift for each leaf, of which `None` leaves it as it is."""

    def moved(path: tuple[Any, ...], leaf: Any, by: Array | None) -> Any:
        if by is None:
            return leaf
        return leaf * jnp.exp(by) if _under(path, "lengthscale") else leaf + by

    leaves, structure = jax.tree.flatten_with_path(features)
    pairs = zip(leaves, shift, strict=True)
    return jax.tree.unflatten(structure, [moved(path, leaf, by) for (path, leaf), by in pairs])


def _under(path: tuple[Any, ...], *fields: str) -> bool:
    return any(getattr(key, "name", None) in fields for key in path)
