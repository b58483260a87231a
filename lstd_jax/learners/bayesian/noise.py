"""The correlated noise of sampled Bellman equations, and how to make it independent.

A return is its state's value plus noise n, of variance 1/w. Then

    rₜ = dₜ·β + nₜ − γnₜ₊₁        dₜ = φₜ − γφₜ₊₁

so consecutive equations share a term. Engel, Mannor and Meir (2005) take from each equation what
the ones before it say about nₜ. With uₜ for the row [d | r] that is left,

    pₜ = wₜ + γ²pₜ₋₁        uₜ = [dₜ | rₜ] + γ(pₜ₋₁/pₜ)·uₜ₋₁

and these rows have independent noise, of variance 1/pₜ + γ²/wₜ₊₁. That needs the next step's
weight, so the latest equation always waits. Where the stream breaks, wₜ stands in for wₜ₊₁.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lstd_jax.core.stored import stored_as
from lstd_jax.learners.blocks import TransitionBlock
from lstd_jax.linalg.recurrence import linear_recurrence


@stored_as("pending equation")
class PendingEquation(eqx.Module):
    """The latest equation, which waits for the next step.

    Attributes:
        row: uₜ.
        precision: pₜ.
        next_variance: γ²/wₜ, which the next state adds to the noise if the stream breaks here.
    """

    row: Float[Array, " m+1"]
    precision: Float[Array, ""]
    next_variance: Float[Array, ""]

    @classmethod
    def empty(cls, m: int) -> Self:
        """An equation of no weight."""
        return cls(*(jnp.zeros(shape, jnp.float64) for shape in (m + 1, (), ())))

    @property
    def weight(self) -> Float[Array, ""]:
        """One over the variance of its noise, if no step follows."""
        return self.precision / (1 + self.precision * self.next_variance)


def decorrelate(
    pending: PendingEquation, rows: Float[Array, "steps m+1"], block: TransitionBlock
) -> tuple[Float[Array, "steps m+1"], Float[Array, " steps"], PendingEquation]:
    """Turn a block's rows [d | r] into equations with independent noise.

    Returns:
        For each step, the equation that it completes and that one's weight. Then the new equation
        that waits.
    """
    live, link = block.weight != 0, block.previous_discount
    assert link is not None
    weight = jnp.where(live, block.weight, 1)

    def run(decay: Array, inputs: Array, initial: Array) -> Array:
        """A recurrence that padding passes on, with its initial value in front."""
        inputs = jnp.where(live[:, None], inputs.reshape(len(live), -1), 0)
        later = linear_recurrence(jnp.where(live, decay, 1), inputs, initial.ravel())
        return jnp.concatenate([initial[None], later.reshape(-1, *initial.shape)])

    precision = run(link**2, weight, pending.precision)
    rows = run(link * precision[:-1] / jnp.where(live, precision[1:], 1), rows, pending.row)
    latest = jax.lax.cummax(jnp.pad(live, (1, 0)) * jnp.arange(len(live) + 1, dtype=jnp.int32))
    at_break = jnp.append(pending.next_variance, block.discount**2 / weight)[latest]
    next_variance = jnp.where(link > 0, link**2 / weight, at_break[:-1])
    completed = PendingEquation(rows[:-1], live * precision[:-1], next_variance)
    return completed.row, completed.weight, PendingEquation(rows[-1], precision[-1], at_break[-1])
