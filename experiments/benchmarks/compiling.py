"""How long each kind of fit takes to trace and compile, with more rows and with more seeds."""

import jax
from hop import ENV, GAMMA, units
from timing import seconds

import lstd_jax as lj
from lstd_jax.io.report import markdown_table

jax.config.update("jax_enable_x64", True)
KEY, TARGET = jax.random.key(0), 5
FEATURES = units(KEY)
FITS = {
    "LSTD": lj.LSTD(FEATURES, gamma=GAMMA).fit,
    "BRM": lj.BRM(FEATURES, gamma=GAMMA).fit,
    "LSPE": lj.LSPE(FEATURES, gamma=GAMMA).fit,
    "RecursiveLSTD": lj.RecursiveLSTD(FEATURES, gamma=GAMMA).fit,
    "LSSVM": lj.LSSVM(lj.kernels.Gaussian(0.5), gamma=GAMMA, capacity=128).fit,
    "TD": lj.TD(FEATURES, gamma=GAMMA, step_size=0.01).fit,
    "lspi": jax.tree_util.Partial(
        lambda features, data: lj.control.lspi(features, data, num_actions=8, gamma=GAMMA), FEATURES
    ),
}


def compiling(fit, rows, seeds):
    def gather(key):
        return lj.rollout(key, ENV, steps=rows, lanes=100)

    data = jax.eval_shape(gather, KEY)
    if seeds > 1:
        fit, data = jax.vmap(fit), jax.eval_shape(jax.vmap(gather), jax.random.split(KEY, seeds))

    def from_cold():
        jax.clear_caches()
        return jax.jit(fit).lower(data).compile()

    return min(seconds(from_cold) for _ in range(2))


def main():
    shapes = {
        "100,000 rows": (100_000, 1),
        "1,000,000 rows": (1_000_000, 1),
        "10 seeds": (100_000, 10),
        "100 seeds": (100_000, 100),
    }
    rows = []
    for name, fit in FITS.items():
        times = [compiling(fit, *shape) for shape in shapes.values()]
        verdicts = ["met" if max(two) <= TARGET else "**missed**" for two in (times[:2], times[2:])]
        rows.append([name, *(f"{each:.1f} s" for each in times), *verdicts])
    targets = [f"One fit in {TARGET} s", f"A batch in {TARGET} s"]
    print(markdown_table(["Compiling, 128 features", *shapes, *targets], rows))


if __name__ == "__main__":
    main()
