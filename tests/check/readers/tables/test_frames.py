import datetime

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from gradgap import GradgapError
from gradgap._check.readers.fields import Fields
from gradgap._check.readers.tables import from_frame

COLUMNS = {
    "floats": ("number", [1.125, None, 100.0]),
    "nullable": ("number", pd.array([5, None, 2], "Int64")),
    "spans": ("number", pd.to_timedelta([1, None, 2], unit="s")),
    "huge": ("category", [2**70, None, 2**71]),
    "codes": ("category", pd.Categorical([5, None, 2])),
    "digits": ("category", ["5", None, "2"]),
    "bins": ("category", pd.cut([1, nan, 9], 2)),
    "mixed": ("category", ["a", None, 2.5]),
    "truths": ("category", pd.array([True, None, False])),
    "tokens": ("category", [["a", "b"], None, ["c"]]),
    "moments": ("date", pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True)),
    "days": ("date", [datetime.date(2020, 1, 1), None, datetime.date(2021, 1, 1)]),
    "months": ("date", pd.PeriodIndex(["2020-01", None, "2020-02"], freq="M")),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_dtype_is_respected(name):
    kind, values = COLUMNS[name]
    fields = Fields([from_frame(pd.DataFrame({name: values}))], decimal=",")
    assert fields.kind(name).name == kind
    assert (fields.levels(name).codes >= 0).tolist() == [True, False, True]


def test_any_label_is_a_name_and_only_a_named_index_is_a_column():
    frame = pd.DataFrame([[1.125, 2, 3]], ["x"], [0, "a", "a"])
    assert from_frame(frame).names == ("0", "a", "a.1")
    fields = Fields([from_frame(frame.rename_axis("key"))])
    assert fields.names == ("key", "0", "a", "a.1")
    assert_array_equal(fields.numbers("0"), [1.125])


def test_messages_name_the_frame_and_the_position():
    frame = pd.DataFrame({"x": [1.5, 2.5, "oops"]}, [7, 8, 9])
    with pytest.raises(GradgapError, match="the DataFrame, row 2: column 'x' holds 'oops'"):
        Fields([from_frame(frame)]).numbers("x")
    with pytest.raises(GradgapError, match=r"no rows .* in the DataFrame"):
        from_frame(frame[:0])
