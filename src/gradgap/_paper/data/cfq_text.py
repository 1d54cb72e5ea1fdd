"""CFQ as tokenized text: aligned files of questions and queries, or a table with index lists."""

import hashlib
import json
from itertools import chain
from pathlib import Path
from typing import IO

from gradgap._errors import describe
from gradgap._files import streams
from gradgap._paper.data import text_files
from gradgap._paper.data.pairs import Pairs

TABLE = "examples_by_index.tsv"
PARTS = ("train", "test")
MAX_SPLIT_BYTES = 20_000_000
_MAX_INDEX_DIGITS = 18

SplitIndices = dict[str, list[int]]
"""For each of ``PARTS``, the indices of its examples in the whole data set."""


def read_aligned(questions_file: Path, queries_file: Path) -> list[tuple[str, str]]:
    """Read the examples of two files whose lines correspond."""
    questions = [" ".join(line.split()) for _, line in text_files.lines(questions_file)]
    queries = [
        _query(line, queries_file, number) for number, line in text_files.lines(queries_file)
    ]
    if not questions:
        raise streams.damaged(questions_file, "is empty")
    if len(questions) != len(queries):
        lengths = {questions_file: len(questions), queries_file: len(queries)}
        shorter, longer = sorted(lengths, key=lengths.__getitem__)
        problem = f"has {lengths[shorter]:,} lines, but {longer} has {lengths[longer]:,}"
        raise streams.damaged(shorter, problem)
    return list(zip(questions, queries, strict=True))


def read_split(path: Path) -> SplitIndices:
    """Read a file such as ``splits/mcd1.json``."""
    with streams.open_bytes(path) as stream:
        return parse_split(stream, str(path))


def parse_split(stream: IO[bytes], where: str) -> SplitIndices:
    """Read a split's file that is already open. ``where`` names it in an error message."""
    content = stream.read(MAX_SPLIT_BYTES + 1)
    if len(content) > MAX_SPLIT_BYTES:
        raise streams.damaged(where, f"is larger than {MAX_SPLIT_BYTES:,} bytes")
    try:
        lists = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise streams.damaged(where, f"is not valid JSON ({describe(error)})") from None
    found = {}
    for part in PARTS:
        values = lists.get(f"{part}Idxs") if isinstance(lists, dict) else None
        if not (isinstance(values, list) and values):
            raise streams.damaged(where, f"has no list of indices under '{part}Idxs'")
        for value in values:
            if type(value) is not int or value < 0:
                problem = f"has {streams.excerpt(value)} in '{part}Idxs', which is not an index"
                raise streams.damaged(where, problem)
        found[part] = values
    return found


def from_table(table: Path, split: SplitIndices, required: SplitIndices) -> Pairs:
    """Read those of the split's examples that the table has. It must have all of ``required``."""
    wanted = set(chain.from_iterable(split.values()))
    lacking = set(chain.from_iterable(required.values()))
    examples = {}
    for number, line in text_files.lines(table):
        cells = [cell.strip().strip('"') for cell in line.split("\t")]
        if len(cells) != 3 or not cells[0].isdecimal() or len(cells[0]) > _MAX_INDEX_DIGITS:
            problem = f"is not index, question and query with tabs between: {streams.excerpt(line)}"
            raise streams.damaged(table, problem, number)
        index = int(cells[0])
        lacking.discard(index)
        if index in examples:
            raise streams.damaged(table, f"repeats the index {index}", number)
        if index in wanted:
            question = " ".join(cells[1].split())
            if not question:
                raise streams.damaged(table, "has no question", number)
            examples[index] = question, _query(cells[2], table, number)
    if lacking:
        problem = f"lacks {len(lacking):,} examples, such as number {min(lacking)}"
        raise streams.damaged(table, problem)

    train = [examples[index] for index in _in_public_order(split, "train") if index in examples]
    test = [examples[index] for index in _in_public_order(split, "test") if index in examples]
    if not train or not test:
        raise streams.damaged(table, "has none of the split's train or test examples")
    return Pairs(train, test, complete=len(examples) == len(wanted))


def _in_public_order(split: SplitIndices, part: str) -> list[int]:
    """Sort a part's indices as in the public aligned files, so that both give the same run."""

    def key(index: int) -> bytes:
        return hashlib.md5(f"{part}{index}".encode(), usedforsecurity=False).digest()

    return sorted(split[part], key=key)


def _query(text: str, path: Path, number: int) -> str:
    if text.count("{") != text.count("}"):
        raise streams.damaged(path, "has a query that is cut short", number)
    return " ".join(text.split())
