"""Which encoding a text file has. Every codec named here leaves a byte-order mark in the text."""

import codecs
import re
from pathlib import Path

from gradgap._errors import GradgapError
from gradgap._files import streams

_NAMES = {"cp1252": "Windows-1252", "iso8859-1": "Latin-1"}
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")


def declared(start: bytes, asked: str | None) -> str | None:
    """The codec that the first bytes or the user settle. ``None`` is UTF-8 or Windows-1252."""
    wanted = None if asked is None else _codec(asked)
    for codec in _MARKED:
        if start.startswith("\ufeff".encode(codec)):
            return codec
    # Separators, digits and line ends have a zero byte in UTF-16, and always on the same side.
    even, odd = start[::2].count(0), start[1::2].count(0)
    order = "be" if even > odd else "le"
    if wanted in ("utf-16", "utf-32"):
        return f"{wanted}-{order}"
    if wanted is None and max(even, odd) > max(len(start) / 20, 4 * min(even, odd), 1):
        return f"utf-16-{order}"
    return wanted


def utf8_counts(block: bytes) -> tuple[int, int]:
    """How many characters beyond ASCII are valid as UTF-8, and how many are not."""
    if block.isascii():
        return 0, 0
    text = block.decode(errors="replace")
    invalid = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - invalid, invalid


def doubts(start: bytes) -> list[str]:
    """A note if text that is not UTF-8 has words in another script, which Windows-1252 garbles."""
    return [
        f"The file is read as Windows-1252, which gives {word.decode('cp1252')!r}. "
        "If that is garbled, name the right --encoding, such as cp1251 or gbk."
        for word in re.findall(rb"[\xa1-\xff]{4,20}", start)[:1]
    ]


def undecodable(path: Path, line: int, codec: str, error: UnicodeError) -> GradgapError:
    found = ""
    if isinstance(error, UnicodeDecodeError):
        found = f" (it holds the byte 0x{error.object[error.start]:02X})"
    return GradgapError(
        f"{path}, line {line}, is not {name(codec)} text{found}. Save the whole file as UTF-8, "
        "or name its encoding with --encoding, such as cp1252, cp1251 or shift_jis."
    )


def name(codec: str) -> str:
    return _NAMES.get(codec, codec.upper().removesuffix("-LE").removesuffix("-BE"))


def _codec(asked: str) -> str:
    try:
        "a".encode(asked)  # refuses codecs that are not for text, such as zip
        codec = codecs.lookup(asked).name
    except (LookupError, ValueError):
        codec = None
    if codec in (None, "idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7"):
        raise GradgapError(
            f"--encoding {streams.excerpt(asked)} is not an encoding of text files. "
            "Try utf-8, utf-16, cp1252 or another name from Python's codecs."
        )
    return str(codec).removesuffix("-sig")
