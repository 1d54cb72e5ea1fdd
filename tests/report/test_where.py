"""The tables of layers, groups and sources, and what their sentences claim."""

import dataclasses
import html

import pytest
from ranked import ODD_NAMES, TINY_GROUP, TINY_SOURCE, group, layer, named, source, stored, where
from rich.cells import cell_len

from gradgap._report.numbers import Unit
from gradgap._report.run import run_card
from gradgap._report.text import printable
from gradgap._report.where import sections
from gradgap._results import Outcome, Overview

LOWER = layer(0.2, lower=True)


def section(**results):
    (only,) = sections(where(**results))
    return only


def names(found):
    return [row[0] for row in found.rows]


@pytest.mark.parametrize(
    ("layers", "verdict", "words"),
    [
        ([LOWER, layer(0.85)], "systematic", 'in 1 of 2 layers: "a" (0.200 against 0.900).'),
        ([LOWER, LOWER], "systematic", '2 layers, furthest in "a" (0.200 against 0.900)'),
        ([LOWER, layer(None)], "systematic", "0.900); 1 of 2 cannot be compared."),
        ([layer(0.2, margin=0), layer(0.8)], "not_detected", "by more than chance"),
        ([layer(0.2), layer(0.8)], "unfit_control", "the control is unfit"),
        ([layer(None), layer(None)], "systematic", "No layer has both of its cosines resolved"),
        ([layer(0.2, None), layer(0.8, None)], "no_control", "Without a control"),
        ([layer(0.2)], "systematic", "only one layer"),
    ],
)
def test_a_layer_is_named_only_if_its_own_test_found_it_lower(layers, verdict, words):
    sentence = section(layers=zip("ab", layers, strict=False), verdict=verdict).sentence
    assert words in sentence
    assert ('"a"' in sentence) == ("0.900)" in words)


def test_a_layers_row_has_only_the_columns_that_are_known():
    found = section(layers={"a": layer(0.2, share=0.754), "b": layer(None, share=-0.02)})
    assert found.rows == (
        ("a", "0.20 [0.15, 0.25]", "0.90 [0.85, 0.95]", "0.70", "75%"),
        ("b", "not resolved", "0.90 [0.85, 0.95]", "-", "-2%"),
    )
    assert "try samples=4096" in found.remark
    bare = section(layers={"a": layer(0.2, None, margin=0)}, verdict="no_control")
    assert (bare.header, bare.rows) == (("layer", "cosine, held-out"), (("a", "0.20"),))


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([group(0.1, "direction", "loss"), group(0.8)], "No group has a clear drop. 1 differs"),
        ([group(0.1, drop=0.3), TINY_GROUP], '1 of 1 tested group has a clear drop: "a", a drop'),
        (
            [group(0.1, "loss", loss=3.0, drop=0.2), group(0.5, drop=0.4)],
            'have a clear drop, above all "b", a drop of 40.0 points [35.0, 45.0].',
        ),
        ([group(0.1), group(0.2)], "Nor does the test find a shift in any"),
        ([group(0.1, verdict="unfit_control")], "the control is unfit"),
        ([group(0.1, verdict="no_control"), TINY_GROUP], "Without a control"),
        ([TINY_GROUP], "No group has a verdict: each is too small."),
        ([dataclasses.replace(TINY_GROUP, verdict=None)], "each could not be measured."),
    ],
)
def test_the_groups_sentence_goes_by_their_drops(groups, words):
    found = section(groups=zip("ab", groups, strict=False), unit=Unit("correct", rate=True))
    assert words in found.sentence


def test_a_groups_row_has_its_drop_and_the_controls_row_follows():
    groups = {"a": group(0.1, drop=0.3), "b": group(0.2, "direction", "loss"), "c": TINY_GROUP}
    found = section(groups=groups, pooled=True, unit=Unit("correct", rate=True))
    assert found.rows == (
        ("a", "1,200", "30.0 [25.0, 35.0]", "0.10 [0.05, 0.15]", "worse"),
        ("b", "1,200", "0.0 [-5.0, 5.0]", "0.20 [0.15, 0.25]", "differs"),
        ("c", "3", "-", "-", "too small"),
        ("(the control)", "", "", "0.80 [0.75, 0.85]", ""),
    )
    assert section(groups=groups).rows[0][-1] == "higher loss"
    assert "in the last probe" in found.sentence


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        (
            [source(0.6), source(0.3), source(0.0), source(-0.4)],
            'for 2 of 4 sources (highest cosine: "a"), and raises it more than a step on random '
            'rows would for 1 ("d").',
        ),
        ([source(-0.3), source(-0.4)], "rows would for 2 (lowest cosine"),
        ([source(0.01), TINY_SOURCE], "No source clearly helps, and none harms"),
        ([TINY_SOURCE], "each is too small."),
    ],
)
def test_the_sources_sentence_names_only_clear_effects(sources, words):
    found = section(sources=zip("abcd", sources, strict=False))
    assert words in found.sentence
    assert "first-order and local" in found.remark


def test_a_long_table_keeps_the_rows_that_matter_and_counts_the_rest():
    layers = section(layers={str(k): layer(k / 50) for k in range(30)})
    assert names(layers) == [*"01234567", "... and 22 more"]

    groups = {str(k): group(k / 50, *["direction"] * (2 <= k < 12)) for k in range(20)}
    groups["hard"] = group(0.9, "loss", drop=9.0)
    expected = [*"2345678", "hard", "... and 13 more, of which 3 differ", "(the control)"]
    assert names(section(groups=groups)) == expected

    sources = {str(k): source(0.5 - k / 20) for k in range(20)} | {"x": TINY_SOURCE}
    ends = [*"0123", "... 12 more", "16", "17", "18", "19", "... and 1 more, not measured"]
    assert names(section(sources=sources)) == ends
    assert names(sections(where(sources=sources), full=True)[0]) == list(sources)


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_any_name_stays_text_and_fits_80_columns(name):
    for found in sections(named([name, "plain"])):
        lines = found.text().splitlines()
        assert max(map(cell_len, lines)) <= 80
        assert all(line == printable(line) for line in lines)
        assert "<script>" not in found.html()
        if len(name) < 30:
            assert f"  {printable(name)}" in found.text()
            assert f">{html.escape(printable(name))}</td>" in found.html()


def test_columns_line_up_after_wide_names_and_a_long_name_stays_whole():
    long = "a long name " * 5 + "end"
    lines = (
        section(sources=dict.fromkeys(["東京", "e\u0301", long], source(0.5))).text().split("\n")
    )
    starts = {cell_len(line[: line.index("300")]) for line in lines if "300" in line}
    assert len(starts) == 1
    assert f"  {long}" in lines


def test_a_measurement_and_a_run_show_the_tables_that_they_have():
    plain = stored("v1").overview.succeeded[-1]
    results = {"layers": {}, "groups": {"north": group(0.1)}, "sources": {"web": source(0.5)}}
    probe = dataclasses.replace(plain, **results)
    outcome = Outcome("systematic", 0.01, ("loss",))
    run = run_card(Overview((plain, probe), outcome, plain.cosine, plain.control_cosine, **results))
    for text in (probe.details(), probe._repr_html_(), run.text(), run.html()):
        assert text.index("north") < text.index("web") < text.index("forecast")
        assert "layers" not in text.lower()
    # Only one of the two probes measured the groups, and the control's cosine pools both.
    assert "From 1 of the 2 probes" in run.sections[0].remark
    assert run.sections[0].rows[-1][3] == "-"
