import numpy as np
import pandas as pd
import pytest

from gradgap._check.readers.fields import Fields
from gradgap._check.readers.tables import read
from gradgap._check.readers.tables.table import ReadOptions

INITIALS = {"number": "n", "category": "c", "id": "i", "date": "d", "constant": "k", "text": "t"}


def initials(fields):
    return "".join(INITIALS[fields.kind(name).name] for name in fields.names)


@pytest.mark.parametrize(
    ("file", "header", "marker", "kinds"),
    [
        ("penguins_raw.csv", True, "NA", "cickckicdnnnncnnc"),
        ("adult.data.gz", False, "?", "ncncncccccnnncc"),
        ("diamonds.csv.gz", True, "NA", "ncccnnnnnn"),
    ],
)
def test_the_shared_tables_are_read_as_pandas_reads_them(shared_data, file, header, marker, kinds):
    path = shared_data / "tables" / file
    fields = Fields([read(path, ReadOptions(header=header))])
    assert initials(fields) == kinds
    frame = pd.read_csv(
        path, header=0 if header else None, na_values=marker, skipinitialspace=not header
    )
    for name, kind, (_, column) in zip(fields.names, kinds, frame.items(), strict=True):
        if kind == "n":
            np.testing.assert_allclose(fields.numbers(name), column, rtol=1e-15)
        elif kind in "cd" and name != "Comments":  # there, NA is a level
            codes, names = pd.factorize(column, sort=True)
            assert fields.levels(name).names == tuple(names)
            np.testing.assert_array_equal(fields.levels(name).codes, codes)
    assert not any("code for missing" in note for note in fields.notes)


@pytest.mark.parametrize(
    ("file", "kinds"),
    [("scan/simple_split/tasks_test_simple.txt.gz", "tt"), ("cogs/dev.tsv.gz", "ttk")],
)
def test_token_sequences_are_text(shared_data, file, kinds):
    assert initials(Fields([read(shared_data / file, ReadOptions())])) == kinds


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl", "parquet"])
def test_penguins_are_the_same_in_every_form(shared_data, tmp_path, form):
    path, saved = shared_data / "tables" / "penguins_raw.csv", tmp_path / f"penguins.{form}"
    frame = pd.read_csv(path, parse_dates=["Date Egg"])
    {
        "csv": lambda: frame.to_csv(
            saved, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
        ),
        "xlsx": lambda: frame.to_excel(saved, index=False, na_rep="NA"),
        "jsonl": lambda: frame.to_json(saved, orient="records", lines=True, date_format="iso"),
        "parquet": lambda: frame.to_parquet(saved),
    }[form]()
    clean, other = Fields([read(path, ReadOptions())]), Fields([read(saved, ReadOptions())])
    for name in set(clean.names) - {"Comments"}:
        assert other.kind(name) == clean.kind(name)
        np.testing.assert_array_equal(other.levels(name).codes, clean.levels(name).codes)
        if clean.kind(name).name in ("number", "date"):
            np.testing.assert_allclose(other.numbers(name), clean.numbers(name), rtol=1e-9)
        else:
            assert other.levels(name).names == clean.levels(name).names
