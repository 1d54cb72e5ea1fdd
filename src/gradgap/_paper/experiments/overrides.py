"""Parses ``--set NAME=VALUE`` against the dataclass that holds a recipe's or a study's setting.

A field takes values of its annotated type, other than ``None``. A whole number must be at least 1
and any other number at least 0, unless a preset has less. A field's metadata can give other limits
under ``least``, ``above`` and ``most``. A rule about several fields belongs in ``__post_init__``.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gradgap._errors import GradgapError

_LARGEST_NUMBER = 10**9


class InvalidValue(GradgapError):
    """A field does not take the value that ``--set`` gives it."""

    def __init__(self, name: str, text: str, expected: str, owner: str) -> None:
        advice = f"For {owner}, pass" if owner else "Pass"
        super().__init__(f"--set gives {name} the value {text!r}. {advice} {expected}.")
        self.name = name
        self.expected = expected


def field_names(setting: Any) -> list[str]:
    """List the fields of a dataclass that ``--set`` can change."""
    return [field.name for field in fields(setting) if field.init]


def split_assignment(assignment: str) -> tuple[str, str]:
    """Split ``NAME=VALUE`` into the field's name and the text of its value.

    >>> split_assignment("learning-rate = 1e-2")
    ('learning_rate', '1e-2')
    """
    name, _, text = assignment.partition("=")
    return name.strip().replace("-", "_"), text.strip()


def format_value(value: Any) -> str:
    """Write a stored value in the way that ``--set`` takes it.

    >>> format_value([0.5, 1]), format_value(None)
    ('0.5,1', 'None')
    """
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value)


def format_assignments(values: Mapping[str, Any]) -> str:
    """Write values as ``steps=3, every=10``, for a message."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())


def parse(
    kind: type, texts: Mapping[str, str], presets: Collection[Any] = (), owner: str = ""
) -> dict[str, Any]:
    """Parse those of the texts whose name is a field of the dataclass ``kind``.

    The values in ``presets``, which are instances of ``kind``, are always allowed. ``owner`` is the
    name of the study, for an error message.
    """
    hints = get_type_hints(kind)
    values = {}
    for field in fields(kind):
        if not field.init or field.name not in texts:
            continue
        text = texts[field.name]
        preset_values = [getattr(preset, field.name) for preset in presets]
        parser = _parser_for(hints[field.name], preset_values, field.metadata)
        try:
            values[field.name] = parser.parse(text)
        except (ValueError, KeyError):
            raise InvalidValue(field.name, text, parser.expected, owner) from None
    return values


def apply(owner: str, presets: Mapping[str, Any], preset: str, texts: Mapping[str, str]) -> Any:
    """Return the setting ``presets[preset]``, changed by the texts that name one of its fields."""
    values = parse(type(presets[preset]), texts, presets.values(), owner)
    try:
        return replace(presets[preset], **values)
    except (GradgapError, ValueError) as error:
        raise GradgapError(f"--set does not suit {owner}: {error}") from None


@dataclass(frozen=True)
class _ValueParser:
    parse: Callable[[str], Any]
    """Raises ``ValueError`` or ``KeyError`` for a text that it does not take."""
    expected: str
    """What it takes, in words."""


def _parser_for(hint: Any, preset_values: list[Any], limits: Mapping[str, Any]) -> _ValueParser:
    origin = get_origin(hint)
    arguments = get_args(hint)
    if hint is bool:
        return _one_of({"true": True, "false": False})
    if origin is Literal:
        return _one_of({str(choice).lower(): choice for choice in arguments})
    if origin in (Union, UnionType):
        inner = next(argument for argument in arguments if argument is not NoneType)
        return _parser_for(inner, [value for value in preset_values if value is not None], limits)
    if origin is tuple:
        elements = [element for value in preset_values for element in value]
        length = None if arguments[-1] is ... else len(arguments)
        return _tuple_of(_parser_for(arguments[0], elements, limits), length)
    if "above" in limits:
        return _number_above(limits["above"])
    if hint in (int, float):
        usual_least = 1 if hint is int else 0
        least = limits.get("least", min([usual_least, *preset_values]))
        return _number_between(hint, least, limits.get("most", _LARGEST_NUMBER))
    return _ValueParser(str, "a word")


def _one_of(choices: Mapping[str, Any]) -> _ValueParser:
    def parse_choice(text: str) -> Any:
        return choices[text.lower()]

    return _ValueParser(parse_choice, " or ".join(choices))


def _number_between(kind: Callable[[str], float], least: float, most: float) -> _ValueParser:
    def parse_number(text: str) -> float:
        value = kind(text)
        if not least <= value <= most:
            raise ValueError(text)
        return value

    noun = "whole number" if kind is int else "number"
    return _ValueParser(parse_number, f"a {noun} from {least} to {most:,}")


def _number_above(bound: float) -> _ValueParser:
    def parse_number(text: str) -> float:
        value = float(text)
        if not bound < value < math.inf:
            raise ValueError(text)
        return value

    return _ValueParser(parse_number, f"a number above {bound}")


def _tuple_of(element: _ValueParser, length: int | None) -> _ValueParser:
    def parse_tuple(text: str) -> tuple[Any, ...]:
        values = tuple(element.parse(part.strip()) for part in text.split(","))
        if length is not None and len(values) != length:
            raise ValueError(text)
        return values

    count = length or "one or more"
    return _ValueParser(parse_tuple, f"{count} values with commas between, each {element.expected}")
