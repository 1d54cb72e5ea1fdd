"""Files as people save them, through the commands."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gradgap._check.options import Options
from gradgap._check.user_data import read_user_data


@pytest.fixture
def plan(result):
    return lambda line: result(*line.split(), "--dry-run")


@pytest.fixture
def table(command):
    """Sixty rows of three sites. Through ``command``, the test runs in an empty folder."""
    x, y = np.random.default_rng(0).uniform(10, 99, (2, 60)).round(3)
    return pd.DataFrame({"site": list("abc") * 20, "x": x, "y": y})


def test_a_comma_in_another_column_changes_no_number(table):
    table.assign(tags=["1,5", "4,8"] * 30).to_csv("a.csv", index=False, float_format="%.3f")
    assert read_user_data(Options(Path("a.csv"))).fields.numbers("y").tolist() == table.y.tolist()


def test_a_feature_that_counts_up_is_no_id(plan, table):
    table.assign(temperature=range(20, 80)).to_csv("a.csv", index=False)
    assert plan("check a.csv --target y --hold-out site=b")["features"]["temperature"] == "number"


def test_an_unnamed_column_of_decimals_is_a_feature(plan, table):
    table.rename(columns={"x": ""}).to_csv("a.csv", index=False)
    assert plan("check a.csv --target y --hold-out site=b")["features"]["Unnamed: 1"] == "number"


def test_versions_are_levels_as_spelt(plan, table):
    table.assign(python=np.repeat(["3.1", "3.9", "3.10"], 20)).to_csv("a.csv", index=False)
    assert set(plan("split a.csv --factors python,site")["levels"]["python"]) == {
        "3.1",
        "3.9",
        "3.10",
    }


def test_a_doubtful_encoding_is_shown_with_its_words(plan, table):
    table.assign(city=["Łódź", "Gdańsk"] * 30).to_csv("a.csv", index=False, encoding="cp1250")
    (note,) = plan("split a.csv --factors city,site")["notes"]
    assert ("'£ódŸ'" in note, "--encoding" in note) == (True, True)
    assert "Łódź" in plan("split a.csv --factors city,site --encoding cp1250")["levels"]["city"]


@pytest.mark.parametrize("command_name", ["split", "check"])
@pytest.mark.parametrize(("image", "rows"), [("a.jpg", 3), ("https://example.com/a.jpg", 50)])
def test_an_optional_image_loses_no_row(plan, table, command_name, image, rows):
    table.loc[: rows - 1, "image"] = image
    table.to_json("a.jsonl", orient="records", lines=True)
    found = plan(f"{command_name} a.jsonl --target y --rule random")
    assert (found["rows"], found["left_out_rows"]) == (60, 0)


def save_sheet(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("a.xlsx")


def test_a_header_with_a_gap_is_found_below_titles(plan):
    body = [["north", None, 80, None, None], [None, "measured", 0.9, 43, 44]] * 9
    save_sheet(
        [["Harvest 7"], ["Crops"], ["by plot"], ["plot", None, "size", "oats", "rye"], *body]
    )
    found = plan("check a.xlsx")
    assert (found["rows"], found["files"][0]["form"].endswith("header on row 4")) == (18, True)


def test_a_merged_cell_fills_its_rows_in_the_parts_too(result, table):
    rows = table.sort_values("site").to_numpy().tolist()
    save_sheet([list(table), *rows], ["A2:A21", "A22:A41", "A42:A61"])
    found = result("split", "a.xlsx", "--target", "y", "--hold-out", "site=b")
    assert found["left_out_rows"] == 0
    part = pd.read_excel(found["paths"]["held_out"], engine="openpyxl")
    assert part.to_numpy().tolist() == rows[20:40]


def test_a_source_line_is_skipped(plan, table):
    Path("a.tsv").write_text(table.to_csv(sep="\t", index=False) + "\nOffice, Yearbook, 2020\n")
    assert plan("split a.tsv --rule random")["rows"] == 60


def test_columns_aligned_by_spaces_are_split(plan, table):
    np.savetxt("a.data", table[["x", "y", "x", "y"]], "%8.2f")
    found = plan("split a.data --no-header --rule random")
    assert (found["rows"], len(found["columns"])) == (60, 4)


def test_json_strings_that_are_mostly_digits_are_categories(plan, table):
    models = ["Wall Hook", *map(str, range(7000, 7019))] * 3
    table["style"] = [{"Model": model} for model in models]
    table.to_json("a.jsonl", orient="records", lines=True)
    assert plan("check a.jsonl --target y --rule random")["features"]["style.Model"] == "category"


@pytest.mark.parametrize("order", [["site", "x", "y"], ["y", "x", "site"]])
def test_a_held_out_file_may_have_the_header_that_the_data_lacks(table, order):
    table[:40].to_csv("old.csv", index=False, header=False)
    table[40:][order].to_csv("new.csv", index=False)
    options = Options(Path("old.csv"), Path("new.csv"), columns="site,x,y")
    assert read_user_data(options).fields.numbers("y").tolist() == table.y.tolist()


def test_a_code_for_missing_is_pointed_out(plan, table):
    table.loc[:9, "y"] = -200
    table.to_csv("a.csv", index=False)
    line = "check a.csv --target y --hold-out site=b"
    assert "looks like a code for missing. If so, pass --missing=-200" in plan(line)["notes"][0]
    assert plan(f"{line} --missing=-200")["rows_lacking"] == {"y": 10}


def test_repeated_rows_stay_on_one_side(result, table):
    table["text"] = [f"this is review number {row} of many" for row in range(60)]
    table.loc[table.index.repeat(8), ["site", "text", "y"]].to_csv("a.csv", index=False)
    paths = result("split", "a.csv", "--target", "y", "--hold-out", "site=b")["paths"]
    train, control = (set(pd.read_csv(paths[part]).text) for part in ("train", "control"))
    assert (len(train), len(control), train & control) == (32, 8, set())


def test_the_header_row_flag_reaches_both_commands(plan, refused_command, table):
    Path("a.csv").write_text("North,7,8\n" + table.to_csv(index=False))
    assert "--header-row" in refused_command("split", "a.csv")
    for name in ("split", "check"):
        assert plan(f"{name} a.csv --header-row 2")["columns"] == ["site", "x", "y"]


def test_a_folder_of_parquet_parts_is_a_table(result, table):
    table.to_parquet("parts", partition_cols=["site"])
    found = result("split", "parts", "--target", "y", "--hold-out", "site=b")
    assert pd.read_parquet(found["paths"]["held_out"]).y.tolist() == table.y[1::3].tolist()
