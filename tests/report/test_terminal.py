"""Plain text from Rich: the same everywhere, and never markup."""

import subprocess
import sys

import pytest
from ranked import STORED, stored

from gradgap._report.card import Card
from gradgap._report.run import run_card
from gradgap._report.terminal import plain_table, wrapped


def test_a_table_aligns_by_the_columns_that_a_terminal_gives_each_character():
    rows = [("name", "rows", ""), ("東京", "7", "a"), ("  e\u0301", "1,200", "")]
    assert plain_table(rows, right=[1], indent=1).split("\n") == [
        " name   rows",
        " 東京      7  a",
        "   e\u0301   1,200",
    ]


def test_a_paragraph_is_wrapped_between_words_and_a_long_path_stays_whole():
    path = "/a/long-path" * 3
    assert wrapped(f"one two three {path} four", 9) == ["one two", "three", path, "four"]
    assert path * 9 in Card(table=(("file", path * 9),)).text()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("[red]a[/b] \\[ :smile:", "[red]a[/b] \\[ :smile:"),
        ("a\x1b[2J\r\n\t\u202e\udc80", "a\\x1b[2J\\r\\n\\t\\u202e\\udc80"),
        ("a\u2028b\u2029c", "a\\u2028b\\u2029c"),
    ],
)
def test_a_users_text_stays_text_in_every_part_of_a_card(given, shown):
    card = Card(given, table=((given, given),), remarks=(given,), details=(given,))
    assert card.text().count(shown) == card.html().count(shown) == 5


def test_the_text_does_not_depend_on_the_terminal(monkeypatch):
    card = run_card(stored("v1-where").overview)
    usual = card.text()
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert card.text() == usual
    assert "\x1b" not in usual


def test_results_load_no_library_and_showing_one_leaves_the_random_generator_alone():
    """Rich draws a random number when it is first imported, so this needs a fresh process."""
    code = f"""
import random, sys
state = random.getstate()
import gradgap._results, gradgap._report.progress
assert not {{"rich", "numpy"}} & set(sys.modules)
str(gradgap.load({str(STORED / "v1")!r}))
assert "rich.style" in sys.modules
assert random.getstate() == state
"""
    subprocess.run([sys.executable, "-c", code], check=True)
