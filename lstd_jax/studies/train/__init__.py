"""`train` with its defaults on Gymnasium's tasks, and `improve` on logs of an inventory."""

from lstd_jax.io.report import Report, as_csv
from lstd_jax.studies.train import method
from lstd_jax.studies.train.summary import draw, summarise


def run(*, quick: bool = False) -> Report:
    """Run the study. The quick form has two short runs on one task, and one small log."""
    if quick:
        runs, curves = method.trained([method.TASKS[1]._replace(steps=2000)], seeds=2, episodes=3)
        logs = method.improved(logs=1, episodes=50)
    else:
        runs, curves = method.trained(method.TASKS, seeds=10, episodes=100)
        logs = method.improved(logs=10, episodes=500)
    drawn = {"returns": draw(runs, curves)}
    return Report(runs, summarise(runs, logs), drawn, {"improve.csv": as_csv(logs)})
