"""Argument parsing. Each command imports its work when it runs, so that --help is quick."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gradgap._errors import GradgapError
from gradgap._version import __version__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, typer.Option("--json", help="Print strict JSON instead of text.")]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Where to write. By default, a fresh folder.",
        # Shells leave the tilde in --out=~/x alone.
        callback=lambda path: path and Path(os.path.expanduser(path)),  # noqa: PTH111 (never raises)
    ),
]


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Compare a model's training gradient with its held-out gradient."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"gradgap {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def demo(
    out: Out = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For data, weights and probes.")] = 0,
    as_json: Json = False,
) -> None:
    """Train three small networks on coloured digits, and compare them."""
    from gradgap._workflows import demo

    _print(demo.demo(out, seed), as_json)


@app.command()
def show(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A Monitor's out folder.")],
    as_json: Json = False,
) -> None:
    """Print a run's verdict and numbers. It may still be training."""
    from gradgap._runs import load

    _print(load(run), as_json)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="Monitors' out folders.")],
    out: Out = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier page.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page. Several runs are compared."""
    from gradgap._workflows import report

    _print(report.report(runs, out, overwrite=overwrite), as_json)


def _print(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def main() -> None:
    # Users' text must not crash a terminal whose encoding lacks one of its characters.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gradgap")
    except GradgapError as error:
        from gradgap._results.card import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
