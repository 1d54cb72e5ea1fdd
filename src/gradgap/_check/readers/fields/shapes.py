"""Values grouped by how they are spelt: 12.5 and 87.3 both have the shape 11.1.

A million numbers or dates have a few dozen shapes. Python works out what each shape means, and
Arrow or NumPy then reads all the values of that shape at once.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gradgap._check.readers.fields.cells import Codes, mask, strings

Meaning = TypeVar("Meaning")

LONGEST = 100
"""A longer value is neither a number nor a date."""
NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
"""Full-width characters as ASCII."""

_FEW = 200


@dataclass(frozen=True, eq=False)
class Shapes:
    values: pa.LargeStringArray
    """With full-width characters narrowed."""
    names: pa.LargeStringArray
    codes: Codes
    """For each value, its position in ``names``."""

    def meanings(self, parse: Callable[[str], Meaning | None], rough: str) -> dict[int, Meaning]:
        """What ``parse`` makes of each shape. All that it accepts must match ``rough``."""
        positions: Iterable[int] = range(len(self.names))
        names = self.names
        if len(names) > _FEW:  # text and codes, which Python need not see one by one
            likely = np.flatnonzero(mask(pc.match_substring_regex(names, rough)))
            positions, names = likely.tolist(), names.take(likely)
        found = zip(positions, map(parse, names.to_pylist()), strict=True)
        return {position: meaning for position, meaning in found if meaning is not None}

    def by_meaning(self, keys: dict[int, Meaning]) -> list[tuple[Meaning, Codes]]:
        """Each different key, with the positions of the values whose shapes have it."""
        numbers: dict[Meaning, int] = {}
        of_shape = np.full(len(self.names), -1)
        for shape, key in keys.items():
            of_shape[shape] = numbers.setdefault(key, len(numbers))
        of_value = of_shape[self.codes]
        order = np.argsort(of_value, kind="stable")
        edges = np.searchsorted(of_value[order], np.arange(len(numbers) + 1))
        return [(key, order[edges[at] : edges[at + 1]]) for key, at in numbers.items()]


def shapes_of(values: pa.LargeStringArray) -> Shapes:
    """Every digit becomes 1, but for a 0 that leads: 007 and 0,125 differ from 117 and 1,125."""
    offsets, data = buffers(values)
    if (is_long := np.diff(offsets) > LONGEST).any():
        values = pc.if_else(is_long, pa.scalar("", values.type), values)
        offsets, data = buffers(values)
    if (data == 0xEF).any():  # the first byte of each full-width character
        is_wide = pc.match_substring_regex(values, "[\uff01-\uff5e]")
        narrow = [value.translate(NARROW) for value in values.filter(is_wide).to_pylist()]
        values = pc.replace_with_mask(values, is_wide, strings(narrow))
        offsets, data = buffers(values)
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    leads = np.append(True, ~is_digit)
    leads[offsets] = True
    shaped = np.where(is_digit & ~(leads[:-1] & (data == ord("0"))), np.uint8(ord("1")), data)
    encoded = pa.LargeStringArray.from_buffers(
        len(values), pa.py_buffer(offsets), pa.py_buffer(shaped)
    ).dictionary_encode()
    return Shapes(values, encoded.dictionary, encoded.indices.to_numpy().astype(np.intp))


def buffers(values: pa.LargeStringArray) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Where each value starts, and the bytes of all."""
    if not len(values):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, starts, data = values.buffers()
    offsets = np.frombuffer(starts, np.int64, len(values) + 1, 8 * values.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
