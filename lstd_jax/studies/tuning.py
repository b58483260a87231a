"""Ten ELM units tuned through the solve, against forty random ones, on the 4-D Hop-world."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pandas as pd
import xarray as xr
from jaxtyping import Array, PRNGKeyArray
from matplotlib.figure import Figure
from tqdm.auto import tqdm

import lstd_jax as lj
from lstd_jax.io.report import Report, markdown_table
from lstd_jax.studies.reporting import interval, status_names, tally, verdict_on_gap

GAMMA = 0.85
FEW, MANY = 10, 40
RANDOM = {"scale": [0.25, 0.5, 1.0, 2.0], "ridge": [1e-12, 1e-10, 1e-8, 1e-6, 1e-4]}
# Chosen in a pilot on other seeds than the study's.
TUNED_RIDGE, STEP_SIZE, TRACE_DECAY = 1e-4, 0.3, 0.4

_median = functools.partial(lj.stats.median, failed="worst")


class Sample(NamedTuple):
    """Sizes of data set that share one shape. Tuning sees only the first two lanes."""

    episodes: list[int]
    lanes: int
    lane_length: int


SMALL = Sample([24, 64], lanes=2, lane_length=1280)
PAPER = Sample([5000], lanes=40, lane_length=4096)


def run(*, quick: bool = False) -> Report:
    """Run the study. `quick` takes 2 seeds for 20, 10 steps for 200, and the small sets alone."""
    seeds, steps, samples = (2, 10, [SMALL]) if quick else (20, 200, [SMALL, PAPER])
    progress = tqdm(samples, "tuning", leave=False, disable=None)
    measured = zip(*(measure(sample, seeds, steps) for sample in progress), strict=True)
    random, tuned = (xr.concat(each, "episodes") for each in measured)

    # The first half of the random layers' seeds choose their settings, and the rest are scored.
    chosen = lj.stats.held_out(random.mae, list(RANDOM), statistic=_median)
    errors = {
        f"{FEW} tuned": tuned.mae,
        f"{MANY} random": chosen.sel(size=MANY),
        f"{FEW} random": chosen.sel(size=FEW),
    }
    results = pd.concat(
        each[["mae", "status"]].to_dataframe().reset_index().assign(features=name)
        for name, each in [("random", random), ("tuned", tuned)]
    ).fillna({"size": FEW, "scale": 1.0, "ridge": TUNED_RIDGE})
    results["status"] = status_names(results["status"])
    summary = summarise(errors, results, steps)
    return Report(results, summary, {"tuning": draw(errors, tuned.losses)})


def measure(sample: Sample, seeds: int, steps: int) -> tuple[xr.Dataset, xr.Dataset]:
    """The errors of random layers and of tuned ones. A seed gives both the same data."""
    env, lane = lj.envs.HopWorld(4), sample.lane_length
    points = env.evaluation_states()
    truth = env.true_value(points, GAMMA)

    def begin(key: PRNGKeyArray, episodes: Any) -> tuple[lj.Transitions, Any]:
        data_key, feature_key = jax.random.split(key)
        rows = sample.lanes * lane
        data = lj.rollout(data_key, env, steps=rows, lanes=sample.lanes, episodes=episodes)
        return data, functools.partial(lj.features.ELM.sample, feature_key, env.bounds)

    def score(features: Any, data: lj.Transitions, ridge: Any) -> dict[str, Array]:
        value = lj.LSTD(features, gamma=GAMMA, ridge=ridge).fit(data)
        return {"mae": jnp.abs(value(points) - truth).mean(), "status": value.status}

    def random(key: PRNGKeyArray, episodes: Array, scale: Array, size: Array, ridge: Array) -> dict:
        data, layer = begin(key, episodes)
        return score(layer(size, capacity=MANY, scale=scale), data, ridge)

    def tuned(key: PRNGKeyArray, episodes: Array) -> dict:
        data, layer = begin(key, episodes)
        tuning = lj.tune_features(
            lj.LSTD(layer(FEW), gamma=GAMMA, ridge=TUNED_RIDGE),
            data[:lane],
            data[lane : 2 * lane],
            steps=steps,
            step_size=STEP_SIZE,
            trace_decay=TRACE_DECAY,
        )
        return score(tuning.features, data, TUNED_RIDGE) | {"losses": tuning.losses}

    sweep = functools.partial(lj.sweep, max_memory=6e8, progress=False)
    sizes = {"episodes": sample.episodes}
    return (
        sweep(random, seeds=2 * seeds, grid={**sizes, "size": [FEW, MANY], **RANDOM}),
        sweep(tuned, seeds=range(seeds, 2 * seeds), grid=sizes, dims={"losses": "step"}),
    )


def summarise(errors: dict[str, xr.DataArray], results: pd.DataFrame, steps: int) -> str:
    """The text of `summary.md`."""
    tuned, many, _ = errors.values()
    medians, verdicts = [], []
    for episodes in tuned["episodes"].values:
        ours, theirs = (each.sel(episodes=episodes) for each in (tuned, many))
        cells = (interval(_median(each.sel(episodes=episodes)), ".3f") for each in errors.values())
        settings = ", ".join(f"{theirs[name].item():g}" for name in RANDOM)
        medians.append([episodes, *cells, settings])
        gap, wins = lj.stats.median(ours - theirs), f"{int((ours < theirs).sum())} of {ours.size}"
        verdicts.append([episodes, verdict_on_gap(gap, better="lower"), wins, interval(gap, ".3f")])
    sections = [
        "# Tuned against random ELM features",
        f"LSTD(0) with γ = {GAMMA} on the 4-D Hop-world, for which the paper takes 5,000 episodes. "
        f"Tuning takes {steps} Adam steps of {STEP_SIZE} on the held-out loss at λ = "
        f"{TRACE_DECAY}, with ridge {TUNED_RIDGE:g}. It fits on half of a small data set and holds "
        "out the other half; of the paper's it takes 125 episodes for each. Every layer is then "
        "fitted on the whole set. The random layers' scale and ridge are chosen against the true "
        f"values on {tuned.sizes['seed']} further seeds, which favours them. "
        f"Fits: {tally(results['status'])}.",
        "![Errors, and the held-out loss](tuning.png)",
        "## Mean absolute error",
        f"Medians over {tuned.sizes['seed']} seeds, with 95% intervals.",
        markdown_table(["episodes", *errors, f"scale and ridge of the {MANY}"], medians),
        f"## Claim: {FEW} tuned units have a lower error than {MANY} random ones",
        "It holds if the median of the difference, seed by seed, has a 95% interval below 0, and "
        "fails if that lies above 0.",
        markdown_table(["episodes", "verdict", "tuned is ahead on", "tuned − random"], verdicts),
    ]
    return "\n\n".join(sections) + "\n"


def draw(errors: dict[str, xr.DataArray], losses: xr.DataArray) -> Figure:
    """The errors against the amount of data, and the descent."""
    figure, (left, right) = lj.plots.figure(1, 2)
    for name, values in errors.items():
        lj.plots.curves(values, "episodes", statistic=_median, label=name, ax=left)
    left.set(xscale="log", ylabel="mean absolute error", ylim=0)
    lj.plots.curves(losses, "step", hue="episodes", statistic=_median, ax=right)
    right.set(ylabel="held-out loss")
    return figure
