"""Lines of the form ``IN: jump twice OUT: I_JUMP I_JUMP``."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.tables import cells, limits, names
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table
from gradgap._check.readers.tables.text import BLOCK, Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

START = re.compile(r"\s*(?:(?:#|```)[^\r\n]*+\s*+)*IN:[^\r\n]*\sOUT:")


def read(text: Text, options: ReadOptions) -> Table:
    sources, targets, numbers, spans, asides = [], [], [], [], []
    line, position, count = 1, 0, 0
    with text.open() as stream:
        while lines := stream.readlines(BLOCK):
            raw = pa.array(lines, pa.string())
            tidy = cells.clean(raw)
            is_aside = pc.match_substring_regex(tidy, "^(#|```)").fill_null(False)
            kept = np.flatnonzero(pc.and_not(tidy.is_valid(), is_aside))
            text.check_size((line + kept[:1_000]).tolist(), 2)
            parts = _split(text, tidy.take(kept), line + kept)
            limits.check_size(text.path, count := count + len(kept), 2)
            sources.append(cells.clean(pc.list_element(parts, 0)))
            targets.append(cells.clean(pc.list_element(parts, 1)))
            sizes = pc.utf8_length(raw).to_numpy()
            ends = position + np.cumsum(sizes, dtype=np.int64)
            spans.append(np.stack([ends - sizes, ends], axis=1)[kept])
            numbers.append(line + kept)
            asides.append(line + np.flatnonzero(is_aside))
            line, position = line + len(lines), int(ends[-1])
    (source, target), _ = names.settle(text.path, ["source", "target"], options.columns)
    places, skipped = np.concatenate(numbers), np.concatenate(asides)
    suffix = text.suffix(".txt")
    return Table(
        text.path,
        (Column(source, pa.chunked_array(sources)), Column(target, pa.chunked_array(targets))),
        f"SCAN lines: {text.form}",
        lambda row: f"line {places[row]}",
        partial(text.write_lines, np.empty((0, 2), np.int64), np.concatenate(spans), suffix),
        suffix,
        notes=tuple(f"Skipped comments or code fences, first on line {n}." for n in skipped[:1]),
    )


def _split(text: Text, lines: pa.Array, numbers: Indices) -> pa.ListArray:
    """Each line's command and actions."""
    parts = pc.split_pattern(pc.utf8_slice_codeunits(lines, len("IN:")), "OUT:")
    is_good = pc.and_(
        pc.equal(pc.list_value_length(parts), 2),
        pc.match_substring_regex(lines, r"^IN:(.*[\s\x{a0}])?OUT:"),
    )
    if (bad := pc.index(is_good, False).as_py()) >= 0:
        raise GradgapError(
            f"{text.path}, line {numbers[bad]}, is not of the form 'IN: command OUT: actions': "
            f"{excerpt(lines[bad].as_py())}. Correct the line or delete it."
        )
    return parts
