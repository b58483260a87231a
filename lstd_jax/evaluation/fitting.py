"""LSTD on any subset of a log's rows, in chunks of one shape so that nothing compiles twice."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import equinox as eqx
import jax
import numpy as np
from tqdm.auto import tqdm

from lstd_jax.features import FeatureMap
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.learners.lstd import LSTD, LSTDState
from lstd_jax.learners.system import System
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

_CHUNK = 4096
_USED = ("state", "reward", "next_state", "terminated", "truncated")


def chunks(fields: Fields, rows: np.ndarray) -> Iterator[Transitions]:
    """The given rows, with padding to fill the last chunk."""
    for start in range(0, len(rows), _CHUNK):
        own = rows[start : start + _CHUNK]
        padded = {name: fields[name][np.resize(own, _CHUNK)] for name in _USED}
        yield Transitions(**padded, weight=np.arange(_CHUNK) < len(own))


def blank_state(learner: LSTD, states: np.ndarray) -> LSTDState:
    """`learner.init` on an even sample of the states."""
    return learner.init(states[np.linspace(0, len(states) - 1, _CHUNK).astype(int)])


def learn(learner: LSTD, state: LSTDState, data: Iterable[Transitions]) -> LSTDState:
    """One pass."""
    for chunk in data:
        # Waiting keeps chunks from piling up in memory ahead of the computation.
        state = jax.block_until_ready(learner.update(state, chunk))
    return state


def with_settings(learner: LSTD, *, size: int, ridge: float) -> LSTD:
    """The learner for another solve of the same sums."""
    features = eqx.tree_at(lambda each: each.size, learner.features, np.int32(size))
    return LSTD(features, gamma=learner.gamma, trace_decay=learner.trace_decay, ridge=ridge)


def encoded(features: FeatureMap, states: np.ndarray) -> Iterator[np.ndarray]:
    """The features of the states, a chunk at a time."""
    for start in range(0, len(states), _CHUNK):
        own = states[start : start + _CHUNK]
        yield np.asarray(_encode(features, np.resize(own, (_CHUNK, own.shape[1]))))[: len(own)]


def values_at(features: FeatureMap, weights: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The values of any number of states."""
    return np.concatenate([rows @ weights for rows in encoded(features, states)], dtype=float)


@jax.jit
def _encode(features: FeatureMap, states: jax.Array) -> jax.Array:
    return features(states)


class Refits:
    """LSTD's sums over each of several groups of rows.

    The sums are linear in the rows, so a fit that counts each group any number of times costs one
    solve and no further pass.
    """

    def __init__(self, learner: LSTD, fields: Fields, groups: Sequence[np.ndarray]) -> None:
        self.learner = learner
        blank = blank_state(learner, fields["state"])
        # Sums add only in common coordinates, and unusual rows widen them: if so, go round again.
        while True:
            whitening, states = blank.system.whitening, []
            for rows in tqdm(groups, "fitting all rows", leave=False):
                states.append(learn(learner, blank, chunks(fields, rows)))
                blank = _replace(blank, blank.system, states[-1].system)
            if eqx.tree_equal(whitening, blank.system.whitening):
                break
        self.state = states[-1]
        sums = [dataclasses.replace(state.system, whitening=None) for state in states]
        self.sums = jax.tree.map(lambda *each: np.stack(each), *sums)

    def fit(self, counts: np.ndarray) -> ValueFunction:
        """The fit to a log that holds group g `counts[g]` times."""
        sums = jax.tree.map(lambda x: np.tensordot(counts.astype(x.dtype), x, 1), self.sums)
        return self.learner.solve(_replace(self.state, sums, self.state.system))


def _replace(state: LSTDState, sums: System, coordinates: System) -> LSTDState:
    system = dataclasses.replace(sums, whitening=coordinates.whitening)
    return dataclasses.replace(state, system=system)
