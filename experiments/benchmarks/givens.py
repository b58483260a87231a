"""Rows a second into a QR factor of order 122, beside SciPy's `qr_insert` and a loop in C.

    python experiments/benchmarks/givens.py

It needs a C compiler, `cc`. Our side runs on JAX's default device. The second table is for
accelerators: it sets the row update that learners use against the plain scan, over a batch.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from scipy.linalg import qr_insert
from timing import seconds, side_by_side

import lstd_jax as lj
from lstd_jax.io.report import markdown_table
from lstd_jax.linalg.rotations import row_update

jax.config.update("jax_enable_x64", True)

M, CAPACITY, GAMMA = 122, 128, 0.99
FEW, MANY = 4_000, 50_000
START = np.sqrt(1e-3) * np.eye(M, M + 1)
ROWS = np.random.default_rng(0).normal(size=(MANY, M + 1))


def with_scipy(factor, rows):
    identity, factor = np.eye(M, order="F"), np.asfortranarray(factor)
    for row in rows:
        factor = qr_insert(identity, factor, row, M, check_finite=False)[1][:M]
    return factor


def compile_c():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "givens.so")
        flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        add_rows = ctypes.CDLL(library).add_rows
    array = np.ctypeslib.ndpointer(np.float64, flags="C")
    add_rows.argtypes, add_rows.restype = [array, array, ctypes.c_long, ctypes.c_long], None

    def with_c(factor, rows):
        factor = factor.copy()
        add_rows(factor, rows.copy(), M, len(rows))
        return factor

    return with_c


def scanned(update):
    return jax.jit(lambda f, rows: jax.lax.scan(lambda f, row: (update(f, row), None), f, rows)[0])


def assert_same(factor, expected):
    upright = np.sign(np.diagonal(factor, axis1=-2, axis2=-1))[..., None] * factor
    np.testing.assert_allclose(upright, expected, atol=1e-9)


def one_learner():
    env = lj.envs.PuddleGrid()
    data = lj.rollout(jax.random.key(0), env, env.optimal_policy(GAMMA), steps=MANY)
    learner = lj.LSSVM(lj.kernels.Gaussian(0.1), gamma=GAMMA, capacity=CAPACITY)
    with_c, scan = compile_c(), scanned(lj.linalg.givens_update)
    few, many = jax.device_put((ROWS[:FEW], ROWS))
    contenders = {
        "scipy.linalg.qr_insert in a loop": (FEW, lambda: with_scipy(START, ROWS[:FEW])),
        "the rotations in C": (MANY, lambda: with_c(START, ROWS)),
        "givens_update in a scan": (FEW, lambda: scan(START, few)),
        "block_update": (MANY, lambda: lj.linalg.block_update(START, many)),
        f"LSSVM.fit, puddle, capacity {CAPACITY}": (MANY, lambda: learner.fit(data)),
    }
    work = {name: call for name, (_, call) in contenders.items()}
    first = {name: seconds(call) for name, call in work.items()}
    best = side_by_side(work)

    scipy, c, givens, block, value = (call() for call in work.values())
    assert_same(scipy, with_c(START, ROWS[:FEW]))
    assert_same(givens, with_c(START, ROWS[:FEW]))
    assert_same(block, c)
    assert lj.Status(value.status).usable

    rates = {name: rows / best[name] for name, (rows, _) in contenders.items()}
    peers = list(rates.values())[:2]
    rows = [
        (name, f"{rate:,.0f}", *(rate / peer for peer in peers), f"{first[name] - best[name]:.1f}")
        for name, rate in rates.items()
    ]
    print(markdown_table(["Way", "Rows/s", "× qr_insert", "× C", "Compiling, s"], rows))
    print(f"\nLSSVM's dictionary reached {value.features.size} centres.\n")


def many_learners(learners, steps=10):
    starts = jax.device_put(np.broadcast_to(START, (learners, M, M + 1)))
    rows = jax.device_put(ROWS[: learners * steps].reshape(learners, steps, M + 1))
    plain, ours = (scanned(jax.vmap(each)) for each in (lj.linalg.givens_update, row_update))
    rows = rows.swapaxes(0, 1)
    assert_same(ours(starts, rows), plain(starts, rows))
    best = side_by_side({"plain": lambda: plain(starts, rows), "ours": lambda: ours(starts, rows)})
    rates = [learners * steps / each for each in best.values()]
    return learners, f"{rates[0]:,.0f}", f"{rates[1]:,.0f}", rates[1] / rates[0]


if __name__ == "__main__":
    print(f"float64, on {jax.devices()[0].device_kind}\n")
    one_learner()
    batches = [10, 100] if jax.default_backend() == "cpu" else [10, 100, 1000]
    header = ["Learners", "Scanned rows/s", "Learners' rows/s", "Ratio"]
    print(markdown_table(header, map(many_learners, batches)))
