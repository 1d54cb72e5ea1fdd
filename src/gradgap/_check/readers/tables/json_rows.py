"""JSONL, or a JSON array of objects."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gradgap._check.readers.tables import cells, limits
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table
from gradgap._check.readers.tables.text import Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_GAP = re.compile(r"(?:[\s\ufeff,]++|(?://|#|```)[^\r\n]*+)*+")
"""What may stand between two objects: spaces, commas, comments and code fences."""
START = re.compile(_GAP.pattern + r"(?:(?P<array>\[)\s*(?:[{\[\"\]]|$)|\{\s*(?:[\"'}]|\w+\s*:|$))")
_FIX = 'Give one JSON object for each row, as pandas does with to_json(orient="records").'
_BATCH_ROWS = 5_000


def read(text: Text, options: ReadOptions, *, is_array: bool) -> Table:
    objects = _objects(text, is_array)
    chunks: dict[str, list[pa.Array]] = {}
    types: dict[str, set[type]] = defaultdict(set)
    places: list[tuple[int, int, int]] = []
    while batch := list(islice(objects, _BATCH_ROWS)):
        keys = dict.fromkeys(chain(chunks, *(row for row, _ in batch)))
        limits.check_size(text.path, len(places) + len(batch), len(keys))
        for key in keys:
            values = [row.get(key) for row, _ in batch]
            types[key].update(map(type, values))
            if key not in chunks:
                chunks[key] = [pa.nulls(len(places), cells.TEXT)]
            chunks[key].append(cells.spelt(values))
        places += [place for _, place in batch]
    if not chunks:
        raise GradgapError(f"{text.path} holds no rows. {_FIX}")
    suffix = text.suffix(".json" if is_array else ".jsonl")
    if len(places) == 1 and not is_array and not suffix.startswith(".jsonl"):
        raise GradgapError(f"{text.path} is one JSON object. {_FIX}")

    # A null in place of an object leaves that object's columns empty, and is no column itself.
    parents = {key[: dot.start()] for key in chunks for dot in re.finditer(r"\.", key)}
    found = [
        Column(key, pa.chunked_array(chunks[key]), cells.stored_as(types[key]))
        for key in chunks
        if key not in parents or types[key] != {type(None)}
    ]
    columns, notes = cells.named(text.path, found, options.columns)
    lines, starts, ends = np.array(places).T

    def write(rows: Indices, path: Path) -> None:
        records = [text.content[starts[row] : ends[row]] for row in rows]
        if is_array:
            records = ["[", *(f"{record}," for record in records[:-1]), *records[-1:], "]"]
        text.write(records, path)

    return Table(
        path=text.path,
        columns=columns,
        form=f"{'JSON array' if is_array else 'JSONL'}: {text.form}",
        unit="object" if is_array else "line",
        numbers=np.arange(1, len(lines) + 1) if is_array else lines,
        write=write,
        suffix=suffix,
        notes=(*text.notes, *notes),
    )


def _objects(text: Text, is_array: bool) -> Iterator[tuple[dict[str, Any], tuple[int, int, int]]]:
    """Yield each object as a flat row, with its line and its start and end in the text."""
    content = text.content
    decode = json.JSONDecoder(strict=False).raw_decode
    newline = "\n" if "\n" in content else "\r"
    brackets = "[]" if is_array else ""
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(content, end)) and gap.end() < len(content):
        line += content.count(newline, start, gap.end())
        start = gap.end()
        if content[start] == brackets[:1]:
            brackets, end = brackets[1:], start + 1
            continue
        where = f"{text.path}, line {line},"
        try:
            value, end = decode(content, start)
        except (ValueError, RecursionError) as error:
            raise GradgapError(f"{where} is not valid JSON ({str(error)[:80]}). {_FIX}") from None
        if not isinstance(value, dict):
            raise GradgapError(f"{where} is not an object: {excerpt(content[start:end])}. {_FIX}")
        if end - start > limits.MAX_RECORD:
            raise limits.exceeded(where, limits.MAX_RECORD, "characters in one object", _FIX)
        if not {dict, list}.isdisjoint(map(type, value.values())):
            value = _flat(value, where)
        yield value, (line, start, end)
    if brackets:
        raise GradgapError(f"{text.path} is cut short: its array never closes. Export it again.")


def _flat(value: dict[str, Any], where: str) -> dict[str, Any]:
    """Give the fields of nested objects dotted names."""
    level: list[Any] = [value]
    depth = 0
    while level:
        depth += 1
        limits.check_nesting(where, depth)
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for item in chain.from_iterable(inside) if isinstance(item, dict | list)]
    flat = {}
    for name, leaf in _leaves(value, "", where):
        if name in flat:
            raise GradgapError(f"{where} has two values for {excerpt(name)}. Rename one key.")
        flat[name] = leaf
    return flat


def _leaves(value: dict[str, Any], prefix: str, where: str) -> Iterator[tuple[str, Any]]:
    if len(prefix) > limits.MAX_PATH:
        raise limits.exceeded(where, limits.MAX_PATH, "characters in nested keys", "Shorten them.")
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _leaves(item, f"{prefix}{key}.", where)
        else:
            yield prefix + key, item
