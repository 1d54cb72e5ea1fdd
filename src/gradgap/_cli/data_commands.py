"""The arguments of ``gradgap check`` and ``gradgap split``, which read a user's data file.

The docstrings are the commands' help.
"""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from gradgap._check.options import Options
from gradgap._cli.options import Json, Out, expand_tilde, option, print_result

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, TSV, Parquet, Excel, JSONL), a folder of images, or a sequence file.",
        callback=expand_tilde,
    ),
]
Target = Annotated[str | None, option("COLUMN", "What to predict. Rows without it are left out.")]
Factors = Annotated[
    list[str] | None,
    option("A,B", "The columns whose combinations matter, or names for the levels of folders."),
]
HoldOut = Annotated[
    list[str] | None,
    option("A=X,B>=Y", "Rows to hold out. Also <, <=, >, !=, X|Y and X..Y. May be repeated."),
]
Rule = Annotated[
    str | None,
    option("automatic|cyclic|mcd|random", "By default automatic, and mcd for sequences."),
]
Share = Annotated[float | None, option("PART", "Of the rows, to hold out. By default 0.2.")]
Cluster = Annotated[
    str | None, option("COLUMN", "Rows with the same value, such as one patient's, stay together.")
]
Ignore = Annotated[list[str] | None, option("A,B", "These columns are no features.")]
ImageDir = Annotated[
    Path | None, option("DIR", "Where a table's image paths start.", callback=expand_tilde)
]
Seed = Annotated[int, option("N", "For all that is random.", min=0, max=2**32)]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only show how the data is understood and split.")
]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns."),
]
HeaderRow = Annotated[
    int | None, option("N", "The line or row of the header, counted from 1.", min=1, max=10**8)
]
ColumnsOption = Annotated[
    str | None, option("A,B,C", "Names for a file without a header, or for folders.")
]
Separator = Annotated[str | None, option("MARK", "Between cells, if it is not detected.")]
Encoding = Annotated[str | None, option("NAME", "If not UTF-8, UTF-16 or Windows-1252.")]
Sheet = Annotated[str | None, option("NAME", "Of an Excel file.")]
Decimal = Annotated[str | None, option(".|,", "The decimal mark, where a column leaves it open.")]
Missing = Annotated[
    str | None, option("A,B", "Exactly these spellings mean a missing value; '' for none.")
]


def check(
    data: Data,
    target: Target = None,
    factors: Factors = None,
    hold_out: HoldOut = None,
    held_out: Annotated[
        Path | None, option("FILE", "Held-out data that you already have.", callback=expand_tilde)
    ] = None,
    each: Annotated[
        list[str] | None, option("A,B", "Hold out every level, or every combination, in turn.")
    ] = None,
    rule: Rule = None,
    share: Share = None,
    cluster: Cluster = None,
    metric: Annotated[
        str | None,
        option("NAME", "accuracy, balanced-accuracy, auc, absolute-error or relative-error."),
    ] = None,
    task: Annotated[
        str | None, option("classification|regression|sequence", "By default, by the target.")
    ] = None,
    source: Annotated[str | None, option("COLUMN", "The input of a sequence task.")] = None,
    features: Annotated[
        list[str] | None, option("A,B", "Predict from these columns alone.")
    ] = None,
    ignore: Ignore = None,
    image_dir: ImageDir = None,
    steps: Annotated[int | None, option("N", "Of each training.", min=1, max=10**8)] = None,
    repeats: Annotated[
        int | None, option("N", "Networks to train and average.", min=1, max=100)
    ] = None,
    samples: Annotated[int, option("N", "Rows of each part in a probe.", min=8)] = 2048,
    header: Header = None,
    header_row: HeaderRow = None,
    columns: ColumnsOption = None,
    separator: Separator = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    missing: Missing = None,
    seed: Seed = 0,
    dry_run: DryRun = False,
    details: Annotated[
        bool, typer.Option("--details", help="Also print the method and the gradients.")
    ] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Will a model trained on your data work on a new site, year or combination?

    It splits the data and trains a standard model. It then says whether the held-out rows are
    worse, which of them, why, and what helps.

    \b
    gradgap check cars.csv --target price --factors make,fuel
    gradgap check cars.csv --target price --hold-out "make=Fiat,fuel=diesel"
    gradgap check cars.csv --target price --hold-out "year>=2022"
    gradgap check cars.csv --target price --each make
    gradgap check photos/ --factors animal,background
    gradgap check train.txt --held-out test.txt
    """
    options = _options(locals())
    from gradgap._check import running

    if dry_run:
        print_result(running.dry_run(options), as_json)
        return
    result = running.check(options, out)
    if details and not as_json:
        print(result.details())
    else:
        print_result(result, as_json)


def split(
    data: Data,
    target: Target = None,
    factors: Factors = None,
    hold_out: HoldOut = None,
    rule: Rule = None,
    share: Share = None,
    cluster: Cluster = None,
    source: Annotated[
        str | None, option("COLUMN", "Sequences to split by, without factors.")
    ] = None,
    ignore: Ignore = None,
    image_dir: ImageDir = None,
    header: Header = None,
    header_row: HeaderRow = None,
    columns: ColumnsOption = None,
    separator: Separator = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    missing: Missing = None,
    seed: Seed = 0,
    dry_run: DryRun = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Write train, control and held-out parts of your data, in its own form."""
    options = _options(locals())
    from gradgap._check.split import split

    print_result(split(options, out, dry_run=dry_run), as_json)


def _options(arguments: dict[str, Any]) -> Options:
    """Collect the arguments that ``Options`` has a field for. One not given keeps its default."""
    names = [field.name for field in fields(Options)]
    return Options(**{name: arguments[name] for name in names if arguments.get(name) is not None})
