"""What ``--set`` may do to a study's setting, worked out from its dataclass.

A field takes values of its type. A whole number is at least 1 and any other at least 0, unless a
preset has less, or the field's metadata gives ``least`` or ``most``. What depends on several
fields is for the dataclass's ``__post_init__`` to refuse.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gradgap._errors import GradgapError
from gradgap._experiments.studies.study import Study

_Parser = tuple[Callable[[str], Any], str]
"""The function raises ``ValueError`` or ``KeyError``. The text says what it takes."""


def names(study: Study) -> list[str]:
    return [field.name for field in fields(study.settings["paper"]) if field.init]


def changed(name: str, study: Study, preset: str, texts: Mapping[str, str]) -> Any:
    """The preset's setting, with those of the changes that name one of its fields."""
    setting, values = study.settings[preset], {}
    for field in fields(setting):
        if field.init and field.name in texts:
            known = [getattr(each, field.name) for each in study.settings.values()]
            hint, text = get_type_hints(type(setting))[field.name], texts[field.name]
            parse, expected = _parser(hint, known, field.metadata)
            try:
                values[field.name] = parse(text)
            except (ValueError, KeyError):
                raise GradgapError(
                    f"--set gives {field.name} the value {text!r}. For {name}, pass {expected}."
                ) from None
    try:
        return replace(setting, **values)
    except (GradgapError, ValueError) as error:
        raise GradgapError(f"--set does not suit {name}: {error}") from None


def _parser(hint: Any, known: list[Any], limits: Mapping[str, Any]) -> _Parser:
    origin, parts = get_origin(hint), get_args(hint)
    if hint is bool:
        return _one_of({"true": True, "false": False})
    if origin is Literal:
        return _one_of({str(part).lower(): part for part in parts})
    if origin in (Union, UnionType) and NoneType in parts:
        kind = next(part for part in parts if part is not NoneType)
        parse, expected = _parser(kind, [value for value in known if value is not None], limits)
        return lambda text: None if text.lower() == "none" else parse(text), f"{expected}, or none"
    if origin is tuple:
        parse, expected = _parser(parts[0], [value for each in known for value in each], limits)
        return _several(parse, expected, None if parts[-1] is ... else len(parts))
    if hint in (int, float):
        least = limits.get("least", min([int(hint is int), *known]))
        return _number(hint, least, limits.get("most", 10**9))
    return str, "a word"


def _one_of(choices: Mapping[str, Any]) -> _Parser:
    return lambda text: choices[text.lower()], " or ".join(choices)


def _number(kind: Callable[[str], float], least: float, most: float) -> _Parser:
    def parse(text: str) -> float:
        if not least <= kind(text) <= most:
            raise ValueError(text)
        return kind(text)

    return parse, f"a {'whole ' * (kind is int)}number from {least} to {most:,}"


def _several(parse_one: Callable[[str], Any], expected: str, count: int | None) -> _Parser:
    def parse(text: str) -> tuple[Any, ...]:
        values = tuple(parse_one(part.strip()) for part in text.split(","))
        if count not in (None, len(values)):
            raise ValueError(text)
        return values

    return parse, f"{count or 'one or more'} values with commas between, each {expected}"
