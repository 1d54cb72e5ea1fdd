"""Which column or level a typed name stands for."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence

from gradgap._check.readers.fields.numerals import exact, numeral
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---")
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
    text = typed.strip() if numeral(typed.strip()) else folded(typed)
    spelt = numeral(text)
    for sign in "=,":  # a combination tries many readings, most of which end here
        if sign in typed and spelt is None:
            names = [name for name in names if sign in name or not name.isascii()]
    if found := _same(typed, names, folded):
        return found
    if spelt:
        value = exact(text)
        return [
            name
            for name in names
            if (other := numeral(name)) and spelt.unit in ("", other.unit) and exact(name) == value
        ] or (_same(typed, names, squeezed) or _begun(typed, names) if spelt.unit else [])
    return _same(typed, names, squeezed) or _begun(typed, names)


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
        if start and (whole := squeezed(name)).startswith(start) and exact(name) is None:
            # "Site 1" begins "Site 1 (north)", but not "Site 10" or "Site 1.5".
            cuts_number = start[-1].isdigit() and re.match(r"\.?\d", whole[len(start) :])
            if not cuts_number or folded(name).startswith(f"{folded(typed)} "):
                found.append(name)
    return found


def _nearest(typed: str, names: Sequence[str]) -> str | None:
    """The name that is most alike, as a whole or in its beginning."""
    wanted = squeezed(typed)[:60]
    matcher = difflib.SequenceMatcher(b=wanted, autojunk=False)
    best, nearest = 0.6, None
    for name in names[:_MOST_COMPARED] if exact(typed) is None else ():
        whole = squeezed(name[:200])[:60]
        for text, weight in ((whole, 1.0), (whole[: len(wanted)], 0.9)):
            matcher.set_seq1(text)
            if weight * matcher.quick_ratio() > best and weight * matcher.ratio() > best:
                best, nearest = weight * matcher.ratio(), name
    return nearest
