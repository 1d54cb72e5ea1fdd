"""CFQ as Google ships it: over 4 GB of JSON, which is reduced once to a table in the cache."""

import codecs
import json
import re
import string
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import ijson

from gradgap._errors import describe
from gradgap._files import streams
from gradgap._paper.data import cache, cfq_text, text_files
from gradgap._paper.data.pairs import Pairs

MAX_DEPTH = 500
MAX_DIGITS = 2000
MAX_EXAMPLE_BYTES = 4_000_000

_FIELDS = ("questionPatternModEntities", "sparqlPatternModEntities")
_SPACES_AROUND_PUNCTUATION = str.maketrans({mark: f" {mark} " for mark in string.punctuation})
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_COUNT = "count.txt"


def from_archive(archive: Path, split: str) -> Pairs:
    """Read a split from ``cfq1.1.tar.gz``. One pass serves every split, and unpacks nothing."""
    folder = cache.entry("cfq", archive, [archive], partial(_read_archive, archive))
    split_file = folder / f"{split}.json"
    if not split_file.is_file():
        raise streams.damaged(archive, f"has no splits/{split}.json")
    return _from_cache(folder, cfq_text.read_split(split_file), f"dataset.json in {archive}")


def from_unpacked(dataset: Path, split_file: Path) -> Pairs:
    """Read a split from ``dataset.json`` and one of the files in ``splits/``."""

    def build(draft: Path) -> None:
        with streams.open_bytes(dataset) as stream:
            _write_table(stream, str(dataset), draft)

    split = cfq_text.read_split(split_file)
    folder = cache.entry("cfq", dataset, [dataset], build)
    return _from_cache(folder, split, str(dataset))


def tokenize_question(question: str) -> str:
    """Put spaces between a question's tokens. Each punctuation mark is a token.

    >>> tokenize_question("Did M0's writer, and editor marry M1")
    "Did M0 ' s writer , and editor marry M1"
    """
    return " ".join(question.translate(_SPACES_AROUND_PUNCTUATION).split())


def tokenize_query(query: str) -> str:
    """Put a query in its published form: no token starts with ``ns:``, and ids start with ``m_``.

    >>> tokenize_query("SELECT count(*) WHERE { M0 ns:people.person.gender ns:m.02zsn }")
    'SELECT count ( * ) WHERE { M0 people.person.gender m_02zsn }'
    """
    spaced = " " + " ".join(query.replace("count(*)", "count ( * )").split())
    return spaced.replace(" ns:", " ").replace(" m.", " m_").strip()


def _from_cache(folder: Path, split: cfq_text.SplitIndices, where: str) -> Pairs:
    count = int((folder / _COUNT).read_bytes())
    last = max(max(indices) for indices in split.values())
    if last >= count:
        raise streams.damaged(where, f"has {count:,} examples, but the split asks for index {last}")
    return cfq_text.from_table(folder / cfq_text.TABLE, split, required=split)


def _read_archive(archive: Path, draft: Path) -> None:
    with streams.open_bytes(archive) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for member in tar:
                    content = tar.extractfile(member) if member.isfile() else None
                    if content is not None:
                        _read_member(member.name, content, archive, draft)
        except tarfile.TarError as error:
            problem = f"is cut short or not a tar archive ({describe(error)})"
            raise streams.damaged(archive, problem) from None
        while stream.read(2**20):  # gzip compares its checksum at the very end
            pass
    if not (draft / _COUNT).is_file():
        raise streams.damaged(archive, "has no dataset.json")


def _read_member(name: str, content: IO[bytes], archive: Path, draft: Path) -> None:
    path = PurePosixPath(name)
    where = f"{name} in {archive}"
    if path.name == "dataset.json":
        _write_table(content, where, draft)
    elif path.parent.name == "splits" and re.fullmatch(r"mcd\d\.json", path.name):
        split = cfq_text.parse_split(content, where)
        fields = {f"{part}Idxs": indices for part, indices in split.items()}
        (draft / path.name).write_text(json.dumps(fields), encoding="utf-8")


def _write_table(stream: IO[bytes], where: str, draft: Path) -> None:
    count = 0
    with (draft / cfq_text.TABLE).open("w", encoding="utf-8") as table:
        try:
            for example in _examples(_LimitedStream(stream, where), where):
                table.write(_row(count, example, where))
                count += 1
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            problem = f"is not valid JSON after {count:,} examples ({describe(error)})"
            raise streams.damaged(where, problem) from None
    (draft / _COUNT).write_text(str(count), encoding="utf-8")


def _row(index: int, example: dict[str, object], where: str) -> str:
    texts = []
    for field in _FIELDS:
        text = example.get(field)
        if not isinstance(text, str) or not text.strip():
            raise streams.damaged(where, f"has no '{field}' in example {index}")
        texts.append(text)
    question, query = texts
    row = f"{index}\t{tokenize_question(question)}\t{tokenize_query(query)}\n"
    # Reading the table would refuse these too, but its message would blame the cache.
    if "\0" in row or len(row) > text_files.MAX_LINE or query.count("{") != query.count("}"):
        raise streams.damaged(where, f"has a malformed question or query in example {index}")
    return row


class _LimitedStream:
    """Gives ijson a file as UTF-8, and stops it before it gathers an example of any size."""

    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._stream = stream
        self._where = where
        self._unread_start = stream.read(4)
        self._decoder = codecs.getincrementaldecoder(streams.encoding_of(self._unread_start))()
        self.bytes_since_last_example = 0

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        if self.bytes_since_last_example > MAX_EXAMPLE_BYTES:
            problem = f"has an example of more than {MAX_EXAMPLE_BYTES:,} bytes"
            raise streams.damaged(self._where, problem)
        block = self._unread_start + self._stream.read(size)
        self._unread_start = b""
        self.bytes_since_last_example += len(block)
        block = self._decoder.decode(block, final=not block).encode()
        # ijson's C parser breaks on an integer of over 4,300 digits, which may span two blocks.
        if b"0" * MAX_DIGITS in block.translate(_DIGITS_TO_ZEROS):
            raise streams.damaged(self._where, f"has a number of {MAX_DIGITS:,} digits or more")
        return block


def _examples(stream: _LimitedStream, where: str) -> Iterator[dict[str, object]]:
    """Yield the two fields that we use of each object in the array. The rest is never built."""
    events = ijson.basic_parse(stream)
    not_examples = streams.damaged(where, "is not one array of objects, as CFQ's dataset.json is")
    if next(events)[0] != "start_array":
        raise not_examples
    example: dict[str, object] = {}
    depth = 1
    key = ""
    for event, value in events:
        if event == "map_key":
            key = value
        elif event == "start_map" or (event == "start_array" and depth > 1):
            depth += 1
            if depth > MAX_DEPTH:
                raise streams.damaged(where, f"is nested more than {MAX_DEPTH} levels deep")
        elif event in ("end_map", "end_array"):
            depth -= 1
            if depth == 1:
                yield example
                example = {}
                stream.bytes_since_last_example = 0
        elif depth == 1:
            raise not_examples
        elif depth == 2 and key in _FIELDS:
            example[key] = value
