"""The user's files, and the columns that the flags name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradgap._check.options import Options
from gradgap._check.readers import tables
from gradgap._check.readers.fields import Fields, combination, listed, match
from gradgap._errors import GradgapError
from gradgap._files import streams
from gradgap._files.streams import excerpt

_PAIRS = [
    ("source", "target"),
    ("src", "tgt"),
    ("src", "trg"),
    ("input", "output"),
    ("inputs", "targets"),
    ("input", "target"),
    ("commands", "actions"),
    ("question", "answer"),
    ("question", "query"),
    ("prompt", "completion"),
]
"""The usual names of a sequence file's columns."""
_NARROW = 4
_MOST_NAMED = 12


@dataclass(frozen=True, eq=False)
class Reading:
    """Every name is spelt as in the file."""

    tables: tuple[tables.Table, ...]
    """The data, and then the ``--held-out`` file if there is one."""
    fields: Fields
    target: str | None
    source: str | None
    """Set if the rows look like a source and a target sequence, or if the user says so."""
    factors: tuple[str, ...]
    hold_out: tuple[dict[str, str], ...]
    cluster: str | None
    features: tuple[str, ...]
    ignore: tuple[str, ...]
    matches: dict[str, str]
    """What was typed → what it was taken for, where they differ."""

    @property
    def is_folder(self) -> bool:
        return streams.is_folder(self.tables[0].path)


def read(options: Options) -> Reading:
    folder = streams.is_folder(options.data)
    if options.held_out:
        _require_another(options.data, options.held_out)
    layout = _layout(options, folder)
    found: tuple[tables.Table, ...] = (tables.read(options.data, layout),)
    if options.held_out:
        found = (*found, _like(found[0], options.held_out, layout))
    missing = listed(options.missing) if options.missing else []
    is_told = folder or options.missing is not None  # whoever names a folder NA means it
    fields = Fields(found, decimal=options.decimal, missing=missing if is_told else None)
    matches: dict[str, str] = {}

    def column(typed: str | None) -> str | None:
        if typed is not None and (name := match(typed, fields.names, "column")) != typed:
            matches[typed] = name
        return None if typed is None else matches.get(typed, typed)

    def columns(flags: Sequence[str]) -> tuple[str, ...]:
        typed = [part for flag in flags for part in listed(flag, fields.names)]
        return tuple(dict.fromkeys(filter(None, map(column, typed))))

    hold_out = []
    for typed in options.hold_out:
        named, differing = combination(typed, fields.names, lambda name: fields.levels(name).names)
        hold_out.append(named)
        matches.update(differing)
    factors = tuple(dict.fromkeys([*columns(options.factors), *(n for c in hold_out for n in c)]))
    target, source, cluster = map(column, (options.target, options.source, options.cluster))
    if folder:
        # A level with one name is a wrapper, as unzipping makes.
        levels = [name for name in fields.names[:-2] if fields.kind(name).name != "constant"]
        factors = factors or tuple(name for name in levels if name != cluster)
        target = target or next(iter(factors), None)
    elif source is None and (pair := _pair(fields)) and target in (None, pair[1]):
        source, target = pair
    features, ignore = columns(options.features), columns(options.ignore)
    return Reading(
        found, fields, target, source, factors, tuple(hold_out), cluster, features, ignore, matches
    )


def cutter(texts: Sequence[str | None]) -> Callable[[str], list[str]]:
    """Tokens lie between spaces. Where no row has one, as in dates or formulas, each character."""
    return str.split if any(len(text.split(maxsplit=1)) > 1 for text in texts if text) else list


def some(names: Sequence[str]) -> str:
    """A list for a message."""
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(excerpt, names[:_MOST_NAMED])) + more


def _require_another(data: Path, held_out: Path) -> None:
    if not os.path.lexists(held_out) and "=" in str(held_out):
        raise GradgapError(
            f"--held-out takes a file, and there is no {held_out}. "
            "To hold out a combination, pass it as --hold-out."
        )
    if os.path.realpath(data) == os.path.realpath(held_out):
        raise GradgapError(f"--held-out names {data} again. Pass a file of other rows.")
    if os.path.exists(data) and os.path.exists(held_out):  # noqa: PTH110, SIM102 (never raises)
        if streams.is_folder(data) != streams.is_folder(held_out):
            raise GradgapError(
                f"Of {data} and {held_out}, one is a folder and one a file. Pass both in one form."
            )


def _like(first: tables.Table, path: Path, layout: tables.ReadOptions) -> tables.Table:
    """A few rows do not show whether they have a header, but the first file does."""
    try:
        second = tables.read(path, layout)
    except GradgapError:
        if first.has_names:
            raise
    else:
        named = {name.casefold() for name in first.names} & {n.casefold() for n in second.names}
        is_alike = second.separator is not None and len(second.names) == len(first.names)
        if first.has_names or not is_alike or (second.has_names and named):
            return second
    bare = tables.read(path, replace(layout, header=False, columns=first.names))
    note = f"{path.name} is read without a header, like {first.path.name}."
    return replace(bare, notes=(*bare.notes, note))


def _layout(options: Options, folder: bool) -> tables.ReadOptions:
    """Folders have no header, so the flags that mention their levels also name them."""
    typed = [options.columns] if options.columns else []
    if folder and not typed:
        typed = list(options.factors) or list(filter(None, [options.target]))
    if folder and not typed and any("folder" not in flag.lower() for flag in options.hold_out):
        raise GradgapError(
            "--hold-out names levels of folders that have no names yet. Name them from the top "
            "down, as in --factors animal,background."
        )
    names = tuple(part for flag in typed for part in listed(flag))
    return tables.ReadOptions(
        options.header, names or None, options.separator, options.encoding, options.sheet
    )


def _pair(fields: Fields) -> tuple[str, str] | None:
    """The source and the target, by their names, or as the only two texts of a narrow table."""
    names = {name.casefold(): name for name in fields.names}
    for first, second in _PAIRS:
        if first in names and second in names:
            pair = names[first], names[second]
            # Sequences of characters have no spaces, and so look like ids.
            kinds = ("text", "id") if len(names) <= _NARROW else ("text",)
            found = [fields.kind(name) for name in pair]
            if any(kind.name in kinds and not kind.all_numbers for kind in found):
                return pair
    if len(names) <= _NARROW:
        texts = [name for name in fields.names if fields.kind(name).name == "text"]
        if len(texts) == 2:
            return texts[0], texts[1]
    return None
