"""CFQ as tokenized text: aligned files of questions and queries, or a table with index lists."""

import hashlib
import json
from pathlib import Path
from typing import IO

from gradgap._errors import describe
from gradgap._files import streams
from gradgap._paper.data import text_files
from gradgap._paper.data.pairs import Pairs

TABLE = "examples_by_index.tsv"
PARTS = ("train", "test")
MAX_SPLIT_BYTES = 20_000_000

Indices = dict[str, list[int]]


def aligned(questions: Path, queries: Path) -> list[tuple[str, str]]:
    """The examples of two files that go line by line."""
    sources = [" ".join(line.split()) for _, line in text_files.lines(questions)]
    targets = [_query(line, queries, number) for number, line in text_files.lines(queries)]
    if not sources:
        raise streams.damaged(questions, "is empty")
    if len(sources) != len(targets):
        (few, short), (many, long) = sorted([(len(sources), questions), (len(targets), queries)])
        raise streams.damaged(short, f"has {few:,} lines, but {long} has {many:,}")
    return list(zip(sources, targets, strict=True))


def indices(path: Path) -> Indices:
    """The index list of each part, from a file like ``splits/mcd1.json``."""
    with streams.open_bytes(path) as stream:
        return parse_indices(stream, str(path))


def parse_indices(stream: IO[bytes], where: str) -> Indices:
    """Like ``indices``, for a file that is open."""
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


def from_table(table: Path, split: Indices, promised: Indices | None) -> Pairs:
    """Those of the split's examples that the table has. It must have all the ``promised``."""
    wanted = {index for part in split.values() for index in part}
    owed = {index for part in (promised or {}).values() for index in part}
    examples = {}
    for number, line in text_files.lines(table):
        cells = [cell.strip().strip('"') for cell in line.split("\t")]
        if len(cells) != 3 or not (cells[0].isdecimal() and len(cells[0]) < 19):
            problem = f"is not index, question and query with tabs between: {streams.excerpt(line)}"
            raise streams.damaged(table, problem, number)
        index = int(cells[0])
        owed.discard(index)
        if index in examples:
            raise streams.damaged(table, f"repeats the index {index}", number)
        if index in wanted:
            if not (question := " ".join(cells[1].split())):
                raise streams.damaged(table, "has no question", number)
            examples[index] = question, _query(cells[2], table, number)
    if owed:
        raise streams.damaged(table, f"lacks {len(owed):,} examples, such as number {min(owed)}")
    train, test = ([examples[i] for i in _ordered(p, split[p]) if i in examples] for p in PARTS)
    if not (train and test):
        raise streams.damaged(table, "has none of the split's train or test examples")
    return Pairs(train, test, complete=len(examples) == len(wanted))


def _ordered(part: str, indices: list[int]) -> list[int]:
    """The order of the public aligned files of MCD1, so that they give the same run."""
    return sorted(
        indices, key=lambda i: hashlib.md5(f"{part}{i}".encode(), usedforsecurity=False).digest()
    )


def _query(text: str, path: Path, number: int) -> str:
    if text.count("{") != text.count("}"):
        raise streams.damaged(path, "has a query that is cut short", number)
    return " ".join(text.split())
