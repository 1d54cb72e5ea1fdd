from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gradgap import GradgapError
from gradgap._check.readers.fields import iso_dates

FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d-%b-%y",
    "%d%b%Y",
    "%A, %B %d, %Y",
    "%Y年%m月%d日",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%m/%d/%Y %I:%M %p",
    "%Y-%m-%d %H:%M:%S+05:30",
    "%a, %d %b %Y %H:%M:%S -0400",
]
MOMENTS = st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31))


def days(text, form):
    moment = datetime.strptime(text, form.replace("+05:30", "%z").replace("-0400", "%z"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


@settings(max_examples=40)
@given(st.lists(MOMENTS, max_size=6), st.sampled_from(FORMATS))
def test_dates_are_the_days_that_strptime_reads(fields, moments, form):
    cells = [moment.strftime(form) for moment in [datetime(2024, 1, 31, 12, 5), *moments]]
    expected = [days(cell, form) for cell in cells]
    assert fields(cells).numbers("x").tolist() == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2023-12-01", None],
        ["31/01/2024", "1/12/2023", "NA"],
        ["Jan 31st, 2024", "1 Dec 2023", "NaT"],
        [date(2024, 1, 31), date(2023, 12, 1), None],
        [datetime(2024, 1, 31), datetime(2023, 12, 1), None],
        pa.array([19753 * 86400, 19692 * 86400, None], pa.timestamp("s", "Asia/Tokyo")),
    ],
)
def test_dates_are_the_same_in_every_form(fields, cells):
    read = fields(cells)
    assert (read.kind("x").name, read.kind("x").usable) == ("date", True)
    assert read.levels("x").names == ("2023-12-01", "2024-01-31")
    assert_array_equal(read.numbers("x"), [19753, 19692, np.nan])


@pytest.mark.parametrize(
    "cells", [["01/02/2024", "03/04/2024"], ["01/02/2024", "13/04/2024", "04/13/2024"]]
)
def test_day_and_month_are_never_guessed(fields, cells):
    read = fields(cells)
    kind = read.kind("x")
    assert (kind.name, kind.usable) == ("date", False)
    assert kind.reason == "a date: day and month cannot be told apart"
    assert read.levels("x").names == tuple(sorted(cells))
    with pytest.raises(GradgapError, match=r"line 2.*01/02/2024.*--ignore"):
        read.numbers("x")


def test_a_file_that_cannot_tell_the_order_takes_that_of_the_other(fields):
    read = fields(["01/31/2024"], ["01/02/2024"])
    assert read.levels("x").names == ("2024-01-02", "2024-01-31")
    read = fields(["01/31/2024", "01/02/2024"], ["31/01/2024", "02/01/2024"])
    assert read.levels("x").codes.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("stray", ["2023-02-29", "2023-13-01", "2023-01-01 25:00", "soon"])
def test_a_day_that_does_not_exist_is_named(fields, stray):
    with pytest.raises(GradgapError, match=f"line 4.*{stray}.*not a date"):
        fields(["2023-02-27", "2023-02-28", stray]).numbers("x")


@pytest.mark.parametrize("cells", [["1.2.10", "1.3.11"], ["2019-20", "2020-21"], ["1-5", "6-10"]])
def test_versions_seasons_and_ranges_are_no_dates(fields, cells):
    assert fields(cells).kind("x").name == "category"


def test_a_short_year_is_pointed_out(fields):
    read = fields(["31.01.24", "13.02.99"])
    assert iso_dates(read.numbers("x")) == ["2024-01-31", "1999-02-13"]
    assert "year last" in read.notes[0]
