"""Which column, level or sheet a typed name stands for."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal

from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,3})?")
_MOST_COMPARED = 20_000


def match(typed: str, names: Sequence[str], what: str) -> str:
    """The one name that ``typed`` stands for. ``what`` is such as "level of Species"."""
    found = candidates(typed, names)
    if not found:
        raise unknown(typed, names, what)
    if len(found) > 1:
        raise GradgapError(
            f"{excerpt(typed)} fits more than one {what}: {quoted(found)}. Type one in full."
        )
    return found[0]


def candidates(typed: str, names: Sequence[str]) -> list[str]:
    """The names that fit best: the same, the same but for spelling, or beginning so."""
    if typed in names:
        return [typed]
    if found := _same(typed, names, folded):
        return found
    value = typed_number(typed)
    if value is not None and (found := [name for name in names if typed_number(name) == value]):
        return found
    return _same(typed, names, squeezed) or _begun(typed, names)


def typed_number(typed: str) -> Decimal | None:
    """Read a number with a decimal point or comma. ``1,234`` could be either, and so is none."""
    text = folded(typed)
    if not _NUMBER.fullmatch(text) or re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        return None
    return Decimal(text.replace(",", "."))


def unknown(typed: str, names: Sequence[str], what: str) -> GradgapError:
    advice = f"Choose from {quoted(names)}." if names else "There is none to choose from."
    if (near := _nearest(typed, names)) is not None:
        advice = f"Did you mean {excerpt(near)}?"
    return GradgapError(f"There is no {what} named {excerpt(typed)}. {advice}")


def paired(names: Sequence[str], others: Sequence[str]) -> dict[str, int]:
    """For each name that ``others`` has in some spelling, its position there."""
    positions: dict[str, int] = {}
    for key in (str, folded, squeezed):
        taken = set(positions.values())
        by_key: dict[str, tuple[list[str], list[int]]] = {}
        for name in names:
            if name not in positions:
                by_key.setdefault(key(name), ([], []))[0].append(name)
        for at, other in enumerate(others):
            if at not in taken:
                by_key.setdefault(key(other), ([], []))[1].append(at)
        positions |= {a[0]: b[0] for a, b in by_key.values() if len(a) == len(b) == 1}
    return positions


def folded(name: str) -> str:
    """Without letter case, width, Unicode form or a word processor's punctuation."""
    if name.isascii():
        return name.strip().lower()
    return unicodedata.normalize("NFKC", name).strip().casefold().translate(_PUNCTUATION)


def squeezed(name: str) -> str:
    return "".join(folded(name).replace("_", " ").split())


def words(name: str) -> list[str]:
    """userId, user_id and "User ID" all give user and id."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:200])))


def quoted(names: Sequence[str], between: str = ", ", most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(map(excerpt, names[:most])) + more


def _same(typed: str, names: Sequence[str], key: Callable[[str], str]) -> list[str]:
    wanted = key(typed)
    return [name for name in names if wanted and key(name) == wanted]


def _begun(typed: str, names: Sequence[str]) -> list[str]:
    start, found = squeezed(typed), []
    for name in names:
        if start and (whole := squeezed(name)).startswith(start) and typed_number(name) is None:
            # "Site 1" begins "Site 1 (north)", but not "Site 10" or "Site 1.5".
            cuts_number = start[-1].isdigit() and re.match(r"\.?\d", whole[len(start) :])
            if not cuts_number or folded(name).startswith(f"{folded(typed)} "):
                found.append(name)
    return found


def _nearest(typed: str, names: Sequence[str]) -> str | None:
    """The name that is most alike, as a whole or else in its beginning."""
    if typed_number(typed) is not None:
        return None
    wanted = squeezed(typed)[:60]
    for length in (60, len(wanted)):
        keys = {squeezed(name[:200])[:length]: name for name in reversed(names[:_MOST_COMPARED])}
        for key in difflib.get_close_matches(wanted, keys, 1):
            return keys[key]
    return None
