"""Chooses the rows that a probe reads.

Each data set is split once, at random, into a few blocks. A probe draws one chunk from each block.

The rows serve the *estimates*, such as the cosine, and the *test*, which is the permutation test of
the held-out data against the control. The test may use only some of a chunk's rows.
"""

import heapq
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradgap._datasets.rows import Indices, Rows
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT


@dataclass(frozen=True, eq=False)
class Chunk:
    """The rows that one probe draws from one block."""

    rows: Indices
    tested: int
    """How many rows the test uses. They are the first ones in ``rows``."""
    estimated: bool = True
    """Whether its rows count in the estimates. If not, they are all for the test."""

    @property
    def partly_tested(self) -> bool:
        return 0 < self.tested < len(self.rows)


@dataclass(frozen=True)
class BlockCut:
    """The sizes to which the test cuts down the blocks and chunks of both its data sets.

    The test needs chunks of one size, from blocks of one size. Otherwise a small control repeats
    its rows from probe to probe more often than the held-out data does, and so stands out.
    """

    block_rows: int
    """The test draws from this many rows at the start of each block."""
    chunk_rows: int
    """How many of those it draws."""


class ChunkSampler:
    """Draws the chunks of each probe. A draw depends only on the seed and the step.

    Args:
        samples: the rows to draw from each data set, or ``None`` for all.
    """

    def __init__(self, data: Mapping[str, Rows], *, samples: int | None, seed: int) -> None:
        self._seed = seed
        self._samples = samples
        self._blocks = {name: _split_into_blocks(rows, seed, name) for name, rows in data.items()}
        self._sizes = {name: _chunk_sizes(blocks, samples) for name, blocks in self._blocks.items()}
        self._cut: BlockCut | None = None
        self.notes: list[str] = []
        if CONTROL not in data:
            return
        self._cut = self._cut_beside_control(self._blocks[HELD_OUT], self._sizes[HELD_OUT])
        usable = BLOCKS * self._cut.block_rows
        if 2 * usable < min(len(data[HELD_OUT]), len(data[CONTROL])):
            self.notes.append(
                f"Clusters are few or very uneven, so the test can use only {usable:,} "
                "rows from each side, and may miss a shift. Pass more clusters, of similar size."
            )

    def draw(self, step: int) -> dict[str, list[Chunk]]:
        """Return each data set's chunks for the probe at this step."""
        chunks = {}
        for name, blocks in self._blocks.items():
            cut = self._cut if name in (HELD_OUT, CONTROL) else None
            generator = derived_generator(self._seed, name, step)
            chunks[name] = _draw_chunks(blocks, self._sizes[name], cut, generator)
        return chunks

    def for_member(self, label: str, rows: Rows, *, tested: bool) -> "MemberSampler":
        """Return a sampler for a group or a source. A ``tested`` one gets a ``BlockCut``."""
        blocks = _split_into_blocks(rows, self._seed, label)
        sizes = _chunk_sizes(blocks, self._samples)
        cut = None
        if tested and CONTROL in self._blocks:
            cut = self._cut_beside_control(blocks, sizes)
        return MemberSampler(label, self._seed, blocks, sizes, self._blocks.get(CONTROL, []), cut)

    def _cut_beside_control(self, blocks: list[Indices], sizes: list[int]) -> BlockCut:
        return BlockCut(
            block_rows=min(map(len, blocks + self._blocks[CONTROL])),
            chunk_rows=min(sizes + self._sizes[CONTROL]),
        )


@dataclass(frozen=True, eq=False)
class MemberSampler:
    """Draws the chunks of one group or source, and those of the control that it is tested with."""

    label: str
    seed: int
    blocks: list[Indices]
    sizes: list[int]
    control_blocks: list[Indices]
    cut: BlockCut | None
    """``None`` if it is not tested."""

    def draw(self, step: int) -> list[Chunk]:
        generator = derived_generator(self.seed, self.label, step)
        return _draw_chunks(self.blocks, self.sizes, self.cut, generator)

    def draw_control(self, step: int) -> list[Chunk]:
        """Return chunks of the control that hold only the rows which the test needs."""
        assert self.cut is not None
        generator = derived_generator(self.seed, CONTROL, "beside", step)
        sizes = [self.cut.chunk_rows] * BLOCKS
        chunks = _draw_chunks(self.control_blocks, sizes, self.cut, generator)
        return [replace(chunk, estimated=False) for chunk in chunks]


def covers(chunks: list[Chunk], data: Rows) -> bool:
    """Return whether the chunks hold every row of the data set."""
    return sum(len(chunk.rows) for chunk in chunks) == len(data)


def sample_rows(rows: int, most: int | None, seed: int) -> Indices:
    """Return a plain random sample of up to ``most`` row numbers, sorted. It uses no blocks."""
    if most is None or most >= rows:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def fixed_sample(data: Rows, most: int | None, seed: int, name: str) -> list[Indices]:
    """Return about ``most`` rows, block by block, which are the same at every step.

    With a larger ``most``, each block's rows begin with those of the smaller sample.
    """
    blocks = _split_into_blocks(data, seed, name)
    share = 1.0 if most is None else most / len(data)
    generator = derived_generator(seed, name, "fixed")
    return [generator.permutation(block)[: math.ceil(share * len(block))] for block in blocks]


def derived_seed(seed: int, *purpose: int | str) -> int:
    """Return a seed that is independent of those for any other purpose."""
    keys = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in purpose]
    (state,) = np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)
    return int(state) >> 1  # so that it fits a signed 64-bit integer


def derived_generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """Return a generator that is independent of those for any other purpose."""
    return np.random.default_rng(derived_seed(seed, *purpose))


def _split_into_blocks(data: Rows, seed: int, name: str) -> list[Indices]:
    """Split the rows at random. Each block lists them in random order, cluster by cluster.

    So a ``BlockCut`` keeps whole clusters, and as many as an uncut block of its size would hold.
    """
    generator = derived_generator(seed, name, "blocks")
    shuffled = generator.permutation(len(data))
    if data.clusters is None:
        return np.array_split(shuffled, BLOCKS)
    rows_by_id: dict[Any, list[int]] = {cluster: [] for cluster in data.clusters}
    for row in shuffled.tolist():
        rows_by_id[data.clusters[row]].append(row)
    clusters = list(rows_by_id.values())

    # Each cluster goes to the block that is smallest so far.
    blocks: list[list[int]] = [[] for _ in range(BLOCKS)]
    by_size = [(0, number) for number in range(BLOCKS)]
    for index in generator.permutation(len(clusters)):
        _, smallest = by_size[0]
        blocks[smallest] += clusters[index]
        heapq.heapreplace(by_size, (len(blocks[smallest]), smallest))
    return [np.array(block, dtype=np.intp) for block in blocks]


def _chunk_sizes(blocks: list[Indices], samples: int | None) -> list[int]:
    """Share out the sample in proportion to the blocks, so that all rows are equally likely."""
    lengths = np.array([len(block) for block in blocks])
    total = int(lengths.sum())
    wanted = total if samples is None else min(samples, total)
    exact_shares = lengths * wanted / total
    sizes = np.maximum(lengths * wanted // total, 1)
    while sizes.sum() < wanted:
        sizes[np.argmax(exact_shares - sizes)] += 1
    while sizes.sum() > wanted:
        sizes[np.argmax(sizes)] -= 1
    return [int(size) for size in sizes]


def _draw_chunks(
    blocks: list[Indices], sizes: list[int], cut: BlockCut | None, generator: np.random.Generator
) -> list[Chunk]:
    return [
        _draw_chunk(block, size, cut, generator) for block, size in zip(blocks, sizes, strict=True)
    ]


def _draw_chunk(
    block: Indices, size: int, cut: BlockCut | None, generator: np.random.Generator
) -> Chunk:
    """Draw ``size`` different rows of a block. Those for the test come first, from its cut."""
    if cut is None or cut.chunk_rows == 0:
        return Chunk(block[generator.choice(len(block), size, replace=False)], tested=0)
    positions = generator.choice(cut.block_rows, cut.chunk_rows, replace=False)
    if size > cut.chunk_rows:
        others = generator.choice(len(block), size, replace=False)
        others = others[~np.isin(others, positions)]
        positions = np.concatenate([positions, others])[:size]
    return Chunk(block[positions], tested=cut.chunk_rows)
