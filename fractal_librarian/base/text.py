"""Text: the encoding of a file, names made safe to store and to print, and short forms."""

import re

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


# These spell other characters in ASCII bytes, so plain text could be mistaken for them.
_ESCAPE_ENCODINGS = (
    "utf-7",
    "hz",
    "iso2022_jp_2",
    "iso2022_jp_2004",
    "iso2022_jp_ext",
    "iso2022_kr",
)


def encoding_of(raw: bytes) -> str:
    """The codec that decodes these bytes, and that encodes an edit of them.

    ASCII counts as UTF-8, so that any character can be added. So do bytes that look like no text.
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
    r"""A file's name as valid Unicode: a byte that is not UTF-8 is written like `\xe9`."""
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
    """Such as "1 file" or "2,000 files"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def cut(text: str, most: int) -> str:
    """The first characters, with a mark if there were more."""
    return text if len(text) <= most else f"{text[:most]}…"


def gist(text: str, most: int) -> str:
    """The start of a text of any length, on one line."""
    return cut(" ".join(text.split(maxsplit=most)), most)
