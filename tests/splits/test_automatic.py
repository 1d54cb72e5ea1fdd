import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradgap import GradgapError, splits


def count_components(rows):
    """Count the sets of levels that these rows connect, by merging sets that overlap."""
    groups = []
    for row in rows.tolist():
        levels = set(enumerate(row))
        joined = levels.union(*(group for group in groups if group & levels))
        groups = [group for group in groups if not group & levels] + [joined]
    return len(groups)


@pytest.mark.parametrize("shape", [(2, 2), (5, 5), (2, 10), (3, 4, 5), (1, 5, 4)])
@pytest.mark.parametrize("share", [0.2, 0.3])
def test_a_full_grid_gives_about_the_share_and_stays_connected(grid, shape, share):
    data = grid(*shape)
    for seed in range(5):
        split = splits.automatic(data, share=share, seed=seed)
        assert abs(len(split.held_out) - share * len(data)) <= 5
        assert count_components(data[split.train]) == 1


def test_connection_is_kept_at_a_share_where_chance_would_break_it(grid):
    data = grid(4, 4, each=20)
    for seed in range(20):
        split = splits.automatic(data, share=9 / 16, seed=seed)
        assert len(split.combinations) == 9
        assert count_components(data[split.train]) == 1


@settings(max_examples=20)
@given(st.lists(st.sampled_from([0, 0, 1, 3, 20, 100]), min_size=12, max_size=12))
def test_on_any_grid_each_level_keeps_its_part_unless_none_can(grid, checked_split, sizes):
    cells = grid(3, 4, each=1)
    sizes = np.array(sizes)
    data = np.repeat(cells, sizes, axis=0)
    table = sizes.reshape(3, 4)
    largest_part = table / np.minimum(table.sum(0), table.sum(1)[:, None]).clip(1)
    if not ((largest_part > 0) & (largest_part < 1)).any():
        with pytest.raises(GradgapError):
            splits.automatic(data)
        return
    split = checked_split(splits.automatic, data, control_share=0)
    trained = np.isin(np.arange(len(data)), split.train)
    kept = min(trained[column == level].mean() for column in data.T for level in set(column))
    possible = ((largest_part > 0) & (largest_part <= 0.6)).any()
    assert kept >= 0.4 if possible else kept > 0
    assert any("most of the rows" in note for note in split.notes) != possible


def test_the_control_does_not_take_a_rare_levels_last_row(grid):
    data = np.concatenate([grid(4, 4), [[level, 0] for level in range(4, 9)]])
    for seed in range(10):
        assert set(data[splits.automatic(data, seed=seed).train, 0]) == set(range(9))


def test_a_level_with_few_rows_is_not_held_out_while_others_can_be(grid):
    data = np.concatenate([grid(4, 4), [[a, b] for a in range(4, 9) for b in range(4)]])
    for seed in range(10):
        assert data[splits.automatic(data, seed=seed).held_out, 0].max() < 4


def test_penguins_lose_one_of_their_five_combinations(shared_data, checked_split):
    table = pd.read_csv(shared_data / "tables" / "penguins_raw.csv")
    split = checked_split(splits.automatic, table, factors=["Species", "Island"])
    (levels,) = split.combinations
    assert (levels["Species"][:6], levels["Island"], len(split.held_out)) == ("Adelie", "Dream", 56)
    (note,) = split.notes
    assert "groups that share no level" in note


def test_alphabets_of_different_lengths_can_be_split():
    cells = [(a, c) for a, length in enumerate([24, 22, 24, 40, 26]) for c in range(length)]
    data = np.repeat(cells, 20, axis=0)
    split = splits.automatic(data)
    assert len(split.combinations) == 27
    assert count_components(data[split.train]) == 1


def test_a_sparse_grid_of_many_levels_is_never_expanded():
    rng = np.random.default_rng(0)
    data = np.stack([rng.permutation(30_000) % 3000 for _ in range(4)], axis=1)
    assert len(splits.automatic(data).held_out) == 6000


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": [0, 1] * 5}, {}, "at least 2 factors, and got 1"),
        (pd.DataFrame({"a": [0, 1], "b": [0, 1]}), {}, "Name the factors"),
        ({"a": [0, 1] * 5, "b": [0] * 10}, {}, "every row has the same level of 'b'"),
        ({"land": [0, 0, 1, 1] * 5, "town": [0, 1, 2, 3] * 5}, {}, "nested"),
        (([0, 0, 1, 1] * 5, [0, 1] * 10), {"clusters": [0, 1] * 10}, "in no other cluster"),
        (splits.Sequences(["a b"] * 5), {}, "sequences have none"),
    ],
)
def test_an_impossible_split_is_explained(data, options, message):
    with pytest.raises(GradgapError, match=message):
        splits.automatic(data, **options)
