"""`train` from a cold start and warm, beside the DQN that `make bench-peers` puts in a venv."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parents[1] / ".venv-sb3" / "bin" / "python"
TASKS = {
    "CartPole-v1": 10_000,
    "MountainCar-v0": 20_000,
    "Pendulum-v1": 10_000,
    "MountainCarContinuous-v0": 10_000,
}
DISCRETE, COLD, WARM, AGENTS = list(TASKS)[:2], 10, 3, 32


def ours(name):
    """In a process of its own, so that nothing is compiled. Imports count on neither side."""
    import jax

    import lstd_jax as lj
    from lstd_jax.evaluation.training import make, scores

    env, times, found = make(name), [], []
    for seed in range(4):
        start = time.perf_counter()
        run = lj.control.train(jax.random.key(seed), env, steps=TASKS[name], progress=False)
        jax.block_until_ready(run)
        times.append(time.perf_counter() - start)
        found.append(float(scores(jax.random.key(9), env, run.policy, 100).mean()))
    print(json.dumps({"cold": times[0], "warm": sorted(times[1:])[1], "scores": found}))


def in_a_sweep():
    import lstd_jax as lj

    def run(key):
        return {"status": lj.control.train(key, lj.envs.CartPole(), steps=10_000).status}

    start = time.perf_counter()
    assert not lj.sweep(run, seeds=AGENTS, progress=False).status.any()
    print(f"\n`lj.sweep` trains {AGENTS} cart-poles in {time.perf_counter() - start:.0f} s.")


def printed(*command):
    return json.loads(subprocess.check_output([str(x) for x in command]).splitlines()[-1])


def main():
    print(f"| Task | Cold (≤ {COLD} s) | Warm (≤ {WARM} s) | Scores | DQN | Its scores | Ratios |")
    print("|---" * 7 + "|")
    for name in TASKS:
        found, theirs = printed(sys.executable, __file__, name), [""] * 3
        times = [
            f"{found[x]:.1f} s" + " **missed**" * (found[x] > most)
            for x, most in [("cold", COLD), ("warm", WARM)]
        ]
        if name in DISCRETE and PEER_PYTHON.exists():
            # One seed on one thread and another on all. The faster counts.
            peer, threads = (PEER_PYTHON, HERE / "dqn_peer.py", name), [1, os.cpu_count()]
            runs = [printed(*peer, seed, each) for seed, each in enumerate(threads)]
            seconds = min(run["seconds"] for run in runs)
            ratios = f"{seconds / found['cold']:.1f} cold, {seconds / found['warm']:.1f} warm"
            theirs = [f"{seconds:.0f} s", ", ".join(f"{x['score']:.0f}" for x in runs), ratios]
        cells = [name, *times, ", ".join(f"{x:.0f}" for x in found["scores"]), *theirs]
        print("| " + " | ".join(cells) + " |", flush=True)
    in_a_sweep()


if __name__ == "__main__":
    ours(sys.argv[1]) if sys.argv[1:] else main()
