"""Which rows a probe reads: fixed blocks, and one chunk from each."""

import heapq
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from gradgap._datasets.rows import Indices, Part, Rows
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT


@dataclass(frozen=True, eq=False)
class Chunk:
    rows: Indices
    tested: int
    """The test uses this many rows, from the start."""
    estimated: bool = True
    """Whether its rows count in the estimates. If not, they are all for the test."""

    @property
    def partly_tested(self) -> bool:
        return 0 < self.tested < len(self.rows)


def covers(chunks: list[Chunk], data: Rows) -> bool:
    """Whether every row was drawn."""
    return sum(len(chunk.rows) for chunk in chunks) == len(data)


def drawn(rows: int, most: int | None, seed: int) -> Indices:
    """A plain random sample in order of row, for work that needs no blocks."""
    if most is None or most >= rows:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def first_row(data: Rows, part: Part) -> int:
    """The number, in the data set, of a part's first row."""
    return sum(map(len, takewhile(lambda other: other is not part, data.parts)))


def fixed_sample(data: Rows, most: int | None, seed: int, name: str) -> list[Indices]:
    """Some rows of each block, the same at every step. A larger sample starts with a smaller."""
    blocks = _blocks(len(data), data.clusters, derived_generator(seed, name, "blocks"))
    share = 1.0 if most is None else most / len(data)
    generator = derived_generator(seed, name, "fixed")
    return [generator.permutation(block)[: math.ceil(share * len(block))] for block in blocks]


def derived_seed(seed: int, *purpose: int | str) -> int:
    """An independent seed for each purpose."""
    keys = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in purpose]
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0]) >> 1


def derived_generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derived_seed(seed, *purpose))


class Sampler:
    """Draws the chunks of each probe. The draw depends only on the seed and the step."""

    def __init__(self, data: Mapping[str, Rows], *, samples: int | None, seed: int) -> None:
        self._seed, self._samples = seed, samples
        self._blocks = {
            name: _blocks(len(rows), rows.clusters, derived_generator(seed, name, "blocks"))
            for name, rows in data.items()
        }
        self._sizes = {name: _chunk_sizes(blocks, samples) for name, blocks in self._blocks.items()}
        # The test needs 16 chunks of one size, from blocks of one size. Else a small control
        # repeats its rows from probe to probe more than the held-out data does, and stands out.
        self._compared = (HELD_OUT, CONTROL) if CONTROL in data else ()
        self._cut = min((len(b) for name in self._compared for b in self._blocks[name]), default=0)
        self._tested = min((min(self._sizes[name]) for name in self._compared), default=0)
        self.notes = []
        if 2 * BLOCKS * self._cut < min((len(data[name]) for name in self._compared), default=0):
            self.notes.append(
                f"Clusters are few or very uneven, so the test can use only {BLOCKS * self._cut:,} "
                "rows from each side, and may miss a shift. Pass more clusters, of similar size."
            )

    def draw(self, step: int) -> dict[str, list[Chunk]]:
        return {
            name: _chunks(
                blocks,
                self._sizes[name],
                (self._cut, self._tested) if name in self._compared else None,
                derived_generator(self._seed, name, step),
            )
            for name, blocks in self._blocks.items()
        }

    def for_member(self, label: str, rows: Rows, *, tested: bool) -> "MemberSampler":
        """For a group or a source. If it is ``tested``, it and the control get their own cut."""
        blocks = _blocks(len(rows), rows.clusters, derived_generator(self._seed, label, "blocks"))
        sizes, control, cut = _chunk_sizes(blocks, self._samples), self._blocks.get(CONTROL), None
        if tested and control is not None:
            cut = min(map(len, blocks + control)), min(sizes + self._sizes[CONTROL])
        return MemberSampler(label, self._seed, blocks, sizes, control or [], cut)


@dataclass(frozen=True, eq=False)
class MemberSampler:
    label: str
    seed: int
    blocks: list[Indices]
    sizes: list[int]
    control: list[Indices]
    cut: tuple[int, int] | None
    """The rows of each block that the test may draw from, and how many it draws."""

    def draw(self, step: int) -> list[Chunk]:
        return _chunks(
            self.blocks, self.sizes, self.cut, derived_generator(self.seed, self.label, step)
        )

    def draw_control(self, step: int) -> list[Chunk]:
        """Only the rows that the test needs."""
        assert self.cut is not None
        generator = derived_generator(self.seed, CONTROL, "beside", step)
        chunks = _chunks(self.control, [self.cut[1]] * BLOCKS, self.cut, generator)
        return [replace(chunk, estimated=False) for chunk in chunks]


def _chunks(
    blocks: list[Indices],
    sizes: list[int],
    test: tuple[int, int] | None,
    generator: np.random.Generator,
) -> list[Chunk]:
    cut, tested = test or (0, 0)
    return [
        Chunk(block[_places(len(block), size, cut, tested, generator)], tested)
        for block, size in zip(blocks, sizes, strict=True)
    ]


def _blocks(length: int, ids: list[Any] | None, generator: np.random.Generator) -> list[Indices]:
    """A random split of the rows. A block lists them in random order, cluster by cluster.

    So the cut keeps whole clusters, and a cut block holds as many as an uncut one of its size.
    """
    shuffled = generator.permutation(length)
    if ids is None:
        return np.array_split(shuffled, BLOCKS)
    members: dict[Any, list[int]] = {cluster: [] for cluster in ids}
    for row in shuffled.tolist():
        members[ids[row]].append(row)
    clusters = list(members.values())
    blocks: list[list[int]] = [[] for _ in range(BLOCKS)]
    emptiest = [(0, k) for k in range(BLOCKS)]
    for index in generator.permutation(len(clusters)):
        k = emptiest[0][1]
        blocks[k] += clusters[index]
        heapq.heapreplace(emptiest, (len(blocks[k]), k))
    return [np.array(block, dtype=np.intp) for block in blocks]


def _chunk_sizes(blocks: list[Indices], samples: int | None) -> list[int]:
    """Share out the sample in proportion to the blocks, so that all rows are equally likely."""
    lengths = np.array([len(block) for block in blocks])
    total = int(lengths.sum())
    wanted = total if samples is None else min(samples, total)
    due = lengths * wanted / total
    sizes = np.maximum(lengths * wanted // total, 1)
    while sizes.sum() < wanted:
        sizes[np.argmax(due - sizes)] += 1
    while sizes.sum() > wanted:
        sizes[np.argmax(sizes)] -= 1
    return [int(size) for size in sizes]


def _places(
    length: int, size: int, cut: int, tested: int, generator: np.random.Generator
) -> Indices:
    """``size`` different places in a block, the first ``tested`` of them before the cut."""
    if not tested:
        return generator.choice(length, size, replace=False)
    first = generator.choice(cut, tested, replace=False)
    if tested == size:
        return first
    others = generator.choice(length, size, replace=False)
    return np.concatenate([first, others[~np.isin(others, first)][: size - tested]])
