"""Where something jumps as one coordinate crosses a threshold, as a policy of rules does."""

import numpy as np

_MOST, _MOST_DIMENSIONS = 12, 64
_SURE = 20
"""The squared standard errors by which a step must explain the outputs."""


def thresholds(
    states: np.ndarray, smooth: np.ndarray, outputs: np.ndarray
) -> list[tuple[int, float]]:
    """Steps, as (dimension, threshold), that explain what the `smooth` features cannot.

    Each is where the running sum of the residuals, along some coordinate, is furthest from 0.
    """
    order = np.argsort(states[:, :_MOST_DIMENSIONS].T, axis=1, kind="stable")
    ordered, below = np.take_along_axis(states.T[: len(order)], order, 1), np.arange(1, len(states))
    # There is no threshold between equal values, and a few rows at an edge make no step.
    scale = (np.diff(ordered) > 0) / (below * below[::-1] / len(states) + 10)
    basis, found = np.linalg.qr(smooth)[0], list[tuple[int, float]]()
    while len(found) < _MOST:
        left = outputs - basis @ (basis.T @ outputs)
        left = left / np.maximum(left.std(0), 0.01 * outputs.std(0) + 1e-100)
        gains = scale * np.square(np.cumsum(left.T[:, order[:, :-1]], axis=-1)).max(0)
        i, place = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[i, place] > _SURE / 4:
            break
        threshold = ordered[i, place : place + 2].mean()
        step = 1.0 * (states[:, i] > threshold)
        step -= basis @ (basis.T @ step)
        if not np.square(step @ left).max() > _SURE * (step @ step) > 1e-6:
            break
        basis = np.column_stack([basis, step / np.linalg.norm(step)])
        found.append((int(i), float(threshold)))
    return found
