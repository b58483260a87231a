"""Hop-world rollouts, beside vectorised NumPy."""

import jax
import numpy as np
from hop import ENV
from timing import Compiled, report, side_by_side

import lstd_jax as lj

jax.config.update("jax_enable_x64", True)
STEPS, LANES = 262_144, 256


def numpy_rollout():
    """All lanes at once, with the random numbers drawn beforehand, and laid end to end."""
    random, length, lanes = np.random.default_rng(0), STEPS // LANES, np.arange(LANES)
    action = random.integers(ENV.num_actions, size=(length, LANES))
    hops = ENV.hop * (1 + action % 2 + 0.2 * random.standard_normal((length, LANES)))
    places = lanes * ENV.dim + action // 2
    state, next_state = np.empty((2, length, LANES, ENV.dim))
    terminated, now = np.empty((length, LANES), bool), np.zeros((LANES, ENV.dim))
    for t in range(length):
        state[t] = now
        now.put(places[t], (now.take(places[t]) + hops[t]).clip(0, 1))
        next_state[t] = now
        terminated[t] = (now >= 1).all(1)
        now[terminated[t]] = 0
    columns = {"state": state, "next_state": next_state, "terminated": terminated, "action": action}
    columns["reward"] = np.where(terminated, -2 / 3, -1)
    return {k: v.swapaxes(0, 1).reshape(STEPS, *v.shape[2:]) for k, v in columns.items()}


def main():
    ours = Compiled(lambda key: lj.rollout(key, ENV, steps=STEPS, lanes=LANES), jax.random.key(0))
    # The two draw different numbers, so they can agree only in distribution.
    for name, column in numpy_rollout().items():
        np.testing.assert_allclose(getattr(ours(), name).mean(0), column.mean(0), rtol=0.02)
    times = side_by_side({"ours": ours, "numpy": numpy_rollout}, repeats=15)
    work = f"Hop-world rollout, {STEPS:,} rows in {LANES} lanes"
    report(work, "vectorised NumPy", times["ours"], times["numpy"], target=1.5, program=ours)


if __name__ == "__main__":
    main()
