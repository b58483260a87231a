"""How well a value function predicts held-out returns. It needs no true values."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lstd_jax.core.arguments import Numbers
from lstd_jax.core.jit import jit
from lstd_jax.core.order import Need, plain, require_order
from lstd_jax.core.padding import is_eager, pieces
from lstd_jax.core.settings import GAMMA, TRACE_DECAY
from lstd_jax.core.status import Status, flag, is_usable, most_severe
from lstd_jax.core.tracing import Function, Jittable
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.core.user_code import one_call
from lstd_jax.learners.base import Learner
from lstd_jax.learners.blocks import Stream, TransitionBlock, scan_blocks
from lstd_jax.learners.equations import eligibility_traces, td_error
from lstd_jax.learners.stream_learner import need_for_traces
from lstd_jax.linalg.devices import per_device
from lstd_jax.value import ValueFunction

__all__ = ["score"]

Traces = tuple[Float[Array, " 1"], Float[Array, " 1"]]


def score(
    value: ValueFunction | Callable[[Array], Any],
    held_out: Transitions,
    *,
    gamma: Numbers,
    trace_decay: Numbers = 1.0,
) -> Float[Array, ""]:
    """The mean squared error of a value function against the λ-returns of held-out transitions.

        eₜ = δₜ + γλ·ρₜ₊₁·eₜ₊₁        cut wherever the stream breaks
        score = Σ w·ρ·e² / Σ w

    Here δ is the TD error, and e is the λ-return less the value. On-policy at λ = 1, over episodes
    that terminate, the score is the squared value error plus the variance of the returns, which is
    the same for every value function. At λ = 0 it is the squared TD error, which needs no time
    order: less noisy, but biased if the task is stochastic. A return that is cut off is completed
    by `value` itself.

    Args:
        value: A fitted value function, or any function from one observation to one number.
        held_out: Transitions in time order that `value` was not fitted to.
        gamma: The discount γ.
        trace_decay: The λ of the returns, which need not be the learner's.

    Returns:
        The score, where lower is better. It is NaN if the fit failed, if a transition is not
        finite, or if none has both a weight and a ratio above 0.

    Raises:
        ValueError: If λ is positive and the transitions are not in time order. If they are traced,
            the score is NaN instead.

    Example:
        >>> import lstd_jax as lj
        >>> episode = lj.Transitions(
        ...     state=[2.0, 1.0], reward=[1.0, 1.0], next_state=[1.0, 0.0], terminated=[0, 1]
        ... )
        >>> float(lj.score(lambda state: 0.0, episode, gamma=1.0))  # The returns are 2 and 1.
        2.5

    References:
        Sutton and Barto, Reinforcement Learning: An Introduction (2018), sections 11.6 and 12.1.
    """
    return score_with_status(value, held_out, gamma, trace_decay)[0]


def need_for_returns(gamma: Any, trace_decay: Any) -> Need | None:
    """Out of time order, the score would be the squared TD error, whatever λ was asked for."""
    need = need_for_traces(gamma, trace_decay)
    reason, alternative = "the score's returns need trajectories", "score with trace_decay=0"
    return need and Need(reason, alternative, need.applies)


@one_call()
def score_with_status(
    value: Any, held_out: Transitions, gamma: Numbers, trace_decay: Numbers
) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """`score`, and the most severe status of the fit, the settings and the transitions."""
    scorer, held_out = Scorer(value, gamma, trace_decay), require_rows(held_out)
    if not len(held_out):
        raise ValueError("held_out has no rows")
    zero = jnp.zeros(1, held_out.reward.dtype)
    progress = _Sums((zero, zero), jnp.zeros(3, zero.dtype)), Stream.before(held_out.state)
    in_order = require_order(held_out, need_for_returns(scorer.gamma, scorer.trace_decay))
    held_out, eager = plain(held_out), is_eager(scorer, held_out)
    for piece in pieces(held_out, held_out.state.shape[1]) if eager else [held_out]:
        progress = scorer.add(*progress, piece)
    sums, stream = progress
    return scorer.mean(sums, stream.requiring(in_order))


class _Sums(NamedTuple):
    """The traces of `Scorer.squared_errors`, and the totals Σ w·ρ·e², Σ w·ρ and Σ w."""

    traces: Traces
    totals: Float[Array, " 3"]


class Scorer(Jittable):
    """A value function, and the λ-returns that it is compared with."""

    value: ValueFunction | Function
    gamma: Annotated[Any, GAMMA]
    trace_decay: Annotated[Any, TRACE_DECAY]

    def __init__(self, value: Any, gamma: Numbers, trace_decay: Numbers) -> None:
        if isinstance(value, Learner):
            raise ValueError(
                f"value must be callable, but is the learner {type(value).__name__}; "
                "score learner.fit(data), or use lj.cross_validate"
            )
        self.value = value if isinstance(value, ValueFunction) else Function("value", value)
        self.gamma, self.trace_decay = gamma, trace_decay

    def squared_errors(
        self, block: TransitionBlock, traces: Traces
    ) -> tuple[Float[Array, " steps"], Traces]:
        """One term for each step, such that an episode's terms sum to its Σ w·ρ·e².

        An error e looks ahead, so it would need the transitions in reverse. This is the same sum in
        the backward view, which reads them once and in order. With c the block's trace decay:

            u ← c²·u + w·ρ        z ← c·z + u·δ        term = δ·(2z − u·δ)
        """
        assert block.trace_decay is not None
        here, there = block.encode(self._values)
        error = td_error(here, block.reward, block.discount, there)
        error = jnp.where(block.weight != 0, error, 0)[:, None]
        decay = block.trace_decay
        u, last_u = eligibility_traces(block.weight[:, None], decay**2, block.ratio, traces[0])
        z, last_z = eligibility_traces(error, decay, u[:, 0], traces[1])
        return (error * (2 * z - u * error))[:, 0], (last_u, last_z)

    def terms(self, data: Transitions) -> Float[Array, " rows"]:
        """`squared_errors` of transitions that are few enough to be one block."""
        settings = jnp.asarray(self.gamma), jnp.asarray(self.trace_decay)
        block, _ = Stream.before(data.state).read(data, *settings)
        zero = jnp.zeros(1, data.reward.dtype)
        return self.squared_errors(block, (zero, zero))[0]

    @jit
    @per_device
    def add(self, sums: _Sums, stream: Stream, data: Transitions) -> tuple[_Sums, Stream]:
        """The sums after more transitions."""

        def add_block(sums: _Sums, block: TransitionBlock) -> _Sums:
            terms, traces = self.squared_errors(block, sums.traces)
            totals = [x.sum() for x in (terms, block.weight * block.ratio, block.weight)]
            return _Sums(traces, sums.totals + jnp.stack(totals))

        return scan_blocks(add_block, sums, stream, data, self)

    @jit
    def mean(self, sums: _Sums, stream: Stream) -> tuple[Float[Array, ""], Int[Array, ""]]:
        """The score of the transitions so far, and its status."""
        squares, evidence, weight = sums.totals
        status = most_severe(
            getattr(self.value, "status", Status.OK),
            stream.status,
            flag(Status.NO_DATA, evidence == 0),
        )
        overflowed = is_usable(status) & ~jnp.isfinite(squares / weight)
        status = most_severe(status, flag(Status.NONFINITE, overflowed))
        return jnp.where(is_usable(status), squares / weight, jnp.nan), status

    def _values(self, states: Float[Array, "steps dim"]) -> Float[Array, " steps"]:
        if isinstance(self.value, ValueFunction):
            return self.value(states).astype(states.dtype)
        values = jnp.asarray(jax.vmap(self.value)(states), states.dtype)
        if values.size != len(states):
            raise ValueError(
                f"value must give one number for an observation, but gives shape {values.shape[1:]}"
            )
        return values.ravel()
