"""Time and memory of `read_transitions` on CSV logs, beside `pandas.read_csv` on the same file.

    python experiments/benchmarks/reading.py [ROWS ...]

Ours ends with `Transitions`. pandas ends with a DataFrame, whose text is still text. Memory is how
much a new process's peak grows during its first call.
"""

import functools
import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import side_by_side

import lstd_jax as lj

TARGET = 2


def control(random, rows):
    """Four continuous dimensions with next states, in episodes of 100 steps."""
    paths = random.normal(size=(rows // 100, 101, 4)).cumsum(1).astype(np.float32)
    episode, step = np.divmod(np.arange(rows), 100)
    columns = {"episode": episode, "step": step, "action": random.integers(3, size=rows)}
    for name, part in [("obs", paths[:, :-1]), ("next_obs", paths[:, 1:])]:
        columns |= {f"{name}_{i}": x for i, x in enumerate(part.reshape(rows, 4).T)}
    return columns | {"reward": random.normal(size=rows).round(3), "truncated": step == 99}, {}


def tabular(random, rows):
    """Four short whole numbers a row, which is the least that pandas can have to parse."""
    state, action, reward = (random.integers(size, size=rows) for size in (50, 3, 2))
    done = 1 * (random.random(rows) < 0.05)
    return {"state": state, "action": action, "reward": reward, "done": done}, {}


def customers(random, rows):
    """Ids, a category and actions as text, with no next states."""
    first = np.append(True, random.random(rows - 1) < 0.05)
    user = first.cumsum()
    step = np.arange(rows) - np.flatnonzero(first)[user - 1]
    columns = {"user_id": "u" + pd.Series(user).astype(str), "step": step}
    for name, kinds in [("plan", ["free", "pro", "team"]), ("action", ["low", "high"])]:
        columns[name] = pd.Categorical.from_codes(random.integers(len(kinds), size=rows), kinds)
    columns |= {name: random.normal(size=rows).round(2) for name in ["age", "spend", "reward"]}
    done = np.roll(first, -1) & ((random.random(rows) < 0.5) | (step == 0))
    return columns | {"done": done}, {"state": ["plan", "age", "spend"]}


def write(log, rows, path):
    columns, options = log(np.random.default_rng(0), rows)
    pd.DataFrame(columns).to_csv(path, index=False)
    return options


def contenders(path, options):
    ours = functools.partial(lj.read_transitions, path, **options)
    return {"ours": ours, "pandas": functools.partial(pd.read_csv, path)}


def gigabytes(name, path, options):
    lj.read_transitions({"state": [0], "reward": [0], "done": [1]})
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    contenders(path, options)[name]()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return grown / (1e9 if sys.platform == "darwin" else 1e6)


def seconds(path, options):
    return side_by_side(contenders(path, options))


def main(sizes):
    print(f"pandas {pd.__version__}\n")
    print("| Log | Rows | Ours, s | pandas, s | Times as long | Ours, GB | pandas, GB |")
    print("|---" * 7 + "|")
    # A process for each job: one that held a large log would pass its peak on to its children.
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for log, rows in [(log, rows) for log in (control, tabular, customers) for rows in sizes]:
            options = pool.apply(write, (log, rows, path))
            times = pool.apply(seconds, (path, options))
            peaks = [f"{pool.apply(gigabytes, (name, path, options)):.2f}" for name in times]
            ratio = times["ours"] / times["pandas"]
            verdict = f"{ratio:.2f} ({TARGET}: {'met' if ratio <= TARGET else '**missed**'})"
            cells = [log.__name__, f"{rows:,}", *(f"{x:.3f}" for x in times.values()), verdict]
            print("| " + " | ".join(cells + peaks) + " |", flush=True)


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [1_000_000, 10_000_000])
