import json
import shutil
import sys

import numpy as np
import pytest

from gradgap._paper.data import amazon
from gradgap._paper.data.locate import MissingData


def review(text, rating=5.0):
    return json.dumps({"overall": rating, "style": {"Format:": "x"}, "reviewText": text}) + "\n"


@pytest.fixture
def layout(data, write):
    """The given lines as Books, and one review in each other category."""

    def layout(*books):
        for rating, category in enumerate(amazon.CATEGORIES, 1):
            write(data / "amazon" / f"{category}_5.json.gz", review(category, float(rating)))
        return write(data / "amazon" / "Books_5.json.gz", "".join(books))

    return layout


@pytest.fixture
def tokenized(monkeypatch):
    """Every text that reaches a quick tokenizer, to which a comma is a token."""
    texts = []

    def tokenize(text):
        texts.append(text)
        return text.replace(",", " , ").split()

    monkeypatch.setattr(amazon, "_tokenizer", lambda: (tokenize, "quick"))
    return texts


def books(data, per_category=100_000):
    return amazon.read(data, per_category)[0][:-4]


def test_reviews_are_tokenized_and_labelled(layout, data):
    layout(review("I don't like it.\nIt's dull, really! \ud83d", 1.0))
    texts, labels = amazon.read(data)
    assert texts == ["I do n't like it . It 's dull , really ! ?", *amazon.CATEGORIES[1:]]
    assert labels.dtype == np.int64
    assert labels.tolist() == [[i, i] for i in range(5)]


def test_only_reviews_of_1_to_100_tokens_are_kept(layout, data):
    kept = ("word " * 100).strip()
    dropped = [f"{kept}!", f"{kept} word", "x" * 10_001, " ", None]
    layout(review(kept), *map(review, dropped), '{"overall": 3.0}\n')
    assert books(data) == [kept]


def test_the_sample_is_uniform_and_tokenizes_no_more_than_it_keeps(layout, data, tokenized):
    layout(*(review(str(i)) for i in range(10_000)))
    sample = np.array(books(data, 1000), int)
    assert len(set(sample)) == 1000
    assert np.abs(np.bincount(sample // 1000, minlength=10) - 100).max() < 30
    assert len(tokenized) == 1000 + 4


def test_the_sample_is_filled_when_most_candidates_turn_out_long(layout, data, tokenized):
    layout(*(review("," * 101 if i % 50 else str(i)) for i in range(1000)))
    everything = books(data)
    assert sorted(map(int, everything)) == list(range(0, 1000, 50))
    assert books(data, 15) == everything[:15]


def test_the_sample_is_the_same_from_the_cache_and_without(layout, data, tokenized, cache_dir):
    layout(*(review(str(i)) for i in range(500)))
    first = books(data, 10)
    tokenized.clear()
    assert books(data, 10) == first
    assert tokenized == []
    shutil.rmtree(cache_dir)
    assert books(data, 10) == first


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (review("Good")[:-5], "is not one whole JSON object"),
        ("{'overall': 5.0}", "is not valid JSON"),
        ('{"a":' * 100_000 + "}", "is not valid JSON"),
        (review("Good", 4.5), "has 4.5 for 'overall'"),
        (review("Good", True), "has True for 'overall'"),
        ('{"rating": 5.0}', "has None for 'overall'"),
        (review(["Good"]), "has ['Good'] for 'reviewText'"),
    ],
    ids=["cut", "python", "deep", "half a star", "boolean", "no rating", "list"],
)
def test_a_damaged_line_is_named(line, problem, layout, data, refusal, tokenized):
    path = layout(review("Good"), line)
    assert refusal(amazon.read, data).startswith(f"{path}, line 2, {problem}")


def test_an_empty_or_missing_category_is_named(layout, data, refusal, tokenized):
    path = layout()
    assert refusal(amazon.read, data).startswith(f"{path} has no 'reviewText'")
    path.unlink()
    assert "Books_5.json is missing" in refusal(amazon.read, data)


def test_without_nltk_present_data_says_how_to_install_it(layout, data, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "nltk", None)
    with pytest.raises(MissingData, match=r"nijianmo.*Books_5\.json\.gz"):
        amazon.read(data)
    layout(review("Good"))
    assert "pip install 'gradgap[paper]'" in refusal(amazon.read, data)


def test_an_empty_sample_is_refused(data, refusal):
    assert "at least 1" in refusal(amazon.read, data, 0)
