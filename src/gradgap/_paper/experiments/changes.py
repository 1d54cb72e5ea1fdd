"""What ``--set`` may do to a setting, worked out from its dataclass.

A field takes values of its type, other than ``None``. A whole number is at least 1 and any other
at least 0, unless a preset has less, or the field's metadata gives ``least``, ``above`` or
``most``. What depends on several fields is for the dataclass's ``__post_init__`` to refuse.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gradgap._errors import GradgapError

_Parser = tuple[Callable[[str], Any], str]
"""The function raises ``ValueError`` or ``KeyError``. The text says what it takes."""


class Unsuitable(GradgapError):
    def __init__(self, name: str, text: str, expected: str, owner: str) -> None:
        advice = f"For {owner}, pass" if owner else "Pass"
        super().__init__(f"--set gives {name} the value {text!r}. {advice} {expected}.")
        self.name, self.expected = name, expected


def names(setting: Any) -> list[str]:
    return [field.name for field in fields(setting) if field.init]


def parted(assignment: str) -> tuple[str, str]:
    """A setting's name, and the text of its value.

    >>> parted("learning-rate = 1e-2")
    ('learning_rate', '1e-2')
    """
    name, _, text = assignment.partition("=")
    return name.strip().replace("-", "_"), text.strip()


def spelled_value(value: Any) -> str:
    """A stored value, as ``--set`` takes it.

    >>> spelled_value([0.5, 1]), spelled_value(None)
    ('0.5,1', 'None')
    """
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def spelled(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={spelled_value(value)}" for name, value in values.items())


def parsed(
    kind: type, texts: Mapping[str, str], presets: Collection[Any] = (), owner: str = ""
) -> dict[str, Any]:
    """The values of those texts that name a field of the dataclass ``kind``."""
    hints, values = get_type_hints(kind), {}
    for field in fields(kind):
        if field.init and field.name in texts:
            known, text = [getattr(each, field.name) for each in presets], texts[field.name]
            parse, expected = _parser(hints[field.name], known, field.metadata)
            try:
                values[field.name] = parse(text)
            except (ValueError, KeyError):
                raise Unsuitable(field.name, text, expected, owner) from None
    return values


def changed(owner: str, presets: Mapping[str, Any], preset: str, texts: Mapping[str, str]) -> Any:
    """The preset's setting, with those of the changes that name one of its fields."""
    values = parsed(type(presets[preset]), texts, presets.values(), owner)
    try:
        return replace(presets[preset], **values)
    except (GradgapError, ValueError) as error:
        raise GradgapError(f"--set does not suit {owner}: {error}") from None


def _parser(hint: Any, known: list[Any], limits: Mapping[str, Any]) -> _Parser:
    origin, parts = get_origin(hint), get_args(hint)
    if hint is bool:
        return _one_of({"true": True, "false": False})
    if origin is Literal:
        return _one_of({str(part).lower(): part for part in parts})
    if origin in (Union, UnionType):
        kind = next(part for part in parts if part is not NoneType)
        return _parser(kind, [value for value in known if value is not None], limits)
    if origin is tuple:
        parse, expected = _parser(parts[0], [value for each in known for value in each], limits)
        return _several(parse, expected, None if parts[-1] is ... else len(parts))
    if "above" in limits:
        return _above(limits["above"])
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


def _above(bound: float) -> _Parser:
    def parse(text: str) -> float:
        if not bound < float(text) < math.inf:
            raise ValueError(text)
        return float(text)

    return parse, f"a number above {bound}"


def _several(parse_one: Callable[[str], Any], expected: str, count: int | None) -> _Parser:
    def parse(text: str) -> tuple[Any, ...]:
        values = tuple(parse_one(part.strip()) for part in text.split(","))
        if count not in (None, len(values)):
            raise ValueError(text)
        return values

    return parse, f"{count or 'one or more'} values with commas between, each {expected}"
