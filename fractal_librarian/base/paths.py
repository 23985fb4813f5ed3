"""Canonical paths, which are safe to compare as text.

exFAT, APFS and SMB accept several spellings of one name. `PHOTOS` must become `Photos` where both
open the same folder, and must stay as it is where they are two folders. Only the filesystem knows
which case applies, so these functions query it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from unicodedata import normalize


def within(path: str, folder: str) -> bool:
    """Return whether a real path is this folder or is below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def holding(path: str, folders: Iterable[str]) -> list[str]:
    """Return the folders that a real path is within. It stays quick with hundreds of them."""
    return [folder for folder in filter(path.startswith, folders) if within(path, folder)]


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold a real path, innermost first, and without `/`."""
    while path := path.rpartition("/")[0]:
        yield path


def real_path(path: str | os.PathLike[str]) -> str:
    """Return the absolute path with links resolved and each folder spelt as on disk."""
    return as_listed(os.path.realpath(path))


def as_listed(real: str) -> str:
    """Spell each folder as its parent lists it.

    This costs one failed lookup per name on most filesystems, and a listing on case-insensitive
    ones.
    """
    above = ""
    for name in real.split("/")[1:]:
        for other in _other_spellings(name):
            if os.access(f"{above}/{other}", os.F_OK):
                name = _listed_name(above, name)
                break
        above = f"{above}/{name}"
    return above


def _other_spellings(name: str) -> set[str]:
    others = {os.fsdecode(os.fsencode(name).swapcase()), name.rstrip(". ")}
    if not name.isascii():
        others |= {name.lower(), name.upper(), normalize("NFC", name), normalize("NFD", name)}
    return others - {name, ""}


def _listed_name(above: str, name: str) -> str:
    with suppress(OSError):
        if not os.path.isdir(path := f"{above}/{name}"):
            return name
        names = os.listdir(above or "/")
        if name in names:
            return name
        # Compare names first: some drivers give each spelling an inode number of its own.
        alike = [listed for listed in names if _folded(listed) == _folded(name)]
        if len(alike) == 1:
            return alike[0]
        status = os.lstat(path)
        for listed in alike or names:
            with suppress(OSError):
                if os.path.samestat(status, os.lstat(f"{above}/{listed}")):
                    return listed
    return name


def _folded(name: str) -> str:
    return normalize("NFD", name.rstrip(". ")).casefold()
