"""Adult: census rows, and whether each person earns more than $50,000 a year."""

import hashlib
from pathlib import Path

import pandas as pd

from gradgap._files import streams
from gradgap._paper.data import locate, text_files

URL = "https://archive.ics.uci.edu/dataset/2/adult"
MD5 = "5d7c39d7b8804f071cdd1f2a7c460872"
"""Of UCI's file, which has a comma and a space between cells, and ends with an empty line."""

COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
)
_NUMBERS = ("age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week")


def read(data_dir: Path | None) -> pd.DataFrame:
    """The 32,561 rows of adult.data. An unknown value stays the word ``?``."""
    found = locate.together(locate.folders(data_dir), ["adult.data"])
    if found is None:
        advice = f"Get adult.data from {URL} and pass its folder as --data-dir."
        raise locate.missing("The Adult table", data_dir, advice)
    rows = []
    for number, line in text_files.lines(found[0]):
        rows.append(text_files.cells(line, ","))
        if len(rows[-1]) != len(COLUMNS):
            problem = f"is not 15 cells with commas between: {streams.excerpt(line)}"
            raise streams.damaged(found[0], problem, number)
    # The cells are checked, and not the bytes, so that quotes and line ends may differ.
    text = "".join(f"{', '.join(row)}\n" for row in rows) + "\n"
    if hashlib.md5(text.encode(), usedforsecurity=False).hexdigest() != MD5:
        raise streams.damaged(
            found[0],
            f"is not UCI's adult.data, which has 32,561 rows and no header: its {len(rows):,} "
            "rows have another checksum",
        )
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(dict.fromkeys(_NUMBERS, "int64"))
