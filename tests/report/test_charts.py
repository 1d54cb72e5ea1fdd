"""The bars and dot charts of the page."""

import dataclasses
import re
from xml.etree import ElementTree

import pytest
from ranked import ODD_NAMES, TINY_GROUP, group, layer, named, source, stored, where

from gradgap._report.charts import bar_chart
from gradgap._report.page import page
from gradgap._report.text import printable


@pytest.fixture(scope="module")
def shown():
    """The page of a real run that is given these results. Its own figures are left out."""
    real = stored("v1")

    def render(found):
        results = {kind: getattr(found, kind) for kind in ("layers", "groups", "sources")}
        overview = dataclasses.replace(
            real.overview, **results, control_cosine=found.control_cosine
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gradgap._report.figures.svg", lambda *_: b"")
            return page([dataclasses.replace(real, overview=overview)])

    return render


def tables(text):
    """Per figure, its rows by name. Parsed strictly, so that a stray tag fails."""
    figures = re.findall(r'<figure class="chart">.*?</figure>', text, re.DOTALL)
    rows = (ElementTree.fromstring(figure).findall(".//tbody/tr") for figure in figures)
    return [{row.find("th/bdi").text or "": row for row in each} for each in rows]


def marks(row):
    """Each dot's cosine and interval, read back from where it is drawn, and if it is filled."""
    found = []
    for mark in row.iter("g"):
        line, dot = mark
        places = dot.get("cx") or dot.get("x"), line.get("x1"), line.get("x2")
        cosines = [round(float(place.rstrip("%")) / 50 - 1, 3) for place in places]
        found.append((*cosines, mark.get("fill") != "#fff"))
    return found


def test_each_dot_lies_at_its_cosine_and_what_is_unknown_has_none(shown):
    text = shown(
        where(
            {"head": layer(0.2), "stem": layer(None)},
            {"north": group(-0.3, drop=0.2), "south": group(0.7, "loss"), "isle": TINY_GROUP},
            {"web": source(0.5), "wiki": source(0.0), "spam": source(-0.6)},
        )
    )
    layers, groups, sources = tables(text)
    assert marks(layers["head"]) == [(0.2, 0.15, 0.25, True), (0.9, 0.85, 0.95, True)]
    assert marks(layers["stem"]) == [(0.9, 0.85, 0.95, True)]
    assert {name: marks(row) for name, row in groups.items()} == {
        "north": [(-0.3, -0.35, -0.25, True)],
        "south": [(0.7, 0.65, 0.75, False)],
        "isle": [],
        "(the control)": [(0.8, 0.75, 0.85, True)],
    }
    assert [marks(row)[0][::3] for row in sources.values()] == [(0.5, 1), (0, 0), (-0.6, 1)]
    numbers = ["1,200", "0.200 [0.150, 0.250]", "-0.300 [-0.350, -0.250]", "0.500"]
    numbers += ["higher loss", "0.62"]
    assert [cell.text for cell in groups["north"][2:]] == numbers


def test_every_row_is_there_and_any_name_stays_text(shown):
    names = [*ODD_NAMES, *map(str, range(50))]
    for rows in tables(text := shown(named(names))):
        assert list(rows)[: len(names)] == list(map(printable, names))
    assert "<script>" not in text


def test_without_a_control_none_is_drawn_or_spoken_of(shown):
    groups = {"north": group(0.1, verdict="no_control")}
    text = shown(where({"head": layer(0.2, None)}, groups, verdict="no_control"))
    assert [[len(marks(row)) for row in rows.values()] for rows in tables(text)] == [[1], [1]]
    assert "blue" not in text[text.index("All layers") :].lower()


def test_what_is_not_there_or_not_resolved_gets_no_chart(shown):
    assert tables(shown(where())) == []
    ((row,),) = (rows.values() for rows in tables(shown(where({"head": layer(None, None)}))))
    assert row.find(".//svg") is None


def test_bars_start_at_zero_on_an_axis_that_holds_their_reach():
    def places(amounts, **options):
        return [(bar.start, bar.length) for bar in bar_chart("", amounts, str, **options).bars]

    assert places({"a": 1, "b": 2}, reach=[4]) == [(0, 25), (0, 50)]
    assert places({"a": -1, "b": 3}) == [(0, 25), (25, 75)]
    assert places({"a": 0}) == [(0, 0)]
