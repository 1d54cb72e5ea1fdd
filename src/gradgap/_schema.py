"""Reads gradgap's own stored formats, which docs/format.md describes.

Each format is a JSON object that names its ``format`` and ``format_version``, and has a
``TypedDict`` as its schema. A reader looks like this::

    with reading(file, "is not the summary of a run", fix="Restore it from a copy."):
        fields = validate(SummaryFields, read_object(file, "gradgap-summary", version=1))

Importing this module imports pydantic, which takes about a tenth of a second.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from gradgap._errors import DAMAGE, GradgapError, describe

_Schema = TypeVar("_Schema")

_LONGEST_FIELD_NAME = 120


class Damaged(ValueError):
    """Stored data is not what its format says. The message is the cause, as part of a sentence."""


class OtherFormat(Damaged):
    """Stored data does not name the expected format, so it may well be another program's."""


class _NewerVersion(Damaged):
    """Stored data is of a version of its format that this gradgap does not know yet."""


def _whole_float_as_int(value: Any) -> Any:
    """Some JSON tools write 128 as 128.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _infinity_as_float(value: Any) -> Any:
    if value in ("inf", "-inf"):
        return float(value)
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("Input should not be NaN")
    return value


WholeNumber = Annotated[int, Field(ge=0), BeforeValidator(_whole_float_as_int)]
"""A whole number from 0 up, of any size, such as a seed."""

Count = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole_float_as_int)]
"""A whole number from 0 up that NumPy can compute with."""

FloatOrInfinity = Annotated[float, BeforeValidator(_infinity_as_float)]
"""A number, or one of the strings "inf" and "-inf", since strict JSON has no infinities."""


@contextmanager
def reading(what: object, problem: str, *, fix: str) -> Iterator[None]:
    """Turn any failure to read into one ``GradgapError``: "{what} {problem}: {cause}. {fix}"."""
    try:
        yield
    except _NewerVersion as error:
        raise GradgapError(
            f"{what} is from a newer gradgap: {error}. Upgrade gradgap to open it."
        ) from None
    except Damaged as error:
        raise GradgapError(f"{what} {problem}: {error}. {fix}") from None
    except OSError as error:
        raise GradgapError(
            f"{what} cannot be read: {error.strerror or error}. "
            "Make sure that the file is there, and that you have the right to read it."
        ) from None
    except DAMAGE as error:
        raise GradgapError(f"{what} {problem}: {describe(error)}. {fix}") from None


def read_object(file: Path, name: str, version: int, *, most_mib: int = 64) -> dict[str, Any]:
    """Read a file of strict JSON that is in the format ``name``, of at most this ``version``."""
    if file.stat().st_size > most_mib * 2**20:
        raise Damaged(f"it is over {most_mib} MiB")
    fields: dict[str, Any] = parse_json(file.read_bytes(), parse_float=_finite_float)
    check_format(fields, name, version)
    return fields


def parse_json(text: bytes | str, **options: Any) -> Any:
    """Parse strict JSON, which has no NaN and no Infinity. ``options`` go to ``json.loads``."""
    try:
        return json.loads(text, parse_constant=_finite_float, **options)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not strict JSON ({describe(error)})") from None


def check_format(fields: Any, name: str, version: int) -> None:
    """Raise ``Damaged`` unless ``fields`` name the format ``name``, of at most this ``version``."""
    if not isinstance(fields, Mapping) or fields.get("format") != name:
        raise OtherFormat(f'its "format" is not "{name}"')
    stored = _whole_float_as_int(fields.get("format_version"))
    if type(stored) is not int or stored < 1:
        raise Damaged('its "format_version" is not a whole number from 1 up')
    if stored > version:
        raise _NewerVersion(
            f"its format is of version {stored}, and this gradgap reads up to version {version}"
        )


def validate(schema: type[_Schema], fields: Any) -> _Schema:
    """Return ``fields`` as ``schema`` reads them, or raise ``Damaged`` for the first wrong one.

    Validation is strict: neither "7" nor true counts as a number. Unknown fields are left out.
    """
    try:
        valid: _Schema = _adapter(schema).validate_python(fields, strict=True)
    except ValidationError as error:
        raise Damaged(_first_problem(error)) from None
    return valid


def validate_dataclass(schema: type[_Schema], fields: Any) -> _Schema:
    """Return the nested dataclasses that ``fields`` were encoded from, as strictly as that."""
    try:
        # Only in JSON may an object stand for a dataclass, and an array for a tuple.
        valid: _Schema = _adapter(schema).validate_json(json.dumps(fields), strict=True)
    except ValidationError as error:
        raise Damaged(_first_problem(error)) from None
    return valid


# Building an adapter takes milliseconds, so each is built once, when it is first needed.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_url=False, include_input=False)[0]
    # The path can hold names that the user chose, so control characters in it are escaped.
    field = json.dumps(".".join(map(str, problem["loc"]))[:_LONGEST_FIELD_NAME])
    if problem["type"] == "missing":
        return f"it has no {field}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        return reason
    return f"its {field} is wrong ({reason})"


def _finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"it holds {text}")
    return number
