"""How an LSTD-ELM fit's time and memory grow, up to ten times the usual size."""

import math

import jax
from hop import ENV, fit, units
from timing import Compiled, side_by_side

import lstd_jax as lj
from lstd_jax.io.report import markdown_table

jax.config.update("jax_enable_x64", True)
KEY = jax.random.key(0)


def fits(rows=102_400, features=128, seeds=1):
    data, points = lj.rollout(KEY, ENV, steps=rows, lanes=256), ENV.evaluation_states()

    def each(keys, data):
        return jax.vmap(lambda key: fit(units(key, features, features), data, points))(keys)

    return Compiled(each, jax.random.split(KEY, seeds), data)


def main():
    pairs = {
        "rows, from 102,400": (fits(), fits(rows=1_024_000)),
        "features, from 128": (fits(rows=51_200), fits(rows=51_200, features=1280)),
        "seeds, from 4": (fits(rows=25_600, seeds=4), fits(rows=25_600, seeds=40)),
    }
    rows = []
    for name, (small, large) in pairs.items():
        times = side_by_side({"small": small, "large": large}, repeats=2)
        growth = times["large"] / times["small"]
        compiling = f"{small.compile_seconds:.1f} s, then {large.compile_seconds:.1f} s"
        memory = f"{small.megabytes:.0f} MB, then {large.megabytes:.0f} MB"
        rows.append([name, growth, math.log10(growth), compiling, memory])
    header = ["Ten times the", "Times as long", "Exponent", "Compiling", "Working memory"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
