"""Reading the user's files, and finding the columns that the flags name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from gradgap._check import hold_out
from gradgap._check.hold_out import HoldOut
from gradgap._check.options import Options
from gradgap._check.readers import tables
from gradgap._check.readers.fields import Fields
from gradgap._check.readers.lists import listed
from gradgap._check.readers.names import match
from gradgap._check.readers.tables import ReadOptions, Table
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_SEQUENCE_COLUMNS = [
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
"""The usual names of the input and the target in a file of sequences."""
_NARROW_TABLE = 4
"""A table with at most this many columns may be a file of sequences, whatever their names."""
_MAX_NAMED = 12


@dataclass(frozen=True, eq=False)
class UserData:
    """The user's data, and the columns that the flags name, spelt as in the file."""

    tables: tuple[Table, ...]
    """The data, and then the ``--held-out`` file if there is one."""
    fields: Fields
    """The columns of those tables, one below the other."""
    target: str | None
    source_column: str | None
    """The input of a sequence task: ``--source``, or the column that looks like it."""
    factors: tuple[str, ...]
    """``--factors``, and the columns whose levels a ``--hold-out`` names."""
    hold_out: tuple[HoldOut, ...]
    each: tuple[str, ...]
    """The columns whose levels, or combinations of them, are held out in turn."""
    cluster: str | None
    features: tuple[str, ...]
    ignore: tuple[str, ...]
    image_dir: Path | None
    matches: dict[str, str]
    """The name that each typed name was taken for, where the two differ."""

    @property
    def is_folder(self) -> bool:
        """Whether the data is a folder of images, and not a file."""
        return self.tables[0].unit == "image"

    @property
    def hold_out_columns(self) -> tuple[str, ...]:
        """Every column that a ``--hold-out`` names. One that is only compared is no factor."""
        conditions = [condition for flag in self.hold_out for condition in flag.conditions]
        return tuple(dict.fromkeys(condition.column for condition in conditions))


def read_user_data(options: Options) -> UserData:
    """Read the data, resolve the typed names, and infer the columns that need no flag."""
    from_folder = _is_image_folder(options.data)
    read_tables = _read_tables(options, from_folder)
    missing = _missing_spellings(options, from_folder)
    fields = Fields(read_tables, decimal=options.decimal, missing=missing)

    matcher = _NameMatcher(fields)
    hold_outs = tuple(matcher.hold_out(typed) for typed in options.hold_out)
    each = matcher.columns(options.each)
    factors = [*matcher.columns(options.factors), *each]
    for flag in hold_outs:
        factors += [each.column for each in flag.conditions if not each.is_comparison]
    target = matcher.optional_column(options.target)
    source_column = matcher.optional_column(options.source)
    cluster = matcher.optional_column(options.cluster)

    if from_folder:
        if not factors:
            factors = [name for name in _folder_levels(fields) if name != cluster]
        if target is None and factors:
            target = factors[0]
    elif source_column is None:
        pair = _sequence_columns(fields)
        if pair is not None and target in (None, pair[1]):
            source_column, target = pair

    return UserData(
        tables=read_tables,
        fields=fields,
        target=target,
        source_column=source_column,
        factors=tuple(dict.fromkeys(factors)),
        hold_out=hold_outs,
        each=each,
        cluster=cluster,
        features=matcher.columns(options.features),
        ignore=matcher.columns(options.ignore),
        image_dir=options.image_dir,
        matches=matcher.matches,
    )


def tokenizer_for(texts: Sequence[str | None]) -> Callable[[str], list[str]]:
    """Return a function that splits at spaces or, if no text has one, into characters."""
    if any(len(text.split(maxsplit=1)) > 1 for text in texts if text):
        return str.split
    return list


def quoted_names(names: Sequence[str]) -> str:
    """List the first few names for an error message."""
    quoted = [excerpt(name) for name in names[:_MAX_NAMED]]
    if len(names) > _MAX_NAMED:
        quoted.append(f"and {len(names) - _MAX_NAMED:,} more")
    return ", ".join(quoted)


class _NameMatcher:
    """Resolves typed names, which may differ in case or be prefixes, and records the inexact."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.matches: dict[str, str] = {}

    def column(self, typed: str) -> str:
        name = match(typed, self._fields.names, "column")
        if name != typed:
            self.matches[typed] = name
        return name

    def optional_column(self, typed: str | None) -> str | None:
        if typed is None:
            return None
        return self.column(typed)

    def columns(self, flags: Sequence[str]) -> tuple[str, ...]:
        """Resolve the values of a repeated flag, each a list such as "a,b"."""
        names = []
        for flag in flags:
            names += [self.column(typed) for typed in listed(flag, self._fields.names)]
        return tuple(dict.fromkeys(names))

    def hold_out(self, typed: str) -> HoldOut:
        """Resolve conditions such as "a=x,b>2"."""
        flag = hold_out.parse(typed, self._fields)
        for condition in flag.conditions:
            self.matches |= {key: name for key, name in condition.matches.items() if key != name}
        return flag


def _is_image_folder(source: Path | pd.DataFrame) -> bool:
    return isinstance(source, Path) and tables.is_image_folder(source)


def _read_tables(options: Options, from_folder: bool) -> tuple[Table, ...]:
    if options.held_out is not None:
        _check_held_out(options.data, options.held_out)
    read_options = ReadOptions(
        header=options.header,
        header_row=options.header_row,
        columns=_given_column_names(options, from_folder),
        separator=options.separator,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    data = _read_table(options.data, read_options, "the DataFrame")
    if options.held_out is None:
        return (data,)
    if not data.has_names:
        # The held-out file then has a header only if it begins with these very names.
        read_options = replace(read_options, columns=data.names)
    return data, _read_table(options.held_out, read_options, "the held-out DataFrame")


def _read_table(source: Path | pd.DataFrame, read_options: ReadOptions, frame_name: str) -> Table:
    if isinstance(source, pd.DataFrame):
        return tables.from_frame(source, frame_name)
    return tables.read(source, read_options)


def _check_held_out(data: Path | pd.DataFrame, held_out: Path | pd.DataFrame) -> None:
    is_same = data is held_out
    if isinstance(held_out, Path):
        if not os.path.lexists(held_out) and set("<=>") & set(str(held_out)):
            raise GradgapError(
                f"--held-out takes a file, and there is no {held_out}. "
                "To hold out a combination, pass it as --hold-out."
            )
        is_same = isinstance(data, Path) and os.path.realpath(data) == os.path.realpath(held_out)
    if is_same:
        raise GradgapError("--held-out names the data again. Pass other rows.")
    paths = [source for source in (data, held_out) if isinstance(source, Path)]
    if all(map(os.path.exists, paths)) and _is_image_folder(data) != _is_image_folder(held_out):
        raise GradgapError(
            "Of the data and --held-out, one is a folder of images and one a table. "
            "Pass both in one form."
        )


def _given_column_names(options: Options, from_folder: bool) -> tuple[str, ...] | None:
    """Folders have no header, so the flags that mention their levels also name them."""
    flags: Sequence[str] = ()
    if options.columns:
        flags = [options.columns]
    elif from_folder and options.factors:
        flags = options.factors
    elif from_folder and options.target:
        flags = [options.target]
    elif from_folder and any("folder" not in flag.lower() for flag in options.hold_out):
        raise GradgapError(
            "--hold-out names levels of folders that have no names yet. Name them from the top "
            "down, as in --factors animal,background."
        )
    names = []
    for flag in flags:
        names += listed(flag)
    return tuple(names) or None


def _missing_spellings(options: Options, from_folder: bool) -> Sequence[str] | None:
    """Return the spellings that mean a missing value, or ``None`` for the usual ones."""
    if options.missing:
        return listed(options.missing)
    if options.missing == "" or from_folder:  # whoever names a folder NA means it
        return []
    return None


def _folder_levels(fields: Fields) -> list[str]:
    """List the levels of folders, but not one with a single name, such as unzipping makes."""
    *levels, _file, _path = fields.names
    return [name for name in levels if fields.kind(name).name != "constant"]


def _sequence_columns(fields: Fields) -> tuple[str, str] | None:
    """Find an input and a target by their names, or as the only two texts of a narrow table."""
    names = {name.casefold(): name for name in fields.names}
    is_narrow = len(names) <= _NARROW_TABLE
    for input_name, target_name in _SEQUENCE_COLUMNS:
        if input_name in names and target_name in names:
            pair = names[input_name], names[target_name]
            if any(_may_hold_sequences(fields, name, is_narrow) for name in pair):
                return pair
    if is_narrow:
        texts = [name for name in fields.names if fields.kind(name).name == "text"]
        if len(texts) == 2:
            return texts[0], texts[1]
    return None


def _may_hold_sequences(fields: Fields, name: str, is_narrow: bool) -> bool:
    kind = fields.kind(name)
    if kind.all_numbers:
        return False
    # Sequences of characters have no spaces, and so look like ids.
    return kind.name == "text" or (kind.name == "id" and is_narrow)
