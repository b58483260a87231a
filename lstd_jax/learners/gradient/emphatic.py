"""Emphatic TD(λ)."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from lstd_jax.core.stored import stored_as
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.learners.equations import eligibility_traces, emphasis
from lstd_jax.learners.gradient.base import GradientLearner, Iterate, Step

__all__ = ["EmphaticTD"]


@stored_as("emphatic td")
class EmphaticTD(GradientLearner):
    """TD(λ) that weights each state by how much the target policy would lead to it.

    With `TD`'s error δ, and the follow-on trace F, which restarts wherever the stream breaks:

        F ← γ·ρ_previous·F + 1
        M = λ + (1 − λ)·F
        z ← ρ(γλz + Mφ)
        w ← w + α·weight·δz

    Its expected update is stable off-policy, with one vector and one step size. But F is a product
    of ratios, and its variance can be infinite. On-policy F nears 1/(1 − γ), so α must be about
    that much smaller than `TD`'s.

    It needs transitions in time order, and refuses any others. Their weights do not enter F, so
    it may be unstable if they vary within an episode.

    Args:
        features: A feature map, or a function of one observation.
        gamma: The discount γ.
        step_size: α.
        trace_decay: λ.
        optimizer: A function from the step size to an optax transformation, as in `TD`.
        initial_weights: One number for all the weights, or one for each; by default 0.

    Example:
        >>> import lstd_jax as lj
        >>> data = lj.Transitions(state=[0, 1], reward=[1, 1], next_state=[1, 2], ratio=[4, 1])
        >>> learner = lj.EmphaticTD(lj.features.OneHot(3), gamma=0.5, step_size=0.25)
        >>> learner.fit(data).weights.tolist()  # F is 1, and then 3
        [1.0, 0.75, 0.0]

    References:
        Sutton, Mahmood and White (2016), An emphatic approach to the problem of off-policy
        temporal-difference learning.
    """

    emphatic: ClassVar[bool] = True
    _carries = ("follow_on",)

    if TYPE_CHECKING:
        __init__ = GradientLearner.__init__

    def _advance(self, iterate: Iterate, step: Step, row: TransitionBlock) -> Iterate:
        assert row.previous_discount is not None
        emphasised, follow_on = emphasis(
            row.previous_discount,
            row.ratio,
            row.weight,
            step.trace_decay,
            iterate.carried["follow_on"],
        )
        _, trace = eligibility_traces(step.features, row.trace_decay, emphasised, iterate.trace)
        iterate = dataclasses.replace(iterate, carried={"follow_on": follow_on})
        return super()._advance(iterate, dataclasses.replace(step, trace=trace), row)
