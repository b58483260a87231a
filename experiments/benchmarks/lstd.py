"""Many sizes and ridges of LSTD-ELM on the 4-D Hop-world, beside NumPy and a plain `vmap`."""

import functools

import jax
import numpy as np
from hop import CAPACITY, ENV, GAMMA, RIDGE, SIZES, episodes, fit, masked_fit, units
from numpy_peer import numpy_fit
from timing import Compiled, at_its_best, report, side_by_side, tuned

import lstd_jax as lj

jax.config.update("jax_enable_x64", True)
KEY = jax.random.key(1)


def main():
    data, points, features = episodes(), ENV.evaluation_states(), units(KEY)
    on_host = jax.device_get((features.weights, features.biases, data, points))

    def peer(sizes, block):
        weights, biases, *rest = on_host
        layer = weights[: sizes[-1]], biases[: sizes[-1]]
        return numpy_fit(*layer, *rest, GAMMA, sizes, [RIDGE], block)[:, 0]

    def over_sizes(each_fit):
        return lambda data: jax.vmap(lambda size: each_fit(units(KEY, size), data, points))(SIZES)

    def over_ridges(data):
        def sizes(ridge):
            return over_sizes(functools.partial(fit, ridge=ridge))(data)

        return jax.vmap(sizes)(RIDGE * 10.0 ** np.arange(4))

    # Each size takes the settings that are best for the next multiple of 32.
    best = [at_its_best(functools.partial(peer, [size])) for size in SIZES[3::4]]
    peers = [tuned(functools.partial(peer, [size]), *best[i // 4]) for i, size in enumerate(SIZES)]
    lstd = lj.LSTD(features, gamma=GAMMA)
    square = np.random.default_rng(0).random((2048, 2048))
    programs = {
        "one": Compiled(fit, features, data, points),
        "sizes": Compiled(over_sizes(fit), data),
        "ridges": Compiled(over_ridges, data),
        "pass": Compiled(lj.LSTD.update, lstd, lstd.init(data), data),
        "product": Compiled(lambda x: x @ x, square),
        "saving": tuned(functools.partial(peer, SIZES), *best[-1]),
    }
    slow = {
        "sizes": programs["sizes"],
        "loop": lambda: np.vstack([each() for each in peers]),
        "masked": Compiled(over_sizes(masked_fit), data),
    }
    expected = slow["loop"]()
    for found in (slow["sizes"](), slow["masked"](), programs["ridges"]()[0], programs["saving"]()):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)

    times, slow_times = side_by_side(programs, repeats=9), side_by_side(slow, repeats=3)
    for name, against, target in [("loop", "a loop of that", 10), ("masked", "a plain `vmap`", 8)]:
        ours, theirs = slow_times["sizes"], slow_times[name]
        report("16 sizes of LSTD-ELM", against, ours, theirs, target=target, program=slow["sizes"])
    against = "NumPy that shares its pass too"
    report("16 sizes of LSTD-ELM", against, times["sizes"], times["saving"], program=slow["sizes"])
    ours, theirs = times["ridges"], times["one"]
    report(
        "16 sizes × 4 ridges", "our one fit", ours, theirs, target=0.5, program=programs["ridges"]
    )
    ideal = times["product"] * 2 * len(data) * CAPACITY**2 / (2 * len(square) ** 3)
    against = "2·n·m² operations at the rate of a 2048³ product"
    report("its pass", against, times["pass"], ideal, target=0.5, program=programs["pass"])


if __name__ == "__main__":
    main()
