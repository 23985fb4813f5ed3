"""Names that exFAT, SMB and macOS all accept."""

import re

from blake3 import blake3

from fractal_librarian.archive.records import (
    BROWSER_FILES,
    UNCERTAIN,
    UNDATED,
    UNSUPPORTED,
    DateClass,
)

# Of the usual 255 bytes, leave room for a collision's suffix.
_LONGEST = 230
_LONGEST_EXTENSION = 16
# With the archive's own path and a name, this stays under macOS's limit of 1,024 bytes.
_LONGEST_FOLDER = 600
_FORBIDDEN = re.compile('[\x00-\x1f\x7f"*/:<>?\\\\|\ud800-\udfff]|[. ]\\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|\Z)", re.IGNORECASE)
_MONTH = re.compile(r"([0-9]{4})-([0-9]{2})")


def safe(name: str) -> str:
    if name in BROWSER_FILES or _DEVICE.match(name):  # A file browser would overwrite the copy.
        name = "_" + name
    name = _FORBIDDEN.sub("_", name)
    if len(name.encode()) <= _LONGEST:
        return name
    stem, extension = _split(name)
    room = _LONGEST - len(extension.encode())
    return _FORBIDDEN.sub("_", stem.encode()[:room].decode(errors="ignore") + extension)


def given(path: str) -> str:
    """The name that a source's file is given, unless another has it."""
    return safe(path.rpartition("/")[2])


def suffixed(name: str, suffix: str) -> str:
    """Put the suffix before the first extension, so that `a.jpg.xmp` still follows `a.jpg`."""
    dot = name.find(".", 1)
    return name + suffix if dot < 0 else name[:dot] + suffix + name[dot:]


def home(path: str, class_: str, taken: str | None) -> str:
    """The folder where a file belongs."""
    if class_ == DateClass.UNSUPPORTED:
        return _shortened("/".join((UNSUPPORTED, *map(safe, path.split("/")[:-1]))))
    month = _MONTH.match(taken or "")
    if month is None:
        return f"{UNCERTAIN}/{UNDATED}"
    folder = f"{month[1]}/{month[2]}"
    return folder if class_ == DateClass.RELIABLE else f"{UNCERTAIN}/{folder}"


def _shortened(folder: str) -> str:
    """A path that other programs can still open. Its deepest folders become one short name."""
    encoded = folder.encode()
    if len(encoded) <= _LONGEST_FOLDER:
        return folder
    kept = encoded[: _LONGEST_FOLDER - 20].rpartition(b"/")[0].decode()
    return f"{kept}/_deep_{blake3(encoded).hexdigest(4)}"


def _split(name: str) -> tuple[str, str]:
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if 0 < dot >= len(name) - _LONGEST_EXTENSION else (name, "")
