"""The ELM sweep in float32 on JAX's default device, beside a plain `vmap` and two CPU cores.

    python experiments/benchmarks/gpu.py [SEEDS]

It is meant for a GPU, with the default of 1,000 seeds, and runs unchanged on a CPU with fewer.
"""

import os
import subprocess
import sys

import jax
import numpy as np
from hop import CAPACITY, ENV, SIZES, fit, masked_fit, units
from timing import HEADER, Compiled, report, side_by_side

import lstd_jax as lj

ROWS, CHUNK = 65_536, 50


def sweep_of(each_fit, seeds):
    """Every size for every seed, `CHUNK` seeds at a time."""
    points = ENV.evaluation_states()

    def run(key):
        data_key, feature_key = jax.random.split(key)
        data = lj.rollout(data_key, ENV, steps=ROWS, lanes=256)
        return jax.vmap(lambda size: each_fit(units(feature_key, size), data, points))(SIZES)

    keys = jax.random.split(jax.random.key(0), seeds)
    return Compiled(lambda keys: jax.lax.map(run, keys, batch_size=min(seeds, CHUNK)), keys)


def seconds_a_seed_on_two_cores():
    program = (
        "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]); import gpu; "
        "print(gpu.side_by_side({0: gpu.sweep_of(gpu.fit, 8)})[0] / 8)"
    )
    settings = {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    options = {"cwd": os.path.dirname(os.path.abspath(__file__)), "env": os.environ | settings}
    return float(subprocess.check_output([sys.executable, "-c", program], **options))


def main(seeds=1000):
    square = np.random.default_rng(0).random((4096, 4096), np.float32)
    programs = {
        "ours": sweep_of(fit, seeds),
        "plain": sweep_of(masked_fit, seeds),
        "product": Compiled(lambda x: jax.numpy.dot(x, x, precision="highest"), square),
    }
    ours = programs["ours"]
    assert np.isfinite(ours()).all(), "a fit failed"
    np.testing.assert_array_equal(ours(), ours(), "the same seed gave two results")
    truth = ENV.true_value(ENV.evaluation_states(), 0.85)
    # The plain fits sum in float32, so they can agree only at few features.
    errors = {k: np.median(np.abs(programs[k]() - truth).mean(-1), 0) for k in ("ours", "plain")}
    np.testing.assert_allclose(errors["ours"][0], errors["plain"][0], rtol=0.1)
    assert errors["ours"][-1] < 0.5 * errors["ours"][0], "many features are no better than few"

    times = side_by_side(programs, repeats=2)
    ideal = times["product"] * seeds * 2 * ROWS * CAPACITY**2 / (2 * len(square) ** 3)
    print(f"On {jax.devices()[0].device_kind}, the median MAE at {CAPACITY} features is", end=" ")
    print(f"{errors['ours'][-1]:.4f}, and {errors['plain'][-1]:.4f} the plain way.\n\n{HEADER}")
    for against, theirs, target in [
        ("a plain `vmap`", times["plain"], 8),
        ("ours on two CPU cores", seeds * seconds_a_seed_on_two_cores(), 100),
        ("2·n·m² operations at the rate of a 4096³ product", ideal, 0.4),
    ]:
        work = f"16 sizes × {seeds:,} seeds"
        report(work, against, times["ours"], theirs, target=target, program=ours)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
