"""Open a source, whose paths may lead into the zips of an export.

A member's path is the zip's path and then its name, as in `takeout-001.zip/Takeout/a.jpg`. No real
file can have that path, and patterns, waivers and leases treat the zip like any folder.
"""

import errno
import os
import re
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from fractal_librarian.archive.errors import (
    ArchiveError,
    ErrorCause,
    as_archive_errors,
    source_gone,
)
from fractal_librarian.archive.folders import ClosingDescriptor, EntryType, OpenFolder, walk
from fractal_librarian.archive.records import SYSTEM_FOLDERS
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.archive.zips import LatestZip, OpenZip

_MISSING = (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTCONN, errno.ESTALE)
_ZIP_ON_THE_WAY = re.compile(r"\.zip(?=/)", re.IGNORECASE)
_EXPORT_NAME = re.compile(r"takeout|icloud.photos", re.IGNORECASE)
_FIRST_MEMBER_IN_TAKEOUT = re.compile(rb"PK\x03\x04.{26}Takeout/", re.DOTALL)


class SourceFolder(OpenFolder):
    """`scan` and `open` see a zip as a file. Use `member` to read what is in it."""

    def __init__(self, path: Path, supervisor: Supervisor) -> None:
        super().__init__(path, supervisor)
        self._zips = LatestZip()

    def __enter__(self) -> "SourceFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self._zips.close()
        super().__exit__()

    def is_export(self, path: str) -> bool:
        """Whether a file is an export's zip. Any other zip may be a document, so it stays whole."""
        if path[-4:].lower() != ".zip":
            return False
        if _EXPORT_NAME.match(path.rpartition("/")[2]):
            return True
        with suppress(OSError), ClosingDescriptor(self.open(path)) as file:
            return bool(_FIRST_MEMBER_IN_TAKEOUT.match(os.read(file, 64)))
        return False

    def open_zip(self, path: str) -> OpenZip:
        """Return the zip, which is valid until another is used."""
        return self._zips.open(*self.locate(path))

    def member(self, path: str) -> tuple[OpenZip, str] | None:
        """Return the zip that the path leads into and the name in it, or None if there is none."""
        if (file := file_of(self, path)) == path:
            return None
        self._check_access(path, write=False)
        return self.open_zip(file), path[len(file) + 1 :]

    def stat(self, path: str) -> os.stat_result | None:
        """A member has the status of its zip, so it is read again whenever the zip changes."""
        if member := self.member(path):
            opened, name = member
            return opened.status if name in opened.members else None
        return super().stat(path)

    def size(self, path: str) -> int | None:
        if member := self.member(path):
            return member[0].entry(member[1]).file_size
        return status.st_size if (status := super().stat(path)) else None

    def describe(self, path: str) -> str | None:
        """A member is known by its size and CRC, which another download of its zip keeps."""
        with suppress(OSError):
            if member := self.member(path):
                entry = member[0].entry(member[1])
                return f"{entry.file_size}:{entry.CRC:08x}"
        return super().describe(path)

    def has_left(self, path: str, description: str | None) -> bool:
        """A broken download that is replaced by a whole one is not a loss."""
        with suppress(OSError):
            if self.is_export(path) and self.open_zip(path):
                return False
        return super().has_left(path, description)


def file_of(folder: OpenFolder, path: str) -> str:
    """Return the path of the zip that the path leads into, or else the path itself."""
    for match in _ZIP_ON_THE_WAY.finditer(path):
        status = OpenFolder.stat(folder, path[: match.end()])
        if status and stat.S_ISREG(status.st_mode):
            return path[: match.end()]
    return path


def open_source(path: Path, supervisor: Supervisor) -> SourceFolder:
    """Open a source for reading. Raise SOURCE_GONE if it is missing or has no files.

    A wiped card looks the same as the empty mount point of an unplugged one.
    """
    with as_archive_errors(path), ExitStack() as on_failure:
        try:
            source = on_failure.enter_context(SourceFolder(path, supervisor))
            if _is_empty(source):
                raise source_gone(path)
        except OSError as error:
            if error.errno in _MISSING:
                raise source_gone(path) from error
            if error.errno == errno.ENOTDIR and path.suffix.lower() == ".zip":
                message = f"{path} is a file. Put all the zips in one folder, and give that folder."
                raise ArchiveError(ErrorCause.BAD_INPUT, message) from error
            raise
        on_failure.pop_all()
        return source


def _is_empty(source: OpenFolder) -> bool:
    listings = walk(source.scan, lambda path: path.rpartition("/")[2] not in SYSTEM_FOLDERS)
    only_folders = all(
        isinstance(entries, dict) and set(entries.values()) <= {EntryType.FOLDER}
        for _, entries in listings
    )
    return only_folders and not source.hidden
