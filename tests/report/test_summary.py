"""A summary fits a terminal, whatever it holds."""

from hypothesis import given
from hypothesis import strategies as st

from gradgap._report.summary import MOST_LINES, WHAT_HELPS, WHERE, WHY, Answer, Summary

TEXTS = st.integers(1, 200).map(lambda words: " ".join(["word"] * words))
SOME_TEXTS = st.lists(TEXTS, max_size=6).map(tuple)


@given(TEXTS, SOME_TEXTS, SOME_TEXTS, SOME_TEXTS)
def test_it_never_has_more_than_twenty_lines(headline, sentences, names, notes):
    rows = tuple((name, "12 rows") for name in names)
    answers = tuple(
        Answer(title, sentences, ("a", "b"), rows) for title in (WHERE, WHY, WHAT_HELPS)
    )
    summary = Summary(headline, "alarm", answers, notes, "Open the page.")
    assert len(summary.text().splitlines()) <= MOST_LINES


def test_notes_without_room_are_counted_and_the_long_form_has_all():
    rows = tuple((f"slice {number}", "12 rows") for number in range(9))
    summary = Summary("Worse.", "alarm", (Answer(WHERE, rows=rows),), tuple("ABCDE"))
    assert summary.text().endswith("C\nThe details have 2 more notes.")
    assert "slice 8" in summary.card().text()
