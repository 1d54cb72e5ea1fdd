"""The ``gradgap`` command.

``commands`` and ``data_commands`` parse the arguments. Each command imports its work only when it
runs, so that ``--help`` is quick.
"""

import sys
from typing import Annotated

import typer

from gradgap._cli import commands, data_commands
from gradgap._errors import GradgapError
from gradgap._report.progress import without_probe_progress
from gradgap._version import __version__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(commands.demo)
app.command()(data_commands.check)
app.command()(data_commands.split)
app.command()(commands.reproduce)
app.command()(commands.show)
app.command()(commands.report)


@app.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Find out whether a model is worse on other data, where, why, and what helps."""
    if version:
        typer.echo(f"gradgap {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit


def main() -> None:
    """Run the command line. Bad input ends it with one message and the exit status 2."""
    # Users' text must not crash a terminal whose encoding lacks one of its characters.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with without_probe_progress():
            app(prog_name="gradgap")
    except GradgapError as error:
        from gradgap._report.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
