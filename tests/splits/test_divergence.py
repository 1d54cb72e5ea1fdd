from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradgap import GradgapError, GradgapWarning, splits
from gradgap._paper.data import scan


def oracle(train, held_out, alpha):
    """Compute the divergence of two lists of atoms, or of compounds, by plain counting."""
    p = Counter(train)
    q = Counter(held_out)
    if not p or not q:
        return None
    n = p.total()
    m = q.total()
    shared = sum((p[k] / n) ** alpha * (q[k] / m) ** (1 - alpha) for k in p)
    return pytest.approx(1 - shared, abs=1e-9)


def of_factors(*sets):
    atoms = ([atom for row in rows for atom in enumerate(row)] for rows in sets)
    pairs = ([pair for row in rows for pair in combinations(enumerate(row), 2)] for rows in sets)
    return oracle(*atoms, 0.5), oracle(*pairs, 0.1)


def of_sequences(*sets):
    atoms = ([(i, t) for row in rows for i, side in enumerate(row) for t in side] for rows in sets)
    grams = (
        [tuple(s[i : i + n]) for s, _ in rows for n in (2, 3) for i in range(len(s) - n + 1)]
        for rows in sets
    )
    return oracle(*atoms, 0.5), oracle(*grams, 0.1)


def sequences(pairs):
    return splits.Sequences(*zip(*pairs, strict=True))


@settings(max_examples=50)
@given(st.data(), st.integers(1, 4))
def test_factors_match_plain_counting(data, factors):
    rows = st.lists(st.tuples(*[st.integers(0, 3)] * factors), min_size=1, max_size=12)
    train = data.draw(rows)
    held_out = data.draw(rows)
    found = splits.divergence(np.array(train), np.array(held_out))
    assert (found.atom, found.compound) == of_factors(train, held_out)


TOKENS = st.lists(st.sampled_from("abc"), max_size=6)
PAIRS = st.lists(st.tuples(TOKENS, TOKENS), min_size=1, max_size=6)


@settings(max_examples=50)
@given(PAIRS, PAIRS)
def test_sequences_match_plain_counting_as_lists_and_as_text(train, held_out):
    train = train + train[:1]
    found = splits.divergence(sequences(train), sequences(held_out))
    assert (found.atom, found.compound) == of_sequences(train, held_out)
    as_text = [("\t ".join(source), " ".join(target) + "\n") for source, target in train]
    assert splits.divergence(sequences(as_text), sequences(held_out)) == found


def test_a_split_reports_its_final_training_rows_against_its_held_out_rows(grid):
    data = grid(3, 4, 3, each=3)
    split = splits.automatic(data, control_share=0.5)
    expected = of_factors(data[split.train].tolist(), data[split.held_out].tolist())
    assert (split.atom_divergence, split.compound_divergence) == expected


def test_many_factors_of_many_levels_do_not_overflow_or_fill_the_grid():
    rng = np.random.default_rng(0)
    data = np.stack([rng.permutation(256) for _ in range(10)], axis=1)
    twins = data.copy()
    twins[:, 0] = np.roll(twins[:, 0], 1)  # 256⁹ is a multiple of 2⁶⁴
    found = splits.divergence(data, twins)
    assert (found.atom, found.compound) == of_factors(data.tolist(), twins.tolist())


def test_sets_are_matched_by_name_and_level_and_missing_rows_are_counted():
    train = pd.DataFrame({"a": pd.Categorical(["x", "y", None], ["y", "x"]), "b": [1, 2, 3]})
    with pytest.warns(GradgapWarning, match="Left out 1 row with a missing factor"):
        found = splits.divergence(train, {"b": [2, 1], "a": ["y", "x"]}, factors=["a", "b"])
    assert found == splits.Divergence(0, 0)


@pytest.mark.parametrize(
    ("train", "held_out", "message"),
    [
        ({"a": [1]}, {"b": [1]}, "has the factors 'a', and the held-out set has 'b'"),
        ({"a": [1]}, {"a": []}, "held-out set has no usable rows"),
        ({"a": [None]}, {"a": [1]}, "training set has no usable rows"),
        ({"a": [1]}, splits.Sequences(["a"]), "same form"),
        (splits.Sequences(["a"], ["b"]), splits.Sequences(["a"]), "has targets"),
        (pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [1]}), "Name at least one"),
        ({"a": range(6000)}, {"a": range(6000, 12000)}, "12,000 levels in the two sets"),
    ],
)
def test_sets_that_cannot_be_compared_are_refused(train, held_out, message):
    with pytest.raises(GradgapError, match=message):
        splits.divergence(train, held_out)


def test_scans_published_mcd_splits_rank_far_above_its_simple_split(shared_data):
    compound = {}
    for name in ("simple", "mcd1", "mcd2", "mcd3"):
        pairs = scan.read(shared_data / "scan", name)
        compound[name] = splits.divergence(sequences(pairs.train), sequences(pairs.test)).compound
    assert 0 < 100 * compound.pop("simple") < min(compound.values())
