"""File names: match sidecars and edited copies to photos, and choose names in the archive.

Names in the archive are valid on exFAT, SMB and macOS.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

from blake3 import blake3

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.layout import Layout
from fractal_librarian.archive.records import (
    BROWSER_FILES,
    TEMPORARY_FOLDERS,
    UNCERTAIN,
    UNDATED,
    UNSUPPORTED,
    DateClass,
    SetApart,
)

_SIDECARS = (".xmp", ".aae", ".thm")
_MEDIA = re.compile(
    r"\.(?:jpe?g|jpe|mpo|hei[cf]|hif|avif|png|webp|gif|bmp|tiff?|psd|jxl|dng|cr[23w]|nef|nrw|arw"
    r"|sr[2wf]|orf|rw[2l]|raf|raw|pef|x3f|mp4?|m4v|mov|3g[p2]|avi|mkv|webm|m2?ts|wmv|mpe?g)\Z",
    re.IGNORECASE,
)
# Apple's IMG_E0001 and IMG_O0001, and the labels in PXL_123.MP.jpg and PXL_123.RAW-01.COVER.jpg.
_LABELS = re.compile(
    r"(?<=IMG_)[EO](?=[0-9]{4})|\.MP(?=[-~(]|\Z)|(?<=[0-9]{4})\.[A-Z][-.A-Z0-9]*\Z", re.IGNORECASE
)
# A word that an editor or an exporter added, in any language. Takeout's counter comes after it.
_ADDED_WORD = re.compile(
    r"(?P<word>[-_][^-_/0-9()]+(?:-[0-9])?| \([^/0-9()]+\)|~[0-9])(?P<counter>\([0-9]+\))?\Z"
)
_USUAL_WORDS = ("edit", "edited", "effects", "hevc")
_CAMERA_NAME = re.compile(r"(?:\A|/)(?:[A-Z_]{1,5}-?[0-9]{4,}|[0-9]{8})[0-9_]*(?:\([0-9]+\))?\Z")
_COUNTER = re.compile(r"(.*?)(\([0-9]+\))?", re.DOTALL)
_SUPPLEMENT = ".supplemental-metadata"
_TAKEOUT_MAX_NAME = 46

# takeout-001/Takeout, Takeout 2, part3/Takeout and iCloud Photos Part 1 of 2
_PART = re.compile(
    r"(?:\A|(?<=/))(takeout[^/]*?|icloud[^/]*?|[^/]*?(?=[^/]*/takeout/))"
    r"(?:[-_ (]*(?<![0-9])[0-9]{1,3}\)?(?: [a-z]{2,3} [0-9]+)?)(?:(?: ?\([0-9]+\))?\.zip)?(?=/)",
    re.IGNORECASE,
)
_PREVIEWS = re.compile(
    r"(?:\A|/)(?:[^/]*\.lrdata|\.?thumb(?:nail)?s|THMBNL|iPod Photo Cache|(?:[^/]*\.(?:photos?|ap)"
    r"library|iPhoto Library)/(?:resources/(?:derivatives|proxies|caches)|Thumbnails|Previews))/",
    re.IGNORECASE,
)
_PREVIEW_VIDEOS = (".lrv", ".lrf")
_DELETED = re.compile(
    r"(?:\A|/)(?:Recently Deleted/|Google Photos/(?:Trash|Bin)/|\.trashed-[0-9]+-)", re.IGNORECASE
)

# Of the usual 255 bytes, leave room for a collision's suffix.
_MAX_NAME_BYTES = 230
_MAX_EXTENSION = 16
# With the archive's own path and a name, this stays under macOS's limit of 1,024 bytes.
_MAX_FOLDER_BYTES = 600
_FORBIDDEN = re.compile('[\x00-\x1f\x7f"*/:<>?\\\\|\ud800-\udfff]|[. ]\\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|\Z)", re.IGNORECASE)


def is_sidecar(path: str, class_: str) -> bool:
    """Whether the file is a sidecar. A JSON file counts only if it was read as Google Takeout."""
    lower = path[-5:].lower()
    return lower.endswith(_SIDECARS) or (lower == ".json" and class_ != DateClass.UNSUPPORTED)


def without_extension(path: str) -> str:
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") + 1 else path


def without_part(path: str) -> str:
    """Return the path as it would be if all parts of its export were unpacked into one folder."""
    return _PART.sub(r"\1", path)


def why_set_apart(path: str) -> str | None:
    """Say why a file does not belong among the photos, if its path shows that."""
    folder, slash, name = path.rpartition("/")
    if name[-4:].lower() in _PREVIEW_VIDEOS:
        return SetApart.PREVIEW.value
    reason = _why_folder_is_set_apart(folder + slash)
    return reason or (SetApart.DELETED.value if _DELETED.match(name) else None)


@lru_cache(maxsize=16)
def _why_folder_is_set_apart(folder: str) -> str | None:
    if _PREVIEWS.search(folder):
        return SetApart.PREVIEW.value
    if _DELETED.search(folder) or any(map(TEMPORARY_FOLDERS.fullmatch, folder.split("/"))):
        return SetApart.DELETED.value
    return None


def families(files: Sequence[tuple[str, str]]) -> list[list[tuple[int, str | None]]]:
    """Group the files of one folder by stem, given each one's path and class.

    Return each member's position in `files` and, for a sidecar, the path that it describes.
    """
    folders = {path.rpartition("/")[0] for path, _ in files}
    whole = {folder: without_part(f"{folder}/")[: None if folder else 0] for folder in folders}
    paths = [whole[folder] + name for folder, _, name in (p.rpartition("/") for p, _ in files)]
    in_order = sorted(paths)
    members: list[tuple[str, str | None]] = []
    in_takeout = set()
    for path, (_, class_) in zip(paths, files, strict=True):
        subject = _subject(path, in_order) if is_sidecar(path, class_) else None
        stem = _LABELS.sub("", _MEDIA.sub("", subject) if subject else without_extension(path))
        members.append((stem, subject))
        if subject and path.lower().endswith(".json"):
            in_takeout.add(folded(stem))
    found: dict[bytes, list[tuple[int, str | None]]] = {}
    for position, (stem, subject) in enumerate(members):
        found.setdefault(_original(stem, in_takeout), []).append((position, subject))
    return list(found.values())


def _original(stem: str, in_takeout: set[bytes]) -> bytes:
    """Return the key of the stem that an edited copy was made from, or else of its own stem.

    `holiday-beach` need not be a copy of `holiday`. But any word marks a copy after a camera's
    number, or in Takeout, where each original has a sidecar and its copies have none.
    """
    if added := _ADDED_WORD.search(stem):
        shorter = stem[: added.start()] + (added["counter"] or "")
        if (
            added["word"].strip("-_ ()0123456789").lower() in _USUAL_WORDS
            or _CAMERA_NAME.search(shorter)
            or (folded(shorter) in in_takeout and folded(stem) not in in_takeout)
        ):
            return _original(shorter, in_takeout)
    return folded(stem)


def _subject(sidecar: str, paths: list[str]) -> str:
    """The path that a sidecar describes: `IMG.JPG` for `IMG.JPG.xmp`, but `IMG` for `IMG.xmp`.

    `paths` are the folder's files, in order.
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
        for path in _starting_with(paths, without_extension(named)):
            head, its_counter = _split_counter(without_extension(path))
            uncounted = head + path[len(head + its_counter) :]
            fits = uncounted.startswith(named) and "/" not in path[len(named) :]
            if fits and its_counter == counter and _MEDIA.search(path):
                return path
    return named + counter


def _starting_with(paths: list[str], prefix: str) -> Iterator[str]:
    later = (paths[at] for at in range(bisect_left(paths, prefix), len(paths)))
    return takewhile(lambda path: path.startswith(prefix), later)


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


def hash_suffix(content: bytes) -> str:
    return f"_{content[:4].hex()}"


def suffixed(name: str, suffix: str) -> str:
    """Put the suffix before the first extension, so that `a.jpg.xmp` still follows `a.jpg`."""
    dot = name.find(".", 1)
    return name + suffix if dot < 0 else name[:dot] + suffix + name[dot:]


def default_folder(path: str, class_: str, taken: str | None, layout: Layout) -> str:
    """Return the folder where a file belongs."""
    if class_ == DateClass.UNSUPPORTED:
        return _shortened("/".join((UNSUPPORTED, *map(portable_name, path.split("/")[:-1]))))
    if (folder := layout.folder(taken)) is None:
        return f"{UNCERTAIN}/{UNDATED}"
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
