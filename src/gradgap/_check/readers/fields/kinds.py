"""What a column is for: a number, a date, a category, free text, an image or an id."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.fields.field import Field
from gradgap._check.readers.fields.numbers import matches
from gradgap._check.readers.names import words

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
)
_INDEX = re.compile(r"index|idx|unnamed 0|index level \d+|level 0|row ?names?|s no")
_MEASURES = {"age", "year", "month", "week", "day", "hour", "time", "dose", "price", "score"}
_IMAGE = r"(?i).\.(jpe?g|jfif|png|webp|bmp|gif|tiff?)$"
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Kind:
    """What a column holds."""

    name: Name
    reason: str = ""
    """Why the column is an id, or why it is not usable."""
    usable: bool = True
    """False for dates whose day and month cannot be told apart, and for images on the web."""
    all_numbers: bool = False
    """Every value is a number, even if the column is an id."""


def kind_of(field: Field) -> Kind:
    rows = field.rows(field.is_present)
    values = field.texts.filter(field.is_present).unique()
    if not rows:
        return Kind("empty")
    different = len(values)
    all_numbers = field.holds == "numbers" and bool(field.is_number[field.is_present].all())
    if all_numbers and different == 2:  # such as 1 and 1.0
        different = len(np.unique(field.floats[field.is_present]))
    # One value in some rows and none in the others still tells the rows apart.
    if different == 1 and rows == len(field.codes):
        return Kind("constant")
    if 2 * field.rows(matches(field.texts, _IMAGE) & field.is_present) > rows:
        is_remote = matches(values, "(?i)^https?://").all()
        return Kind("image", "URLs of images, which are never fetched", usable=not is_remote)
    if field.holds == "dates":
        return Kind(
            "date", "a date: day and month cannot be told apart", usable=field.days is not None
        )

    name = " ".join(words(field.name.replace("#", " no")))
    has_fractions = field.holds == "numbers" and (field.floats[field.is_present] % 1 > 0).any()
    if _ID.fullmatch(name) and not has_fractions:
        if different * _FEWEST <= rows and different <= 50:  # such as a few shops
            return Kind("category")
        return Kind("id", "by its name", all_numbers=all_numbers)
    # Measurements have no leading zeros, and fewer digits than a float can hold.
    is_codes = matches(values, r"^(?:0\d+|\+\d{9,}|\d{16,})$").any() and not has_fractions
    if field.holds == "words" or is_codes:
        return _kind_of_words(values, rows)
    if not has_fractions and not field.units and _counts_rows(field, name):
        return Kind("id", "it counts the rows", all_numbers=all_numbers)
    return Kind("number", all_numbers=all_numbers)


def _counts_rows(field: Field, name: str) -> bool:
    """Whether the first file's whole numbers go up by one from 0 or 1, or are a table's index."""
    values = field.by_row(field.floats)[: len(field.parts[0].codes)]
    if len(values) < _FEWEST or _MEASURES.intersection(name.split()):
        return False
    if _INDEX.fullmatch(name):
        return len(np.unique(values)) == len(values)
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _kind_of_words(values: pa.Array, rows: int) -> Kind:
    """Tell the kind of a column with these different values in so many rows."""
    different = len(values)
    sample = values.take(np.linspace(0, different - 1, min(different, 1000), dtype=int))
    length = np.mean(
        [word_count(text) for text in pc.utf8_slice_codeunits(sample, 0, 200).tolist()]
    )
    is_varied = 2 * different >= rows
    if length >= 3 and (different > 100 or (is_varied and different >= 5)):
        return Kind("text")
    if (length >= 5 and different > 30) or (length >= 1.5 and is_varied and different > 20):
        return Kind("text")
    if length < 1.5 and rows >= _FEWEST and different >= 0.95 * rows:
        return Kind("id", "a different value in nearly every row")
    return Kind("category")


def word_count(text: str) -> float:
    """Count words. Chinese, Japanese and Thai have no spaces, and about two characters a word."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)
