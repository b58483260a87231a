"""`evaluate` on the simulated logs of the hard and the everyday tasks."""

import lstd_jax as lj
from lstd_jax.studies.ope import everyday, hard, simulator
from lstd_jax.studies.ope.estimates import Case, Outcome

TASKS = {task.name: task for task in (*hard.TASKS, *everyday.TASKS)}


def cases(name: str, logs: int) -> list[Case]:
    """The one case of the task with this name, on its first logs."""
    task = TASKS[name]
    return [
        Case(
            name,
            f"{task.episodes:,} episodes",
            task.truth,
            [estimate(task, seed) for seed in range(logs)],
            misspecified=task.misspecified,
        )
    ]


def estimate(task: simulator.Task, seed: int) -> Outcome:
    """What `evaluate` reports on one log."""
    log, behaviour = simulator.log(task, seed), "mu" if task.gives_behaviour else None
    if behaviour is None:
        log = log.drop(columns="mu")
    return Outcome.reported(lj.evaluate(log, gamma=task.gamma, target="pi", behaviour=behaviour))
