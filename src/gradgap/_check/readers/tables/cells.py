"""Cells as ``Column`` promises them, from text or from the values that a file stores."""

import datetime
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.tables.table import Column

# Besides white space: fixed-width padding, DOS's end of file, and the mark that cat leaves inside.
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\ufeff"

_TYPES = (
    ({int}, pa.int64()),
    ({int, float}, pa.float64()),
    ({bool}, pa.bool_()),
    ({datetime.datetime, datetime.date}, pa.timestamp("us")),
)


def tidy(text: str) -> str:
    """What ``clean`` does, for one cell."""
    text = text.strip(SPACES).replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def clean(cells: pa.Array) -> pa.Array:
    """In NFC, with Unix line ends, without spaces around it, and null where that leaves nothing."""
    cells = pc.utf8_trim(cells, SPACES)
    # Python normalises, because Arrow's utf8_normalize does not compose in all its versions.
    odd = pc.or_(pc.invert(pc.string_is_ascii(cells)), pc.match_substring(cells, "\r"))
    if pc.any(odd).as_py():
        odd = odd.fill_null(False)
        distinct = cells.filter(odd).dictionary_encode()
        tidied = pa.array(map(tidy, distinct.dictionary.to_pylist()), pa.string())
        cells = pc.replace_with_mask(cells, odd, tidied.take(distinct.indices))
    return pc.if_else(pc.equal(pc.binary_length(cells), 0), pa.scalar(None, pa.string()), cells)


def spell(value: object) -> str | None:
    """A stored value as text from which it can be restored."""
    if value is None or value != value:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def spelt(values: Iterable[object]) -> pa.Array:
    texts = [value if type(value) is str else spell(value) for value in values]
    try:
        return clean(pa.array(texts, pa.string()))
    except UnicodeEncodeError:
        return spelt(text and escaped(text) for text in texts)


def escaped(text: str) -> str:
    """JSON can hold half of an emoji, which UTF-8 cannot. It stays as the file spells it."""
    return text.encode(errors="backslashreplace").decode()


def kinds(values: Sequence[object], texts: pa.Array | pa.ChunkedArray) -> set[type]:
    """The types of the values that are not empty."""
    filled = texts.is_valid().to_numpy(zero_copy_only=False).tolist()
    return {type(value) for value, counts in zip(values, filled, strict=True) if counts}


def restored(name: str, texts: pa.ChunkedArray, stored: set[type]) -> Column:
    """The column in the type that all its values were stored in, or else as text."""
    for allowed, kind in _TYPES:
        if stored and stored <= allowed:
            with suppress(pa.ArrowInvalid):  # integers of more than 64 bits keep their digits
                return Column(name, texts.cast(kind))
            break
    # Stored integers have no point, so beside them the point in 2.862 is one that was typed.
    return Column(name, texts, has_stored_numbers=float in stored)
