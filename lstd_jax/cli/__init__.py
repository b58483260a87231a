"""The `lstd-jax` command. JAX loads only once a command runs, so that help is instant."""

import sys
import traceback
from pathlib import Path

import typer

from lstd_jax.cli import compare, evaluate, improve, reproduce, sweep, train

app = typer.Typer(
    help="Least-squares temporal-difference learning in JAX.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(reproduce.app, name="reproduce")
app.command("evaluate")(evaluate.command)
app.command("compare")(compare.command)
app.command("improve")(improve.command)
app.command("train")(train.command)
app.command("sweep")(sweep.command)


def main() -> None:
    """Run a command. A user's mistake ends as one line on stderr and exit status 2."""
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="lstd-jax", standalone_mode=False))
    except (ValueError, OSError) as error:
        if not (isinstance(error, OSError) or _is_refusal(error)):
            raise
        message = str(error)
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    print("lstd-jax:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)


def _is_refusal(error: ValueError) -> bool:
    """Whether one of our own `raise` statements made it.

    Any other, such as NumPy's about shapes, is a bug of ours, and its traceback is the way to it.
    """
    origin = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(origin.filename).is_relative_to(Path(__file__).parents[1])
    return ours and (origin.line or "").startswith("raise ")
