"""Argument parsing. Each command imports its work when it runs, so that --help is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradgap._cli import user_data
from gradgap._cli.common import Json, Out, expanded, show_result
from gradgap._errors import GradgapError
from gradgap._version import __version__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    from gradgap._cli.digits_demo import story

    show_result(story.demo(out, seed), as_json)


app.command()(user_data.check)
app.command()(user_data.split)


@app.command()
def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="By default, the paper's 19. See --list."),
    ] = None,
    list_names: Annotated[bool, typer.Option("--list", help="List the names.")] = False,
    preset: Annotated[
        str, typer.Option(metavar="quick|paper", help="A short trial, or the full setting.")
    ] = "quick",
    seeds: Annotated[
        int | None,
        typer.Option(min=1, max=1000, metavar="N", help="By default 1, and 5 for paper."),
    ] = None,
    split: Annotated[
        str,
        typer.Option(metavar="paper|random|both", help="random deals the same rows at random."),
    ] = "paper",
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Change the preset: every=10, minutes=20, layers=3."
        ),
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="Such as cuda or cuda:1.")] = "cpu",
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to look for data first.", callback=expanded),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Runs at a time.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run the paper's experiments or our own studies, and draw their figures.

    After an interruption, or with the same --out, it skips the runs that are finished.
    """
    from gradgap._paper.reproduce.listing import RecipeList
    from gradgap._paper.reproduce.request import Request, named

    if list_names:
        show_result(RecipeList(named(names) if names else None), as_json)
        return
    request = Request.of(names, preset, seeds, split, changes or [], device)

    from gradgap._paper.reproduce.command import reproduce

    result = reproduce(request, data_dir=data_dir, out=out, jobs=jobs, scheduler=scheduler)
    show_result(result, as_json)
    raise typer.Exit(result.status)


@app.command()
def show(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A Monitor's out folder.")],
    as_json: Json = False,
) -> None:
    """Print a run's verdict and numbers. It may still be training."""
    from gradgap._cli.showing import show as shown

    show_result(shown(run), as_json)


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
    from gradgap._cli.reporting import report as write_report

    show_result(write_report(runs, out, overwrite=overwrite), as_json)


def main() -> None:
    # Users' text must not crash a terminal whose encoding lacks one of its characters.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gradgap")
    except GradgapError as error:
        from gradgap._report.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
