"""Givens rotations against recursive least squares, on the same ill-conditioned rows in float32.

Both solve the Bellman equations of the 2-D Hop-world on 6×6 wide Gaussians, with forgetting.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray

import lstd_jax as lj

ENV = lj.envs.HopWorld(2)
FEATURES = lj.features.RBF.grid(ENV.bounds, 6, lengthscale=0.5)
GAMMA, FORGETTING, RIDGE = 0.85, 0.999, 1e-3
_M, _POINTS = FEATURES.capacity, 25


class Filter(NamedTuple):
    """A way to keep a least-squares solution as rows [h | r] come in and older ones fade."""

    start: np.ndarray
    add: Callable[[Array, Array, float], Array]
    weights: Callable[[Array], Array]


def _sherman_morrison(state: Array, row: Array, forgetting: float) -> Array:
    """The state is [P | w], with P the inverse of the normal matrix. P stays exactly symmetric."""
    inverse, weights, h, r = state[:, :-1], state[:, -1], row[:-1], row[-1]
    gain = jnp.dot(inverse, h, precision="highest")
    divisor = forgetting + (h * gain).sum()
    weights += gain * (r - (h * weights).sum()) / divisor
    return jnp.column_stack([(inverse - jnp.outer(gain, gain) / divisor) / forgetting, weights])


FILTERS = {
    "Givens": Filter(
        RIDGE**0.5 * np.eye(_M, _M + 1),
        lambda factor, row, forgetting: lj.linalg.givens_update(forgetting**0.5 * factor, row),
        lambda factor: jax.scipy.linalg.solve_triangular(factor[:, :-1], factor[:, -1]),
    ),
    "recursive least squares": Filter(
        np.eye(_M, _M + 1) / RIDGE, _sherman_morrison, lambda state: state[:, -1]
    ),
}


def measure(seeds: int, steps: int) -> xr.DataArray:
    """The error against the true value, by seed, filter, fate of the ridge and step."""
    points = ENV.evaluation_states()
    truth, encoded = ENV.true_value(points, GAMMA), FEATURES(points)

    def run(key: PRNGKeyArray, kept: Array) -> dict[str, Array]:
        data = lj.rollout(key, ENV, steps=steps)
        # A kept ridge gets back what it loses, along one axis at each step.
        top_up = kept * (_M * (1 - FORGETTING) * RIDGE) ** 0.5

        def errors(way: Filter) -> Array:
            def step(state: Array, t: Array) -> tuple[Array, None]:
                discount = jnp.where(data.terminated[t], 0, GAMMA)
                h = FEATURES(data.state[t]) - discount * FEATURES(data.next_state[t])
                state = way.add(state, jnp.append(h, data.reward[t]).astype(np.float32), FORGETTING)
                axis = jnp.arange(_M + 1) == t % _M
                return way.add(state, (top_up * axis).astype(np.float32), 1.0), None

            def stretch(state: Array, times: Array) -> tuple[Any, Array]:
                state, _ = jax.lax.scan(step, state, times)
                return state, jnp.abs((encoded * way.weights(state)).sum(1) - truth).mean()

            times = jnp.arange(steps).reshape(_POINTS, -1)
            return jax.lax.scan(stretch, jnp.asarray(way.start, np.float32), times)[1]

        return {"mae": jnp.stack([errors(way) for way in FILTERS.values()])}

    dims = {"mae": ["filter", "step"]}
    result = lj.sweep(run, seeds=seeds, grid={"kept": [0.0, 1.0]}, dims=dims, progress=False)
    return (
        result["mae"]
        .rename(kept="ridge")
        .assign_coords(
            ridge=["forgotten", "kept"],
            filter=list(FILTERS),
            step=np.arange(1, _POINTS + 1) * steps // _POINTS,
        )
    )
