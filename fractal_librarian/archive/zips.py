"""Read the members of a zip in place. Nothing is unpacked, and every failure is an OSError."""

import errno
import io
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from fractal_librarian.archive.folders import open_regular, stamp_of

# Photos hardly compress, and text rarely by more than 50 times.
_BOMB_RATIO = 200
_BOMB_BYTES = 64 << 20
_MAX_LIST_BYTES = 32 << 20
# zipfile puts no bound on the memory that its other methods use.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 0x41
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, NotImplementedError)
_BY_HAND = "Unpack it yourself, and import the result"


class OpenZip:
    """A zip whose list of members is safe to use. `members` has the entries for each file name."""

    def __init__(self, folder: int, name: str) -> None:
        with ExitStack() as on_failure, _as_os_errors("The zip is damaged or incomplete"):
            self.descriptor = open_regular(folder, name)
            self._file = on_failure.enter_context(_BoundedFile(io.FileIO(self.descriptor)))
            self.status = os.fstat(self.descriptor)
            self.contents = zipfile.ZipFile(self._file)
            self.members = _by_name(self.contents.infolist(), self.status.st_size)
            on_failure.pop_all()

    def close(self) -> None:
        self._file.close()

    def entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.members:
            raise FileNotFoundError(errno.ENOENT, "It is no longer in the zip")
        return self.members[name][0]

    def modified_ns(self, name: str) -> int:
        """Return a member's time, which a zip gives in local time."""
        return int(time.mktime((*self.entry(name).date_time, 0, 0, -1))) * 10**9

    def open(self, name: str) -> "MemberStream":
        entry = self.entry(name)
        if len(self.members[name]) > 1:
            raise _refusal(f"The zip has {len(self.members[name])} files of this name. {_BY_HAND}")
        if entry.flag_bits & _ENCRYPTED:
            raise _refusal(f"It is encrypted. {_BY_HAND}")
        if entry.compress_type not in _METHODS:
            raise _refusal(f"It is compressed with a method other than deflate. {_BY_HAND}")
        _refuse_bomb(entry.file_size, entry.compress_size)
        with _as_os_errors():
            return MemberStream(self.contents.open(entry), entry.file_size)


class MemberStream:
    """A member's bytes. Reading to the end checks its size and CRC. It needs no closing."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._left = stream, size

    def read(self, size: int) -> bytes:
        with _as_os_errors():
            chunk = self._stream.read(size)
            self._left -= len(chunk)
            if self._left and not chunk:
                raise EOFError
        return chunk


class LatestZip:
    """Keeps one zip open, because its list is slow to load and takes memory."""

    def __init__(self) -> None:
        self._zip: OpenZip | None = None

    def open(self, folder: int, name: str) -> OpenZip:
        """Return the zip as it is now. It is valid until another is opened."""
        stamp = stamp_of(os.lstat(name, dir_fd=folder))
        if self._zip is None or stamp_of(self._zip.status) != stamp:
            self.close()
            self._zip = OpenZip(folder, name)
        return self._zip

    def close(self) -> None:
        if self._zip:
            self._zip.close()
            self._zip = None


class _BoundedFile(io.BufferedReader):
    """zipfile loads the list of members with one read, however long the zip says that it is."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_LIST_BYTES:
            raise _refusal(f"Its list of files is over {_MAX_LIST_BYTES >> 20} MiB. {_BY_HAND}")
        return super().read(size)


def _by_name(entries: list[zipfile.ZipInfo], size: int) -> dict[str, list[zipfile.ZipInfo]]:
    _refuse_bomb(sum(entry.file_size for entry in entries), size)
    members: dict[str, list[zipfile.ZipInfo]] = {}
    for entry in entries:
        name = entry.orig_filename
        if name.endswith("/") and not entry.file_size:
            continue
        steps = [step for step in name.split("/") if step not in ("", ".")]
        climbs = name.startswith("/") or ".." in name.replace("\\", "/").split("/")
        if climbs or not steps or "\0" in name:
            raise _refusal(
                f"The zip was refused, because the name {name[:200]!r} leads outside it. "
                "Download it again"
            )
        members.setdefault("/".join(steps), []).append(entry)
    if not members:
        raise _refusal("The zip lists no files. Download it again")
    for folder in {name.rpartition("/")[0] for name in members}:
        while folder:
            if folder in members:
                raise _refusal(
                    f"It has both a file and a folder named {folder[:200]!r}. Download it again"
                )
            folder = folder.rpartition("/")[0]
    return members


def _refuse_bomb(size: int, compressed: int) -> None:
    if size > max(_BOMB_BYTES, compressed * _BOMB_RATIO):
        raise _refusal(
            f"It was refused as a zip bomb, because {compressed:,} bytes would unpack to {size:,}. "
            "If you trust it, unpack it yourself and import the result"
        )


def _refusal(reason: str) -> OSError:
    return OSError(errno.EBADMSG, reason)


@contextmanager
def _as_os_errors(what: str = "Its data in the zip is damaged") -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise _refusal(f"{what}. Download the zip again") from error
