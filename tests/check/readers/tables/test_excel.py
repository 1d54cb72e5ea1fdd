import datetime
import io
import re
import zipfile

import openpyxl
import pytest

from gradgap._check.readers.tables import limits, read

WHEN, NOON = datetime.datetime(2020, 1, 2, 3, 4, 5), datetime.time(12)
ROWS = [["name", "mass"], ["Ann", 1.5], ["Bo", 2]]
NOTES = [["Exported today"], ["by Ann"]]


def _book(edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(out := io.BytesIO())
    return out.getvalue()


def _patched(content, pattern, replacement):
    """The workbook with its first sheet's XML as another program might write it."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            part = old.read(name).decode()
            if name.endswith("sheet1.xml"):
                part, count = re.subn(pattern, replacement, part)
                assert count
            new.writestr(name, part)
    return out.getvalue()


def test_cells_are_spelt_as_they_are_stored(table, cells):
    rows = [
        ["Report"],
        [],
        [None, "n", "x", "ok", "when", "time", "mix", " text ", "empty"],
        [None, 1, 0.5, True, WHEN, NOON, 1.5, " 007 "],
        [],
        [None, " ", 2, False, None, None, "#DIV/0!", "NA"],
    ]
    found = table(_book(Data=rows), "misnamed.XLS")
    assert cells(found) == {
        "n": ["1", None],
        "x": ["0.5", "2"],
        "ok": ["true", "false"],
        "when": [str(WHEN), None],
        "time": [str(NOON), None],
        "mix": ["1.5", None],
        "text": ["007", "NA"],
        "empty": [None, None],
    }
    assert [c.name for c in found.columns if c.stored == "numbers"] == ["x", "mix"]
    assert (found.form, found.place(1)) == ("Excel: sheet 'Data', header on row 3", "row 6")


def test_units_and_totals_are_skipped(table, cells):
    rows = [ROWS[0], [None, "kg"], *ROWS[1:], ["Total", 3.5]]
    assert cells(table(_book(Data=rows))) == {"name": ["Ann", "Bo"], "mass": ["1.5", "2"]}


def test_the_sheet_with_the_data_is_chosen_and_named(table):
    found = table(_book(Notes=NOTES, Data=ROWS, Blank=[]))
    assert found.notes == ("Read the sheet 'Data', not 'Notes'. --sheet chooses another.",)


def test_several_sheets_of_data_are_left_to_the_user(table, rejection):
    content = _book(Spring=ROWS, Autumn=ROWS[:2])
    assert "'Spring', 'Autumn'. Choose one with --sheet" in rejection(content)
    assert [len(table(content, sheet=name)) for name in ("Spring", "autumn", "au")] == [2, 1, 1]
    assert "Did you mean 'Autumn'?" in rejection(content, sheet="Autmun")


def test_a_formula_gives_its_saved_result_or_is_named(table, rejection, cells):
    content = _book(Data=[*ROWS, ["Cy", "=1+2"]])
    assert "cell B4, holds a formula but not its result" in rejection(content)
    saved = _patched(content, "</f><v ?(/>|></v>)", "</f><v>3</v>")
    assert cells(table(saved))["mass"] == ["1.5", "2", "3"]


def test_a_formatted_empty_cell_is_not_taken_for_a_formula(table):
    content = _book(lambda book: setattr(book["Data"]["D9"], "number_format", "0%"), Data=ROWS)
    assert len(table(content)) == 2


@pytest.mark.parametrize("stored", ["A1:A1", "A1:XFD1048576"])
def test_wrong_stored_dimensions_do_not_matter(table, stored):
    found = table(_patched(_book(Data=ROWS), 'ref="A1:B3"', f'ref="{stored}"'))
    assert (found.names, len(found)) == (("name", "mass"), 2)


def test_written_cells_keep_value_type_and_number_format(saved, written):
    def edit(book):
        book["Data"]["A3"].data_type = book["Data"]["B3"].data_type = "s"
        book["Data"]["C3"].number_format = "0.0%"

    def stored(path):
        rows = openpyxl.load_workbook(path)["Data"].iter_rows()
        return [[(c.value, c.data_type, c.number_format) for c in row] for row in rows]

    row = ["=1+1", "#N/A", 0.125, "#REF!", WHEN, NOON, datetime.timedelta(2), True, None, " 1 "]
    content = _book(edit, Data=[list("abcdefghij"), ["x", "y", 1], row])
    found = read(path := saved(_patched(content, "0.125", repr(0.1 + 0.2)), "a.xlsm"))
    header, _, last = stored(path)
    assert last[2] == (0.1 + 0.2, "n", "0.0%")
    assert stored(written(found, [1])) == [header, last]
    assert stored(written(found, [])) == [header]


def test_a_damaged_or_empty_workbook_is_named(rejection):
    assert "cut short" in rejection(_book(Data=ROWS)[:-50])
    assert "cannot be read as a workbook" in rejection(
        _patched(_book(Data=ROWS), 'r="B3"', 'r="3B"')
    )
    assert "no rows" in rejection(_book(Data=[]))


def test_a_workbook_past_a_limit_is_refused(rejection, monkeypatch):
    content = _book(Data=ROWS)
    bomb = _patched(content, "<sheetData>", "<sheetData>" + " " * limits.MAX_RECORD)
    assert "100 times its size" in rejection(bomb)
    assert "30,000,000 cells" in rejection(_patched(content, 'r="B3"', 'r="XFD1048576"'))
    monkeypatch.setattr(limits, "MAX_WORKBOOK_CELLS", 5)
    assert "5 cells" in rejection(content)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    assert "100 bytes once unzipped" in rejection(content)
