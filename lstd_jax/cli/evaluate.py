"""`lstd-jax evaluate`: the value of the policy that made a log, or of another."""

import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lstd_jax.cli.running import RESULTS, Float32, Out, require_writable, run_and_report
from lstd_jax.io.ownership import result_names

if TYPE_CHECKING:
    from lstd_jax.io.report import Report


def _one(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{meaning}.")


def _vector(meaning: str) -> Any:
    return typer.Option(
        metavar="COLUMN", help=f"{meaning}: a column, or the prefix of numbered ones. May repeat."
    )


def command(
    log: Annotated[
        Path,
        typer.Argument(help="CSV, TSV, Parquet, JSON, NPZ or HDF5; or a Minari or Parquet folder."),
    ],
    gamma: Annotated[float, typer.Option(metavar="G", help="The discount factor, 0 to 1.")],
    target: Annotated[
        list[str] | None,
        _vector("A target policy's probability of each action, or the action that it chooses"),
    ] = None,
    behaviour: Annotated[
        str | None,
        typer.Option(
            "--behaviour",
            "--behavior",
            metavar="COLUMN",
            help="The behaviour (logging) policy's probability of the logged action.",
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="Only this many steps of an episode count."),
    ] = None,
    ratio: Annotated[
        str | None, _one("The importance ratio of the logged action: target over behaviour")
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="LIBRARY",
            help="The library whose conventions the rows follow: cleanrl, rlds, dm_env, rllib, "
            "d3rlpy, imitation, sb3, torchrl or flashbax; or plain.",
        ),
    ] = None,
    ends: Annotated[
        str | None,
        typer.Option(
            metavar="HOW",
            help="How episodes end if no flag says: terminated or truncated. With every_row, each "
            "row is a whole episode.",
        ),
    ] = None,
    time_limit: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Episodes this long were only cut off.")
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help="Of two leading axes: time,envs or envs,time."),
    ] = None,
    missing: Annotated[
        str | None, typer.Option(metavar="indicate", help="Fill and flag the state's empty cells.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, if numbers do not show it.")
    ] = None,
    state: Annotated[list[str] | None, _vector("The state")] = None,
    next_state: Annotated[list[str] | None, _vector("The next state")] = None,
    action: Annotated[list[str] | None, _vector("The action")] = None,
    reward: Annotated[str | None, _one("The reward")] = None,
    terminated: Annotated[str | None, _one("True where the next state is terminal")] = None,
    continues: Annotated[str | None, _one("0 where the next state is terminal")] = None,
    truncated: Annotated[
        str | None, _one("True where an episode is cut off, as by a time limit")
    ] = None,
    done: Annotated[
        str | None, _one("True where an episode ends: terminal unless truncated")
    ] = None,
    last: Annotated[
        str | None, _one("True where an episode ends, whether terminal or truncated")
    ] = None,
    start: Annotated[str | None, _one("True on the first row of an episode")] = None,
    episode: Annotated[str | None, _one("The episode's id")] = None,
    step: Annotated[str | None, _one("The step counter")] = None,
    lane: Annotated[
        str | None, _one("The id of the parallel environment that a row is from")
    ] = None,
    valid: Annotated[
        str | None, _one("Which rows are real: a mask, a length for each episode, or a count")
    ] = None,
    weight: Annotated[str | None, _one("0 for a step that is not to count")] = None,
    seed: Annotated[
        int, typer.Option(help="The random seed for features, held-out episodes and resampling.")
    ] = 0,
    out: Out = None,
    float32: Float32 = False,
) -> None:
    """Estimate the value of the policy that made a log, or of a target policy.

    Columns with the usual names are found automatically. To say that there is no such column, give
    an empty name, as in --step ''.
    """
    options, figures, files = dict(locals()), ["values", "held_out"], ["values.csv", "value.npz"]
    if target or ratio:
        figures, files = ["values", "estimates", "coverage"], [*files, "estimates.csv", "gaps.csv"]
    run("evaluate", result_names(figures, files), **options)


def with_its_options(*, without: list[str], **changed: dict[str, Any]) -> Callable[[Any], Any]:
    """A decorator that gives another command the options of this one."""
    given = inspect.signature(command).parameters
    kept = [x.replace(**changed.get(x.name, {})) for x in given.values() if x.name not in without]

    def decorate(other: Any) -> Any:
        other.__signature__ = inspect.Signature(kept)
        other.__annotations__ = {each.name: each.annotation for each in kept}
        return other

    return decorate


def run(
    function: str, written: set[str], log: Path, out: Path | None, float32: bool, **options: Any
) -> None:
    """Call a function of `lstd_jax.evaluation` on the log, and write the files that it makes."""
    asked = {name: False if x in ("", [""]) else x for name, x in options.items()}

    def work() -> "Report":
        from lstd_jax import evaluation

        return getattr(evaluation, function)(log, **asked)

    source = log.expanduser().resolve()
    folder = (out or RESULTS / source.stem).expanduser()
    # Even if the log is a result of ours.
    if source in [(folder / name).resolve() for name in written]:
        raise ValueError(f"the results would replace the log {log}; choose another --out")
    require_writable(folder, written)
    with warnings.catch_warnings():
        # The summary holds every warning about the log.
        warnings.simplefilter("ignore", UserWarning)
        run_and_report(work, folder, float32=float32)
