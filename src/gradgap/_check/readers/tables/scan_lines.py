"""Lines of the form ``IN: jump twice OUT: I_JUMP I_JUMP``."""

import re

import numpy as np
import pyarrow as pa

from gradgap._check.readers.tables import cells
from gradgap._check.readers.tables.table import Column, ReadOptions, Table
from gradgap._check.readers.tables.text import Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

START = re.compile(r"\s*(?:(?:#|```)[^\r\n]*+\s*+)*IN:[^\r\n]*\sOUT:")


def read(text: Text, options: ReadOptions) -> Table:
    sources, targets, numbers = [], [], []
    for number, line in enumerate(map(cells.tidy, text.lines), 1):
        if not line or line.startswith(("#", "```")):
            continue
        parts = line.split("OUT:")
        if len(parts) != 2 or not line.startswith("IN:"):
            raise GradgapError(
                f"{text.path}, line {number}, is not of the form 'IN: command OUT: actions': "
                f"{excerpt(line)}. Correct the line or delete it."
            )
        sources.append(parts[0].removeprefix("IN:"))
        targets.append(parts[1])
        numbers.append(number)
    sides = {"source": sources, "target": targets}
    found = [Column(name, pa.chunked_array([cells.spelt(side)])) for name, side in sides.items()]
    return Table(
        path=text.path,
        columns=cells.named(text.path, found, options.columns)[0],
        form=f"SCAN lines: {text.form}",
        unit="line",
        numbers=np.array(numbers),
        write=lambda rows, path: text.write((text.lines[numbers[row] - 1] for row in rows), path),
        suffix=text.suffix(".txt"),
        notes=text.notes,
    )
