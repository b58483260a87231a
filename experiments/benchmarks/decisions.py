"""The time of `lj.evaluate` and `lj.compare` for targets, from a cold start and after that.

    python experiments/benchmarks/decisions.py

Each line is a new process with no cache of compiled programs. Its first call includes the imports.
"""

import json
import subprocess
import sys
import time
import warnings

CALLS = [("ward", 17, 1), ("ward", 2700, 1), ("contract", 800, 1)]
CALLS += [("inventory", episodes, targets) for episodes in (500, 5000) for targets in (1, 5)]


def timed(task, episodes, targets):
    """The rows of a log, and the seconds for it and then for one that is 30% longer."""
    start = time.perf_counter()
    import lstd_jax as lj
    from lstd_jax.studies.ope import decisions, inventory, simulator

    seconds, rows = [time.perf_counter() - start, 0], []
    for i, size in enumerate([episodes, int(1.3 * episodes)]):
        if task == "inventory":
            log, levels = inventory.log(size, i), inventory.LEVELS[2:] + inventory.LEVELS[:2]
            asked = {x: inventory.Inventory(x).target for x in levels[:targets]}
            call, options = "compare", {"gamma": 0.95, "targets": asked}
        else:
            decisions.TASKS[task].episodes = size
            log = simulator.log(decisions.TASKS[task], i)
            call, options = "evaluate", {"gamma": 1, "target": "pi"}
        start = time.perf_counter()
        getattr(lj, call)(log, behaviour="mu", **options)
        seconds[i] += time.perf_counter() - start
        rows.append(len(log))
    return rows[0], *seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    if sys.argv[1:]:
        print(json.dumps(timed(*json.loads(sys.argv[1]))))
        sys.exit()
    print("| Log | Rows | Targets | Cold start, s | Then 30% more rows, s |\n" + "|---" * 5 + "|")
    for call in CALLS:
        output = subprocess.check_output([sys.executable, __file__, json.dumps(call)])
        rows, cold, warm = json.loads(output)
        print(f"| {call[0]} | {rows:,} | {call[2]} | {cold:.1f} | {warm:.1f} |", flush=True)
