"""Replace or add one piece of text in a file's bytes, and leave every other byte as it was."""

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from unicodedata import normalize

from fractal_librarian.base.text import encoding_of, truncate, valid_text

_LINE_END = re.compile(r"\r\n|(?<!\r)\n|\r(?!\n)")
_CONTEXT_LINES = 2
_MAX_LINES_SHOWN = 20
_MAX_LINE_CHARS = 200
_MAX_LINES_COMPARED = 20_000
_MAX_MATCHES = 10


class EditError(Exception):
    """An edit that cannot be made. The message follows the file's name."""

    def __init__(self, code: str, message: str, fix: str, **details: object) -> None:
        super().__init__(message)
        self.code, self.fix, self.details = code, fix, details


@dataclass(frozen=True)
class Edited:
    data: bytes
    line: int
    excerpt: str


def replace_once(raw: bytes, old: str, new: str) -> Edited:
    """Replace the only match of `old`, or raise EditError.

    Any line ending in `old` matches any in the file, and `new` gets the one used at that place.
    """
    text, encoding = _decode(raw)
    start, end = _only_match(text, old.removeprefix("\ufeff") or old)
    return _spliced(text, encoding, start, end, new)


def append_line(raw: bytes, new: str) -> Edited:
    """Add `new` on a line of its own at the end, or raise EditError."""
    text, encoding = _decode(raw)
    before = "" if text.removeprefix("\ufeff")[-1:] in ("", "\r", "\n") else "\n"
    line = new.removeprefix("\n").removesuffix("\n").removesuffix("\r")
    return _spliced(text, encoding, len(text), len(text), f"{before}{line}\n")


def _spliced(text: str, encoding: str, start: int, end: int, new: str) -> Edited:
    if "\0" in new:
        raise EditError("not_text", "would no longer be text.", "Leave out the NUL character.")
    nearby = _LINE_END.search(text, start) or _LINE_END.search(text)
    new = (nearby[0] if nearby else "\n").join(_LINE_END.split(new.removeprefix("\ufeff")))
    try:
        new.encode(encoding)
    except UnicodeEncodeError as error:
        message = f"is saved as {encoding}, which cannot store {new[error.start]!r}."
        raise EditError("encoding", message, "Write new without that character.") from error
    edited, line = text[:start] + new + text[end:], _line_at(text, start)
    first = max(line - 1 - _CONTEXT_LINES, 0)
    last = line + len(_LINE_END.findall(new)) + _CONTEXT_LINES
    excerpt = _shown(_LINE_END.split(edited, last)[first:last])
    return Edited(edited.encode(encoding, "surrogateescape"), line, excerpt)


def _decode(raw: bytes) -> tuple[str, str]:
    """Return the text, and a codec that turns it back into exactly these bytes."""
    encoding = encoding_of(raw)
    # These two codecs read either byte order, but write only little-endian.
    codecs = (encoding, f"{encoding}-be") if encoding in ("utf-16", "utf-32") else (encoding,)
    for codec in codecs:
        with suppress(UnicodeError):
            text = raw.decode(codec, "surrogateescape")
            if "\0" in text:
                raise EditError("not_text", "is not a text file.", "Edit only text files.")
            if text.encode(codec, "surrogateescape") == raw:
                return text, codec
    message = f"cannot be saved again as {encoding} without changing other parts of it."
    raise EditError("encoding", message, "Leave it as it is, and say so in your report.")


def _only_match(text: str, old: str) -> tuple[int, int]:
    forms = dict.fromkeys((old, normalize("NFC", old), normalize("NFD", old)))
    any_end = f"(?:{_LINE_END.pattern})"
    either = "|".join(any_end.join(map(re.escape, _LINE_END.split(form))) for form in forms)
    # The lookahead also finds matches that overlap.
    matches = list(islice(re.finditer(f"(?=({either}))", text), _MAX_MATCHES))
    if not matches:
        fix = "Copy old exactly from the file, with its spaces. Then send the call again."
        raise EditError("no_match", "does not contain old.", fix, **_nearest(text, old))
    if len(matches) > 1:
        lines = [_line_at(text, match.start()) for match in matches]
        fix = "Add the text before or after it to both old and new, so that only one place matches."
        raise EditError("many_matches", "contains old more than once.", fix, lines=lines)
    return matches[0].span(1)


def _nearest(text: str, old: str) -> dict[str, object]:
    """Return the lines that are most like `old`, found by its longest line."""
    lines, wanted = _LINE_END.split(text), _LINE_END.split(old.strip("\r\n"))
    longest = max(wanted, key=lambda line: len(line.strip()))
    key, keys = _loose(longest), [_loose(line) for line in lines]
    close = [each for each in keys if key in each] or difflib.get_close_matches(
        key, keys[:_MAX_LINES_COMPARED], 1, 0.5
    )
    if not (key and close):
        return {}
    first = max(keys.index(close[0]) - wanted.index(longest), 0)
    return {"nearest_line": first + 1, "nearest": _shown(lines[first : first + len(wanted)])}


def _loose(line: str) -> str:
    return "".join(line[:_MAX_LINE_CHARS].split()).lower()


def _line_at(text: str, index: int) -> int:
    return len(_LINE_END.findall(text, 0, index)) + 1


def _shown(lines: list[str]) -> str:
    kept = [truncate(line, _MAX_LINE_CHARS) for line in lines[:_MAX_LINES_SHOWN]]
    return valid_text("\n".join(kept + ["…"] * (len(lines) > len(kept))))
