"""CSV, TSV and their kin."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.tables import data_cells, headers, limits, separators
from gradgap._check.readers.tables.headers import Heading
from gradgap._check.readers.tables.records import OpenQuote, RecordBlock, Splitter
from gradgap._check.readers.tables.separators import FirstLines
from gradgap._check.readers.tables.table import Column, ReadOptions, Table
from gradgap._check.readers.tables.text import FENCE, Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_BATCH_ROWS = 500
"""The fewest rows to turn into columns at once, so that a wide table has few chunks."""


class _Malformed(GradgapError):
    """The rows do not fit the header, which may be for taking quotes as special."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}, {problem}")
        self.line = line


def read(text: Text, options: ReadOptions) -> Table:
    sample = FirstLines.of(text)
    if not sample.lines:
        raise GradgapError(f"{text.path} holds no rows. Export the data again.")
    separator = separators.choose(text.path, sample, options.separator)
    try:
        return _read(text, options, sample, Splitter(separator, has_quotes=True))
    except _Malformed as error:
        first = sample.lines[0][1].strip().split(separator)
        if separator not in ("\t", separators.NONE) or all(c[:1] == c[-1:] == '"' for c in first):
            raise
        # Most programs that write sentences between tabs never quote them.
        try:
            return _read(text, options, sample, Splitter(separator, has_quotes=False))
        except _Malformed as plain:
            raise max(error, plain, key=lambda e: e.line) from None


def _read(text: Text, options: ReadOptions, sample: FirstLines, splitter: Splitter) -> Table:
    path, separator = text.path, splitter.separator
    rows = sample.rows(splitter)
    usual = headers.usual_width([len(row.cells) for row in rows])
    limits.check_size(path, 1, max((len(row.cells) for row in rows), default=0))
    text.check_size([row.number for row in rows], usual)
    heading = headers.find(path, rows, options, "line")
    head = [np.array([[0, len(sample.hint)]] if sample.hint else [], np.int64).reshape(-1, 2)]
    width = usual if heading.names is None else len(heading.names)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines, spans, count = [], [], 0
    is_fenced = bool(FENCE.fullmatch(rows[0].cells[0]))
    for block in _batches(text, sample, splitter):
        head.append(block.spans[np.isin(block.lines, heading.numbers)])
        is_body = block.lines >= heading.first
        if is_fenced:
            is_body &= ~np.array(pc.is_in(pc.list_element(block.cells, 0), pa.array(["```"])))
        body = RecordBlock(block.cells.filter(is_body), block.lines[is_body], block.spans[is_body])
        limits.check_size(path, count := count + len(body.lines), width)
        for column, chunk in zip(chunks, _columns(path, body, heading, width, usual), strict=True):
            column.append(chunk)
        lines.append(body.lines)
        spans.append(body.spans)
    if not count:
        raise GradgapError(f"{path} holds no rows. Export the data again.")
    texts = [pa.chunked_array(column, pa.string()) for column in chunks]
    numbers = np.concatenate(lines)
    found = data_cells.settle(path, heading, options, texts, numbers, "line")
    if not found.is_data.all():
        texts, numbers = [column.filter(found.is_data) for column in texts], numbers[found.is_data]
    kind = "TSV" if separator == "\t" else "CSV"
    suffix = text.suffix(f".{kind.lower()}")
    kept = np.concatenate(spans)[found.is_data]
    return Table(
        path,
        tuple(Column(name, texts[position]) for name, position in found.columns.items()),
        f"{kind}: {_marks(separator)}, {text.form}, {heading.form('line')}",
        lambda row: f"line {numbers[row]}",
        partial(text.write_lines, np.concatenate(head), kept, suffix),
        suffix,
        None if separator == separators.NONE else separator,
        (*found.notes, *_notes(splitter)),
        has_names=heading.names is not None,
    )


def _batches(text: Text, sample: FirstLines, splitter: Splitter) -> Iterator[RecordBlock]:
    waiting: list[RecordBlock] = []
    with text.open() as stream:
        stream.read(len(sample.hint))
        try:
            for block in splitter.blocks(stream, 1 + bool(sample.hint), len(sample.hint)):
                waiting.append(block)
                if sum(len(b.lines) for b in waiting) >= _BATCH_ROWS or len(waiting) > 50:
                    yield _joined(waiting)
                    waiting = []
        except OpenQuote as error:
            raise _Malformed(
                text.path,
                error.line,
                f"opens a quote that does not close at the end of a cell: "
                f'{excerpt(error.cell.strip())}. Close it, and write a quote inside a cell as "".',
            ) from None
    if waiting:
        yield _joined(waiting)


def _joined(blocks: list[RecordBlock]) -> RecordBlock:
    return RecordBlock(
        pa.concat_arrays([block.cells for block in blocks]),
        np.concatenate([block.lines for block in blocks]),
        np.concatenate([block.spans for block in blocks]),
    )


def _columns(
    path: Path, body: RecordBlock, heading: Heading, width: int, usual: int
) -> list[pa.Array]:
    offsets, values = body.cells.offsets.to_numpy(), body.cells.values
    starts, lengths = offsets[:-1], np.diff(offsets)
    # The header and the rows may differ in separators at the end, but all rows do so alike.
    named = max((i + 1 for i, name in enumerate(heading.names or ()) if name), default=width)
    is_ragged = (lengths != width) & (lengths != named) & ((lengths != usual) | (usual < named))
    if usual > width:
        filled = np.cumsum(np.r_[0, values.is_valid().to_numpy(zero_copy_only=False)])
        is_ragged |= filled[offsets[1:]] > filled[starts + np.minimum(lengths, width)]
    if is_ragged.any():
        row = int(is_ragged.argmax())
        found = headers.Row(int(body.lines[row]), tuple(body.cells[row].as_py()))
        raise _ragged(path, found, width, heading)
    position = np.arange(width)[:, None]
    flat = values.take(pa.array((starts + position).ravel(), mask=(position >= lengths).ravel()))
    return [flat.slice(i * len(starts), len(starts)) for i in range(width)]


def _ragged(path: Path, row: headers.Row, width: int, heading: Heading) -> _Malformed:
    count = len(row.cells)
    others = f"the header on line {heading.numbers[0]} has" if heading.numbers else "the rest have"
    fix = "Put quotes around a cell that holds the separator" if count > width else "Complete it"
    return _Malformed(
        path,
        row.number,
        f"has {count:,} cell{'s' * (count != 1)}, but {others} {width:,}: {row.quoted}. "
        f"{fix}, delete the line, or name the right --separator.",
    )


def _marks(separator: str) -> str:
    if separator == separators.NONE:
        return "one column"
    return separators.NAMES.get(separator, f"separated by {separator!r}")


def _notes(splitter: Splitter) -> Iterator[str]:
    if splitter.separator == separators.NONE:
        yield "The file is read as one column. If it has more, name their --separator."
    if splitter.joined:
        yield (
            f"Lines {splitter.joined[0]} to {splitter.joined[1]} are read as one row, since quotes "
            "join them, but each looks like a row of its own. If so, remove those quotes."
        )
    if not splitter.has_quotes:
        yield "Quotes are read as plain characters, since some do not enclose a cell."
