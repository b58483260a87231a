"""LSTD on 4,096 tiles with the default ridge, beside SciPy's sparse products and a dense solve."""

import os

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
from threadpoolctl import threadpool_limits
from timing import Compiled, report, side_by_side

import lstd_jax as lj

jax.config.update("jax_enable_x64", True)
ENV, GAMMA = lj.envs.HopWorld(3), 0.85
TILES = lj.features.Tiles(ENV.bounds, tiles=8, tilings=8)


def with_scipy(active, data, ridge):
    """The active tiles are given to it for nothing."""
    rows, width = active[0].shape
    here, there = (
        scipy.sparse.csr_array(
            (np.repeat(values, width), indices.ravel(), width * np.arange(rows + 1)),
            (rows, TILES.capacity),
        )
        for indices, values in zip(active, [np.ones(rows), GAMMA * ~data.terminated], strict=True)
    )
    matrix = (here.T @ (here - there)).toarray(order="F")
    matrix[np.diag_indices_from(matrix)] += ridge
    factors = scipy.linalg.lu_factor(matrix, overwrite_a=True, check_finite=False)
    return here @ scipy.linalg.lu_solve(factors, data.reward @ here)


def main():
    data = jax.device_get(lj.rollout(jax.random.key(0), ENV, steps=100_000, lanes=50))
    plain, traced = (
        Compiled(lj.LSTD(TILES, gamma=GAMMA, trace_decay=x).fit, data) for x in (0, 0.9)
    )
    active = [np.asarray(jax.vmap(TILES.active)(x)) for x in (data.state, data.next_state)]
    value = plain().check()

    def peer():
        return with_scipy(active, data, float(value.ridge))

    np.testing.assert_allclose(value(data.state), peer(), atol=1e-5)
    # Both sides factorise in LAPACK, so both get its threads.
    with threadpool_limits(os.cpu_count()):
        times = side_by_side({"ours": plain, "traced": traced, "scipy": peer}, repeats=2)
    work = f"LSTD, {len(data):,} transitions on {TILES.capacity:,} tiles"
    report(work, "SciPy", times["ours"], times["scipy"], target=1, program=plain)
    report(
        "the same at λ = 0.9",
        "ours at λ = 0",
        times["traced"],
        times["ours"],
        target=0.2,
        program=traced,
    )


if __name__ == "__main__":
    main()
