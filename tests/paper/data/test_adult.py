import gzip

import pandas as pd
import pytest

from gradgap._paper.data import adult
from gradgap._paper.data.locate import MissingData


@pytest.fixture
def text(shared_data):
    return gzip.decompress((shared_data / "tables" / "adult.data.gz").read_bytes()).decode()


def test_a_copy_that_a_spreadsheet_quoted_reads_as_pandas_reads_the_original(
    shared_data, text, data, write
):
    quoted = ('"' + line.replace(",", '","') + '"\r\n' for line in text.splitlines() if line)
    write(data / "adult.data", "\ufeff" + "".join(quoted))
    original = shared_data / "tables" / "adult.data.gz"
    expected = pd.read_csv(original, names=adult.COLUMNS, skipinitialspace=True)
    pd.testing.assert_frame_equal(adult.read(data), expected)


@pytest.mark.parametrize(
    ("old", "new", "count"),
    [("77516", "NA", 1), ("K\n", "K.\n", -1), ("39,", f"{','.join(adult.COLUMNS)}\n39,", 1)],
    ids=["a word among numbers", "labels as in adult.test", "a header"],
)
def test_other_cells_are_refused(old, new, count, text, data, write, refusal):
    write(data / "adult.data", text.replace(old, new, count))
    assert "is not UCI's adult.data" in refusal(adult.read, data)


def test_a_missing_empty_or_misshapen_table_is_named(data, write, refusal):
    with pytest.raises(MissingData, match="from https:"):
        adult.read(data)
    path = write(data / "adult.data", "")
    assert "its 0 rows" in refusal(adult.read, data)
    write(path, "\n39; State-gov\n")
    assert refusal(adult.read, data).startswith(f"{path}, line 2, is not 15 cells")
