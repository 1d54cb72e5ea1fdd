import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradgap._datasets.rows import Columns, Rows
from gradgap._datasets.sampling import ChunkSampler


def sampler(sizes, samples, seed=0, ids=None):
    data = {
        name: Rows((Columns(None, size),), clusters=ids and ids[:size])
        for name, size in zip(("train", "held_out", "control"), sizes, strict=True)
    }
    return ChunkSampler(data, samples=samples, seed=seed)


def rows_of(chunks):
    return np.concatenate([chunk.rows for chunk in chunks]).tolist()


@given(st.tuples(*[st.integers(8, 400)] * 3), st.one_of(st.none(), st.integers(8, 300)))
def test_a_draw_has_the_asked_size_no_row_twice_and_sixteen_equal_test_chunks(sizes, samples):
    chunks = sampler(sizes, samples).draw(3)
    for size, drawn in zip(sizes, chunks.values(), strict=True):
        rows = rows_of(drawn)
        assert len(rows) == len(set(rows)) == min(size, samples or size)
        assert set(rows) <= set(range(size))
    (tested,) = {chunk.tested for chunk in chunks["held_out"] + chunks["control"]}
    assert tested == min(*sizes[1:], samples or 400) // 8


def test_the_draw_depends_on_the_seed_and_the_step_alone():
    first, second = sampler((500, 500, 500), 64), sampler((500, 500, 500), 64)
    second.draw(1)
    assert rows_of(first.draw(5)["train"]) == rows_of(second.draw(5)["train"])
    assert rows_of(first.draw(5)["train"]) != rows_of(first.draw(6)["train"])
    assert rows_of(first.draw(5)["train"]) != rows_of(sampler((500,) * 3, 64, 1).draw(5)["train"])
    assert rows_of(first.draw(5)["held_out"]) != rows_of(first.draw(5)["control"])


@pytest.mark.parametrize("control", [64, 300])
def test_over_a_run_the_test_sees_equally_many_rows_of_each_block(control):
    fixed = sampler((100, 2000, control), 256)
    draws = [fixed.draw(step) for step in range(40)]
    for name in ("held_out", "control"):
        for k in range(8):
            tested = {row for d in draws for row in d[name][k].rows[: d[name][k].tested]}
            assert len(tested) == control // 8


def test_a_cluster_stays_in_one_block_and_the_cut_keeps_clusters_whole():
    ids = [row // 10 for row in range(2000)]
    fixed = sampler((100, 2000, 400), 256, ids=ids)
    draws = [fixed.draw(step)["held_out"] for step in range(40)]
    per_block = [{ids[row] for chunks in draws for row in chunks[k].rows} for k in range(8)]
    assert [len(clusters) for clusters in per_block] == [5] * 8
    assert len(set().union(*per_block)) == 40


@pytest.mark.parametrize("ids", [None, [row // 3 for row in range(100)]])
def test_every_row_is_equally_likely(ids):
    counts = np.zeros(100)
    for seed in range(600):
        counts[rows_of(sampler((24, 100, 24), 50, seed, ids).draw(0)["held_out"])] += 1
    assert np.abs(counts / 600 - 0.5).max() < 4 * 0.5 / 600**0.5


def test_one_huge_cluster_gets_a_note_and_leaves_no_chunk_empty():
    ids = [*range(8), *[8] * 992]
    uneven = sampler((1000, 1000, 1000), 16, ids=ids)
    assert "only 8 rows from each side" in uneven.notes[0]
    chunks = uneven.draw(0)["train"]
    assert min(len(chunk.rows) for chunk in chunks) == 1
    assert len(rows_of(chunks)) == 16
