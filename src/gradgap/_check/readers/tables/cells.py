"""Making clean columns with distinct names, from text, Python values or Arrow arrays."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.tables.table import Column, Stored
from gradgap._errors import GradgapError, counted
from gradgap._files.streams import excerpt

TEXT = pa.large_string()
# Besides white space: fixed-width padding, DOS's end of file, and the mark that cat leaves inside.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\ufeff"
_MAX_RENAMED = 5


def tidy(text: str) -> str:
    """Return text in NFC, with Unix line ends and no spaces around it."""
    text = text.strip(_SPACES).replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def clean(cells: pa.Array) -> pa.Array:
    """Apply ``tidy`` to an array, and make the empty cells null."""
    cells = pc.utf8_trim(cells.cast(TEXT), _SPACES)
    # Python normalises, because Arrow's utf8_normalize does not compose in all its versions.
    is_odd = pc.match_substring_regex(cells, r"[\r\x{300}-\x{10ffff}]").fill_null(False)
    tidied = pa.array(map(tidy, cells.filter(is_odd).to_pylist()), TEXT)
    cells = pc.replace_with_mask(cells, is_odd, tidied)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def spell(value: object) -> str | None:
    """Return a stored value as text. A list of strings is a sequence of tokens."""
    if isinstance(value, str):
        # JSON can hold half of an emoji, which UTF-8 cannot.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, list | tuple):
        if all(isinstance(token, str) for token in value):
            return spell(" ".join(value))
        return spell(json.dumps(value, ensure_ascii=False, default=str))
    if value is None or value != value:
        return None
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return str(value)


def spelt(values: Iterable[object]) -> pa.Array:
    """Return stored values as clean text."""
    return clean(pa.array(map(spell, values), TEXT))


def stored_as(types: set[type]) -> Stored:
    """Return what a column is stored as, given the types of its values."""
    if any(issubclass(each, float) for each in types):
        return "numbers"
    if types <= {str, list, type(None)}:
        return "strings"
    return None


def from_arrow(name: str, cells: pa.ChunkedArray) -> Iterator[Column]:
    """Yield a typed column, or one for each field of a struct. Raw bytes give none."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            yield Column(name, pa.chunked_array([spelt(cells.to_pylist())]), "strings")
        else:
            yield from from_arrow(name, cells.cast(kind.storage_type))
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, cells.flatten(), strict=True):
            yield from from_arrow(f"{name}.{field.name}", child)
    elif pa.types.is_dictionary(kind):
        for column in from_arrow(name, cells.cast(kind.value_type)):
            yield replace(column, stored="categories")
    elif pa.types.is_nested(kind):
        yield Column(name, pa.chunked_array([spelt(cells.to_pylist())]), "strings")
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        yield Column(name, cells, "numbers")
    else:
        try:
            text = clean(cells.cast(TEXT).combine_chunks())
        except pa.ArrowInvalid:
            return
        # Whoever stores digits as strings, in a form that has integers, means them as labels.
        is_labels = pc.all(pc.ascii_is_decimal(text)).as_py()
        yield Column(name, pa.chunked_array([text]), "categories" if is_labels else "strings")


def named(
    path: Path, columns: Sequence[Column], asked: Sequence[str] | None
) -> tuple[tuple[Column, ...], list[str]]:
    """Give each column a name of its own, from ``--columns`` or as pandas would, with notes."""
    names = [tidy(spell(column.name) or "") for column in columns]
    if asked is not None and not same_names(names, asked):
        names = [tidy(spell(name) or "") for name in asked]
        if len(names) != len(columns) or len(set(names) - {""}) < len(names):
            raise GradgapError(
                f"{path} has {counted(len(columns), 'column')}, but --columns gives "
                f"{counted(len(set(names) - {''}), 'different name')}. Give one for each, in order."
            )
    taken = set(names)
    copies: dict[str, int] = {}
    notes = []
    for position, own in enumerate(names):
        if own and own not in copies:
            copies[own] = 0
            continue
        name = base = own or f"Unnamed: {position}"
        while name in taken:
            copies[base] = copies.get(base, 0) + 1
            name = f"{base}.{copies[base]}"
        taken.add(name)
        names[position] = name
        notes.append(f"Column {position + 1} has no name of its own, and is now {excerpt(name)}.")
    renamed = (replace(column, name=name) for column, name in zip(columns, names, strict=True))
    return tuple(renamed), notes[:_MAX_RENAMED]


def same_names(found: Iterable[str], asked: Iterable[str]) -> bool:
    """Whether a file has the names that ``--columns`` gives, in any order and letter case."""
    return sorted(map(str.casefold, found)) == sorted(map(str.casefold, asked))
