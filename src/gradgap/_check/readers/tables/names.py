"""A different name for every column."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gradgap._check.readers.tables import cells
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_MOST_LISTED = 5


def numbered(count: int, *, is_pairs: bool) -> list[str]:
    names = [f"column{number}" for number in range(1, count + 1)]
    return ["source", "target", *names[2:]] if is_pairs else names


def settle(
    path: Path, found: Sequence[str], asked: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The names, from ``--columns`` or else from the file, and notes on any that were changed."""
    if asked is not None:
        return _asked(path, asked, len(found)), []
    found = [cells.tidy(cells.escaped(name)) for name in found]
    taken, seen = set(found), Counter[str]()
    names, changes = [], []
    for position, own in enumerate(found):
        name = base = own or f"Unnamed: {position}"
        if not own or seen[own]:
            while name in taken:  # as pandas names them
                seen[base] = max(seen[base], 1) + 1
                name = f"{base}.{seen[base] - 1}"
            cause = f"repeats the name {excerpt(own)}" if own else "has no name"
            changes.append(f"Column {position + 1} {cause}, so it is called {excerpt(name)}.")
        seen[base] = max(seen[base], 1)
        taken.add(name)
        names.append(name)
    if len(changes) > _MOST_LISTED + 1:
        changes[_MOST_LISTED:] = [f"{len(changes) - _MOST_LISTED:,} more columns are named so."]
    return names, changes


def _asked(path: Path, asked: Sequence[str], count: int) -> list[str]:
    names = [cells.tidy(cells.escaped(name)) for name in asked]
    if len(names) != count:
        raise GradgapError(
            f"{path} has {count:,} column{'s' * (count != 1)}, but --columns names "
            f"{len(names):,}. Give one name for each, in order."
        )
    name, times = Counter(names).most_common(1)[0]
    if times > 1 or "" in names:
        problem = "has an empty name" if "" in names else f"repeats {excerpt(name)}"
        raise GradgapError(f"--columns {problem}. Give each column a name of its own.")
    return names
