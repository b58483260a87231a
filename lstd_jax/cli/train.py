"""`lstd-jax train`: learn a policy in a Gymnasium environment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lstd_jax.cli.running import RESULTS, Out, require_writable, run_and_report
from lstd_jax.io.ownership import result_names

if TYPE_CHECKING:
    from lstd_jax.io.report import Report


def command(
    env: Annotated[str, typer.Argument(help="The id of a Gymnasium environment: CartPole-v1.")],
    steps: Annotated[int, typer.Option(min=1, help="How many steps to learn from.")] = 20_000,
    gamma: Annotated[float, typer.Option(metavar="G", help="The discount factor, 0 to 1.")] = 0.99,
    episodes: Annotated[
        int, typer.Option(min=2, help="On how many further episodes to score the policy.")
    ] = 100,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    out: Out = None,
) -> None:
    """Learn a policy by trial, with no step size, and score it.

    Ctrl-C ends the learning early, and keeps what was learned.
    """

    def work() -> "Report":
        from lstd_jax.evaluation import training

        return training.report(env, steps=steps, gamma=gamma, episodes=episodes, seed=seed)

    folder = out or RESULTS / Path(env.rpartition(":")[2]).name
    require_writable(folder, result_names(["returns"], ["policy.npz"]))
    run_and_report(work, folder, float32=True)
