"""Least squares on a whole log. Only features are compiled, and for no particular length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import linalg, sparse

_BLOCK = 16_384
_MOST_KEPT = 2**25

Matrix = Any
"""A NumPy array or a sparse one."""


class Encoded:
    """φ of each state, in blocks of rows. Those of a long log are computed again at each use."""

    def __init__(self, encode: Callable[[np.ndarray], Matrix], states: np.ndarray) -> None:
        def block(start: int) -> Matrix:
            return encode(states[start : start + _BLOCK])

        first = block(0)
        self.rows, self.size, self.is_sparse = len(states), first.shape[1], sparse.issparse(first)
        kept = None if self.rows * self.size <= _MOST_KEPT else 1
        self._block = lru_cache(kept)(lambda start: block(start) if start else first)
        self.whole: Any = encode(states) if self.is_sparse else None

    def at(self, rows: np.ndarray) -> np.ndarray:
        """Some rows of one block, in order."""
        block = self._block(rows[0] // _BLOCK * _BLOCK)
        return block if len(rows) == len(block) else block[rows % _BLOCK]


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix Ξ whose rows have a copy of φ(s) for each action, times that action's probability.

    Attributes:
        probabilities: A row for each state. `None` if there is one action.
    """

    phi: Encoded
    probabilities: Any = None

    @cached_property
    def shares(self) -> np.ndarray:
        return np.ones((self.phi.rows, 1)) if self.probabilities is None else self.probabilities

    @property
    def size(self) -> int:
        return self.shares.shape[1] * self.phi.size

    @cached_property
    def sparse(self) -> Any:
        """All of Ξ, if φ is sparse."""
        rows, actions = self.shares.nonzero()
        part = self.phi.whole[rows].tocoo()
        places = rows[part.row], self.phi.size * actions[part.row] + part.col
        entries = part.data * self.shares[rows, actions][part.row]
        return sparse.csr_array((entries, places), shape=(self.phi.rows, self.size))

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        """Ξ·weights, for a vector or a matrix of them."""
        if self.phi.is_sparse:
            return self.sparse @ weights
        each = weights.reshape(self.shares.shape[1], self.phi.size, -1)
        found = np.zeros((self.phi.rows, each.shape[-1]))
        for action, rows, share, phi in self._groups():
            found[rows] += share * (phi @ each[action])
        return found.reshape(-1, *weights.shape[1:])

    def inner(self, columns: np.ndarray) -> np.ndarray:
        """Ξᵀ·columns, for a vector or a matrix of them."""
        if self.phi.is_sparse:
            return self.sparse.T @ columns
        flat = columns.reshape(len(columns), -1)
        found = np.zeros((self.shares.shape[1], self.phi.size, flat.shape[1]))
        for action, rows, share, phi in self._groups():
            found[action] += phi.T @ (share * flat[rows])
        return found.reshape(-1, *columns.shape[1:])

    def cross(self, weight: np.ndarray, other: "Design") -> Matrix:
        """Ξᵀ·diag(weight)·Ξ′, where Ξ has the logged actions and Ξ′ is of the same rows."""
        if self.phi.is_sparse:
            return self.sparse.T @ other.sparse.multiply(weight[:, None]).tocsr()
        found = np.zeros(
            (self.shares.shape[1], self.phi.size, other.shares.shape[1], other.phi.size)
        )
        for action, rows, _, phi in self._groups():
            shares = weight[rows, None] * other.shares[rows]
            theirs = phi if other.phi is self.phi else other.phi.at(rows)
            for onward in np.flatnonzero(shares.any(0)):
                some = _nonzero(shares[:, onward])
                found[action, :, onward] += phi[some].T @ (
                    shares[some, onward, None] * theirs[some]
                )
        return found.reshape(self.size, -1)

    def quadratic(self, matrix: np.ndarray) -> np.ndarray:
        """ξᵀ·matrix·ξ for each row of logged actions."""
        blocks, found = (
            matrix.reshape(2 * (self.shares.shape[1], self.phi.size)),
            np.empty(self.phi.rows),
        )
        for action, rows, _, phi in self._groups():
            found[rows] = np.einsum("nm,nm->n", phi @ blocks[action, :, action], phi)
        return found

    @cached_property
    def _rows(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each action in each block, the rows in which it has a share, and those shares."""
        found = []
        for start in range(0, self.phi.rows, _BLOCK):
            for action, column in enumerate(self.shares[start : start + _BLOCK].T):
                if len(rows := np.flatnonzero(column)):
                    found.append((action, start + rows, column[rows, None]))
        return found

    def _groups(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        return ((action, rows, share, self.phi.at(rows)) for action, rows, share in self._rows)


def _nonzero(column: np.ndarray) -> Any:
    return slice(None) if column.all() else np.flatnonzero(column)


def dense(matrix: Matrix) -> np.ndarray:
    """As a NumPy array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def ridges(squares: np.ndarray, actions: int, ridge_per_row: float) -> np.ndarray:
    """The ridge on each weight: a share of its feature's sum of squares, so in its own units.

    The first feature is usually the constant, so it has next to none.
    """
    total = squares.reshape(actions, -1).sum(0)
    total = total * np.where(np.arange(len(total)), 1, min(1e-10 / max(ridge_per_row, 1e-10), 1))
    return np.tile(np.where(total > 0, ridge_per_row * total, 1), actions)


class Regression:
    """Weighted least squares on a design, factorised once.

    Attributes:
        counts: In a table, the weight of each state and action. It has no ridge.
    """

    def __init__(self, design: Design, weight: np.ndarray, ridge_per_row: float) -> None:
        self.design, self.weight = design, weight
        gram = design.cross(weight, design)
        self.is_table = design.phi.is_sparse and design.phi.whole.nnz == len(weight)
        self.counts = gram.diagonal()
        if self.is_table:
            inverse = np.divide(1, self.counts, np.zeros(len(self.counts)), where=self.counts > 0)
            self.solve = sparse.diags_array(inverse).tocsr().__matmul__
        else:
            penalty = np.diag(ridges(gram.diagonal(), design.shares.shape[1], ridge_per_row))
            factor = linalg.lu_factor(dense(gram) + penalty)
            self.solve = lambda x: linalg.lu_solve(factor, dense(x), check_finite=False)

    def fit(self, columns: np.ndarray) -> np.ndarray:
        """The weights that best predict a vector, or each column of a matrix."""
        return self.solve(self.design.inner((self.weight * columns.T).T))

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """What the fit leaves of them."""
        return columns - self.design @ self.fit(columns)

    def spread(self, functional: np.ndarray) -> np.ndarray:
        """The weights ω on the rows with which functional·fit(y) = ω·y."""
        return (self.weight * (self.design @ self.solve(functional)).T).T

    @cached_property
    def leverage(self) -> np.ndarray:
        """How much of each row's own target is in its fitted value."""
        size = self.design.size
        if self.is_table:
            return self.spread(np.ones(size))
        if self.design.phi.is_sparse:
            return np.full(len(self.weight), min(size / len(self.weight), 1))
        return (self.weight * self.design.quadratic(self.solve(np.eye(size)))).clip(0, 1)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The factor from a row's residual to that of a fit without it. A table needs none."""
        return np.where(self.is_table, 1, 1 / np.maximum(1 - self.leverage, 0.1))
