"""LSTD on any subset of a log's rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from tqdm.auto import tqdm

from lstd_jax.core.jit import jit
from lstd_jax.core.padding import map_points
from lstd_jax.core.transitions import Transitions
from lstd_jax.features import ELM, RBF, FeatureMap
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.learners.least_squares.lstd import LSTD
from lstd_jax.selection.cross_validation import without_each_fold
from lstd_jax.value import ValueFunction

TRACE_DECAYS = (0.0, 0.7, 0.95)
RIDGES_PER_ROW = (1e-10, 1e-8, 1e-6, 1e-4)

_GROUPS = 20
_ROWS_AT_ONCE = 2048
_USED = ("state", "reward", "next_state", "terminated", "truncated", "discount")


class ELMOrRBF(FeatureMap):
    """Either map, chosen at run time. Compiling LSTD for each would take longer than the fits."""

    elm: ELM
    rbf: RBF
    radial: Bool[Array, ""]
    size: Int[Array, ""]
    same_units: ClassVar[bool] = True

    @property
    def dim(self) -> int:
        return self.elm.dim

    @property
    def capacity(self) -> int:
        return self.elm.capacity

    def encode(self, observation: Float[Array, " dim"]) -> Float[Array, " capacity"]:
        return jax.lax.cond(
            self.radial, lambda: self.rbf.encode(observation), lambda: self.elm.encode(observation)
        )


@dataclass(frozen=True, eq=False)
class Family:
    """Candidates that share their features, of which each uses the first `size`.

    Attributes:
        scale: An ELM's scale, or an RBF's width as a share of the diagonal of the bounds.
        fields: The log, as the learner is to see it.
        trace_decays: Families are compared at the first, which needs fewest rows.
    """

    kind: str
    scale: float
    features: FeatureMap
    sizes: tuple[int, ...]
    fields: Fields
    gamma: float
    trace_decays: tuple[float, ...] = TRACE_DECAYS
    ridges_per_row: tuple[float, ...] = RIDGES_PER_ROW

    def learner(self, trace_decay: float, size: int = 1, ridge: float = 0.0) -> LSTD:
        """One candidate. All with the same trace decay can solve the same state."""
        # Exactly 0 is a program of its own, which pays for its compilation only if it is alone.
        trace_decay = max(trace_decay, 1e-12) if len(self.trace_decays) > 1 else trace_decay
        return LSTD(self.sized(size), gamma=self.gamma, trace_decay=trace_decay, ridge=ridge)

    def data(self, rows: np.ndarray | slice) -> Transitions:
        """These rows of the log."""
        return Transitions(**{name: x[rows] for name, x in self.fields.items() if name in _USED})

    def values(self, weights: np.ndarray, rows: np.ndarray, column: str = "state") -> np.ndarray:
        """The values of some rows' states or next states, under each column of `weights`."""
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        encoded = (map_points(_encode, self.features, self.fields[column][x]) for x in parts)
        return np.concatenate([np.asarray(each) @ weights for each in encoded], dtype=float)

    def learned(self, values: np.ndarray) -> np.ndarray:
        """The user's values, as the learner sees them."""
        return values

    def exported(self, value: ValueFunction) -> ValueFunction:
        """A fit as a function of the user's states, on features that `lj.load` knows."""
        both = value.features
        assert isinstance(both, ELMOrRBF)
        features = eqx.tree_at(lambda x: x.size, both.rbf if both.radial else both.elm, both.size)
        return eqx.tree_at(lambda x: x.features, value, features)

    def regressing(self, values: np.ndarray) -> Self:
        """The family whose fits are regressions of these values, one for each row."""
        return replace(self, fields=self.fields | {"reward": values}, gamma=0.0)

    def sized(self, size: int) -> FeatureMap:
        """The features of one candidate."""
        return eqx.tree_at(lambda x: x.size, self.features, np.int32(size))


class Given(Family):
    """The user's own features, whose units are unknown. A ridge of 0 stands for the default."""

    def learner(self, trace_decay: float, size: int = 1, ridge: float = 0.0) -> LSTD:
        decay = super().learner(trace_decay).trace_decay
        return LSTD(self.features, gamma=self.gamma, trace_decay=decay, ridge=ridge or None)

    def exported(self, value: ValueFunction) -> ValueFunction:
        return value

    def sized(self, size: int) -> FeatureMap:
        return self.features


@jit
def _encode(features: FeatureMap, states: Array) -> Array:
    return jax.vmap(features.encode)(states)


@dataclass(frozen=True)
class Fit:
    """One candidate, fitted to the whole log.

    Attributes:
        unit: For each row, the number of its episode or stretch. These are in random order.
    """

    family: Family
    learner: LSTD
    unit: np.ndarray

    @cached_property
    def value(self) -> ValueFunction:
        return self.learner.fit(self.family.data(slice(None)))

    def values(self, rows: np.ndarray, column: str = "state") -> np.ndarray:
        """The values of some rows' states or next states."""
        return self.family.values(np.asarray(self.value.weights), rows, column)

    @cached_property
    def group(self) -> np.ndarray:
        """For each row, the refit that leaves it out."""
        return self.unit % _GROUPS

    def refitted_values(self, rows: np.ndarray, column: str = "state") -> np.ndarray:
        """`values` with each group left out in turn, for the jackknife. A failed refit has NaN."""
        return self.family.values(self._refits, rows, column)

    @cached_property
    def _refits(self) -> np.ndarray:
        groups, data = int(self.group.max()) + 1, self.family.data(slice(None))
        with tqdm(desc="refits", total=groups, leave=False) as progress:

            def weights(value: ValueFunction, group: int) -> Array:
                progress.update()
                return value.weights

            return np.asarray(without_each_fold(weights, self.learner, data, self.group, groups)).T
