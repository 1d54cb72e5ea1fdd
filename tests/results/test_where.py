"""The tables of layers, groups and sources, and what their sentences claim."""

import dataclasses
import html

import pytest
from ranked import ODD_NAMES, TINY_GROUP, TINY_SOURCE, group, layer, named, source, where
from rich.cells import cell_len

import gradgap
from gradgap._results import Outcome, Overview
from gradgap._results.card import printable

import samples


def listing(**results):
    (only,) = where(**results).listings()
    return only


def names(found):
    return [row[0] for row in found.rows]


@pytest.mark.parametrize(
    ("layers", "verdict", "words"),
    [
        ([layer(0.2), layer(0.85)], "systematic", 'in 1 of 2 layers: "a" (0.200 against 0.900).'),
        ([layer(0.2), layer(0.3)], "systematic", '2 layers, furthest in "a" (0.200 against 0.900)'),
        ([layer(0.2), layer(None)], "systematic", "0.900); 1 of 2 cannot be compared."),
        ([layer(0.2, margin=0), layer(0.8)], "not_detected", "0.900), which may be chance"),
        ([layer(0.2, margin=0.4), layer(0.7)], "systematic", "No layer clearly leads"),
        ([layer(0.9, 0.2), layer(0.9, 0.1)], "systematic", "No layer's held-out cosine"),
        ([layer(None), layer(None)], "systematic", "No layer has both of its cosines resolved"),
        ([layer(0.2, None), layer(0.8, None)], "no_control", "Without a control"),
        ([layer(0.2)], "systematic", "only one layer"),
    ],
)
def test_a_layer_is_named_only_if_its_two_intervals_are_apart(layers, verdict, words):
    sentence = listing(layers=zip("ab", layers, strict=False), verdict=verdict).sentence
    assert words in sentence
    assert ('"a"' in sentence) == ("0.900)" in words)


def test_a_layers_row_has_only_the_columns_that_are_known():
    found = listing(layers={"a": layer(0.2, share=0.754), "b": layer(None, share=-0.02)})
    assert found.rows == (
        ("a", "0.20 [0.15, 0.25]", "0.90 [0.85, 0.95]", "0.70", "75%"),
        ("b", "not resolved", "0.90 [0.85, 0.95]", "-", "-2%"),
    )
    assert "try samples=4096" in found.remark
    bare = listing(layers={"a": layer(0.2, None, margin=0)}, verdict="no_control")
    assert (bare.header, bare.rows) == (("layer", "cosine, held-out"), (("a", "0.20"),))


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([group(0.1, "direction"), group(0.8)], "1 of 2 groups differs from the control, but only"),
        ([group(0.1, "loss", loss=2.0), TINY_GROUP], "1 of 1 tested group differs"),
        (
            [group(0.1, "direction", "loss", loss=1.0), group(0.5, "loss", loss=3.0)],
            'each with a higher loss, above all "b" (3.00 against the control\'s 0.400).',
        ),
        ([group(0.1, "direction"), group(0.2, "loss")], '1 with a higher loss: "b" (0.500 against'),
        ([group(0.1, "loss", loss=0.3)], "chance, with a higher loss on the rows tested."),
        ([group(0.1), group(0.2)], "None of 2 groups differs from the control by more than chance"),
        ([group(0.1)], "The one group tested does not differ"),
        ([group(0.1, verdict="no_control"), TINY_GROUP], "Without a control"),
        ([TINY_GROUP], "No group has a verdict: each is too small."),
        ([dataclasses.replace(TINY_GROUP, verdict=None)], "each could not be measured."),
    ],
)
def test_the_groups_sentence_tells_direction_from_loss(groups, words):
    assert words in listing(groups=zip("ab", groups, strict=False)).sentence


def test_a_groups_row_says_what_fired_and_the_controls_row_follows():
    groups = {"a": group(0.1, "direction", "loss", loss=2.0), "b": TINY_GROUP}
    found = listing(groups=groups, pooled=True)
    assert found.rows == (
        ("a", "1,200", "0.10 [0.05, 0.15]", "2.00", "direction, loss"),
        ("b", "3", "-", "-", "too small"),
        ("(the control)", "", "0.80 [0.75, 0.85]", "0.400", ""),
    )
    assert "last loss" in found.header
    assert "in the last probe" in found.sentence


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        (
            [source(0.6), source(0.3), source(0.0), source(-0.4)],
            'for 2 of 4 sources (highest cosine: "a"), and clearly raises it for 1 ("d").',
        ),
        ([source(-0.3), source(-0.4)], "for none of 2 sources, and clearly raises it for 2 (low"),
        ([source(0.01), TINY_SOURCE], "For no source is it clear"),
        ([TINY_SOURCE], "each is too small."),
    ],
)
def test_the_sources_sentence_names_only_clear_effects(sources, words):
    found = listing(sources=zip("abcd", sources, strict=False))
    assert words in found.sentence
    assert "first-order and local" in found.remark


def test_a_long_table_keeps_the_rows_that_matter_and_counts_the_rest():
    layers = listing(layers={str(k): layer(k / 50) for k in range(30)})
    assert names(layers) == [*"01234567", "... and 22 more"]

    groups = {str(k): group(k / 50, *["direction"] * (2 <= k < 12)) for k in range(20)}
    groups["hard"] = group(0.9, "loss", loss=9.0)
    expected = [*"2345678", "hard", "... and 13 more, of which 3 differ", "(the control)"]
    assert names(listing(groups=groups)) == expected

    sources = {str(k): source(0.5 - k / 20) for k in range(20)} | {"x": TINY_SOURCE}
    ends = [*"0123", "... 12 more", "16", "17", "18", "19", "... and 1 more, not measured"]
    assert names(listing(sources=sources)) == ends
    assert names(where(sources=sources).listings(whole=True)[0]) == list(sources)


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_any_name_stays_text_and_fits_80_columns(name):
    for found in named([name, "plain"]).listings():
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
        listing(sources=dict.fromkeys(["東京", "e\u0301", long], source(0.5))).text().split("\n")
    )
    starts = {cell_len(line[: line.index("300")]) for line in lines if "300" in line}
    assert len(starts) == 1
    assert f"  {long}" in lines


def test_a_measurement_and_a_run_show_the_tables_that_they_have():
    plain = gradgap.measure(samples.network(), samples.loss_fn, **samples.data_sets())
    results = {"layers": {}, "groups": {"north": group(0.1)}, "sources": {"web": source(0.5)}}
    probe = dataclasses.replace(plain, **results)
    outcome = Outcome("systematic", 0.01, ("loss",))
    run = Overview((plain, probe), outcome, plain.cosine, plain.control_cosine, **results).card()
    for text in (str(probe), probe._repr_html_(), run.text(), run.html()):
        assert text.index("north") < text.index("web") < text.index("forecast")
        assert "layers" not in text.lower()
    assert run.listings[0].rows[-1][3] == f"{plain.losses['control']:#.3g}"
    # Only one of the two probes measured the groups, and the control's cosine pools both.
    assert "From 1 of the 2 probes" in run.listings[0].remark
    assert run.listings[0].rows[-1][2] == "-"
