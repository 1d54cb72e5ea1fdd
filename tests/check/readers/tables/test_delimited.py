import csv
import gzip
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradgap._check.readers.tables import ReadOptions, read

CLEAN = "name,city,mass\nAnn,Zürich,1.5\nBo,Oslo,2.5\nCy,Oslo,3\n"
EXPECTED = {
    "name": ["Ann", "Bo", "Cy"],
    "city": ["Zürich", "Oslo", "Oslo"],
    "mass": ["1.5", "2.5", "3"],
}
HEAD, BODY = CLEAN.split("\n", 1)
SAME = {
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in ";\t|"},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")},
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "gzipped without the name": gzip.compress(CLEAN.encode()),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no final line end": CLEAN.rstrip(),
    "DOS end of file": CLEAN + "\x1a",
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "spaces around quotes": CLEAN.replace("Oslo", '  "Oslo" '),
    "empty rows": "\n,,\n" + CLEAN.replace("Bo", '  \n,,\n"",""\nBo') + ",,,,\n\n",
    "empty columns": "," + CLEAN.replace(",", ",,").replace("\n", ",\n,"),
    "header alone ends in a separator": HEAD + ",\n" + BODY,
    "rows alone end in a separator": HEAD + "\n" + BODY.replace("\n", ",\n"),
}
NOTED = {
    "title": "Birds\n" + CLEAN,
    "padded title": "Birds,,\n,,\n" + CLEAN,
    "padded title without a gap": "Birds,,\n" + CLEAN,
    "title with a comma": "Birds, 2020\n" + CLEAN,
    **{codec: CLEAN.encode(codec) for codec in ("utf-16", "utf-32", "cp1252")},
    "source line": CLEAN + "Bird Office\n",
    "padded source line": CLEAN + "Source: Bird Office,,\n",
    "source lines after a gap": CLEAN + "\nBird Office, Yearbook, May\n* rounded\n",
    "a source with a year": CLEAN + "\nBird Office, 2020\n",
    "totals and a source": CLEAN + "Total,,7\n\nSource: Bird Office\n",
    "title with commas above semicolons": "Birds, Oslo, 2020\n" + CLEAN.replace(",", ";"),
    "quoted title": '"Birds, Oslo",,\n' + CLEAN,
    "details as wide as the table": "By,Ann,Oslo\n\n" + CLEAN,
    "export details": "Exported,2020-01-01,\nBy,Ann,\n" + CLEAN,
    "comments": "# one, two, three\n# four\n" + CLEAN,
    "more details than rows": "Detail\n" * 9 + CLEAN,
    "group names": "Who,,Measures\n" + CLEAN,
    "units": HEAD + "\n,,kg\n" + BODY,
    "totals": CLEAN + "Total,,7\n",
    "code fence": "```csv\n" + CLEAN + "```\n",
    "repeated header": CLEAN.replace("Cy", "\ufeff" + HEAD + "\nCy"),
    "markdown": "|name|city|mass|\n|---|---|--:|\n|" + BODY.replace(",", "|").replace("\n", "|\n|"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_like_a_clean_one(table, cells, content):
    found = table(content)
    assert (cells(found), found.notes) == (EXPECTED, ())


@pytest.mark.parametrize("content", NOTED.values(), ids=NOTED)
def test_what_surrounds_the_data_is_skipped_with_a_note(table, cells, content):
    found = table(content)
    assert cells(found) == EXPECTED
    assert found.notes


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", ";"),
        ("Length, mm;Mass, g\n1,5;2,5\n3,5;4,5\n", ";"),
        ("Birds, 2020\na;b\n1,5;x\n3,5;y\n", ";"),
        ("a,mm;b\n1,5;x\n3,5;y\n", ";"),
        ("text;label\none, two, three;x\nfour, five, six;y\n", ";"),
        ("text, raw|label\none, two|x\nfour, five|y\n", "|"),
        ("a,b\tc\nd,e\tf\ng,h\ti\n", "\t"),
        ("title,genres\nUp,a|b|c\nHer,d|e|f\n", ","),
        ('a,b\n"x;y;z",1\n"u;v;w",2\n', ","),
    ],
)
def test_punctuation_is_not_taken_for_the_separator(table, content, separator):
    found = table(content)
    assert (found.separator, len(found.columns), len(found)) == (separator, 2, 2)


def test_two_separators_that_both_fit_are_left_to_the_user(table, rejection):
    content = "a,b;c\nd,e;f\ng,h;i\n"
    assert "at commas and at semicolons" in rejection(content)
    assert "--separator" in rejection(content)
    assert table(content, separator="semicolon").names == ("a,b", "c")
    assert "--separator '::' cannot" in rejection(content, separator="::")


def test_one_column_keeps_its_commas(table, cells):
    found = table('text\nwell, yes\n"no"\nmaybe\nnever\n')
    assert cells(found) == {"text": ["well, yes", "no", "maybe", "never"]}
    assert found.separator is None


def test_cells_stay_text_and_a_named_empty_column_stays(table, cells):
    found = table("a;b;c\n007;NA;\n1,50;None;\n")
    assert cells(found) == {"a": ["007", "1,50"], "b": ["NA", "None"], "c": [None, None]}


def test_a_place_counts_titles_empty_lines_and_quoted_line_breaks(table, cells):
    found = table('Title\r\n\r\na;b\r\n"x\r\ny";1\r\n\r\nz;2\r\n'.encode("utf-16"), "a.CSV.GZ")
    assert cells(found)["a"] == ["x\ny", "z"]
    assert [found.place(0), found.place(1)] == ["line 4", "line 7"]
    assert found.form == "CSV: semicolons, UTF-16, gzipped, header on line 3"
    assert found.suffix == ".csv.gz"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Di,Oslo", "has 2 cells, but the table has 3"),
        ("Di,Oslo,4,5", "has 4 cells"),
        ("Di,Oslo,4,", "has 4 cells"),
        ('Di,"Oslo,4', "opens a quote"),
        ('Di,"Oslo,4\nEd,"Rome",5', "opens a quote"),
    ],
)
@pytest.mark.parametrize("before", [0, 400])
def test_a_broken_row_names_its_line(rejection, line, cause, before):
    message = rejection(f"{CLEAN}{BODY * before}{line}\n{BODY}")
    assert re.search(f"line {5 + 3 * before}\\b.* {cause}", message)


def test_a_value_beyond_the_header_is_not_dropped(rejection):
    assert "line 4 ('x, 3, lost'), has 3 cells" in rejection("a,b\nx,1,\ny,2,\nx,3,lost\n")


@pytest.mark.parametrize(
    "sentences",
    [
        ['"I said', "and then", 'it was over"'],
        ['"Yes" she said', '"Quoted"', "plain"],
        ['"never closed', "two", "three"],
        ['a 5" disk', 'the "best" one', "three"],
    ],
)
def test_quotes_in_sentences_between_tabs_lose_no_row(table, cells, sentences):
    lines = [f"{i}\t{sentence}\tgood\n" for i, sentence in enumerate(sentences)]
    assert cells(table("id\ttext\tlabel\n" + "".join(lines)))["text"] == sentences


def test_quotes_that_enclose_cells_between_tabs_are_removed(table, cells):
    assert cells(table('id\ttext\n1\t"a\nb"\n2\t"c ""d"""\n'))["text"] == ["a\nb", 'c "d"']


@pytest.mark.parametrize(
    ("content", "second"),
    [
        ("name city mass\nAnn Oslo 1.5\nBo Rome 12\n", ["Oslo", "Rome"]),
        ("  a     b   c\n 10   5,5  -1 \n  7  12,0   3\n", ["5,5", "12,0"]),
        ("name  city      mass\nAnn   New York  1.5\nBo    Rome      12\n", ["New York", "Rome"]),
        ('a   b\tcar\n18.0   8\t"ford torino"\n15.0   6\t"amc rebel sst"\n', ["8", "6"]),
    ],
)
def test_columns_may_be_aligned_by_spaces(table, content, second):
    found = table(content)
    assert (len(found.columns), found.columns[1].cells.to_pylist()) == (3, second)


def test_sentences_of_equal_length_are_one_column(table):
    assert table("the text\ngood film\nbad plot\ndull cast\n").names == ("the text",)


def test_a_last_row_that_lacks_values_is_no_source_line(table):
    assert len(table(CLEAN + "Di Lee,,\n")) == len(table(CLEAN + "\nDi,Rome,NA\n")) == 4


def _written(rows, **dialect):
    out = io.StringIO(newline="")
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def _tidy(cell):
    return cell.strip().replace("\r\n", "\n").replace("\r", "\n") or None


_CELLS = st.one_of(st.text("ab é", max_size=3), st.text('ab é,;|"\r\n', max_size=5))
_ROWS = st.lists(st.lists(_CELLS, min_size=2, max_size=2), min_size=1, max_size=6)
_QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])


@settings(max_examples=30)
@given(
    rows=_ROWS,
    mark=st.sampled_from(",;|\t"),
    quoting=_QUOTING,
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    codec=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.booleans(),
    zipped=st.booleans(),
    data=st.data(),
)
def test_written_rows_keep_their_bytes_and_read_back(
    cells, rows, mark, quoting, end, codec, title, zipped, data
):
    rows = [["id", "left", "right"], *([str(i), *row] for i, row in enumerate(rows))]
    head, *body = (_written([row], delimiter=mark, quoting=quoting)[:-2] + end for row in rows)
    chosen = data.draw(st.lists(st.integers(0, len(body) - 1), min_size=1))
    content = (f"Title{end}" * title + head + "".join(body)).removesuffix(end).encode(codec)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.csv")).write_bytes(gzip.compress(content) if zipped else content)
        read(path).write(np.array(chosen), target := Path(folder, "part.csv"))
        written, again = target.read_bytes(), read(target)
    expected = (head + "".join(body[row] for row in chosen)).encode(codec)
    assert (gzip.decompress(written) if zipped else written) == expected
    assert cells(again) == {
        name: [_tidy(rows[row + 1][i]) for row in chosen] for i, name in enumerate(rows[0])
    }


def test_the_shared_tables_equal_what_the_csv_module_reads(shared_data, cells):
    for name, has_header in [("diamonds.csv.gz", 1), ("penguins_raw.csv", 1), ("adult.data.gz", 0)]:
        path = shared_data / "tables" / name
        with (gzip.open if name.endswith(".gz") else open)(path, "rt", newline="") as file:
            rows = [row for row in csv.reader(file, skipinitialspace=True) if row]
        found = cells(read(path, ReadOptions() if has_header else ReadOptions(header=False)))
        assert list(found.values()) == [list(c) for c in zip(*rows[has_header:], strict=True)]
