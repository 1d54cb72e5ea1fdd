"""JSONL, or a JSON array of objects."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gradgap._check.readers.tables import cells, json_objects, limits, names
from gradgap._check.readers.tables.table import Indices, ReadOptions, Table
from gradgap._check.readers.tables.text import BLOCK, Spans, Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt


def read(text: Text, options: ReadOptions, *, is_array: bool) -> Table:
    chunks: dict[str, list[pa.Array]] = {}
    kinds: dict[str, set[type]] = defaultdict(set)
    marks, count = [], 0
    for rows, batch_marks in _batches(text, is_array):
        if not count and not is_array and len(rows) == 1:
            _check_is_row(text, batch_marks[0])
        keys = dict.fromkeys(chain(chunks, chain.from_iterable(rows)))
        if not is_array and not count:
            text.check_size([line for line, _, _ in batch_marks], len(keys))
        limits.check_size(text.path, count + len(rows), len(keys))
        for key in keys:
            values = [row.get(key) for row in rows]
            texts = cells.spelt(values)
            kinds[key] |= cells.kinds(values, texts)
            chunks.setdefault(key, [pa.nulls(count, pa.string())] if count else []).append(texts)
        marks.append(np.array(batch_marks, np.int64))
        count += len(rows)
    # A null in place of an object leaves that object's columns empty, and is no column itself.
    ordered = sorted(chunks)
    kept = [key for key in chunks if kinds[key] or not _is_parent(key, ordered)]
    if not kept:
        raise GradgapError(f"{text.path} holds no rows. Export the data again.")
    settled, notes = names.settle(text.path, kept, options.columns)
    columns = tuple(
        cells.restored(name, pa.chunked_array(chunks[key]), kinds[key])
        for name, key in zip(settled, kept, strict=True)
    )
    places = np.concatenate(marks)
    lines, spans = places[:, 0], places[:, 1:]
    suffix = text.suffix(".json" if is_array else ".jsonl")
    return Table(
        text.path,
        columns,
        f"{'JSON array' if is_array else 'JSONL'}: {text.form}",
        lambda row: f"object {row + 1}" if is_array else f"line {lines[row]}",
        partial(_write_array, text, spans, suffix)
        if is_array
        else partial(text.write_lines, spans[:0], spans, suffix),
        suffix,
        notes=tuple(notes),
    )


def _batches(
    text: Text, is_array: bool
) -> Iterator[tuple[list[dict[str, Any]], list[tuple[int, int, int]]]]:
    """Flat rows, each with its line, start and end."""
    rows: list[dict[str, Any]] = []
    marks: list[tuple[int, int, int]] = []
    for value, line, start, end in json_objects.objects(text, is_array=is_array):
        if marks and start - marks[0][1] > BLOCK and len(rows) > 1:
            yield rows, marks
            rows, marks = [], []
        if not {dict, list}.isdisjoint(map(type, value.values())):
            value = _flat(value, f"{text.path}, line {line},")
        rows.append(value)
        marks.append((line, start, end))
    if rows:
        yield rows, marks


def _flat(value: dict[str, Any], where: str) -> dict[str, Any]:
    level: list[Any] = [value]
    depth = 0
    while level:
        limits.check_nesting(where, depth := depth + 1)
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for item in chain.from_iterable(inside) if isinstance(item, dict | list)]
    flat: dict[str, Any] = {}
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
        elif not isinstance(item, list):
            yield prefix + key, item
        elif all(isinstance(token, str) for token in item):
            yield prefix + key, " ".join(item)
        else:
            yield prefix + key, json.dumps(item, ensure_ascii=False)


def _is_parent(key: str, ordered: list[str]) -> bool:
    at = bisect_left(ordered, f"{key}.")
    return at < len(ordered) and ordered[at].startswith(f"{key}.")


def _check_is_row(text: Text, mark: tuple[int, int, int]) -> None:
    """A .json file of one object holds a table in some layout of its own, not one row."""
    if text.suffix(".json").removesuffix(".gz") != ".json":
        return
    value = json.loads(next(text.pieces(np.array([mark[1:]]))), strict=False)
    if nested := [key for key, item in value.items() if isinstance(item, dict | list)]:
        raise GradgapError(
            f"{text.path} is one JSON object, with values nested under {excerpt(nested[0])}. "
            'Give one object for each row, as pandas does with to_json(orient="records", '
            "lines=True). If this is the only row, name the file .jsonl."
        )


def _write_array(text: Text, spans: Spans, suffix: str, rows: Indices, stem: Path) -> Path:
    items = (f"{',' * bool(i)}{text.newline}{p}" for i, p in enumerate(text.pieces(spans[rows])))
    return text.write(chain("[", items, [f"{text.newline}]{text.newline}"]), stem, suffix)
