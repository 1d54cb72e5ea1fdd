"""What a column is for: an id, an image, free text or a category."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.fields.cells import Cells, Floats, Mask, mask
from gradgap._check.readers.fields.names import words

Name = Literal["number", "date", "category", "text", "image", "id", "constant", "empty"]

_FEWEST = 10
"""With fewer rows, values may all differ by chance."""
_THING = (
    "(row|line|record|sample|serial|case|obs|observation|entry|item|order|invoice|ticket|account"
    "|customer|client|user|patient|subject|subj|usubj|participant|respondent|student|employee"
    "|member|passenger|person|product|movie|session|transaction|specimen|image|doc|phone|id|sl|sr)"
)
_ID = re.compile(
    r"(?!(has|is|valid) )(.* )?(id|uuid|guid|uid|identifier)( \d+)?|(id|uuid|guid) .*"
    rf"|{_THING} ?(id|key|number|num|no|nr|index|idx)|mrn|sku"
    r"|index|idx|unnamed \d+|index level \d+|level 0|row ?names?|s no"
)
_MEASURES = frozenset(
    ("age", "year", "month", "week", "day", "time", "amount", "price", "cost", "income", "score")
)
_IMAGE = r"(?i).\.(jpe?g|jfif|png|webp|bmp|gif|tiff?)$"
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Kind:
    name: Name
    reason: str
    """A few words for the user."""
    usable: bool = True
    """False for dates whose day and month cannot be told apart."""
    all_numbers: bool = False
    """Every value is a number, even if the column is an id."""


def is_id_name(name: str) -> bool:
    spellings = (name, name.replace("#", " no"))
    return any(_ID.fullmatch(" ".join(words(spelling))) for spelling in spellings)


def is_image(cells: Cells, present: Mask) -> bool:
    found = mask(pc.match_substring_regex(cells.values, _IMAGE))
    return 2 * cells.rows(found & present) > cells.rows(present)


def is_counter(name: str, values: Floats) -> bool:
    """Whether these whole numbers, in the order of their rows, number the rows."""
    rows, different = len(values), len(np.unique(values))
    if rows < _FEWEST or different < 0.98 * rows or _MEASURES.intersection(words(name)):
        return False
    density, steps = different / (values.max() - values.min() + 1), np.diff(values)
    if (steps == steps[0]).all() or (density >= 0.8 and values.min() in (0, 1)):
        return True
    # Measurements in the same range would repeat about rows × density / 2 times.
    return bool(density >= (0.2 if (steps >= 0).all() else 0.5) and rows * density >= 20)


def of_codes(different: int, rows: int, reason: str) -> Kind:
    if rows >= _FEWEST and different >= 0.95 * rows:
        share = "each row" if different == rows else "nearly every row"
        return Kind("id", f"a different value in {share}")
    return Kind("category", reason)


def of_words(values: pa.Array, rows: int) -> Kind:
    """The kind of a column with these different values in so many rows."""
    different = len(values)
    sample = values.take(np.linspace(0, different - 1, min(different, 1000), dtype=int))
    lengths = [_length(text) for text in pc.utf8_slice_codeunits(sample, 0, 200).to_pylist()]
    length, is_varied = float(np.mean(lengths)), 2 * different >= rows
    if (
        (length >= 3 and (different > 100 or (is_varied and different >= 5)))
        or (length >= 5 and different > 30)
        or (length >= 1.5 and is_varied and different > 20)
    ):
        return Kind("text", f"{different:,} different values of several words")
    reason = f"{different:,} different value{'s' * (different != 1)}"
    return of_codes(different, rows, reason) if length < 1.5 else Kind("category", reason)


def _length(text: str) -> float:
    """In words. Chinese, Japanese and Thai have no spaces, and about two characters a word."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)
