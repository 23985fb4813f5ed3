"""What a file's name says of the photo that it belongs to."""

import re
from collections.abc import Callable, Iterable

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.records import DateClass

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
_TAKEOUT_CUTS_AT = 46

StartingWith = Callable[[str], Iterable[str]]


def is_sidecar(path: str, class_: str) -> bool:
    """A JSON file is one only if its content was Takeout's."""
    lower = path[-5:].lower()
    return lower.endswith(_SIDECARS) or (lower == ".json" and class_ != DateClass.UNSUPPORTED)


def without_extension(path: str) -> str:
    dot = path.rfind(".")
    return path[:dot] if dot > path.rfind("/") + 1 else path


def stem(path: str) -> bytes:
    """Folder and stem of a file that is no sidecar. An edited copy has its original's."""
    return _key(without_extension(path))


def sidecar_stem(subject: str) -> bytes:
    """The `stem` of the files that a sidecar with this `subject` may belong to."""
    return _key(_MEDIA.sub("", subject))


def subject(sidecar: str, starting_with: StartingWith) -> str:
    """The path that a sidecar describes: `IMG.JPG` for `IMG.JPG.xmp`, but `IMG` for `IMG.xmp`.

    `starting_with` lists the source's paths with some prefix, in order.
    """
    named = without_extension(sidecar)
    if not sidecar.lower().endswith(".json"):
        return named
    named, counter = _split_counter(named)
    was_cut = len(named.rpartition("/")[2].encode(errors="replace")) >= _TAKEOUT_CUTS_AT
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
