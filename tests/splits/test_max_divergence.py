from itertools import combinations, product

import numpy as np
import pytest

from gradgap import GradgapError, splits
from gradgap._paper.data import scan
from gradgap.splits import _max_divergence
from gradgap.splits._input import read_input
from gradgap.splits._objective import UnitCounts

COMMANDS = [
    " ".join(words)
    for words in product(["walk", "run", "jump", "look"], ["left", "right", "up"], "12345", "xyz")
]


@pytest.mark.parametrize(
    ("shape", "number", "bound"), [((2, 2, 3), 3, 0.05), ((2, 2, 2), 4, 0.02), ((3, 3), 3, 0.02)]
)
def test_the_search_finds_what_brute_force_finds(grid, shape, number, bound):
    cells = grid(*shape, each=1)
    allowed = []
    for held in map(list, combinations(range(len(cells)), number)):
        found = splits.divergence(np.delete(cells, held, axis=0), cells[held])
        allowed.append((found.atom <= bound, found.compound))
    assert len(set(allowed)) > 1
    split = splits.max_divergence(
        cells, share=number / len(cells), atom_divergence=bound, control_share=0
    )
    assert len(split.held_out) == number
    assert (split.atom_divergence <= bound, split.compound_divergence) == pytest.approx(
        max(allowed)
    )


def test_a_bound_that_cannot_be_met_is_approached_with_a_note(checked_split):
    rng = np.random.default_rng(0)
    cells = np.array(list(np.ndindex(2, 2, 2)))
    data = np.repeat(cells, rng.integers(10, 12, 8), axis=0)
    split = checked_split(
        splits.max_divergence, data, share=3 / 8, atom_divergence=0, control_share=0
    )
    cell = data @ [4, 2, 1]
    masks = [np.isin(cell, held) for held in combinations(range(8), 3)]
    least = min(splits.divergence(data[~mask], data[mask]).atom for mask in masks)
    assert split.atom_divergence == pytest.approx(least)
    assert f"at most 0. This one has {least:.4g}" in split.notes[0]


@pytest.mark.parametrize(("origin", "destination"), [(0, 1), (1, 0), (2, 0), (1, 2)])
def test_a_units_gain_is_the_change_from_measuring_again(origin, destination):
    rng = np.random.default_rng(0)
    rows = [[*rng.integers(0, 4, 6), *rng.integers(0, 400, 1)] for _ in range(1500)]
    counts = next(read_input(splits.Sequences(rows), None, None).encoded.atoms())
    atoms = UnitCounts.build(counts, 0.1)
    sides = rng.integers(0, 3, counts.shape[0])
    gains = atoms.gains(atoms.totals(sides), origin, destination)
    before = atoms.divergence(atoms.totals(sides))
    for unit in np.flatnonzero(sides == origin)[:20]:
        moved = np.where(np.arange(len(sides)) == unit, destination, sides)
        change = atoms.divergence(atoms.totals(moved)) - before
        assert gains[unit] == pytest.approx(change, abs=3e-6)


@pytest.mark.parametrize("seed", range(2))
def test_the_bound_holds_after_a_large_control_is_drawn(seed):
    data = splits.Sequences(COMMANDS * 2)
    split = splits.max_divergence(data, control_share=0.7, seed=seed)
    assert split.atom_divergence <= 0.02
    assert split.compound_divergence > 0.4
    assert len(split.held_out) == 72
    assert np.array_equal(split.held_out[:36] + 180, split.held_out[36:])  # copies stay together


def test_sequences_keep_clusters_and_copies_whole_without_losing_rows():
    ids = np.concatenate([np.arange(180) // 2, 100 + np.arange(180)])
    split = splits.max_divergence(splits.Sequences(COMMANDS * 2), clusters=ids)
    assert len(split.left_out) == 0
    assert not set(ids[split.held_out]) & set(np.delete(ids, split.held_out))
    assert np.array_equal(split.held_out[:36] + 180, split.held_out[36:])


def test_a_row_that_every_cluster_has_does_not_prevent_a_split(checked_split):
    ids = np.concatenate([np.arange(180) // 9, np.arange(20)])
    data = splits.Sequences(COMMANDS + ["thank you"] * 20)
    split = checked_split(splits.max_divergence, data, clusters=ids)
    assert (len(split.held_out), len(set(ids[split.held_out])), len(split.left_out)) == (40, 4, 0)


def test_a_training_share_leaves_the_other_rows_out(checked_split):
    split = checked_split(
        splits.max_divergence, splits.Sequences(COMMANDS), share=0.1, train_share=0.4
    )
    sizes = [len(p) for p in (split.train, split.control, split.held_out, split.left_out)]
    assert sizes == [72, 18, 18, 72]
    assert split.notes == ("Left out 72 rows beyond the shares that were asked for.",)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": [0, 1] * 5}, {}, "at least 2 factors"),
        (splits.Sequences(["a b"] * 5), {}, "All rows are identical"),
        (splits.Sequences(list("abcde")), {}, "too few sources are that long"),
        (splits.Sequences(COMMANDS), {"train_share": 0.8}, "120% of the rows"),
        (splits.Sequences(COMMANDS), {"atom_divergence": -1}, "at least 0 and at most 1"),
    ],
)
def test_an_impossible_search_is_explained(data, options, message):
    with pytest.raises(GradgapError, match=message):
        splits.max_divergence(data, **options)


def test_too_many_pairs_of_levels_are_refused(grid, monkeypatch):
    monkeypatch.setattr(_max_divergence, "MAX_PAIRS", 23)
    with pytest.raises(GradgapError, match="8 combinations of 3 factors have more than 23 pairs"):
        splits.max_divergence(grid(2, 2, 2))


def test_our_split_of_scan_is_more_divergent_than_the_published_ones(shared_data, monkeypatch):
    monkeypatch.setattr("gradgap.splits._search._BATCH_WORK", 2_000_000)  # fewer restarts

    def sequences(pairs):
        return splits.Sequences(*zip(*pairs, strict=True))

    simple, *mcd = (scan.read(shared_data / "scan", n) for n in ("simple", "mcd1", "mcd2", "mcd3"))
    theirs = [splits.divergence(sequences(pairs.train), sequences(pairs.test)) for pairs in mcd]
    bound = min(found.atom for found in theirs)
    ours = splits.max_divergence(sequences(simple.train + simple.test), atom_divergence=bound)
    assert ours.atom_divergence <= bound
    assert ours.compound_divergence > max(found.compound for found in theirs)
