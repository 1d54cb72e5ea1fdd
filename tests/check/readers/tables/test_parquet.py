import datetime
import io
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gradgap._check.readers.tables import limits, read

DAY = datetime.date(2020, 1, 2)
STORED = pa.table(
    {
        "n": pa.array([1, None], pa.int8()),
        "x": [0.5, None],
        "day": [DAY, None],
        "price": [Decimal("1.10"), None],
        "level": pa.array([" NA", ""]).dictionary_encode(),
        "large": pa.array(["e\u0301", None], pa.large_string()),
        "t": [{"en": "hi", "deep": {"n": 1}}, None],
        "words": [["a", "b"], []],
        "holes": [["a", None], ["b"]],
        "list": [[{"a": 1}], None],
        "nothing": [None, None],
        "image": [{"bytes": b"\x89PNG\xff", "path": b"a.png"}, None],
    },
    metadata={"origin": "lab"},
)


def _bytes(stored, **options):
    pq.write_table(stored, out := io.BytesIO(), **options)
    return out.getvalue()


def test_columns_are_flat_and_keep_their_numbers(table, cells):
    found = table(_bytes(STORED, row_group_size=1), "misnamed.csv")
    assert cells(found) == {
        "n": [1, None],
        "x": [0.5, None],
        "day": [DAY, None],
        "price": [Decimal("1.10"), None],
        "level": ["NA", None],
        "large": ["é", None],
        "t.en": ["hi", None],
        "t.deep.n": [1, None],
        "words": ["a b", None],
        "holes": ['["a", null]', "b"],
        "list": ['[{"a": 1}]', None],
        "nothing": [None, None],
        "image.path": ["a.png", None],
    }
    assert "'image' holds bytes" in found.notes[0]
    assert (found.suffix, found.place(1)) == (".parquet", "row 2")


@pytest.mark.parametrize("rows", [[0], []])
def test_written_rows_keep_schema_metadata_and_values(table, written, rows):
    found = table(_bytes(STORED))
    part = pq.read_table(written(found, rows))
    assert part.equals(pq.read_table(found.path).slice(0, len(rows)), check_metadata=True)


def test_a_pandas_index_is_a_column_and_survives_writing(table, written):
    frame = pd.DataFrame({"c": pd.Categorical(["b", "a"], ["b", "a", "z"], True)}, ["x", "y"])
    found = table(frame.rename_axis("key").to_parquet())
    assert found.names == ("c", "key")
    part = pd.read_parquet(written(found, [1]))
    assert part.equals(frame.iloc[[1]])


def test_a_damaged_or_empty_file_is_named(rejection):
    assert "cannot be read as Parquet" in rejection(_bytes(STORED)[:-20])
    assert "no rows" in rejection(_bytes(STORED.slice(0, 0)))
    assert "gunzip" in rejection(_bytes(STORED), "a.parquet.gz")


@pytest.mark.parametrize(
    ("limit", "column", "cause"),
    [
        ("MAX_ROWS", [1] * 5_001, "5,000 rows"),
        ("MAX_CELLS", [[1] * 5_001], "5,000 cells and items of lists"),
        ("MAX_BYTES", ["x" * 100] * 100, "5,000 bytes once decompressed"),
        ("MAX_BYTES", [{"a": ["x" * 100] * 100}], "5,000 bytes once decompressed"),
    ],
)
def test_limits_are_checked_before_the_values_are_read(
    rejection, monkeypatch, limit, column, cause
):
    monkeypatch.setattr(limits, limit, 5_000)
    monkeypatch.delattr(pq.ParquetFile, "read")
    assert cause in rejection(_bytes(pa.table({"a": column})))


def test_metadata_that_contradicts_itself_does_not_end_the_process(rejection):
    content = _bytes(pa.table({"a": [1, None]}), store_schema=False)
    optional, required = b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a"
    assert content.count(optional) == 1
    assert "cannot be read as Parquet" in rejection(content.replace(optional, required))


def test_nesting_has_a_limit(rejection):
    value = 1
    for _ in range(40):
        value = {"a": value}
    assert "32 levels of nesting" in rejection(_bytes(pa.table({"a": [value]})))


def test_a_folder_of_parts_is_one_table_with_its_partitions(tmp_path, cells, written):
    parts = {"year=2021/a": {"x": [1, 2]}, "year=2022/a": {"x": [0.5], "y": ["new"]}}
    for name, columns in parts.items():
        (path := tmp_path / "sales" / f"{name}.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), path)
    (tmp_path / "sales" / "_SUCCESS").touch()
    found = read(tmp_path / "sales")
    assert cells(found) == {"x": [1, 2, 0.5], "year": [2021, 2021, 2022], "y": [None, None, "new"]}
    assert pq.read_table(written(found, [2])).to_pylist() == [{"x": 0.5, "year": 2022, "y": "new"}]
