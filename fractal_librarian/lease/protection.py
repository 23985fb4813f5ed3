"""Match paths against a lease's `hidden` and `read_only` patterns. This module does no I/O.

The patterns are gitignore patterns, relative to each root. As in git, a folder that matches takes
everything in it along, and `!` cannot bring part of it back. Unlike in git, letter case, Unicode
form and trailing dots are ignored, because some file systems open `.ENV.` as `.env`.
"""

import fnmatch
import re
from enum import StrEnum
from functools import lru_cache
from unicodedata import normalize

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from fractal_librarian.base.paths import holding
from fractal_librarian.lease.terms import Lease


class Protection(StrEnum):
    HIDDEN = "hidden"
    """Never listed, read, searched or changed."""
    READ_ONLY = "read_only"
    """Read, but never changed."""


def protection_of(lease: Lease, real: str, *, is_folder: bool = False) -> Protection | None:
    """Return how the lease protects a real path, which need not exist."""
    if lease.hidden and _compiled(lease.hidden).covers(lease.roots, real, is_folder):
        return Protection.HIDDEN
    if lease.read_only and _compiled(lease.read_only).covers(lease.roots, real, is_folder):
        return Protection.READ_ONLY
    return None


def names_to_check(lease: Lease, names: list[str]) -> list[str]:
    """Return the names that a pattern could end in. The rest are as protected as their folder.

    This lets a walk pass over most names at a small part of the cost of `protection_of`.
    """
    if not (lease.hidden or lease.read_only):
        return []
    could_match = _last_parts(lease.hidden + lease.read_only).match
    return [
        name
        for name in names
        if could_match(name) or name[-1] in ". " or not (name.isascii() and name.isprintable())
    ]


class _Patterns:
    """Matches one level of a path at a time, as git does. At each level, the last match wins."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        lines = [_folded(pattern) for pattern in reversed(patterns)]
        self._rules = [
            (GitIgnoreSpecPattern(line.removesuffix("/")), line.endswith("/")) for line in lines
        ]
        self._covers_folder = lru_cache(maxsize=4096)(self._match_folder)

    def covers(self, roots: tuple[str, ...], real: str, is_folder: bool) -> bool:
        below = (_folded(real[len(root) :].strip("/")) for root in holding(real, roots))
        return any(
            self._covers_folder(relative.rpartition("/")[0]) or self._names(relative, is_folder)
            for relative in below
            if relative
        )

    def _match_folder(self, relative: str) -> bool:
        parts = relative.split("/") if relative else []
        return any(self._names("/".join(parts[: n + 1]), True) for n in range(len(parts)))

    def _names(self, relative: str, is_folder: bool) -> bool:
        for pattern, only_folders in self._rules:
            found = pattern.match_file(relative) if is_folder or not only_folders else None
            if found and not found.match.lastgroup:  # A group marks a match of a parent folder.
                return bool(pattern.include)
        return False


_compiled = lru_cache(maxsize=64)(_Patterns)


@lru_cache(maxsize=64)
def _last_parts(patterns: tuple[str, ...]) -> re.Pattern[str]:
    parts = (_folded(p).rstrip("/").rpartition("/")[2] for p in patterns if p[0] != "!")
    # Brackets and escapes differ between fnmatch and gitignore, so they rule out nothing.
    globs = ("*" if re.search(r"[\[\\]", part) else part for part in parts)
    return re.compile("|".join(map(fnmatch.translate, globs)) or "$^", re.IGNORECASE)


def _folded(path: str) -> str:
    # The library's expressions do not match across a line break, which a name may contain.
    names = normalize("NFC", path).lower().replace("\n", "\r").split("/")
    return "/".join(name.rstrip(". ") or name for name in names)
