"""`lstd-jax compare`: several target policies on one log."""

import inspect
from typing import Annotated, Any

import typer

from lstd_jax.cli import evaluate
from lstd_jax.io.ownership import result_names

Targets = Annotated[
    list[str],
    typer.Option(
        metavar="[NAME=]COLUMN",
        help="A target policy: the prefix of its probabilities' columns, or one column with the "
        "action that it chooses. Repeat it for each.",
    ),
]


# No one ratio suits all the targets.
@evaluate.with_its_options(
    without=["ratio"], target={"annotation": Targets, "default": inspect.Parameter.empty}
)
def command(target: list[str], **options: Any) -> None:
    """Estimate what several policies would earn, and which of them may be the best.

    The log is read as by evaluate.
    """
    targets = {}
    for text in target:
        name, _, column = text.partition("=")
        name, column = (name, column) if name and column else (text, text)
        if name in targets:
            raise ValueError(f"two targets are called {name!r}; give each a name of its own")
        targets[name] = column
    written = result_names(["targets"], ["differences.csv"])
    evaluate.run("compare", written, targets=targets, **options)
