"""A stored diagnosis opens whole, in ``load``, ``show`` and ``report``."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gradgap
from gradgap._runs import stored_diagnosis

import samples
from diagnosed import quick, with_a_slice

SAMPLE = Path(__file__).with_name("stored_diagnoses") / "v1"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "why"
    stored_diagnosis.save_or_warn(folder, with_a_slice()[2])
    return folder


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "why")


def test_it_opens_as_it_was(folder, command):
    found = with_a_slice()[2]
    assert gradgap.load(folder) == gradgap.load(folder / "diagnosis.json") == found
    assert command("show", folder)[1].startswith(str(found))
    assert json.loads(command("show", folder, "--json")[1]) == found.to_dict()
    assert command("report", folder, "--out", "page.html")[0] == 0
    assert Path("page.html").read_bytes() == (folder / "report.html").read_bytes()


def test_the_page_shows_the_rows_and_says_so_unless_they_are_left_out(folder, command):
    _, data, found = with_a_slice()
    x, y = (column[found.slices[0].typical[0]] for column in data["held_out"])
    command("report", folder, "--no-rows", "--out", "bare.html")
    page, bare = (Path(f).read_text("utf-8") for f in (folder / "report.html", "bare.html"))
    for text in (f"{x[0]:.3g}, {x[1]:.3g}", f"label {y}", "holds rows of your data"):
        assert (text in page, text in bare) == (True, False)


def test_users_text_stays_text(folder):
    for page in ((folder / "report.html").read_text("utf-8"), with_a_slice()[2]._repr_html_()):
        assert "&lt;b&gt;site" in page
        assert "<b>" not in page
    assert set(pd.read_csv(folder / "rows.csv")["source"]) == {"good", "fine", "'=swapped"}


def test_rows_that_a_spreadsheet_has_sorted_and_saved_open_the_same(folder):
    table = pd.read_csv(folder / "rows.csv", dtype=str).sort_values("loss").assign(remark="ö")
    table.to_csv(
        folder / "rows.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    )
    assert gradgap.load(folder) == with_a_slice()[2]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("rows.csv", lambda text: text[: len(text) // 2], "each row from 0 to 999 once"),
        ("rows.csv", lambda text: "", "not the rows of this diagnosis"),
        ("diagnosis.json", lambda text: text.replace('"finding"', '"x"'), 'has no "finding"'),
        ("diagnosis.json", lambda text: text.replace('version": 1', 'version": 2'), "newer"),
    ],
)
def test_damage_gets_a_clear_error(folder, file, change, message):
    (folder / file).write_text(change((folder / file).read_text("utf-8")), "utf-8")
    with pytest.raises(gradgap.GradgapError, match=message):
        gradgap.load(folder)


def test_no_earlier_result_is_overwritten(folder, tmp_path, command):
    samples.monitored(steps=1, out=tmp_path / "run")
    for taken in (folder, tmp_path / "run"):
        with pytest.raises(gradgap.GradgapError, match="already holds"):
            quick(samples.network(), **samples.data_sets(), out=taken)
    with pytest.warns(gradgap.GradgapWarning, match="was not stored"):
        stored_diagnosis.save_or_warn(folder, with_a_slice()[2])
    status, _, error = command("report", folder, tmp_path / "run")
    assert (status, "Pass it alone" in error) == (2, True)


def test_version_1_opens():
    found = gradgap.load(SAMPLE)
    stored = json.loads((SAMPLE / "diagnosis.json").read_text("utf-8"))
    assert found.to_dict() == {name: stored[name] for name in found.to_dict()}
    table = pd.read_csv(SAMPLE / "rows.csv", dtype=str)
    assert found.rows["influence"].tolist() == list(map(float, table["influence"]))
    assert found.slices
    assert found.slices[0].description in str(found)
