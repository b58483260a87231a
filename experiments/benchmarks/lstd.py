"""LSTD-ELM on the 4-D Hop-world, beside blocked NumPy and a plain `vmap`."""

import functools
import os

import jax
import numpy as np
from hop import CAPACITY, ENV, GAMMA, RIDGE, SIZES, episodes, fit, masked_fit, units
from threadpoolctl import threadpool_limits
from timing import Compiled, report, side_by_side

import lstd_jax as lj

jax.config.update("jax_enable_x64", True)
KEY = jax.random.key(1)


def sigmoids(weights, biases, states):
    units = states @ -weights.T
    units -= biases
    np.exp(units, out=units)
    units += 1
    return np.reciprocal(units, out=units)


def numpy_fit(weights, biases, data, points, block):
    """Sigmoids in place, and one product on BLAS for each block of rows."""
    encode = functools.partial(sigmoids, weights, biases)
    matrix, vector = RIDGE * np.eye(len(biases)), np.zeros(len(biases))
    minus_discount = -GAMMA * ~data.terminated[:, None]
    for start in range(0, len(data), block):
        rows = slice(start, start + block)
        here, change = encode(data.state[rows]), encode(data.next_state[rows])
        change *= minus_discount[rows]
        change += here
        matrix += here.T @ change
        vector += data.reward[rows] @ here
    return encode(points) @ np.linalg.solve(matrix, vector)


def numpy_with_our_savings(weights, biases, data, points, block):
    """All sizes from one pass that encodes each state once, as ours does, but with no whitening."""
    encode = functools.partial(sigmoids, weights, biases)
    matrix, vector = RIDGE * np.eye(len(biases)), np.zeros(len(biases))
    minus_discount = -GAMMA * ~data.terminated[:, None]
    path = np.vstack([data.state, data.next_state[-1]])
    jumps = ~data.terminated & (data.next_state != path[1:]).any(1)
    for start in range(0, len(data), block):
        rows, encoded = slice(start, start + block), encode(path[start : start + block + 1])
        here, change = encoded[:-1], encoded[1:] * minus_discount[rows]
        change[jumps[rows]] = -GAMMA * encode(data.next_state[rows][jumps[rows]])
        change += here
        matrix += here.T @ change
        vector += data.reward[rows] @ here
    at_points = encode(points)
    return np.stack([at_points[:, :m] @ np.linalg.solve(matrix[:m, :m], vector[:m]) for m in SIZES])


def at_its_best(peer):
    """`peer(block)` with whichever block and number of BLAS threads is fastest here."""

    def run(block, threads):
        with threadpool_limits(threads):
            return peer(block)

    options = {
        (block, threads): functools.partial(run, block, threads)
        for block in (256, 1024, 4096)
        for threads in {1, os.cpu_count()}
    }
    times = side_by_side(options, repeats=3)
    block, threads = min(times, key=times.get)
    return functools.partial(threadpool_limits.wrap(limits=threads)(peer), block)


def main():
    data, points, features = episodes(), ENV.evaluation_states(), units(KEY)
    on_host = jax.device_get((features.weights, features.biases, data, points))

    def peer(size, block):
        weights, biases, *rest = on_host
        return numpy_fit(weights[:size], biases[:size], *rest, block)

    def over_sizes(each_fit):
        return lambda data: jax.vmap(lambda size: each_fit(units(KEY, size), data, points))(SIZES)

    def over_ridges(data):
        def sizes(ridge):
            return over_sizes(functools.partial(fit, ridge=ridge))(data)

        return jax.vmap(sizes)(RIDGE * 10.0 ** np.arange(4))

    peers = [at_its_best(functools.partial(peer, size)) for size in SIZES]
    lstd = lj.LSTD(features, gamma=GAMMA)
    square = np.random.default_rng(0).random((2048, 2048))
    programs = {
        "one": Compiled(fit, features, data, points),
        "sizes": Compiled(over_sizes(fit), data),
        "ridges": Compiled(over_ridges, data),
        "pass": Compiled(lj.LSTD.update, lstd, lstd.init(data), data),
        "product": Compiled(lambda x: x @ x, square),
        "numpy": peers[-1],
        "saving": at_its_best(functools.partial(numpy_with_our_savings, *on_host)),
    }
    slow = {
        "sizes": programs["sizes"],
        "loop": lambda: np.stack([each() for each in peers]),
        "masked": Compiled(over_sizes(masked_fit), data),
    }
    expected = slow["loop"]()
    for found in (slow["sizes"](), slow["masked"](), programs["ridges"]()[0], programs["saving"]()):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(programs["one"](), expected[-1], rtol=0, atol=1e-5)

    times, slow_times = side_by_side(programs, repeats=9), side_by_side(slow, repeats=3)
    work = f"LSTD-ELM, {len(data):,} rows, {CAPACITY} features"
    report(work, "blocked NumPy", times["one"], times["numpy"], target=1.5, program=programs["one"])
    for name, against, target in [("loop", "a NumPy loop", 12), ("masked", "a plain `vmap`", 8)]:
        ours, theirs = slow_times["sizes"], slow_times[name]
        report("16 sizes of it", against, ours, theirs, target=target, program=slow["sizes"])
    against = "NumPy that shares its pass and its features too, unwhitened"
    report("16 sizes of it", against, times["sizes"], times["saving"], program=slow["sizes"])
    ours, theirs = times["ridges"], times["one"]
    report(
        "16 sizes × 4 ridges", "our one fit", ours, theirs, target=0.5, program=programs["ridges"]
    )
    ideal = times["product"] * 4 * len(data) * CAPACITY**2 / (2 * len(square) ** 3)
    against = "4·n·m² operations at the rate of a 2048³ product"
    report("its pass", against, times["pass"], ideal, target=0.5, program=programs["pass"])


if __name__ == "__main__":
    main()
