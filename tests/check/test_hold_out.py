"""The conditions of ``--hold-out``."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradgap import GradgapError
from gradgap._check.hold_out import parse
from gradgap._check.options import Options
from gradgap._check.readers.fields import Fields
from gradgap._check.readers.tables import from_frame
from gradgap._check.user_data import read_user_data

COLUMNS = {
    "Island": ["Dream", "Biscoe", "O'Brien's", "'90s"],
    "Stage": ["Adult, 1 Egg Stage", "Adult, 2 Egg Stage", "Chick", None],
    "income": ["<=50K", ">50K", "a|b", "1..2"],
    "Dose, mg": [0.1, 1.5, 10, None],
    "=1+1": ["<script>", "a=b", "c", "c"],
    "age<30": ["yes", "no", "no", "no"],
    "year": [2019, 2020, 2021, 2022],
    "big": [2**53, 2**53 + 1, 0, 1],
    "small": np.array([0.1, 0.2, 0.3, 0.4], np.float32),
    "day": ["2021-12-31", "2022-03-01", "2022-03-31", "2022-04-01"],
    "time": ["2022-02-28 23:59", "2022-03-01 00:00", "2022-03-01 18:00", "2022-03-02 00:00"],
}
FIELDS = Fields([from_frame(pd.DataFrame(COLUMNS))])


@pytest.mark.parametrize(
    ("typed", "rows"),
    [
        ('Stage="Adult, 1 Egg Stage",Island=Dream', [0]),
        (" 'Stage' = 'Adult, 1 Egg Stage' , Island = Dream ", [0]),
        ("Stage=Adult, 1 Egg Stage,Island=Dream", [0]),
        ("isl=dream,Stage=Adult, 1", [0]),
        ("Island='90s", [3]),
        ("income=<=50K", [0]),
        ("income=>50K", [1]),
        ("income=a|b", [2]),
        ("income=1..2", [3]),
        ("Dose, mg=1,5,Island=Biscoe", [1]),
        ("=1+1=a=b", [1]),
        ('"=1+1"=<script>', [0]),
        ("age<30=yes", [0]),
        ("Island=Dream|O'Brien's", [0, 2]),
        ('Stage="Adult, 2 Egg Stage"|Chick', [1, 2]),
        ("Stage!=Chick", [0, 1]),
        ("year>=2021", [2, 3]),
        ("year > 2021", [3]),
        ("year<2021", [0, 1]),
        ("year<=2021", [0, 1, 2]),
        ("year!=2021", [0, 1, 3]),
        ("year=2019..2021", [0, 1, 2]),
        ("year!=2020..2021", [0, 3]),
        ("year=2019|2021..2022", [0, 2, 3]),
        ("year>2019,year<2022,Island!=Biscoe", [2]),
        ("Dose, mg!=10", [0, 1]),
        ("Dose, mg=-1..0.1", [0]),
        ("big>9007199254740992", [1]),
        ("small<=0.1", [0]),
        ("small>0.09999999999999999999", [0, 1, 2, 3]),
        ("day>=2022-03-01", [1, 2, 3]),
        ("day>2022-03", [3]),
        ("day=2022", [1, 2, 3]),
        ("day=2021-12-31..2022-03-01", [0, 1]),
        ("time<=2022-03-01", [0, 1, 2]),
        ("time=2022-03-01", [1, 2]),
        ("time>2022-03-01 18:00", [3]),
    ],
)
def test_conditions_are_read_as_people_type_them(typed, rows):
    assert np.flatnonzero(parse(typed, FIELDS).rows).tolist() == rows


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Island", "no column, operator and value in 'Island'"),
        ("Island=Dream,Biscoe", "no column, operator and value in 'Biscoe'"),
        ("Island=", "no level for 'Island'"),
        ("Ilsand=Dream", "Did you mean 'Island'"),
        ("year>1,Island=Dream|Bisco3", "Did you mean 'Biscoe'"),
        ("Stage=Adult", "more than one level"),
        ("Island>Dream", "does not hold numbers or dates"),
        ("year>soon", "not a number"),
        ("day>01/03/2022", "like 2022-03-01"),
        ("day>2022-02-30", "like 2022-03-01"),
        pytest.param("Island=Dream," * 1000, "more than 200 parts", id="long"),
    ],
)
def test_a_mistake_is_named(typed, message):
    with pytest.raises(GradgapError, match=message):
        parse(typed, FIELDS)


@given(st.lists(st.sampled_from([*",=<!|\"' 1", "..", "year", "day", "Island"])).map("".join))
def test_anything_typed_gives_conditions_or_our_error(typed):
    with contextlib.suppress(GradgapError):
        assert parse(typed, FIELDS).conditions


def test_a_column_that_is_only_compared_is_no_factor():
    options = Options(pd.DataFrame(COLUMNS), hold_out=["year>2020,Island=Dream", "day=2022"])
    user_data = read_user_data(options)
    assert user_data.factors == ("Island",)
    assert user_data.hold_out_columns == ("year", "Island", "day")


def test_a_compared_column_may_have_more_values_than_a_factor_has_levels(result, tmp_path):
    table = pd.DataFrame({"x": np.arange(12_000) / 4, "y": np.arange(12_000) % 7})
    table.loc[0, "x"] = None
    table.to_csv(tmp_path / "many.csv", index=False)
    found = result("check", "many.csv", "--target", "y", "--hold-out", "x>=2500", "--dry-run")
    assert (found["features"], found["levels"]) == ({"x": "number"}, {})
    assert (found["held_out_rows"], found["rows_lacking"]) == (2000, {"x": 1})


def test_repeated_flags_add_up(result, cars):
    found = result("split", "cars.csv", "--hold-out", "age<2", "--hold-out", "age>8,make=Fiat")
    expected = cars.query("age < 2 or (age > 8 and make == 'Fiat')")
    assert pd.read_csv(found["paths"]["held_out"]).car_id.tolist() == expected.car_id.tolist()


@pytest.mark.parametrize(
    ("typed", "words"),
    [("age>99", "No row"), ("make=Fiat,make=Volvo", "write a|b"), ("age>0", "Every row matches")],
)
def test_no_row_or_all_rows_get_one_message(refused_command, cars, typed, words):
    assert words in refused_command("split", "cars.csv", "--hold-out", typed)


def test_a_cluster_with_rows_on_both_sides_goes_to_one(result, cars):
    found = result("split", "cars.csv", "--hold-out", "age>5", "--cluster", "owner")
    parts = {part: pd.read_csv(path) for part, path in found["paths"].items()}
    assert parts["held_out"].age.min() > 5 >= parts["train"].age.max()
    assert not set(parts["held_out"].owner) & {*parts["train"].owner, *parts["control"].owner}
    assert any("to keep clusters apart" in note for note in found["notes"])
