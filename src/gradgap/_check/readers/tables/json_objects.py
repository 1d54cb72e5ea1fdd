"""The objects of a JSONL file or a JSON array, one at a time and in bounded memory."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gradgap._check.readers.tables import limits
from gradgap._check.readers.tables.text import Text, count_lines
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_ASIDE = r"(?:[\s\ufeff]++|(?://|#|```)[^\r\n]*+){0,1000}"
START = re.compile(_ASIDE + r"(?:(?P<array>\[)\s*(?:[{\[\"\]]|$)|\{\s*(?:[\"'}]|\w+\s*:|$))")
_BETWEEN = re.compile(r"[\s\ufeff,]*+((?://|#|```)[^\r\n]*+)?")
_FIX = "Give one JSON object for each row, one on each line."


def objects(text: Text, *, is_array: bool) -> Iterator[tuple[dict[str, Any], int, int, int]]:
    """Each object, its line, and the characters at which it starts and ends."""
    decode = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).raw_decode
    brackets = "[]" if is_array else ""
    buffer, offset, at, counted, line, has_more = "", 0, 0, 0, 1, True
    with text.open() as stream:
        while True:
            if has_more and len(buffer) - at <= limits.MAX_RECORD:
                line += count_lines(buffer[counted:at])
                more = stream.read(2 * limits.MAX_RECORD)
                buffer, offset, has_more = buffer[at:] + more, offset + at, bool(more)
                at = counted = 0
            gap = _BETWEEN.match(buffer, at)
            assert gap is not None
            at = gap.end()
            if gap[1] or (has_more and len(buffer) - at <= limits.MAX_RECORD):
                continue
            if at == len(buffer):
                break
            if buffer[at] == brackets[:1]:
                brackets, at = brackets[1:], at + 1
                continue
            line, counted = line + count_lines(buffer[counted:at]), at
            try:
                value, end = decode(buffer, at)
            except (ValueError, RecursionError) as error:
                raise _invalid(text, line, buffer, at, error) from None
            if end - at > limits.MAX_RECORD:
                raise _too_long(text, line)
            if not isinstance(value, dict):
                found = excerpt(buffer[at:end])
                raise GradgapError(f"{text.path}, line {line}, is not an object: {found}. {_FIX}")
            yield value, line, offset + at, offset + end
            at = end
    if brackets:
        raise GradgapError(f"{text.path} is cut short: its array never closes. Export it again.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {excerpt(key)} is there twice")
    return found


def _invalid(text: Text, line: int, buffer: str, at: int, error: Exception) -> GradgapError:
    if isinstance(error, RecursionError):
        where = f"{text.path}, line {line},"
        return limits.exceeded(where, limits.MAX_NESTING, "levels of nesting", "Flatten it.")
    cause = str(error).partition(";")[0]
    if isinstance(error, json.JSONDecodeError):
        reached = len(buffer) if error.msg.startswith("Unterminated") else error.pos
        if reached - at > limits.MAX_RECORD:
            return _too_long(text, line)
        cause = f"{error.msg.removesuffix(' at')} at {excerpt(buffer[error.pos :][:20])}"
    return GradgapError(f"{text.path}, line {line}, is not valid JSON ({cause}). {_FIX}")


def _too_long(text: Text, line: int) -> GradgapError:
    where = f"{text.path}, line {line},"
    return limits.exceeded(where, limits.MAX_RECORD, "characters in one object", _FIX)
