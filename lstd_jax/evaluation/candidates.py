"""The feature maps that are tried, laid out on the states that the log visits.

All have one capacity and one of two classes, so LSTD compiles twice however many there are.
"""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from lstd_jax.features import ELM, RBF

ELM_SCALES = (1.0, 3.0, 10.0)
RBF_WIDTHS = (0.5, 0.2, 0.08)
TRACE_DECAYS = (0.0, 0.7, 0.95)
RIDGES_PER_ROW = (1e-10, 1e-8, 1e-6, 1e-4)

_SAMPLE = 8192
_STEEPNESS = 1000
_SMALL, _LARGE = 128, 256


@dataclass(frozen=True)
class Family:
    """Feature maps that are the first `size` features of one, and so share a pass over the data.

    Attributes:
        scale: An ELM's scale, or an RBF's width as a share of the diagonal of the bounds.
    """

    kind: str
    scale: float
    features: ELM | RBF
    sizes: tuple[int, ...]


def label(kind: str, scale: float) -> str:
    """A family's name, for people."""
    return kind if kind == "table" else f"{kind}, {'width' if kind == 'RBF' else 'scale'} {scale:g}"


def bounds_of(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A box around all but outliers, and which dimensions vary. The others get a nominal width."""
    boxes = []
    for column in states.T:
        low, high = np.quantile(column, [0.002, 0.998])
        noise = 1e-14 * np.abs(column).max()
        if high - low <= noise:
            low, high = column.min(), column.max()
        varies = high - low > noise
        boxes.append((low, high if varies else low + max(abs(low), 1), varies))
    low, high, varies = map(np.array, zip(*boxes, strict=True))
    return low, high, varies


def families(states: np.ndarray, random: np.random.Generator) -> list[Family]:
    """ELMs and RBFs of several scales, and a table if a few states recur."""
    low, high, varies = bounds_of(states)
    sample = states[random.permutation(len(states))[:_SAMPLE]]
    distinct = _distinct(sample)
    if len(distinct) <= _LARGE:
        distinct = _distinct(np.concatenate([distinct, states]))
    rich = varies.sum() > 3 and len(states) >= 100 * _LARGE
    tabular = len(distinct) <= min(_LARGE, len(states) / 2)
    capacity = _LARGE if rich or (tabular and len(distinct) > _SMALL) else _SMALL
    sizes = tuple(size for size in (8, 16, 32, 64, _SMALL, _LARGE) if size <= capacity)

    units = ELM.sample(jax.random.key(random.integers(2**31)), (low, high), capacity)
    # The first unit is made constant, so that size 1 is the model that ignores the state.
    varying = np.arange(capacity) > 0
    weights = np.asarray(units.weights) * varying[:, None] * varies
    biases = np.asarray(units.biases) * varying
    found = [
        Family(
            "ELM",
            scale,
            ELM(scale * weights, scale * biases, (low, high)),
            (1, *sizes) if scale == ELM_SCALES[0] else sizes,
        )
        for scale in ELM_SCALES
    ]
    if walls := _walls(sample, low, high):
        scale = ELM_SCALES[1]
        gated = _gated(scale * weights, scale * biases, walls)
        found.append(Family("ELM with walls", scale, ELM(*gated, (low, high)), sizes))

    centers = np.resize(distinct, (capacity, states.shape[1]))
    sizes = tuple(sorted({min(size, len(distinct)) for size in sizes}))
    diagonal = (high - low) * np.sqrt(max(varies.sum(), 1))
    found += [Family("RBF", width, RBF(centers, width * diagonal), sizes) for width in RBF_WIDTHS]
    if tabular:
        gaps = [np.diff(np.unique(column)).min(initial=np.inf) for column in distinct.T]
        # At an eighth of the least gap, a bump is below 1e-13 at every other state.
        table = RBF(centers, np.where(varies, np.minimum(gaps, high - low) / 8, high - low))
        found.append(Family("table", 0.0, table, (len(distinct),)))
    return found


def _walls(states: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[tuple[int, int]]:
    """The faces of the box on which a continuous coordinate piles up, as (dimension, 0 or 1)."""
    return [
        (i, side)
        for i, column in enumerate(states.T)
        for side, bound in enumerate([low[i], high[i]])
        if np.mean(column == bound) >= 0.01 and len(np.unique(column)) > 50
    ]


def _gated(
    weights: np.ndarray, biases: np.ndarray, walls: list[tuple[int, int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Every third unit, unchanged on one wall and falling to 0 just inside it.

    Where states are clipped, the value may jump between a wall and the states beside it, which
    smooth units cannot follow.
    """
    weights, biases = weights.copy(), biases.copy()
    for unit, (i, side) in zip(range(2, len(biases), 3), itertools.cycle(walls)):
        weights[unit, i] = _STEEPNESS if side else -_STEEPNESS
        biases[unit] -= side * _STEEPNESS
    return weights, biases


def _distinct(states: np.ndarray) -> np.ndarray:
    """Each state once, in order of first appearance."""
    return pd.DataFrame(states).drop_duplicates().to_numpy()
