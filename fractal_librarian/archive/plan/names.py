"""File names: match sidecars to photos, choose names in the archive, and find dates in names.

Names in the archive are valid on exFAT, SMB and macOS.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from blake3 import blake3

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.records import (
    BROWSER_FILES,
    UNCERTAIN,
    UNDATED,
    UNSUPPORTED,
    DateClass,
)

_SIDECARS = (".xmp", ".aae", ".thm")
_MEDIA = re.compile(
    r"\.(?:jpe?g|jpe|mpo|hei[cf]|hif|avif|png|webp|gif|bmp|tiff?|psd|jxl|dng|cr[23w]|nef|nrw|arw"
    r"|sr[2wf]|orf|rw[2l]|raf|raw|pef|x3f|mp4?|m4v|mov|3g[p2]|avi|mkv|webm|m2?ts|wmv|mpe?g)\Z",
    re.IGNORECASE,
)
# Google Photos names an edited copy in the language of the account.
_EDITED = re.compile(
    r"-(?:edited|bearbeitet|modifi(?:\u00e9|e\u0301)|editado|ha editado|modificato|bewerkt"
    r"|edytowane|redigerad|redigeret|redigert)(?=(?:\([0-9]+\))?\Z)",
    re.IGNORECASE,
)
_COUNTER = re.compile(r"(.*?)(\([0-9]+\))?", re.DOTALL)
_SUPPLEMENT = ".supplemental-metadata"
_TAKEOUT_MAX_NAME = 46

StartingWith = Callable[[str], Iterable[str]]

# Of the usual 255 bytes, leave room for a collision's suffix.
_MAX_NAME_BYTES = 230
_MAX_EXTENSION = 16
# With the archive's own path and a name, this stays under macOS's limit of 1,024 bytes.
_MAX_FOLDER_BYTES = 600
_FORBIDDEN = re.compile('[\x00-\x1f\x7f"*/:<>?\\\\|\ud800-\udfff]|[. ]\\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|\Z)", re.IGNORECASE)
_MONTH = re.compile(r"([0-9]{4})-([0-9]{2})")

# IMG_20201117_071233, PXL_20201117_071233456, IMG-20201117-WA0003,
# Screenshot_2020-11-17-07-12-33, Screen Shot 2020-11-17 at 7.12.33 PM
_DATE = re.compile(
    r"(?<![0-9])(?P<year>19[89][0-9]|20[0-9]{2})(?P<gap>[-_.]?)(?P<month>[01][0-9])(?P=gap)"
    r"(?P<day>[0-3][0-9])"
    r"(?:(?:[-_ T]|\s[^\W\d]{1,3}\s)?"
    r"(?P<hour>[0-9]{2}|[0-9](?=[-.:]))(?P<tick>[-_.:]?)(?P<minute>[0-9]{2})(?P=tick)"
    r"(?P<second>[0-9]{2})(?:[0-9]{3})?(?:\s?(?P<half>[AaPp])[Mm]\b)?)?(?![0-9])"
)
# Eight digits in a hash or a UUID are not a date.
_RANDOM = re.compile(r"(?=[0-9]{0,64}[a-f])[0-9a-f]{16}|[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-", re.I)


def is_sidecar(path: str, class_: str) -> bool:
    """Whether the file is a sidecar. A JSON file counts only if it was read as Google Takeout."""
    lower = path[-5:].lower()
    return lower.endswith(_SIDECARS) or (lower == ".json" and class_ != DateClass.UNSUPPORTED)


def without_extension(path: str) -> str:
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") + 1 else path


def stem(path: str) -> bytes:
    """Return the folder and stem of a non-sidecar file. An edited copy has its original's stem."""
    return _key(without_extension(path))


def sidecar_stem(subject: str) -> bytes:
    """Return the `stem` of the files that a sidecar with this `subject` may belong to."""
    return _key(_MEDIA.sub("", subject))


def subject(sidecar: str, starting_with: StartingWith) -> str:
    """The path that a sidecar describes: `IMG.JPG` for `IMG.JPG.xmp`, but `IMG` for `IMG.xmp`.

    `starting_with` lists the source's paths with some prefix, in order.
    """
    named = without_extension(sidecar)
    if not sidecar.lower().endswith(".json"):
        return named
    named, counter = _split_counter(named)
    was_cut = len(named.rpartition("/")[2].encode(errors="replace")) >= _TAKEOUT_MAX_NAME
    bare = without_extension(named)
    if _SUPPLEMENT.startswith(named[len(bare) :].lower()):
        named = bare
    if extension := _MEDIA.search(named):  # IMG.JPG(1).json describes IMG(1).JPG.
        return named[: extension.start()] + counter + extension[0]
    if was_cut:
        for path in starting_with(without_extension(named)):
            head, its_counter = _split_counter(without_extension(path))
            uncounted = head + path[len(head + its_counter) :]
            fits = uncounted.startswith(named) and "/" not in path[len(named) :]
            if fits and its_counter == counter and _MEDIA.search(path):
                return path
    return named + counter


def _key(bare: str) -> bytes:
    return folded(_EDITED.sub("", bare) if "-" in bare else bare)


def _split_counter(text: str) -> tuple[str, str]:
    match = _COUNTER.fullmatch(text)
    assert match
    return match[1], match[2] or ""


def portable_name(name: str) -> str:
    if name in BROWSER_FILES or _DEVICE.match(name):  # A file browser would overwrite the copy.
        name = "_" + name
    name = _FORBIDDEN.sub("_", name)
    if len(name.encode()) <= _MAX_NAME_BYTES:
        return name
    stem, extension = _split(name)
    room = _MAX_NAME_BYTES - len(extension.encode())
    return _FORBIDDEN.sub("_", stem.encode()[:room].decode(errors="ignore") + extension)


def default_name(path: str) -> str:
    """Return a file's name in the archive, before any suffix for a collision."""
    return portable_name(path.rpartition("/")[2])


def suffixed(name: str, suffix: str) -> str:
    """Put the suffix before the first extension, so that `a.jpg.xmp` still follows `a.jpg`."""
    dot = name.find(".", 1)
    return name + suffix if dot < 0 else name[:dot] + suffix + name[dot:]


def default_folder(path: str, class_: str, taken: str | None) -> str:
    """Return the folder where a file belongs."""
    if class_ == DateClass.UNSUPPORTED:
        return _shortened("/".join((UNSUPPORTED, *map(portable_name, path.split("/")[:-1]))))
    month = _MONTH.match(taken or "")
    if month is None:
        return f"{UNCERTAIN}/{UNDATED}"
    folder = f"{month[1]}/{month[2]}"
    return folder if class_ == DateClass.RELIABLE else f"{UNCERTAIN}/{folder}"


def _shortened(folder: str) -> str:
    """If the path is too long for other programs, replace its deepest folders with one name."""
    encoded = folder.encode()
    if len(encoded) <= _MAX_FOLDER_BYTES:
        return folder
    kept = encoded[: _MAX_FOLDER_BYTES - 20].rpartition(b"/")[0].decode()
    return f"{kept}/_deep_{blake3(encoded).hexdigest(4)}"


def _split(name: str) -> tuple[str, str]:
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if 0 < dot >= len(name) - _MAX_EXTENSION else (name, "")


def date_in_name(name: str) -> datetime | None:
    """Return the first valid date in the name. Its time is midnight unless a valid time follows."""
    match = _DATE.search(name)
    if match is None or _RANDOM.search(name):
        return None
    try:
        day = datetime(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None
    if match["hour"] is None:
        return day
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "Pp" else 0)
    try:
        when = day.replace(hour=hour, minute=int(match["minute"]), second=int(match["second"]))
    except ValueError:
        return day
    never_set = when == datetime(when.year, 1, 1)
    return None if never_set else when
