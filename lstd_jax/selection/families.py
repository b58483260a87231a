"""The feature maps that are tried, laid out on the states that a log visits."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import sparse
from scipy.special import expit

from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.features import ELM, RBF, Constant, FeatureMap, Join
from lstd_jax.features.base import SparseFeatureMap
from lstd_jax.features.custom import as_features
from lstd_jax.learners.sums import encode_rows
from lstd_jax.selection.design import Encoded, Matrix
from lstd_jax.selection.steps import Steps
from lstd_jax.selection.thresholds import thresholds
from lstd_jax.value import ValueFunction

ELM_SCALES = (1.0, 3.0, 10.0)
RBF_WIDTHS = (0.5, 0.2, 0.08)
RIDGES_PER_ROW = (1e-10, 1e-8, 1e-6, 1e-4)
MOST_STATES = 4096

_LOCAL_SCALES = (1.0, 3.0)
_SAMPLE, _BASE = 8192, 32
_STEEPNESS = 1000
_SMALL, _LARGE = 128, 256
_MANY_VISITS, _MANY_ROWS = 30, 2**16


@dataclass(frozen=True, eq=False)
class Family:
    """Candidates that share their features, of which each uses the first `size`.

    Attributes:
        scale: An ELM's scale, or an RBF's width as a share of the diagonal of the bounds.
    """

    kind: str
    scale: float
    features: Any
    sizes: tuple[int, ...]
    ridges_per_row: tuple[float, ...] = RIDGES_PER_ROW

    def encoded(self, states: np.ndarray, size: int) -> Encoded:
        """The first `size` features of these states."""
        # Each number of features is compiled anew, which pays only on a long log.
        family = replace(self, features=self._first(size)) if len(states) > _MANY_ROWS else self
        return Encoded(lambda block: family.encode(block, size), states)

    def encode(self, states: Any, size: int) -> Matrix:
        """The same, all at once."""
        found = np.asarray(map_points(_encode, self.features, states))
        if not np.isfinite(found.sum()):
            state = states[np.isfinite(found).all(1).argmin()]
            raise ValueError(f"{self.kind} are not finite at the state {state}, or do not cover it")
        if isinstance(self.features, SparseFeatureMap):
            return _ones_at(found.astype(int), size)
        return np.ascontiguousarray(found[:, :size], float)

    def exported(self, weights: np.ndarray) -> ValueFunction:
        """The value function of the first features' weights."""
        # At full capacity, since each new shape would compile the value function's checks again.
        features, size = self.features, np.int32(len(weights))
        if self.kind == "RBF":
            features = eqx.tree_at(lambda x: x.parts[1].size, features, size - 1)
        elif self.scale:
            features = eqx.tree_at(lambda x: x.size, features, size)
        return ValueFunction(features, np.pad(weights, (0, features.capacity - size)))

    def _first(self, size: int) -> Any:
        if self.kind == "RBF":
            bumps = self.features.parts[1]
            return Join(Constant(), RBF(np.asarray(bumps.centers)[: size - 1], bumps.lengthscale))
        if not self.scale:
            return self.features
        weights, biases = (
            np.asarray(x)[:size] for x in (self.features.weights, self.features.biases)
        )
        return ELM(weights, biases, self.features.bounds)


@jit
def _encode(features: FeatureMap, states: Array) -> Array:
    """For sparse features, the numbers of the active ones."""
    rows = encode_rows(features, states)
    return rows.indices * rows.values if isinstance(features, SparseFeatureMap) else rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Family):
    """One weight for each of the `states`, and one more for all others.

    Attributes:
        states: The most visited states.
        terminal: The states that occur only as terminal ones.
        numbered: Whether a state is one whole number, whose size may mean nothing.
        preferred: Whether other features must prove themselves against it, since it has no bias.
    """

    states: np.ndarray
    terminal: Any = None
    numbered: bool = False
    preferred: bool = False

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(hashed(self.states))

    @property
    def spacing(self) -> np.ndarray:
        """In each dimension, how near to one of its states another could be."""
        return np.array([_least_gap(x) for x in np.vstack([self.states, self.terminal]).T])

    def cells(self, states: np.ndarray) -> np.ndarray:
        """Each state's place."""
        return self._index.get_indexer(hashed(states)) % (len(self.states) + 1)

    def encode(self, states: np.ndarray, size: int) -> Matrix:
        return _ones_at(self.cells(states)[:, None], len(self.states) + 1)

    def exported(self, weights: np.ndarray) -> ValueFunction:
        """The value of any other state, plus a narrow bump on each that is known."""
        known = np.append(weights[:-1], np.zeros(len(self.terminal)))
        centers = np.vstack([self.states, self.terminal])
        # At an eighth of the least gap, a bump is below 1e-13 at every other state.
        features = Join(Constant(), RBF(centers, self.spacing / 8))
        return ValueFunction(features, np.append(weights[-1], known - weights[-1]))


def label(kind: str, scale: float) -> str:
    """A family's name, for people."""
    return f"{kind}, {'width' if kind == 'RBF' else 'scale'} {scale:g}" if scale else kind


def given(features: Any, dim: int) -> list[Family]:
    """The user's feature map, or each in a list of them."""
    maps = features if isinstance(features, list | tuple) else [features]
    if not maps:
        raise ValueError("features must be a feature map or a list of them, but is empty")
    names = [f"your features{f' [{i}]' * (len(maps) > 1)}" for i in range(len(maps))]
    ready = [as_features(each).for_dimension(dim) for each in maps]
    ridges = 1e-13, *RIDGES_PER_ROW[1:]
    return [Family(x, 0.0, y, (int(y.size),), ridges) for x, y in zip(names, ready, strict=True)]


def table_for(steps: Steps, final: np.ndarray) -> Table | None:
    """A table, if the log's states recur. `final` are the states in which episodes terminate."""
    state = steps.state
    sample = state[:: 1 + len(state) // _SAMPLE]
    varying = state[:, np.ptp(state, axis=0) > 0]
    numbered = varying.shape[1] == 1 and _is_whole(varying)
    if not numbered and len(distinct(sample)) > len(sample) / 2:
        return None
    known, first, visits = np.unique(hashed(state), return_index=True, return_counts=True)
    if len(known) > 0.9 * len(state):
        return None
    kept = first[np.lexsort([first, -visits])[:MOST_STATES]]
    final = distinct(final[np.isfinite(final).all(1)])
    final = final[~np.isin(hashed(final), np.append(known, hashed(steps.next_state)))]
    return Table(
        *("table", 0.0, None, (len(kept),), RIDGES_PER_ROW[:1]),
        states=state[kept],
        terminal=final[:MOST_STATES],
        numbered=numbered,
        preferred=numbered or len(state) >= _MANY_VISITS * len(kept),
    )


def smooth_families(
    states: np.ndarray,
    random: np.random.Generator,
    capacity: int | None = None,
    outputs: np.ndarray | None = None,
) -> list[Family]:
    """ELMs and RBFs of several scales. The first suits most logs, and the second is sharper.

    Each ELM begins with a step wherever the `outputs`, which have a row for each state, jump.
    """
    sample = states[some := random.permutation(len(states))[:_SAMPLE]]
    low, high, varies = bounds_of(states[:: 1 + len(states) // 2**17])
    capacity = capacity or (_LARGE if varies.sum() > 3 and len(states) >= 100 * _LARGE else _SMALL)
    sizes = tuple(size for size in (8, 12, 16, 24, 32, 48, 64, 96, 128, 256) if size <= capacity)

    weights = random.uniform(-1, 1, (capacity, len(low))) * varies
    biases = random.uniform(-1, 1, capacity)
    inputs, layers = (sample - low) / (high - low), list[Any]()
    for scale in _LOCAL_SCALES:
        layers.append(
            ("ELM of few inputs", scale, *_local(inputs, varies, capacity, scale, random))
        )
    layers += [("ELM", scale, scale * weights, scale * biases) for scale in ELM_SCALES]
    if walls := _walls(sample, low, high):
        scale = ELM_SCALES[1]
        layers.append(("ELM with walls", scale, *_gated(scale * weights, scale * biases, walls)))
    # The first unit is constant, so that size 1 is the model that ignores the state.
    lead, found = [np.zeros(len(low) + 1)], list[Family]()
    if outputs is not None:
        smooth = expit(inputs @ layers[0][2][1:_BASE].T + layers[0][3][1:_BASE])
        for i, at in thresholds(inputs, np.insert(smooth, 0, 1, axis=1), outputs[some]):
            lead.append(10 * _STEEPNESS * np.append(np.arange(len(low)) == i, -at))
    for kind, scale, *layer in layers:
        units = np.vstack([lead, np.column_stack(layer)[1:]])[:capacity]
        elm = ELM(units[:, :-1], units[:, -1], (low, high))
        found.append(Family(kind, scale, elm, (1,) * (not found) + sizes))
    visited, diagonal = distinct(sample), (high - low) * np.sqrt(max(varies.sum(), 1))
    centers, sizes = (
        np.resize(visited, weights.shape),
        tuple(np.unique(np.fmin(sizes, len(visited) + 1)).tolist()),
    )
    bumps = {x: Join(Constant(), RBF(centers[:-1], x * diagonal)) for x in RBF_WIDTHS}
    return found + [Family("RBF", *each, sizes) for each in bumps.items()]


def bounds_of(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A box around all but outliers, and which dimensions vary. The others get a nominal width."""
    low, high = np.quantile(states, [0.002, 0.998], axis=0)
    noise = 1e-14 * np.abs(states).max(0)
    low, high = np.where(high - low > noise, [low, high], [states.min(0), states.max(0)])
    varies = high - low > noise
    return low, np.where(varies, high, low + np.maximum(abs(low), 1)), varies


def hashed(states: np.ndarray) -> np.ndarray:
    """A number for each state, which equal states share."""
    return pd.util.hash_pandas_object(pd.DataFrame(states + 0.0), index=False).to_numpy()


def distinct(states: np.ndarray) -> np.ndarray:
    """Each state once, in order of first appearance."""
    return states[~pd.Index(hashed(states)).duplicated()]


def _local(
    inputs: np.ndarray, varies: np.ndarray, units: int, scale: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A nearly linear unit for each coordinate, and then units of one or two, centred on states.

    In a table of measurements few columns may matter, and a unit of them all is mostly noise.
    """
    inputs = inputs.clip(0, 1)
    columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
    turn, slope = np.arange(units) - 1, 1 / np.maximum(inputs.std(0), 0.05)
    rounds, weights = turn // len(columns), np.zeros((units, len(varies)))
    is_pair = (rounds > 2) & (rounds % 2 == 1) | (rounds > 5)
    weights[turn + 1, random.choice(columns, units)] = is_pair * random.normal(size=units)
    weights[turn + 1, columns[turn % len(columns)]] = 1
    weights *= slope * varies * np.where(rounds > 0, scale, 0.1)[:, None]
    return weights, -(weights * random.choice(inputs, units)).sum(1)


def _walls(states: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[tuple[int, int]]:
    """The faces of the box on which a many-valued coordinate piles up, as (dimension, 0 or 1)."""
    return [
        (i, side)
        for i, column in enumerate(states.T)
        for side, bound in enumerate([low[i], high[i]])
        if np.mean(column == bound) >= 0.01 and len(np.unique(column)) > 5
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


def _ones_at(columns: np.ndarray, size: int) -> Matrix:
    rows, active = columns.shape
    parts = np.ones(columns.size), columns.ravel(), active * np.arange(rows + 1)
    return sparse.csr_array(parts, shape=(rows, size))


def _is_whole(numbers: np.ndarray) -> bool:
    return bool((numbers == np.round(numbers)).all())


def _least_gap(column: np.ndarray) -> float:
    """How near another state could be. Whole numbers may lie between those that were seen."""
    if _is_whole(column):
        return 1.0
    return float(np.diff(np.unique(column)).min(initial=np.abs(column).max()))
