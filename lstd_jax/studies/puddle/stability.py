"""Givens rotations against recursive least squares, on the same ill-conditioned rows in float32.

Both solve the Bellman equations of the 2-D Hop-world on 6×6 wide Gaussians, with forgetting.
They are judged against the same equations solved in float64, so that only rounding counts.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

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
    """The distance from the float64 value, by seed, fate of the ridge, filter and step."""
    with jax.enable_x64(True):
        keys = jax.vmap(jax.random.key)(jnp.arange(seeds))
        run = jax.vmap(jax.vmap(functools.partial(_run, steps=steps), (None, 0)), (0, None))
        errors = np.asarray(jax.jit(run)(keys, np.array([False, True])))
    axes = {
        "seed": np.arange(seeds),
        "ridge": ["forgotten", "kept"],
        "filter": list(FILTERS),
        "step": np.arange(1, _POINTS + 1) * steps // _POINTS,
    }
    return xr.DataArray(errors, axes, name="error")


def _run(key: PRNGKeyArray, kept: Array, steps: int) -> Array:
    data, encoded = lj.rollout(key, ENV, steps=steps), FEATURES(ENV.evaluation_states())
    # A kept ridge gets back what it loses, along one axis at each step.
    top_up = kept * (_M * (1 - FORGETTING) * RIDGE) ** 0.5

    def stretch(states: tuple[Array, list[Array]], times: Array) -> tuple[tuple, Array]:
        exact, filtered = states
        rows = data[times]
        h = FEATURES(rows.state) - GAMMA * ~rows.terminated[:, None] * FEATURES(rows.next_state)
        axes = top_up * jax.nn.one_hot(times % _M, _M + 1)
        pairs = jnp.stack([jnp.column_stack([h, rows.reward]), axes], axis=1).astype(np.float32)

        fading = FORGETTING ** ((times[-1] - times) / 2)
        faded = (fading[:, None, None] * pairs).reshape(-1, _M + 1)
        exact = lj.linalg.block_update(FORGETTING ** (len(times) / 2) * exact, faded)
        errors = []
        for i, way in enumerate(FILTERS.values()):
            filtered[i], _ = jax.lax.scan(functools.partial(_step, way), filtered[i], pairs)
            gap = way.weights(filtered[i]) - FILTERS["Givens"].weights(exact)
            errors.append(jnp.abs(encoded @ gap).mean())
        return (exact, filtered), jnp.stack(errors)

    starts = [jnp.asarray(way.start, np.float32) for way in FILTERS.values()]
    start = jnp.asarray(FILTERS["Givens"].start), starts
    return jax.lax.scan(stretch, start, jnp.arange(steps).reshape(_POINTS, -1))[1].T


def _step(way: Filter, state: Array, pair: Array) -> tuple[Array, None]:
    equation, top_up = pair
    return way.add(way.add(state, equation, FORGETTING), top_up, 1.0), None
