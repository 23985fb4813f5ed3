"""Errors that stop archive work, classified by what the caller should do next."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from fractal_librarian.base.text import one_line, valid_text


class ErrorCause(StrEnum):
    BAD_INPUT = "bad_input"
    SOURCE_GONE = "source_gone"
    PERMISSION = "permission"
    CORRUPTION = "corruption"
    NO_SPACE = "no_space"
    BUSY = "busy"


class ArchiveError(Exception):
    """The work stopped. The message gives the cause and the fix. Repeating the call resumes it."""

    def __init__(self, cause: ErrorCause, message: str) -> None:
        super().__init__(one_line(valid_text(message)))
        self.cause = cause


_NO_SPACE = (ErrorCause.NO_SPACE, "Make room")
_PERMISSION = (ErrorCause.PERMISSION, "Give this user access to it")
_FAILING = (ErrorCause.CORRUPTION, "Check the disk and its cable")
_OTHER = (ErrorCause.BAD_INPUT, "Check the path, and that no link or file is in place of a folder")
_BY_ERRNO: dict[int | None, tuple[ErrorCause, str]] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _NO_SPACE),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _PERMISSION),
    **dict.fromkeys((errno.EIO, errno.ENXIO, errno.ENODEV, errno.ENOTCONN, errno.ESTALE), _FAILING),
}
_SQLITE_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def reason_of(error: OSError) -> str:
    return error.strerror or str(error)


def source_gone(source: Path | str) -> ArchiveError:
    return ArchiveError(
        ErrorCause.SOURCE_GONE,
        f"The source {source} is gone or empty. Connect the drive, then run this again.",
    )


def missing_source(source: Path) -> ArchiveError:
    return ArchiveError(
        ErrorCause.BAD_INPUT,
        f"The source {source} is missing or empty. "
        "Check the path, and that the drive is connected.",
    )


def no_working_space(error: Exception) -> ArchiveError:
    message = f"The temporary index failed: {error}. Set TMPDIR to a local folder with room."
    return ArchiveError(ErrorCause.NO_SPACE, message)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        message = f"The limit is {limit}. Give 1 or more, or leave it out to do all files."
        raise ArchiveError(ErrorCause.BAD_INPUT, message)


@contextmanager
def as_archive_errors(folder: Path) -> Iterator[None]:
    """Convert OS and SQLite errors about `folder` to an ArchiveError that says what to do."""
    try:
        yield
    except OSError as error:
        cause, fix = _BY_ERRNO.get(error.errno, _OTHER)
        named = error.filename
        at = f" (at {named})" if isinstance(named, str) and named != str(folder) else ""
        message = f"Cannot use {folder}{at}: {reason_of(error)}. {fix}, then run this again."
        raise ArchiveError(cause, message) from error
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in _SQLITE_DISK_FAULTS:
            raise
        raise no_working_space(error) from error


class ErrorStreak:
    """Stops the work after several I/O errors in a row, because reading harms a failing disk."""

    LIMIT = 5

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._length = 0

    def note(self, *, io_error: bool) -> None:
        self._length = self._length + 1 if io_error else 0
        if self._length >= self.LIMIT:
            raise ArchiveError(
                ErrorCause.CORRUPTION,
                f"{self.LIMIT} files in a row in {self._folder} gave input/output errors. The disk "
                "may be failing: make an image of it (with ddrescue, say) before you continue.",
            )
