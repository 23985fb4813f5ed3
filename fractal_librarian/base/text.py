"""Detect encodings, escape unsafe characters, shorten text and suggest close names."""

import difflib
import re
from collections.abc import Sequence

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


# These encode other characters in ASCII bytes, so plain text could be mistaken for them.
_ESCAPE_ENCODINGS = (
    "utf-7",
    "hz",
    "iso2022_jp_2",
    "iso2022_jp_2004",
    "iso2022_jp_ext",
    "iso2022_kr",
)


def encoding_of(raw: bytes) -> str:
    """Return the codec with which to decode these bytes and to encode an edit of them.

    ASCII is reported as UTF-8, so that any character can be added. So is binary data.
    """
    import chardet  # slow to import, and most commands read no text file

    found = chardet.detect(
        raw,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_ESCAPE_ENCODINGS,
        max_bytes=len(raw) + 1,
        compat_names=False,
        prefer_superset=False,
    )["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


def valid_text(name: str) -> str:
    """Return a file name as valid Unicode, with any non-UTF-8 byte as a hex escape."""
    if name.isascii():
        return name
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return name.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    """Escape everything that could start a new line, move the cursor or reorder the text."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Return a phrase such as "1 file" or "2,000 files"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def truncate(text: str, most: int) -> str:
    """Keep the first `most` characters, and add an ellipsis if there were more."""
    return text if len(text) <= most else f"{text[:most]}…"


def gist(text: str, most: int) -> str:
    """Collapse whitespace to give one line, then truncate it."""
    return truncate(" ".join(text.split(maxsplit=most)), most)


def listing(words: list[str], last: str = "and") -> str:
    """Join words as in "a, b and c"."""
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]


def nearest(word: str, choices: Sequence[str]) -> str:
    """Return a sentence that suggests the closest choice, or else lists them all."""
    close = difflib.get_close_matches(word.lower(), choices, 1, 0.6)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none yet."


def indented(text: str, spaces: int) -> str:
    """Escape each line, and indent every line after the first."""
    return ("\n" + " " * spaces).join(map(one_line, text.split("\n")))
