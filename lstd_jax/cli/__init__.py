"""The `lstd-jax` command. JAX loads only once a command runs, so that help is instant."""

import sys

import typer

from lstd_jax.cli import evaluate, reproduce, sweep

app = typer.Typer(
    help="Least-squares temporal-difference learning in JAX.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(reproduce.app, name="reproduce")
app.command("evaluate")(evaluate.command)
app.command("sweep")(sweep.command)


def main() -> None:
    """Run a command. A user's mistake ends as one line on stderr and exit status 2."""
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="lstd-jax", standalone_mode=False))
    except (ValueError, OSError) as error:
        message = str(error)
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    print("lstd-jax:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)
