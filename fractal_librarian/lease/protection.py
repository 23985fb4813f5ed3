"""Match paths against a lease's `hidden` and `read_only` patterns. This module does no I/O.

The patterns are gitignore patterns, relative to each root. As in git, a folder that matches takes
everything in it along, and `!` cannot bring part of it back. Unlike in git, letter case, Unicode
form and trailing dots are ignored, because some file systems open `.ENV.` as `.env`.
"""

from enum import StrEnum
from functools import lru_cache
from unicodedata import normalize

from pathspec import GitIgnoreSpec

from fractal_librarian.base.paths import within
from fractal_librarian.lease.terms import Lease


class Protection(StrEnum):
    HIDDEN = "hidden"
    """Never listed, read, searched or changed."""
    READ_ONLY = "read_only"
    """Read, but never changed."""


def protection_of(lease: Lease, real: str, *, is_folder: bool = False) -> Protection | None:
    """Return how the lease protects a real path, which need not exist."""
    if _matches(lease.hidden, lease.roots, real, is_folder):
        return Protection.HIDDEN
    if _matches(lease.read_only, lease.roots, real, is_folder):
        return Protection.READ_ONLY
    return None


def _matches(patterns: tuple[str, ...], roots: tuple[str, ...], real: str, is_folder: bool) -> bool:
    if not patterns:
        return False
    match = _folder_matches if is_folder else _file_matches
    below = (real[len(root) :].strip("/") for root in roots if within(real, root))
    return any(match(patterns, relative) for relative in below if relative)


def _file_matches(patterns: tuple[str, ...], relative: str) -> bool:
    folder = relative.rpartition("/")[0]
    return _folder_matches(patterns, folder) or _compiled(patterns).match_file(_folded(relative))


@lru_cache(maxsize=4096)
def _folder_matches(patterns: tuple[str, ...], relative: str) -> bool:
    parts = _folded(relative).split("/") if relative else []
    spec = _compiled(patterns)
    return any(spec.match_file("/".join(parts[: n + 1]) + "/") for n in range(len(parts)))


@lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(map(_folded, patterns))


def _folded(path: str) -> str:
    names = normalize("NFC", path).lower().split("/")
    return "/".join(name.rstrip(". ") or name for name in names)
