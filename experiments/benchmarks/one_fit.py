"""One LSTD-ELM fit on the 4-D Hop-world beside an expert's NumPy, on one core and then on all."""

import os
import subprocess
import sys

import jax
import numpy as np
from hop import CAPACITY, ENV, GAMMA, RIDGE, episodes, fit, units
from numpy_peer import numpy_fit
from threadpoolctl import threadpool_info
from timing import Compiled, at_its_best, report, side_by_side, tuned

import lstd_jax as lj

GAMMAS = np.linspace(0.5, 0.99, 16)


def over_gammas(gammas, features, data, points):
    return jax.vmap(lambda x: lj.LSTD(features, gamma=x, ridge=RIDGE).fit(data)(points))(gammas)


def main(cores):
    with jax.enable_x64(True):
        given = features, data, points = jax.device_get(
            (units(jax.random.key(1)), episodes(), ENV.evaluation_states())
        )
        truth = np.asarray(ENV.true_value(points, GAMMA))
        double, gammas = Compiled(fit, *given), Compiled(over_gammas, GAMMAS, *given)
    single = Compiled(fit, *given)

    def peer(block, gamma=GAMMA):
        layer = features.weights, features.biases
        return numpy_fit(*layer, data, points, gamma, [CAPACITY], [RIDGE], block)[0, 0]

    def in_float64(program):
        return jax.enable_x64(True)(program.__call__)

    programs = {"float32": single, "float64": in_float64(double), "gammas": in_float64(gammas)}
    programs["numpy"] = tuned(peer, *at_its_best(peer))
    found = jax.device_get({name: each() for name, each in programs.items()})
    assert found["float32"].dtype == np.float32
    np.testing.assert_allclose(found["float32"], found["numpy"], rtol=0, atol=1e-2)
    np.testing.assert_allclose(found["float64"], found["numpy"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(found["gammas"][-1], peer(256, GAMMAS[-1]), rtol=0, atol=1e-5)

    times = side_by_side(programs, repeats=15)
    kernel = next(each["architecture"] for each in threadpool_info() if each["user_api"] == "blas")
    ours, theirs = (np.abs(found[x] - truth).mean() for x in ("float32", "numpy"))
    work = f"LSTD-ELM, {len(data):,} rows, {CAPACITY} features, cores: {cores}"
    for name, label, against, target, program in [
        (
            "float32",
            f"{work}, float32, error {ours:.4f}",
            f"NumPy, error {theirs:.4f}",
            1.5,
            single,
        ),
        ("float64", "the same in float64", f"the same, on BLAS's {kernel} kernel", 1.15, double),
    ]:
        report(label, against, times[name], times["numpy"], target=target, program=program)
    ours, theirs = times["gammas"], times["float64"]
    report("16 discounts of it", "our one fit", ours, theirs, target=1 / 2.5, program=gammas)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1])
    elif not hasattr(os, "sched_setaffinity"):
        main(os.cpu_count())
    else:
        # A process inherits the cores of its parent, and XLA counts them as it starts.
        every = os.sched_getaffinity(0)
        for cores in {min(every)}, every:
            os.sched_setaffinity(0, cores)
            subprocess.run([sys.executable, __file__, str(len(cores))], check=True)
