"""The solve by panels against NumPy's."""

import jax
import numpy as np
import pytest

from lstd_jax.linalg import solve


@pytest.mark.parametrize("whole", [8, 64], ids=["by panels", "whole"])
def test_it_solves_a_matrix_that_needs_pivoting_and_so_does_its_transpose(whole, monkeypatch):
    monkeypatch.setattr(solve, "_WHOLE", whole)
    random = np.random.default_rng(0)
    matrix, columns = random.normal(size=(21, 21)) * (1 - np.eye(21)), random.normal(size=(21, 3))

    @jax.jit
    def both(matrix):
        found, pull_back = jax.vjp(solve.inverse_of(matrix), columns)
        return found, pull_back(columns)[0]

    expected = [np.linalg.solve(x, columns) for x in (matrix, matrix.T)]
    np.testing.assert_allclose(both(matrix), expected, rtol=0, atol=1e-11)
