"""The arguments of ``gradgap demo``, ``reproduce``, ``show`` and ``report``.

The docstrings are the commands' help.
"""

from pathlib import Path
from typing import Annotated

import typer

from gradgap._cli.options import Json, Out, expand_tilde, option, print_result


def demo(
    out: Out = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For data, weights and probes.")] = 0,
    as_json: Json = False,
) -> None:
    """See a small model fail, be diagnosed, and be repaired. It needs no download."""
    from gradgap._cli.demo import run_demo

    print_result(run_demo(out, seed), as_json)


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="By default, the paper's 19. See --list."),
    ] = None,
    list_names: Annotated[bool, typer.Option("--list", help="List the names.")] = False,
    preset: Annotated[str, option("quick|paper", "A short trial, or the full setting.")] = "quick",
    seeds: Annotated[
        int | None, option("N", "By default 1, and 5 for paper.", min=1, max=1000)
    ] = None,
    split: Annotated[
        str, option("paper|random|both", "random deals the same rows at random.")
    ] = "paper",
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Change the preset: every=10, minutes=20, layers=3."
        ),
    ] = None,
    device: Annotated[str, option("NAME", "Such as cuda or cuda:1.")] = "cpu",
    data_dir: Annotated[
        Path | None,
        option("DIR", "Where to look for data first.", callback=expand_tilde),
    ] = None,
    jobs: Annotated[int, option("N", "Runs at a time.", min=1)] = 1,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run the paper's experiments or our own studies, and draw their figures.

    After an interruption, or with the same --out, it skips the runs that are finished.
    """
    from gradgap._paper.reproduce.listing import RecipeList
    from gradgap._paper.reproduce.request import Request, look_up

    if list_names:
        print_result(RecipeList(look_up(names) if names else None), as_json)
        return
    request = Request.of(names, preset, seeds, split, changes or [], device)

    from gradgap._paper.reproduce.command import reproduce

    result = reproduce(request, data_dir=data_dir, out=out, jobs=jobs, scheduler=scheduler)
    print_result(result, as_json)
    raise typer.Exit(result.status)


def show(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The out folder of a run, a diagnosis or a check.")
    ],
    details: Annotated[
        bool, typer.Option("--details", help="Print the gradients, layers and tests.")
    ] = False,
    max_drop: Annotated[
        str | None,
        option("X", "Exit with 1 if any drop is clearly over X, such as 0.05 or 5%."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print whether a model is worse, where, why, and what helps. It may still be training."""
    from gradgap._cli.stored_runs import show_stored

    shown = show_stored(run, details=details, max_drop=max_drop)
    print_result(shown, as_json)
    if shown.gate is not None and not shown.gate.passed:
        raise typer.Exit(1)


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN", help="Runs, or one diagnosis or check.")
    ],
    out: Out = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier page.")
    ] = False,
    no_rows: Annotated[
        bool, typer.Option("--no-rows", help="Leave your data's images, texts and cells out.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page. Several runs are compared."""
    from gradgap._cli.stored_runs import write_report

    print_result(write_report(runs, out, overwrite=overwrite, rows=not no_rows), as_json)
