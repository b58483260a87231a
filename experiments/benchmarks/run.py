"""Every benchmark, each in a process of its own, as Markdown.

python experiments/benchmarks/run.py [NAME ...]
"""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from timing import HEADER

AGAINST_PEERS = ["one_fit", "lstd", "tiles", "heads", "sweep_peer", "lspi", "ope", "rollouts"]
AGAINST_PEERS += ["givens", "choosing", "sparse", "family", "bayesian"]
ON_THEIR_OWN = ["control", "waiting", "compiling", "tricks", "scaling", "sweep", "cores", "logs"]
ON_THEIR_OWN += ["hashing", "reading", "decisions", "train"]
WITH_NO_FLAGS = ["sweep_peer", "lspi", "sweep", "cores", "logs", "decisions", "train"]


def run(name):
    """Whether the benchmark passed its own checks, and its peak memory in megabytes."""
    # Some machines pin an old BLAS kernel, which would slow the peers by a third.
    flags = ("OPENBLAS_", "OMP_", "XLA_", "JAX_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(flags)}
    if name not in WITH_NO_FLAGS:
        # OpenBLAS's threads fight XLA's. A peer that gains from them turns them on for itself.
        environment["OPENBLAS_NUM_THREADS"] = "1"
    script = Path(__file__).with_name(f"{name}.py")
    process = subprocess.Popen([sys.executable, script], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    return status == 0, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(names):
    if unknown := set(names) - {*AGAINST_PEERS, *ON_THEIR_OWN}:
        sys.exit(f"no benchmark {min(unknown)}; choose from {AGAINST_PEERS + ON_THEIR_OWN}")
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, {versions}\n\n{HEADER}", flush=True)
    outcomes = {}
    for name in AGAINST_PEERS + ON_THEIR_OWN:
        if name in names or not names:
            if name in ON_THEIR_OWN:
                print(flush=True)
            outcomes[name] = run(name)
    peaks = ", ".join(f"{name} {peak:,.0f} MB" for name, (_, peak) in outcomes.items())
    print(f"\nPeak memory of each process, with its peers: {peaks}.")
    if failed := [name for name, (passed, _) in outcomes.items() if not passed]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
