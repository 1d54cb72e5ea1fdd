"""Notes on columns. Those on missing values are joined, since a table may have hundreds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gradgap._files.streams import excerpt

_MOST_COLUMNS = 10


@dataclass(frozen=True)
class Missing:
    column: str
    spellings: str
    """Quoted, with their verb: "'NA' is"."""
    rows: int


Note = str | Missing


def in_words(notes: Iterable[Note]) -> tuple[str, ...]:
    said, missing = [], defaultdict(list)
    for note in notes:
        if isinstance(note, Missing):
            missing[note.spellings].append(note)
        else:
            said.append(note)
    for spellings, found in missing.items():
        places = [f"{rows(each.rows)} of {excerpt(each.column)}" for each in found[:_MOST_COLUMNS]]
        if len(found) > _MOST_COLUMNS:
            places.append(f"and in {len(found) - _MOST_COLUMNS:,} more columns")
        said.append(
            f"{spellings} read as missing in {', '.join(places)}. "
            "--missing settles which spellings are."
        )
    return tuple(said)


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
