"""Adult: census rows, and whether each person earns more than $50,000 a year."""

import hashlib
from pathlib import Path

import pandas as pd

from gradgap._files import streams
from gradgap._paper.data import locate, text_files

URL = "https://archive.ics.uci.edu/dataset/2/adult"
MD5 = "5d7c39d7b8804f071cdd1f2a7c460872"
"""The checksum of UCI's file, which has ", " between cells and ends with an empty line."""

COLUMNS = (
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
)
_NUMBERS = ("age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week")


def read(data_dir: Path | None) -> pd.DataFrame:
    """Read the 32,561 rows of adult.data. An unknown value stays the text ``?``."""
    paths = locate.find_all(locate.folders(data_dir), ["adult.data"])
    if paths is None:
        advice = f"Get adult.data from {URL} and pass its folder as --data-dir."
        raise locate.missing("The Adult table", data_dir, advice)
    [path] = paths

    rows = []
    for number, line in text_files.lines(path):
        cells = text_files.cells(line, ",")
        if len(cells) != len(COLUMNS):
            problem = f"is not 15 cells with commas between: {streams.excerpt(line)}"
            raise streams.damaged(path, problem, number)
        rows.append(cells)
    if _checksum(rows) != MD5:
        raise streams.damaged(
            path,
            f"is not UCI's adult.data, which has 32,561 rows and no header: its {len(rows):,} "
            "rows have another checksum",
        )
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    return table.astype(dict.fromkeys(_NUMBERS, "int64"))


def _checksum(rows: list[list[str]]) -> str:
    """Hash the cells in UCI's own layout, so that a copy's quotes and line ends may differ."""
    lines = [", ".join(row) + "\n" for row in rows]
    text = "".join(lines) + "\n"
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
