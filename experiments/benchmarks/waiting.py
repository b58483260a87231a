"""What a user waits for outside `jit`: the first fit, and data of many lengths."""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import seconds

import lstd_jax as lj
from lstd_jax.io.report import markdown_table

jax.config.update("jax_enable_x64", True)
ROWS, SIZE, BLOCK, GAMMA = 131_072, 128, 1024, 0.9
RANDOM = np.random.default_rng(0)
PATH, REWARD = RANDOM.random((ROWS + 1, 4)), RANDOM.normal(size=ROWS)
WEIGHTS, BIASES = RANDOM.uniform(-1, 1, (SIZE, 4)), RANDOM.uniform(-1, 1, SIZE)
FEATURES = lj.features.ELM(WEIGHTS, BIASES, (np.zeros(4), np.ones(4)))
LEARNERS = [
    lj.LSTD(FEATURES, gamma=GAMMA),
    lj.BRM(FEATURES, gamma=GAMMA),
    lj.LSSVM(lj.kernels.Gaussian(0.5), gamma=GAMMA, capacity=SIZE),
    lj.RecursiveLSTD(FEATURES, gamma=GAMMA),
    lj.LSPE(FEATURES, gamma=GAMMA),
    *(each(FEATURES, gamma=GAMMA, step_size=0.001) for each in (lj.TD, lj.GTD2, lj.TDC, lj.TDRC)),
]


@jax.jit
def bare(weights, biases, path, reward):
    """LSTD as one scan, with no padding, traces or guard."""

    def encode(states):
        return jax.nn.sigmoid(states @ weights.T + biases)

    def add(sums, start):
        rows = encode(jax.lax.dynamic_slice_in_dim(path, start, BLOCK + 1))
        paid = jax.lax.dynamic_slice_in_dim(reward, start, BLOCK)
        return (
            sums[0] + rows[:-1].T @ (rows[:-1] - GAMMA * rows[1:]),
            sums[1] + paid @ rows[:-1],
        ), None

    zeros = jnp.zeros((SIZE, SIZE)), jnp.zeros(SIZE)
    (matrix, vector), _ = jax.lax.scan(add, zeros, jnp.arange(0, ROWS, BLOCK))
    return jnp.linalg.solve(matrix + 1e-3 * jnp.eye(SIZE), vector)


def transitions(start, stop):
    return lj.Transitions(
        state=PATH[start:stop], next_state=PATH[start + 1 : stop + 1], reward=REWARD[start:stop]
    )


FIRST_CALLS = {
    "bare": lambda: bare(WEIGHTS, BIASES, PATH, REWARD),
    "ours": lambda: LEARNERS[0].fit(transitions(0, ROWS)),
}


def in_a_new_process(name):
    return float(subprocess.check_output([sys.executable, __file__, name]))


def of_many_lengths(call, ends):
    """The time of the first call, and of all of them."""
    jax.clear_caches()
    first = seconds(lambda: call(0, ends[0]))
    return first, first + seconds(lambda: [call(*each) for each in itertools.pairwise(ends)])


def feeding(learner):
    states = [learner.init(PATH)]

    def update(start, stop):
        states[0] = learner.update(states[0], transitions(start, stop))
        return states[0]

    return update


def row(work, first, whole, target):
    verdict = "met" if whole <= target * first else "**missed**"
    return [
        work,
        f"{first:.2f} s",
        f"{whole:.2f} s",
        f"{whole / first:.2f}",
        f"{target}: {verdict}",
    ]


def main():
    firsts = np.median([[in_a_new_process(name) for name in FIRST_CALLS] for _ in range(3)], 0)
    rows = [row("The first `LSTD.fit` of a process, against a bare scan's", *firsts, 2.5)]
    data = lj.rollout(jax.random.key(0), lj.envs.CartPole(), steps=5000)
    ends = (np.flatnonzero(data.terminated)[:100] + 1).tolist()
    for learner in LEARNERS:
        work = f"100 episodes to `{type(learner).__name__}.update`, against the first"
        rows.append(row(work, *of_many_lengths(feeding(learner), ends), 4))
    value = lj.ValueFunction(FEATURES, BIASES)
    times = of_many_lengths(lambda start, stop: value(PATH[start:stop]), ends)
    rows.append(row("Their values, against the first's", *times, 4))
    print(markdown_table(["Outside `jit`", "Base", "Time", "Ratio", "Target"], rows))


if __name__ == "__main__":
    if sys.argv[1:]:
        jax.block_until_ready(jax.device_put(0.0))  # Starting the backend is not part of either.
        print(seconds(FIRST_CALLS[sys.argv[1]]))
    else:
        main()
